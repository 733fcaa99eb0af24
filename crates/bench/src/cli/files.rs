//! Reading and writing whole text files.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;

const MAX_MIB: u64 = 256;

/// UTF-8, or what a byte-order mark says.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_MIB << 20,
        "{} is over the limit of {MAX_MIB} MiB",
        path.display()
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Leaves either the old contents or all of the new.
pub(super) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        // Renaming would replace a device or a link, and not what it leads to.
        if path.exists() && !path.is_file() {
            return fs::write(path, contents);
        }
        let mut file = AtomicWriteFile::open(path.canonicalize().as_deref().unwrap_or(path))?;
        file.write_all(contents)?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The same for all paths to one file.
pub(super) fn identity(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

pub(super) fn refuse_overwriting(input: &Path, output: &Path) -> Result<()> {
    ensure!(
        identity(input) != identity(output),
        "{} is both an input and the output",
        output.display()
    );
    Ok(())
}
