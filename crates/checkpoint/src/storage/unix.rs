//! What reading files needs of Unix.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::process::{Resource, getrlimit};

pub(crate) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

/// A new descriptor has the lowest free number. So however many checkpoints are open, this leaves
/// the upper half of the limit to the rest of the program.
pub(super) fn may_hold(file: &File) -> bool {
    getrlimit(Resource::Nofile).current.is_none_or(|limit| (file.as_raw_fd() as u64) < limit / 2)
}

/// Whether the bytes may differ, although the length and the modification time do not.
///
/// A writer can put that time back, but not the time of the last change of status. A new name,
/// link, owner or mode moves the latter too, so it counts only if none of those explains it.
pub(super) fn changed_in_secret(old: &Metadata, new: &Metadata, path: &Path) -> bool {
    let identity = |file: &Metadata| (file.dev(), file.ino());
    let changed_at = |file: &Metadata| (file.ctime(), file.ctime_nsec());
    let status = |file: &Metadata| (file.nlink(), file.mode(), file.uid(), file.gid());
    let has_its_name = || path.metadata().is_ok_and(|named| identity(&named) == identity(old));
    identity(old) != identity(new)
        || changed_at(old) != changed_at(new) && status(old) == status(new) && has_its_name()
}
