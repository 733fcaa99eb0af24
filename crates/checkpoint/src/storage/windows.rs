//! What reading files needs of Windows.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::FileExt;
use std::path::Path;

pub(crate) fn read_at(file: &File, mut offset: u64, mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.seek_read(bytes, offset)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            len => (offset, bytes) = (offset + len as u64, &mut bytes[len..]),
        }
    }
    Ok(())
}

/// A process may have millions of handles.
pub(super) fn may_hold(_: &File) -> bool {
    true
}

/// The standard library gives no time here that a writer cannot put back.
pub(super) fn changed_in_secret(_: &Metadata, _: &Metadata, _: &Path) -> bool {
    false
}
