//! Reading a file that someone else may change.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use super::system;
use crate::Error;

/// As for a safetensors header.
const MAX_TEXT_BYTES: u64 = 100_000_000;

/// File times advance in steps, of up to 10 ms on Linux and 16 ms on Windows.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// A file that is read by position. A mapping would turn a truncation into a signal.
pub(crate) struct DataFile {
    path: PathBuf,
    /// It still leads to the file after the working directory has changed.
    absolute: PathBuf,
    at_opening: Metadata,
    /// `None` if the process is short of descriptors. Each read then opens the file again.
    held: Option<File>,
}

impl DataFile {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file = open_regular(path)?;
            let at_opening = file.metadata()?;
            // A second write within the clock's step would leave the time as it is.
            if let Ok(age) = at_opening.modified()?.elapsed() {
                std::thread::sleep(CLOCK_STEP.saturating_sub(age));
            }
            let (absolute, held) = (path::absolute(path)?, system::may_hold(&file).then_some(file));
            io::Result::Ok(Self { path: path.into(), absolute, at_opening, held })
        };
        open().map_err(|cause| Error::in_file(path, cause))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> u64 {
        self.at_opening.len()
    }

    /// Passes on the outcome of `reads`, unless the file has changed since it was opened.
    pub(crate) fn read<T>(&self, reads: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let reopened;
        let file = match &self.held {
            Some(file) => file,
            None => {
                reopened = open_regular(&self.absolute).map_err(|cause| {
                    io::Error::other(format!(
                        "it was closed to spare descriptors, and cannot be opened again: {cause}"
                    ))
                })?;
                &reopened
            }
        };
        let outcome = reads(file);
        let (old, new) = (&self.at_opening, &file.metadata()?);
        if old.len() != new.len()
            || old.modified().ok() != new.modified().ok()
            || system::changed_in_secret(old, new, &self.absolute)
        {
            return Err(io::Error::other("the file has changed since it was opened"));
        }
        outcome
    }
}

fn open_regular(path: &Path) -> io::Result<File> {
    regular_len(path)?;
    File::open(path)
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
