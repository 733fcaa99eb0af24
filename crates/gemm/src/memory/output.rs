//! `y`, shared among tasks that write different parts of it.

use std::marker::PhantomData;
use std::ops::Range;

use half::{bf16, f16};
use spinpark_kernels::element::{FloatsMut, typed};
use spinpark_kernels::tile::{Distance, Sums};

/// Up to this size, a `y` that one thread writes is probably in its caches. Prefetching it would
/// cost 5%.
const CACHED_FLOATS: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Output<'a> {
    F32(SharedRows<'a, f32>),
    F16(SharedRows<'a, f16>),
    Bf16(SharedRows<'a, bf16>),
}

impl<'a> Output<'a> {
    pub(crate) fn new(y: FloatsMut<'a>, stride: usize) -> Self {
        match y {
            FloatsMut::F32(y) => Self::F32(SharedRows::new(y, stride)),
            FloatsMut::F16(y) => Self::F16(SharedRows::new(y, stride)),
            FloatsMut::Bf16(y) => Self::Bf16(SharedRows::new(y, stride)),
        }
    }

    pub(crate) fn for_threads(mut self, threads: usize) -> Self {
        typed!(Output(rows) = &mut self => if threads > 1 { rows.distance = Distance::Far });
        self
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SharedRows<'a, T> {
    start: *mut T,
    len: usize,
    stride: usize,
    distance: Distance,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: threads reach the elements only through `part` and `as_sums`, whose callers keep parts
// apart.
unsafe impl<T: Send> Sync for SharedRows<'_, T> {}

impl<'a, T> SharedRows<'a, T> {
    pub(crate) fn new(y: &'a mut [T], stride: usize) -> Self {
        let distance = if y.len() > CACHED_FLOATS { Distance::Far } else { Distance::Near };
        Self { start: y.as_mut_ptr(), len: y.len(), stride, distance, borrow: PhantomData }
    }

    /// Only for prefetching.
    #[inline(always)]
    pub(crate) fn address(&self, row: usize, column: usize) -> *const T {
        self.start.wrapping_add(row * self.stride + column)
    }

    /// # Safety
    /// No other borrow of these elements is alive.
    #[inline(always)]
    pub(crate) unsafe fn part(&self, row: usize, columns: Range<usize>) -> &'a mut [T] {
        let offset = row * self.stride + columns.start;
        assert!(offset + columns.len() <= self.len);
        // SAFETY: the part is in bounds, and exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), columns.len()) }
    }
}

impl<'a> SharedRows<'a, f32> {
    /// # Safety
    /// As for `part`, in each of the `rows`, of which there is at least one.
    #[inline(always)]
    pub(crate) unsafe fn as_sums(&self, rows: Range<usize>, columns: Range<usize>) -> Sums<'a> {
        assert!((rows.end - 1) * self.stride + columns.end <= self.len);
        // SAFETY: the parts are in bounds, and exclusive.
        unsafe {
            Sums::in_rows(
                self.start.add(rows.start * self.stride + columns.start),
                rows.len(),
                columns.len(),
                self.stride,
                self.distance,
            )
        }
    }
}
