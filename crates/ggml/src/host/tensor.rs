//! Reading a tensor's type, its rows and its data.

use std::ffi::CStr;
use std::slice;

use spinpark_gemm::{BlockType, Blocks, Dense, Dtype, Element, Source};

use super::host;
use super::layouts::Tensor;

/// GGUF files hold the numbers of types, so they do not move between versions.
pub(crate) const F32: u32 = 0;
pub(crate) const F16: u32 = 1;
pub(crate) const I32: u32 = 26;
const BF16: u32 = 30;

/// `GGML_BACKEND_BUFFER_USAGE_WEIGHTS`.
const WEIGHTS: i32 = 1;

/// `bytemuck::cast_slice` for any float type. bytemuck knows the 16-bit ones only through a feature
/// of half, with which this library could not share the C library's build of the kernels.
pub(crate) fn elements<T: Element>(bytes: &[u8]) -> &[T] {
    // SAFETY: an `Element` is `f32`, `f16` or `bf16`, and any bits are a value of those.
    let (before, elements, after) = unsafe { bytes.align_to() };
    assert!(before.is_empty() && after.is_empty(), "the bytes are whole, aligned elements");
    elements
}

/// A type that we can multiply by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Dense(Dtype),
    Blocks(BlockType),
}

impl Kind {
    pub(crate) fn of(type_id: u32) -> Option<Self> {
        match type_id {
            F32 => Some(Self::Dense(Dtype::F32)),
            F16 => Some(Self::Dense(Dtype::F16)),
            BF16 => Some(Self::Dense(Dtype::Bf16)),
            _ => BlockType::from_id(type_id).map(Self::Blocks),
        }
    }

    /// The elements in a block, and its size.
    pub(crate) fn block(self) -> (usize, usize) {
        match self {
            Self::Dense(dtype) => (1, dtype.bytes()),
            Self::Blocks(block_type) => (block_type.block_len(), block_type.block_bytes()),
        }
    }

    /// A stack of `[k, n, experts]`, whose rows are `stride` bytes apart.
    pub(crate) fn source(
        self,
        bytes: &[u8],
        [k, n, experts]: [usize; 3],
        stride: usize,
    ) -> Source<'_> {
        match self {
            Self::Dense(dtype) => Dense::from_bytes(dtype, bytes, n, k)
                .experts(experts)
                .stride(stride / dtype.bytes())
                .into(),
            Self::Blocks(block_type) => {
                Blocks::new(block_type, bytes, n, k).experts(experts).stride(stride).into()
            }
        }
    }
}

impl Tensor {
    pub(crate) fn kind(&self) -> Option<Kind> {
        Kind::of(self.type_id)
    }

    pub(crate) fn dtype(&self) -> Option<Dtype> {
        if let Some(Kind::Dense(dtype)) = self.kind() { Some(dtype) } else { None }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        // SAFETY: the host has the type, since it has this tensor, and its names are literals.
        unsafe { CStr::from_ptr((host().api.type_name)(self.type_id)) }.to_str().unwrap_or("?")
    }

    pub(crate) fn op_name(&self) -> &'static str {
        // SAFETY: as for `type_name`.
        unsafe { CStr::from_ptr((host().api.op_name)(self.op)) }.to_str().unwrap_or("?")
    }

    pub(crate) fn source(&self, index: usize) -> Option<&Self> {
        // SAFETY: a tensor's sources are live.
        unsafe { self.sources[index].as_ref() }
    }

    /// What it is a view of, or else itself.
    pub(crate) fn whole(&self) -> &Self {
        // SAFETY: as for `source`.
        unsafe { self.whole.as_ref() }.unwrap_or(self)
    }

    /// Whether its data lies in memory as its type and its strides say.
    pub(crate) fn is_plain(&self) -> bool {
        let buffer = self.whole().buffer;
        // SAFETY: a tensor's buffer is live.
        !self.data.is_null()
            && (buffer.is_null() || unsafe { (host().api.backend_buffer_is_host)(buffer) })
    }

    /// False for activations, and for a view of a cache.
    pub(crate) fn is_weight(&self) -> bool {
        let (host, buffer) = (host(), self.whole().buffer);
        // SAFETY: a tensor's buffer is live.
        self.op == host.layouts.ops.none
            || !buffer.is_null()
                && unsafe { (host.api.backend_buffer_get_usage)(buffer) } == WEIGHTS
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub(crate) fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The size of a row, if it has a type that we know and no gaps. Rows of floats are aligned.
    pub(crate) fn row_bytes(&self) -> Option<usize> {
        let (len, bytes) = self.kind()?.block();
        let mut places = self.strides.into_iter().chain([self.data.addr()]);
        let is_aligned = len > 1 || places.all(|place| place.is_multiple_of(bytes));
        (self.strides[0] == bytes && is_aligned).then_some(self.shape[0] / len * bytes)
    }

    /// The bytes from each row to the next within the first `axes` axes, if that is constant and the
    /// rows do not overlap.
    pub(crate) fn row_stride(&self, axes: usize) -> Option<usize> {
        let row_bytes = self.row_bytes()?;
        let mut axes = (1..axes).filter(|&axis| self.shape[axis] > 1).peekable();
        let stride = axes.peek().map_or(row_bytes, |&axis| self.strides[axis]);
        let mut expected = stride;
        let even = axes.all(|axis| {
            let fits = self.strides[axis] == expected;
            expected *= self.shape[axis];
            fits
        });
        (even && stride >= row_bytes).then_some(stride)
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.row_bytes().is_some() && self.row_stride(4) == self.row_bytes()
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

    /// From its first element to its last.
    pub(crate) fn len(&self) -> usize {
        // SAFETY: it is a tensor.
        unsafe { (host().api.nbytes)(self) }
    }

    /// For a tensor that has data.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the type's contract.
        unsafe { slice::from_raw_parts(self.data, self.len()) }
    }

    /// The elements of a tensor of i32, row by row.
    pub(crate) fn ids(&self) -> impl Iterator<Item = u32> {
        let (bytes, len, step) = (self.bytes(), self.shape[0], self.strides[0]);
        self.row_starts()
            .flat_map(move |start| (0..len).map(move |index| start + index * step))
            .map(|at| u32::from_ne_bytes(*bytes[at..].first_chunk().expect("an id has 4 bytes")))
    }
}
