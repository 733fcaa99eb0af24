//! Writing to a path without destroying what the user has there.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;
use same_file::Handle;

use super::console::note;
use super::files;

pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Whether `path` names a device, a pipe, or one of this process's descriptors.
pub(super) fn names_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name)) || path.exists() && !path.is_file()
}

/// Opens what can only be added to: a stream, or the file that the shell sends our output to.
pub(super) fn open_stream(path: &Path) -> io::Result<Option<File>> {
    let standard = if path == "/dev/stdout" {
        // A socket cannot be opened again by its name.
        Some(Handle::stdout()?)
    } else {
        let file = path.is_file().then(|| Handle::from_path(path).ok()).flatten();
        let mut standard = [Handle::stdout(), Handle::stderr()].into_iter().flatten();
        standard.find(|stream| Some(stream) == file.as_ref())
    };
    match standard {
        // Only the descriptor itself knows where its next byte goes.
        Some(stream) => stream.as_file().try_clone().map(Some),
        None => names_stream(path).then(|| File::options().append(true).open(path)).transpose(),
    }
}

/// Fails if [`replace`] would, and changes nothing.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    let check = || {
        if path.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        if names_stream(path) {
            return Ok(());
        }
        if path.exists() {
            // Neither renaming nor root heeds the permissions.
            if path.metadata()?.permissions().readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            File::options().append(true).open(path)?;
        }
        tempfile::tempfile_in(Path::new(".").join(path.parent().unwrap_or(path))).map(drop)
    };
    check().with_context(|| cannot_write(path))
}

/// Leaves either the old contents or all of the new. The old are kept beside the file, unless they
/// are exactly what was written here before. A last line with a checksum tells, and `comment` is
/// the start of that line in the file's language.
pub(super) fn replace(path: &Path, contents: &str, comment: &str) -> Result<()> {
    check_writable(path)?;
    let write = || -> io::Result<()> {
        if let Some(mut stream) = open_stream(path)? {
            return stream.write_all(contents.as_bytes());
        }
        let new = draft(path, sealed(contents, comment).as_bytes())?;
        if path.exists() && !is_as_we_wrote_it(path, comment) {
            keep_copy(path, &File::open(path)?)?;
        }
        new.commit()
    };
    write().with_context(|| cannot_write(path))
}

/// `lines`, each with its end, and one more that holds their checksum.
fn sealed(lines: &str, comment: &str) -> String {
    // If a later Rust hashes otherwise, that costs one needless copy.
    let mut hasher = DefaultHasher::new();
    hasher.write(lines.as_bytes());
    let end = if comment.starts_with("<!--") { " -->" } else { "" };
    format!("{lines}{comment}with checksum {:016x}{end}\n", hasher.finish())
}

fn is_as_we_wrote_it(path: &Path, comment: &str) -> bool {
    let text = files::read(path).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.is_some_and(|text| {
        text.rfind(comment).is_some_and(|at| text == sealed(&text[..at], comment))
    })
}

/// A file of `bytes`, which takes the place of the one at `path` only when it is committed.
pub(super) fn draft(path: &Path, bytes: &[u8]) -> io::Result<AtomicWriteFile> {
    // Renaming would replace a link, and not what it leads to.
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let mut file = AtomicWriteFile::options().read(true).open(target)?;
    file.write_all(bytes)?;
    Ok(file)
}

/// Copies `file`, which is at `path`, to `<path>.<number>.bak`.
/// That name is out of reach of a pattern such as `*.csv`.
pub(super) fn keep_copy(path: &Path, mut file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.len() == 0 {
        return Ok(());
    }
    let mut copy =
        tempfile::NamedTempFile::new_in(Path::new(".").join(path.parent().unwrap_or(path)))?;
    file.rewind()?;
    io::copy(&mut file, &mut copy)?;
    copy.as_file().set_permissions(metadata.permissions())?;
    copy.as_file().sync_all()?;
    for name in (1..).map(|number| path.with_added_extension(format!("{number}.bak"))) {
        match copy.persist_noclobber(&name) {
            Ok(_) => {
                note(format_args!("what {} held is kept in {}", path.display(), name.display()));
                break;
            }
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => copy = taken.file,
            Err(failure) => return Err(failure.error),
        }
    }
    Ok(())
}
