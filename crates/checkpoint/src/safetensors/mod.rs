//! The safetensors container: which files make up a model, and where their tensors lie.

mod folder;
mod header;

use std::path::Path;

use crate::Error;
use crate::config::Config;
use crate::storage::{Store, read_text};
use folder::Shards;

/// Reads the headers of a file, or of a folder's files, and the `config.json` that is there.
pub(crate) fn open(path: &Path) -> Result<(Store, Config), Error> {
    let Shards { files, mut listed } =
        if path.is_dir() { Shards::in_folder(path)? } else { Shards::alone(path) };
    let mut store = Store::new(path);
    for file in &files {
        header::read(file, &mut store)?;
    }
    listed.retain(|name| store.get(name).is_none());
    store.absent = listed;
    Ok((store, read_config(path)?))
}

fn read_config(model: &Path) -> Result<Config, Error> {
    const NAME: &str = "config.json";
    let path = if model.is_dir() { model.join(NAME) } else { model.with_file_name(NAME) };
    let config = read_text(&path)?.map_or_else(|| Ok(Config::default()), Config::parse);
    config.map_err(|cause| Error::in_file(&path, cause))
}
