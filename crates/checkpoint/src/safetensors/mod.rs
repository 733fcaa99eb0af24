//! The safetensors container: which files make up a model, and where their tensors lie.

mod folder;
mod header;

use std::path::Path;

use crate::Error;
use crate::storage::Store;
use folder::Shards;

/// Reads the headers of a file, or of a folder's files.
pub(crate) fn open(path: &Path) -> Result<Store, Error> {
    let Shards { files, mut listed } =
        if path.is_dir() { Shards::in_folder(path)? } else { Shards::alone(path) };
    let mut store = Store::new(path);
    for file in &files {
        header::read(file, &mut store)?;
    }
    listed.retain(|name| store.get(name).is_none());
    store.absent = listed;
    Ok(store)
}
