//! Reading a file that someone else may change.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Error;

/// As for a safetensors header.
const MAX_TEXT_BYTES: u64 = 100_000_000;

/// File times advance in steps, of up to 10 ms on Linux and 16 ms on Windows.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// A file that is read by position. A mapping would turn a truncation into a signal.
pub(crate) struct OpenFile {
    path: PathBuf,
    file: File,
    at_opening: Metadata,
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            regular_len(path)?;
            let file = File::open(path)?;
            let at_opening = file.metadata()?;
            // A second write within the clock's step would leave the time as it is.
            if let Ok(age) = at_opening.modified()?.elapsed() {
                std::thread::sleep(CLOCK_STEP.saturating_sub(age));
            }
            io::Result::Ok(Self { path: path.into(), file, at_opening })
        };
        open().map_err(|cause| Error::in_file(path, cause))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> u64 {
        self.at_opening.len()
    }

    /// The bytes count only once they have passed [`confirm`](Self::confirm).
    #[cfg(unix)]
    pub(crate) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, offset)
    }

    #[cfg(windows)]
    pub(crate) fn read_at(&self, mut offset: u64, mut bytes: &mut [u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match std::os::windows::fs::FileExt::seek_read(&self.file, bytes, offset)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => (offset, bytes) = (offset + len as u64, &mut bytes[len..]),
            }
        }
        Ok(())
    }

    /// Passes on the outcome of some reads, unless the file has changed since it was opened.
    pub(crate) fn confirm<T>(&self, reads: io::Result<T>) -> io::Result<T> {
        if differs(&self.at_opening, &self.file.metadata()?) {
            return Err(io::Error::other("the file has changed since it was opened"));
        }
        reads
    }
}

fn differs(old: &Metadata, new: &Metadata) -> bool {
    // A writer can put the modification time back, but not this one. Deleting the file or renaming
    // another over it moves it too, but leaves our bytes alone.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let changed_at = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
        if changed_at(old) != changed_at(new) && old.nlink() == new.nlink() {
            return true;
        }
    }
    old.len() != new.len() || old.modified().ok() != new.modified().ok()
}

/// Opening a pipe would wait, so ask this first.
fn regular_len(path: &Path) -> io::Result<u64> {
    match path.metadata()? {
        metadata if metadata.is_file() => Ok(metadata.len()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>, Error> {
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let read = || {
        if regular_len(path)? > MAX_TEXT_BYTES {
            let cause = format!("it is over the limit of {MAX_TEXT_BYTES} bytes");
            return Err(io::Error::other(cause));
        }
        Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned())
    };
    read().map(Some).map_err(|cause| Error::in_file(path, cause))
}
