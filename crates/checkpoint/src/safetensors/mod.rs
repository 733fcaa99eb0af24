//! The safetensors container: which files make up a model, and where their tensors lie.

mod folder;
mod header;
mod shards;

use std::path::Path;

use serde_json::Value;

use crate::Error;
use crate::config::Config;
use crate::storage::{Store, read_text};

const CONFIG: &str = "config.json";

/// Reads the headers of a file, of an index's shards or of a folder's files, and the `config.json`
/// that is there.
pub(crate) fn open(path: &Path) -> Result<(Store, Config), Error> {
    if path.is_dir() {
        let config = read_config(path)?;
        return Ok((open_folder(path, &config)?, config));
    }
    let parent = path.parent().unwrap_or(path);
    Ok((folder::named(parent, path)?.read(path)?, read_config(parent)?))
}

pub(crate) fn open_folder(path: &Path, config: &Config) -> Result<Store, Error> {
    let by_default = || folder::by_default(path)?.read(path);
    let Some(name) = config.weights_file() else { return by_default() };
    let file =
        path.join(weights_name(name).map_err(|cause| Error::in_file(&path.join(CONFIG), cause))?);
    if file.exists() {
        return folder::named(path, &file)?.read(path);
    }
    // mlx-lm copies the setting when it converts a model, and neither writes nor reads that file.
    let converted = by_default().ok().filter(|store| store.saved_by_mlx);
    let cause = format!("transformers_weights in {CONFIG} names it, but it is missing");
    converted.ok_or_else(|| Error::in_file(&file, cause))
}

fn weights_name(setting: &Value) -> Result<&Path, String> {
    let is_ours = |name: &&str| {
        [".safetensors", ".safetensors.index.json"].iter().any(|end| name.ends_with(end))
    };
    let name = setting.as_str().filter(is_ours).map(Path::new);
    name.filter(|name| shards::stays_inside(name)).ok_or_else(|| {
        format!(
            "its transformers_weights is {setting}, expected a safetensors file or index inside the folder"
        )
    })
}

fn read_config(folder: &Path) -> Result<Config, Error> {
    let path = folder.join(CONFIG);
    let config = read_text(&path)?.map_or_else(|| Ok(Config::default()), Config::parse);
    config.map_err(|cause| Error::in_file(&path, cause))
}
