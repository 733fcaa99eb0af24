//! A tensor's bytes as ggml gave them, in pages that can go back to the system.

use std::ffi::c_void;
use std::{io, ptr, slice};

use libc::{MADV_DONTNEED, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE};

pub(crate) struct Pages {
    start: *mut c_void,
    /// Where the bytes begin in the first page.
    offset: usize,
    len: usize,
    in_file: bool,
}

// SAFETY: it owns its mapping, and writes to it only through `&mut self`.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub(crate) fn zeroed(len: usize) -> io::Result<Self> {
        let (access, kind) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: the mapping is new.
        match unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) } {
            MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start, offset: 0, len, in_file: false }),
        }
    }

    /// If `bytes` lie in a shared mapping of a read-only file, maps them a second time, so that
    /// they outlive the host's mapping. Neither stays resident.
    pub(crate) fn of_file(bytes: &[u8]) -> Option<Self> {
        // SAFETY: an old size of 0 makes `mremap` leave the host's mapping in place. It refuses
        // private mappings, and only a read-only file refuses write access. Such a file's pages
        // are read again when next touched, so dropping them loses nothing.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let offset = bytes.as_ptr().addr() % page;
            let first_page = bytes.as_ptr().wrapping_sub(offset).cast_mut().cast();
            let span = offset + bytes.len();
            let start = libc::mremap(first_page, 0, span, libc::MREMAP_MAYMOVE);
            if start == MAP_FAILED {
                return None;
            }
            let pages = Self { start, offset, len: bytes.len(), in_file: true };
            if libc::mprotect(start, span, PROT_READ | PROT_WRITE) == 0 {
                return None;
            }
            libc::munlock(start, span);
            // Only pages that no neighbour shares: a fault on one would bring many others back.
            let own = offset.next_multiple_of(page)..span / page * page;
            libc::madvise(first_page.wrapping_byte_add(own.start), own.len(), MADV_DONTNEED);
            Some(pages)
        }
    }

    pub(crate) fn in_file(&self) -> bool {
        self.in_file
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is readable, and holds these bytes until it is dropped.
        unsafe { slice::from_raw_parts(self.start.byte_add(self.offset).cast(), self.len) }
    }

    /// A file's bytes are copied first.
    pub(crate) fn bytes_mut(&mut self) -> io::Result<&mut [u8]> {
        if self.in_file {
            let mut copy = Self::zeroed(self.len)?;
            copy.bytes_mut()?.copy_from_slice(self.bytes());
            *self = copy;
        }
        // SAFETY: anonymous pages are writable, ours alone, and have no offset.
        Ok(unsafe { slice::from_raw_parts_mut(self.start.cast(), self.len) })
    }

    /// Takes a file's pages out of the resident set.
    pub(crate) fn evict(&self) {
        if self.in_file {
            // SAFETY: the same bytes come back when next touched.
            unsafe { libc::madvise(self.start, self.offset + self.len, MADV_DONTNEED) };
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.start, self.offset + self.len) };
    }
}
