//! The memory of packed weights.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spinpark_kernels::line::Line;
use spinpark_pool::{Executor, FloatMode, run_chunks};

use super::pages::{HUGE_PAGE, Pages};
use crate::error::Error;

/// Of all the packed weights in the process.
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Whether there are too many packed weights for a cache to keep any from one token to the next.
#[inline]
pub(crate) fn weights_outgrow_caches() -> bool {
    LIVE_BYTES.load(Relaxed) > 64 << 20
}

/// An allocation of lines that is filled in parallel, and reused when it is large enough.
#[derive(Default)]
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
            LIVE_BYTES.fetch_add(bytes, Relaxed);
        }
        Ok(())
    }

    /// Replaces the contents with `len` lines, for which there is room. `fill(first, chunk)` gets
    /// them as they were, in chunks of `chunk_len`, with the position of the chunk's first line.
    pub(crate) fn fill(
        &mut self,
        executor: &dyn Executor,
        len: usize,
        chunk_len: usize,
        fill: impl Fn(usize, &mut [Line]) + Sync,
    ) {
        assert!(len <= self.pages.bytes() / size_of::<Line>());
        self.len = 0;
        let (start, mode) = (self.pages.start().cast::<Line>(), FloatMode::current());
        // SAFETY: the pages are initialised, and hold `len` lines, as just checked.
        let lines = unsafe { std::slice::from_raw_parts_mut(start, len) };
        run_chunks(executor, lines, chunk_len.max(1), move |index, chunk| {
            mode.run(|| fill(index * chunk_len, chunk));
        });
        self.len = len;
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(self.pages.bytes(), Relaxed);
    }
}

impl std::ops::Deref for Lines {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        // SAFETY: the pages are initialised, and hold `len` lines.
        unsafe { std::slice::from_raw_parts(self.pages.start().cast(), self.len) }
    }
}
