//! Reading a tensor's elements where they are.

use candle_core::{DType, Layout, Result, Storage, StorageRef, Tensor, WithDType, bail};
use spinpark_gemm::{Dtype, Heads, with_dtype};

pub(crate) fn float_type(name: &str, dtype: DType) -> Result<Dtype> {
    match dtype {
        DType::F32 => Ok(Dtype::F32),
        DType::F16 => Ok(Dtype::F16),
        DType::BF16 => Ok(Dtype::Bf16),
        _ => bail!("{name} is {dtype:?}, expected F32, F16 or BF16"),
    }
}

/// `tensor` itself if its last axis has no gaps, and otherwise a copy.
pub(crate) fn with_whole_rows(tensor: &Tensor) -> Result<Tensor> {
    match (tensor.dims().last(), tensor.stride().last()) {
        (Some(2..), Some(0 | 2..)) => tensor.contiguous(),
        _ => Ok(tensor.clone()),
    }
}

/// The sizes of `[batch, heads, tokens, size]`.
pub(crate) fn sizes_by_head(name: &str, tensor: &Tensor) -> Result<[usize; 4]> {
    match tensor.dims().try_into() {
        Ok(sizes) => Ok(sizes),
        Err(_) => bail!("{name} is {:?}, expected [batch, heads, tokens, size]", tensor.shape()),
    }
}

/// A float tensor, locked for reading.
pub(crate) struct Operand<'a> {
    pub(crate) dtype: Dtype,
    pub(crate) layout: &'a Layout,
    name: &'static str,
    storage: StorageRef<'a>,
}

impl<'a> Operand<'a> {
    pub(crate) fn new(name: &'static str, tensor: &'a Tensor) -> Result<Self> {
        let (storage, layout) = tensor.storage_and_layout();
        Ok(Self { dtype: float_type(name, tensor.dtype())?, layout, name, storage })
    }

    /// All that is stored from one index of the first axis on.
    pub(crate) fn starting_at<T: WithDType>(&self, index: usize) -> Result<&[T]> {
        self.after(index * self.layout.stride().first().unwrap_or(&0))
    }

    /// All that is stored from one matrix on. `index` counts through all axes but the last two.
    pub(crate) fn matrix<T: WithDType>(&self, mut index: usize) -> Result<&[T]> {
        let mut offset = 0;
        for (size, stride) in self.layout.dims().iter().zip(self.layout.stride()).rev().skip(2) {
            offset += index % size * stride;
            index /= size;
        }
        self.after(offset)
    }

    fn after<T: WithDType>(&self, offset: usize) -> Result<&[T]> {
        let Storage::Cpu(storage) = &*self.storage else {
            bail!("{} is on {:?}, expected the CPU", self.name, self.storage.device().location())
        };
        let start = self.layout.start_offset() + offset;
        // An empty tensor may start past the end.
        Ok(storage.as_slice()?.get(start..).unwrap_or_default())
    }

    /// The elements of a contiguous tensor.
    pub(crate) fn elements<T: WithDType>(&self) -> Result<&[T]> {
        Ok(&self.starting_at(0)?[..self.layout.shape().elem_count()])
    }

    /// One sequence of a `[batch, heads, tokens, size]` tensor that has whole rows.
    pub(crate) fn heads(&self, sequence: usize) -> Result<Heads<'_>> {
        let ((_, heads, tokens, size), strides) =
            (self.layout.shape().dims4()?, self.layout.stride());
        let view = with_dtype!(T = self.dtype => {
            Heads::new(self.starting_at::<T>(sequence)?, tokens, heads, size)
        });
        Ok(view.strides(strides[2], strides[1]))
    }
}
