//! Zeroed memory, aligned to a cache line. The system backs large amounts only as they are used.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::error::Error;

const CACHE_LINE: usize = 64;

/// Streaming through 4 KiB pages misses the TLB on each, so big buffers ask for huge ones.
pub(super) const HUGE_PAGE: usize = 2 << 20;

pub(super) struct Pages {
    allocation: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns plain bytes.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    #[cold]
    pub(super) fn new(bytes: usize) -> Result<Self, Error> {
        let allocation = match Self::layout(bytes) {
            Some(_) if bytes == 0 => return Ok(Self::default()),
            #[cfg(target_os = "linux")]
            Some(_) if bytes >= HUGE_PAGE => huge::map(bytes),
            // SAFETY: the size is not zero.
            Some(layout) => NonNull::new(unsafe { alloc::alloc_zeroed(layout) }),
            None => None,
        };
        allocation.map(|allocation| Self { allocation, bytes }).ok_or(Error::OutOfMemory { bytes })
    }

    /// Adds room to align the start by hand. Asked for that alignment, `std` would write the zeros
    /// itself, which makes every page resident.
    fn layout(bytes: usize) -> Option<Layout> {
        Layout::array::<u8>(bytes.checked_add(CACHE_LINE)?).ok()
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.allocation.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE))
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Default for Pages {
    #[inline]
    fn default() -> Self {
        Self { allocation: NonNull::dangling(), bytes: 0 }
    }
}

impl Drop for Pages {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: each size is freed as `new` allocated it, and so has a layout.
        unsafe {
            match self.bytes {
                0 => {}
                #[cfg(target_os = "linux")]
                HUGE_PAGE.. => _ = libc::munmap(self.allocation.as_ptr().cast(), self.bytes),
                bytes => {
                    alloc::dealloc(self.allocation.as_ptr(), Self::layout(bytes).unwrap_unchecked())
                }
            }
        }
    }
}

/// `madvise` outlives an allocation, so it is used only on our own mappings, never the host's heap.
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
