//! A model's files, as an index lists them or as they are named, and their tensors together.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::header;
use crate::Error;
use crate::storage::{Store, read_text};

pub(super) struct Shards {
    pub(super) files: BTreeSet<PathBuf>,
    /// Each tensor's shard, if an index knows these files.
    pub(super) homes: BTreeMap<String, PathBuf>,
}

impl Shards {
    /// `None` if there is no such index, or it is empty. Its shards are named from `folder`.
    pub(super) fn from_index(folder: &Path, index: &Path) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, PathBuf>,
        }
        let Some(text) = read_text(index)? else { return Ok(None) };
        let Index { weight_map: mut homes } =
            serde_json::from_str(&text).map_err(|cause| Error::in_file(index, cause))?;
        for (tensor, shard) in &mut homes {
            if !stays_inside(shard) {
                let cause = format!("its shard {shard:?} is outside the folder");
                return Err(Error::in_tensor(index, tensor, cause));
            }
            *shard = folder.join(&shard);
        }
        Ok((!homes.is_empty()).then(|| Self { files: homes.values().cloned().collect(), homes }))
    }

    /// Gives an error if one of the files that `index` lists is missing.
    pub(super) fn complete(self, index: &Path) -> Result<Self, Error> {
        let Some(lost) = self.files.iter().find(|file| !file.exists()) else { return Ok(self) };
        let index = index.file_name().unwrap_or_default().display();
        Err(Error::in_file(lost, format_args!("this shard of {index} is missing")))
    }

    /// Reads the headers. Of a tensor's copies, the one in the shard that the index names counts.
    pub(super) fn read(self, model: &Path) -> Result<Store, Error> {
        let (mut store, mut strays) = (Store::new(model), Vec::new());
        for file in &self.files {
            let header = header::read(file)?;
            store.saved_by_mlx |= header.saved_by_mlx;
            for (name, entry) in header.tensors {
                if self.homes.get(&name) == Some(file) {
                    store.insert(name, entry);
                } else {
                    strays.push((name, entry));
                }
            }
        }
        strays.retain(|(name, _)| store.get(name).is_none());
        strays.into_iter().for_each(|(name, entry)| store.insert(name, entry));
        let absent = self.homes.into_keys().filter(|name| store.get(name).is_none());
        store.absent = HashSet::from_iter(absent);
        Ok(store)
    }
}

/// It goes by the name alone, because Hugging Face's cache is made of links.
pub(super) fn stays_inside(name: &Path) -> bool {
    name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
