//! Memory in units of one cache line, which is also one vector.

use std::mem::MaybeUninit;

use spinpark_pool::{Executor, FloatMode, run_chunks};

use crate::element::Element;
use crate::error::Error;
use crate::isa::LANES;
use crate::pages::{HUGE_PAGE, Pages};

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

/// An allocation of lines that is filled in parallel, and reused when it is large enough.
pub(crate) struct Lines {
    pages: Pages,
    len: usize,
}

impl Lines {
    /// The most that an allocation can hold.
    pub(crate) const MAX: usize = (isize::MAX as usize - HUGE_PAGE) / size_of::<Line>();

    /// Makes room for `len` lines. The contents may be lost, but not on an error.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> Result<(), Error> {
        let bytes = len.saturating_mul(size_of::<Line>());
        if bytes > self.pages.bytes() {
            *self = Self { pages: Pages::new(bytes)?, len: 0 };
        }
        Ok(())
    }

    /// Replaces the contents with `len` lines, for which there is room. `fill(first, chunk)` gets
    /// them zeroed, in chunks of `chunk_len`, with the position of the chunk's first line.
    pub(crate) fn fill(
        &mut self,
        executor: &dyn Executor,
        len: usize,
        chunk_len: usize,
        fill: impl Fn(usize, &mut [Line]) + Sync,
    ) {
        assert!(len <= self.pages.bytes() / size_of::<Line>());
        self.len = 0;
        let (start, mode) = (self.pages.start().cast::<MaybeUninit<Line>>(), FloatMode::current());
        // SAFETY: the allocation holds `len` lines, as just checked.
        let spare = unsafe { std::slice::from_raw_parts_mut(start, len) };
        run_chunks(executor, spare, chunk_len.max(1), move |index, chunk| {
            chunk.fill(MaybeUninit::new(Line::default()));
            // SAFETY: initialised by the line above.
            mode.run(|| fill(index * chunk_len, unsafe { chunk.assume_init_mut() }));
        });
        self.len = len;
    }
}

impl Default for Lines {
    fn default() -> Self {
        Self { pages: Pages::EMPTY, len: 0 }
    }
}

impl std::ops::Deref for Lines {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        // SAFETY: `fill` has initialised `len` lines.
        unsafe { std::slice::from_raw_parts(self.pages.start().cast(), self.len) }
    }
}

impl std::ops::DerefMut for Lines {
    fn deref_mut(&mut self) -> &mut [Line] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.pages.start().cast(), self.len) }
    }
}

/// Empties `values`, and makes room for `len` of them.
#[inline]
pub(crate) fn clear_for<T>(values: &mut Vec<T>, len: usize) -> Result<(), Error> {
    values.clear();
    values
        .try_reserve(len)
        .map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })
}
