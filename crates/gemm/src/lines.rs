//! Memory in units of one cache line, which is also one vector.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use spinpark_pool::{Executor, run_chunks};

use crate::element::Element;
use crate::isa::LANES;

/// One 32-bit word for each of 16 output columns.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(crate) struct Line(pub(crate) [u32; LANES]);

impl Line {
    pub(crate) fn words(lines: &[Self]) -> &[u32] {
        // SAFETY: a line is 16 words and no padding.
        unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), lines.len() * LANES) }
    }

    pub(crate) fn words_mut(lines: &mut [Self]) -> &mut [u32] {
        // SAFETY: as for `words`.
        unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), lines.len() * LANES) }
    }

    #[inline(always)]
    pub(crate) fn elements<T: Element>(&self) -> &[T] {
        let len = size_of::<Self>() / size_of::<T>();
        // SAFETY: any bits make a valid float, and a line is aligned for one.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), len) }
    }

    pub(crate) fn elements_mut<T: Element>(lines: &mut [Self]) -> &mut [T] {
        let len = size_of_val(lines) / size_of::<T>();
        // SAFETY: as for `elements`; floats have no padding to leave behind.
        unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), len) }
    }
}

pub(crate) fn float_bits(values: &[f32]) -> &[u32] {
    // SAFETY: the two types have the same layout, and any bits make a valid word.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), values.len()) }
}

/// Streaming through 4 KiB pages misses the TLB on each, so big buffers ask for huge ones.
const HUGE_PAGE: usize = 2 << 20;

/// An allocation of lines that is filled in parallel, and reused when it is large enough.
pub(crate) struct Lines {
    start: NonNull<Line>,
    capacity: usize,
    len: usize,
}

// SAFETY: it owns plain integers.
unsafe impl Send for Lines {}
// SAFETY: as above.
unsafe impl Sync for Lines {}

impl Lines {
    /// The most that an allocation can hold.
    pub(crate) const MAX: usize = (isize::MAX as usize - HUGE_PAGE) / size_of::<Line>();

    /// Replaces the contents with `len` lines. `fill(first, chunk)` gets them zeroed, in chunks of
    /// `chunk_len`, with the position of the chunk's first line.
    pub(crate) fn fill(
        &mut self,
        executor: &dyn Executor,
        len: usize,
        chunk_len: usize,
        fill: impl Fn(usize, &mut [Line]) + Sync,
    ) {
        self.len = 0;
        if len > self.capacity {
            *self = Self::with_capacity(len);
        }
        let start = self.start.as_ptr().cast::<MaybeUninit<Line>>();
        // SAFETY: the allocation holds `capacity` lines.
        let spare = unsafe { std::slice::from_raw_parts_mut(start, len) };
        run_chunks(executor, spare, chunk_len.max(1), |index, chunk| {
            chunk.fill(MaybeUninit::new(Line::default()));
            // SAFETY: initialised by the line above.
            fill(index * chunk_len, unsafe { chunk.assume_init_mut() });
        });
        self.len = len;
    }

    #[cold]
    fn with_capacity(capacity: usize) -> Self {
        let layout = Self::layout(capacity);
        // SAFETY: the capacity exceeds an earlier one, so the size is not zero.
        let start = unsafe { alloc::alloc(layout) };
        let start = NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(layout));
        #[cfg(target_os = "linux")]
        if layout.size() >= HUGE_PAGE {
            let whole_pages = layout.size() / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the range is ours, and the advice changes no contents. It may be refused.
            unsafe { libc::madvise(start.as_ptr().cast(), whole_pages, libc::MADV_HUGEPAGE) };
        }
        Self { start: start.cast(), capacity, len: 0 }
    }

    fn layout(capacity: usize) -> Layout {
        let size = capacity.saturating_mul(size_of::<Line>());
        let huge = cfg!(target_os = "linux") && size >= HUGE_PAGE;
        let align = if huge { HUGE_PAGE } else { align_of::<Line>() };
        Layout::from_size_align(size, align).expect("at most Lines::MAX")
    }
}

impl Default for Lines {
    fn default() -> Self {
        Self { start: NonNull::dangling(), capacity: 0, len: 0 }
    }
}

impl std::ops::Deref for Lines {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        // SAFETY: `fill` has initialised `len` lines.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for Lines {
    fn deref_mut(&mut self) -> &mut [Line] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr().cast(), Self::layout(self.capacity)) };
        }
    }
}
