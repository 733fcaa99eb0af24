//! Finding and mapping a checkpoint's files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use memmap2::Mmap;
use safetensors::tensor::Metadata;
use safetensors::{SafeTensorError, SafeTensors};
use serde::Deserialize;

use crate::Error;

const INDEX: &str = "model.safetensors.index.json";
const SINGLE: &str = "model.safetensors";

/// As for a safetensors header.
const MAX_JSON_BYTES: usize = 100_000_000;

/// The header's length comes first.
const LENGTH_BYTES: usize = 8;

pub(crate) struct Shard {
    pub(crate) path: PathBuf,
    pub(crate) metadata: Metadata,
    map: Mmap,
    data_start: usize,
}

impl Shard {
    fn open(path: &Path) -> Result<Self, Error> {
        let map = map(path).map_err(|cause| Error::in_file(path, cause))?;
        let (header_bytes, metadata) =
            SafeTensors::read_metadata(&map).map_err(|cause| explain(path, &map, &cause))?;
        Ok(Self { path: path.into(), metadata, map, data_start: LENGTH_BYTES + header_bytes })
    }

    pub(crate) fn data(&self) -> &[u8] {
        &self.map[self.data_start..]
    }
}

fn map(path: &Path) -> io::Result<Mmap> {
    // Opening a pipe would wait.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: as `Checkpoint::open` says, the files must not change while they are open.
    unsafe { Mmap::map(&File::open(path)?) }
}

/// Names the first tensor that a truncated file lacks.
fn explain(path: &Path, bytes: &[u8], cause: &SafeTensorError) -> Error {
    let truncated = || {
        let (length, rest) = bytes.split_first_chunk::<LENGTH_BYTES>()?;
        let (header, data) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let metadata: Metadata = serde_json::from_slice(header).ok()?;
        let is_cut = |name: &String| {
            metadata.info(name).is_some_and(|info| info.data_offsets.1 > data.len())
        };
        let name = metadata.offset_keys().into_iter().find(is_cut)?;
        let missing = metadata.data_len() - data.len();
        Some(Error::in_tensor(
            path,
            &name,
            format_args!("the file is truncated, by {missing} bytes"),
        ))
    };
    truncated().unwrap_or_else(|| {
        Error::in_file(path, format_args!("it is truncated, or no safetensors file ({cause})"))
    })
}

/// `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>, Error> {
    match map(path) {
        Ok(map) if map.len() > MAX_JSON_BYTES => Err(Error::in_file(
            path,
            format_args!("it is over the limit of {MAX_JSON_BYTES} bytes"),
        )),
        Ok(map) => Ok(Some(encoding_rs::UTF_8.decode(&map).0.into_owned())),
        Err(_) if path.symlink_metadata().is_err() => Ok(None),
        Err(cause) => Err(Error::in_file(path, cause)),
    }
}

/// Those that a folder's index lists; or else its `model.safetensors`; or else all that it has.
pub(crate) fn open_shards(path: &Path) -> Result<Vec<Shard>, Error> {
    if !path.is_dir() {
        return Ok(vec![Shard::open(path)?]);
    }
    if let Some(index) = read_text(&path.join(INDEX))? {
        return open_listed(path, &index);
    }
    if path.join(SINGLE).exists() {
        return open_shards_in(path, [SINGLE]);
    }
    let entries = path
        .read_dir()
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|cause| Error::in_file(path, cause))?;
    let names = entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut names: Vec<_> = names
        .filter(|name| !name.starts_with('.') && name.to_lowercase().ends_with(".safetensors"))
        .collect();
    names.sort();
    if names.is_empty() {
        return Err(Error::in_file(path, "it holds no .safetensors file"));
    }
    let total =
        |name: &String| name.rsplit_once("-of-")?.1.split('.').next()?.parse::<usize>().ok();
    if let Some((name, count)) = names.iter().find_map(|name| Some((name, total(name)?))) {
        let present = names.iter().filter(|name| total(name) == Some(count)).count();
        if present < count {
            return Err(Error::in_file(
                &path.join(name),
                format_args!("only {present} of the {count} shards are there"),
            ));
        }
    }
    open_shards_in(path, &names)
}

fn open_shards_in(
    folder: &Path,
    names: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<Vec<Shard>, Error> {
    names.into_iter().map(|name| Shard::open(&folder.join(name))).collect()
}

fn open_listed(folder: &Path, index: &str) -> Result<Vec<Shard>, Error> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, PathBuf>,
    }
    let index_path = folder.join(INDEX);
    let index: Index =
        serde_json::from_str(index).map_err(|cause| Error::in_file(&index_path, cause))?;
    let mut shards = BTreeMap::new();
    for (tensor, name) in &index.weight_map {
        // Links are followed, because Hugging Face's cache is made of them.
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::in_tensor(
                &index_path,
                tensor,
                format_args!("its shard {name:?} is outside the folder"),
            ));
        }
        let path = folder.join(name);
        if !shards.contains_key(&path) {
            if !path.exists() {
                return Err(Error::in_tensor(&path, tensor, "this shard is missing"));
            }
            shards.insert(path.clone(), Shard::open(&path)?);
        }
        if shards[&path].metadata.info(tensor).is_none() {
            return Err(Error::in_tensor(
                &path,
                tensor,
                "the index lists it, but this shard lacks it",
            ));
        }
    }
    Ok(shards.into_values().collect())
}
