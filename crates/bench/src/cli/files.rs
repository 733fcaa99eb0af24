//! Reading whole files, and telling when two paths are one file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(super) const MAX_MIB: u64 = 256;

/// UTF-8, or what a byte-order mark says.
pub(super) fn read_text(path: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path)?).0.into_owned())
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    read_rest(&File::open(path).with_context(|| format!("cannot read {}", path.display()))?, path)
}

/// From where `file`, which is at `path`, stands.
pub(super) fn read_rest(file: &File, path: &Path) -> Result<Vec<u8>> {
    let check = |bytes: u64| {
        ensure!(bytes <= MAX_MIB << 20, "{} is over the limit of {MAX_MIB} MiB", path.display());
        Ok(())
    };
    check(file.metadata()?.len())?;
    // A pipe does not know its length.
    let mut bytes = Vec::new();
    file.take((MAX_MIB << 20) + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    check(bytes.len() as u64).map(|()| bytes)
}

/// The same for all paths to one file, but for hard links.
pub(super) fn identity(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

pub(super) fn refuse_overwriting(input: &Path, output: &Path) -> Result<()> {
    // Comparing them opens them, which a pipe would notice.
    let linked = input.is_file()
        && output.is_file()
        && same_file::is_same_file(input, output).unwrap_or(false);
    ensure!(
        !linked && identity(input) != identity(output),
        "{} is both an input and the output",
        output.display()
    );
    Ok(())
}
