//! Zeroed memory, aligned to a cache line, that is an error to run out of.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::error::Error;

const CACHE_LINE: usize = 64;

/// Streaming through 4 KiB pages misses the TLB on each, so big buffers ask for huge ones.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub(crate) struct Pages {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns plain bytes.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub(crate) const EMPTY: Self = Self {
        start: NonNull::without_provenance(std::num::NonZero::new(CACHE_LINE).unwrap()),
        bytes: 0,
    };

    #[cold]
    pub(crate) fn new(bytes: usize) -> Result<Self, Error> {
        let start = match Layout::from_size_align(bytes, CACHE_LINE) {
            Ok(_) if bytes == 0 => return Ok(Self::EMPTY),
            #[cfg(target_os = "linux")]
            Ok(_) if bytes >= HUGE_PAGE => huge::map(bytes),
            // SAFETY: the size is not zero.
            Ok(layout) => NonNull::new(unsafe { alloc::alloc_zeroed(layout) }),
            Err(_) => None,
        };
        start.map(|start| Self { start, bytes }).ok_or(Error::OutOfMemory { bytes })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: each size is freed as `new` allocated it.
        unsafe {
            match self.bytes {
                0 => {}
                #[cfg(target_os = "linux")]
                HUGE_PAGE.. => _ = libc::munmap(self.start().cast(), self.bytes),
                bytes => alloc::dealloc(
                    self.start(),
                    Layout::from_size_align_unchecked(bytes, CACHE_LINE),
                ),
            }
        }
    }
}

/// Advice cannot be taken back, so it is given only for mappings of our own, never the host's heap.
#[cfg(target_os = "linux")]
mod huge {
    use std::ptr::{NonNull, null_mut};

    use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE};

    use super::HUGE_PAGE;

    /// Maps one huge page too many, and trims both ends so that the start is aligned to one.
    pub(super) fn map(bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: the mapping is new, and only its own pages are unmapped or advised.
        unsafe {
            let len = bytes.next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize);
            let (access, kind) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
            let mapped = libc::mmap(null_mut(), len + HUGE_PAGE, access, kind, -1, 0);
            if mapped == MAP_FAILED {
                return None;
            }
            let before = mapped.addr().wrapping_neg() % HUGE_PAGE;
            let start = mapped.byte_add(before);
            if before > 0 {
                libc::munmap(mapped, before);
            }
            libc::munmap(start.byte_add(len), HUGE_PAGE - before);
            libc::madvise(start, len, libc::MADV_HUGEPAGE);
            NonNull::new(start.cast())
        }
    }
}
