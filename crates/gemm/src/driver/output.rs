//! `y`, shared among tasks that write different parts of it.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

use crate::element::{Dtype, FloatsMut, typed};

pub(crate) struct Output<'a> {
    start: *mut u8,
    len: usize,
    dtype: Dtype,
    stride: usize,
    pub(super) accumulate: bool,
    borrow: PhantomData<FloatsMut<'a>>,
}

// SAFETY: threads reach the elements only through `part`, whose callers keep parts apart.
unsafe impl Sync for Output<'_> {}

impl<'a> Output<'a> {
    pub(crate) fn new(y: FloatsMut<'a>, stride: usize, accumulate: bool) -> Self {
        let dtype = y.dtype();
        let (start, len) = typed!(FloatsMut(y) = y => (y.as_mut_ptr().cast(), y.len()));
        Self { start, len, dtype, stride, accumulate, borrow: PhantomData }
    }

    /// Only for prefetching: it may lie past the end.
    pub(super) fn address(&self, row: usize, column: usize) -> *const u8 {
        let size = if self.dtype == Dtype::F32 { 4 } else { 2 };
        self.start.wrapping_add((row * self.stride + column) * size)
    }

    /// # Safety
    /// No other borrow of these elements is alive.
    #[inline(always)]
    pub(super) unsafe fn part(&self, row: usize, columns: Range<usize>) -> FloatsMut<'_> {
        let (offset, len) = (row * self.stride + columns.start, columns.len());
        assert!(offset + len <= self.len);
        // SAFETY: the part is in bounds, has the type that `y` had, and is exclusive.
        unsafe {
            match self.dtype {
                Dtype::F32 => FloatsMut::F32(self.slice(offset, len)),
                Dtype::F16 => FloatsMut::F16(self.slice(offset, len)),
                Dtype::Bf16 => FloatsMut::Bf16(self.slice(offset, len)),
            }
        }
    }

    /// # Safety
    /// The elements are of type `T`, in bounds and not otherwise borrowed.
    #[inline(always)]
    unsafe fn slice<T>(&self, offset: usize, len: usize) -> &'a mut [T] {
        // SAFETY: as the caller promises.
        unsafe { from_raw_parts_mut(self.start.cast::<T>().add(offset), len) }
    }
}
