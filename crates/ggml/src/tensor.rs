//! ggml's tensors, as the shim describes them.

use std::slice;

use bytemuck::cast_slice;
use spinpark_gemm::{BlockType, Blocks, Dense, Dtype, Source, with_dtype};

use crate::Result;
use crate::store::{Place, Store};

/// `struct spinpark_tensor`. Whoever makes one for a computation vouches that `bytes` bytes at
/// `data` are readable unless it has a store, and that a result's are writable and overlap no input.
#[repr(C)]
pub(crate) struct Tensor<'a> {
    /// False for an optional input that was left out.
    pub(crate) present: bool,
    type_id: u32,
    /// The innermost dimension comes first.
    pub(crate) shape: [usize; 4],
    /// In bytes.
    pub(crate) strides: [usize; 4],
    pub(crate) contiguous: bool,
    data: *mut u8,
    bytes: usize,
    pub(crate) store: Option<&'a Store>,
    pub(crate) place: Place,
}

impl Tensor<'_> {
    /// GGUF files hold these numbers, so they do not move between versions.
    pub(crate) fn dtype(&self) -> Option<Dtype> {
        match self.type_id {
            0 => Some(Dtype::F32),
            1 => Some(Dtype::F16),
            30 => Some(Dtype::Bf16),
            _ => None,
        }
    }

    pub(crate) fn block_type(&self) -> Option<BlockType> {
        BlockType::from_id(self.type_id)
    }

    pub(crate) fn is_packable(&self) -> bool {
        (self.dtype().is_some() || self.block_type().is_some())
            && self.contiguous
            && !self.shape.contains(&0)
    }

    pub(crate) fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// For a tensor with no gaps.
    pub(crate) fn row_bytes(&self) -> usize {
        self.bytes / self.rows()
    }

    /// Where each row starts, in bytes.
    pub(crate) fn row_starts(&self) -> impl Iterator<Item = usize> {
        let ([_, rows, matrices, _], strides) = (self.shape, self.strides);
        (0..self.rows()).map(move |row| {
            let matrix = row / rows;
            row % rows * strides[1]
                + matrix % matrices * strides[2]
                + matrix / matrices * strides[3]
        })
    }

    /// The bytes from each row to the next, if that is constant and the rows do not overlap.
    pub(crate) fn row_stride(&self) -> Option<usize> {
        let row_bytes = self.shape[0] * self.strides[0];
        let mut axes = (1..4).filter(|&axis| self.shape[axis] > 1).peekable();
        let stride = axes.peek().map_or(row_bytes, |&axis| self.strides[axis]);
        let mut expected = stride;
        let even = axes.all(|axis| {
            let fits = self.strides[axis] == expected;
            expected *= self.shape[axis];
            fits
        });
        (even && stride >= row_bytes).then_some(stride)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        assert!(self.store.is_none(), "a stored tensor has only an address");
        // SAFETY: the type's contract.
        unsafe { slice::from_raw_parts(self.data, self.bytes) }
    }

    /// The elements of a tensor of i32, row by row.
    pub(crate) fn ids(&self) -> impl Iterator<Item = u32> {
        let (bytes, len, step) = (self.bytes(), self.shape[0], self.strides[0]);
        self.row_starts()
            .flat_map(move |start| (0..len).map(move |index| start + index * step))
            .map(|at| u32::from_ne_bytes(*bytes[at..].first_chunk().expect("an id has 4 bytes")))
    }

    pub(crate) fn floats_mut(&mut self) -> &mut [f32] {
        let data = self.data.cast::<f32>();
        assert!(self.store.is_none() && data.is_aligned(), "a result must be aligned host memory");
        // SAFETY: the type's contract, and only a result is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(data, self.bytes / size_of::<f32>()) }
    }

    /// Reads a stack of matrices like this tensor's, but of `n` rows, from the start of `bytes`.
    pub(crate) fn source<'a>(&self, bytes: &'a [u8], n: usize) -> Result<Source<'a>> {
        let (k, experts) = (self.shape[0], self.shape[2] * self.shape[3]);
        let bytes = &bytes[..self.row_bytes() * n * experts];
        Ok(match self.dtype() {
            Some(dtype) => {
                with_dtype!(T = dtype => Dense::new(cast_slice::<_, T>(bytes), n, k).experts(experts).into())
            }
            None => {
                let block_type = self.block_type().ok_or("weights of an unknown type")?;
                Blocks::new(block_type, bytes, n, k).experts(experts).into()
            }
        })
    }
}
