//! Finding a model's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;

/// `model` itself if it is a folder, and otherwise a cached copy of its `files` from Hugging Face.
pub fn folder(model: &str, files: &[&str]) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_word =
        |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains(['/', '\\', ':']);
    ensure!(
        model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)),
        "expected owner/name"
    );
    let folder =
        dirs::cache_dir().context("there is no cache folder")?.join("spinpark").join(model);
    for file in files {
        if !folder.join(file).exists() {
            let response =
                ureq::get(&format!("https://huggingface.co/{model}/resolve/main/{file}")).call()?;
            eprintln!("fetching {file} into {}", folder.display());
            std::fs::create_dir_all(&folder)?;
            let mut copy = AtomicWriteFile::open(folder.join(file))?;
            std::io::copy(&mut response.into_reader(), &mut copy)?;
            copy.commit()?;
        }
    }
    Ok(folder)
}
