//! Which of a folder's files make up the model.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::Error;
use crate::storage::read_text;

const INDEX: &str = "model.safetensors.index.json";
const SINGLE: &str = "model.safetensors";

pub(super) struct Shards {
    pub(super) files: BTreeSet<PathBuf>,
    /// The model's tensors, if an index knows these files.
    pub(super) listed: HashSet<String>,
}

impl Shards {
    /// One file. An index beside it only tells what other shards hold, so it need not be sound.
    pub(super) fn alone(file: &Path) -> Self {
        let index = file.parent().and_then(|folder| Self::from_index(folder).ok()?);
        let listed = index.filter(|index| index.files.contains(file)).map(|index| index.listed);
        Self { files: [file.into()].into(), listed: listed.unwrap_or_default() }
    }

    /// Converters often leave the original model's index behind. So transformers prefers
    /// `model.safetensors` to it, and mlx-lm takes `model*.safetensors`.
    pub(super) fn in_folder(folder: &Path) -> Result<Self, Error> {
        let (single, index) = (folder.join(SINGLE), Self::from_index(folder));
        if single.exists() {
            let extends_it = |index: &Self| index.files.contains(&single) && index.lost().is_none();
            return Ok(index
                .ok()
                .flatten()
                .filter(extends_it)
                .unwrap_or_else(|| Self::alone(&single)));
        }
        let Some(index) = index? else {
            let cause = "it holds no .safetensors file (open a GGUF file by its own name)";
            return Self::from_names(folder, "")?.ok_or_else(|| Error::in_file(folder, cause));
        };
        let Some(lost) = index.lost() else { return Ok(index) };
        let is_stale = !index.files.iter().any(|file| file.exists());
        let found = if is_stale { Self::from_names(folder, "model")? } else { None };
        found.ok_or_else(|| Error::in_file(lost, format_args!("this shard of {INDEX} is missing")))
    }

    fn lost(&self) -> Option<&PathBuf> {
        self.files.iter().find(|file| !file.exists())
    }

    fn from_index(folder: &Path) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, PathBuf>,
        }
        let path = folder.join(INDEX);
        let Some(text) = read_text(&path)? else { return Ok(None) };
        let Index { weight_map } =
            serde_json::from_str(&text).map_err(|cause| Error::in_file(&path, cause))?;
        // Links are followed, because Hugging Face's cache is made of them.
        let is_inside = |shard: &Path| {
            shard.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        if let Some((tensor, shard)) = weight_map.iter().find(|(_, shard)| !is_inside(shard)) {
            let cause = format!("its shard {shard:?} is outside the folder");
            return Err(Error::in_tensor(&path, tensor, cause));
        }
        let files: BTreeSet<_> = weight_map.values().map(|shard| folder.join(shard)).collect();
        Ok((!files.is_empty()).then(|| Self { files, listed: weight_map.into_keys().collect() }))
    }

    /// The folder's `<prefix>*.safetensors`, if it has any.
    fn from_names(folder: &Path, prefix: &str) -> Result<Option<Self>, Error> {
        let entries = folder
            .read_dir()
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(|cause| Error::in_file(folder, cause))?;
        let (mut files, mut present) = (BTreeSet::new(), BTreeMap::<usize, usize>::new());
        for entry in entries {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let Some(stem) = name.strip_suffix(".safetensors") else { continue };
            if stem.starts_with(prefix) && !name.starts_with('.') {
                files.insert(entry.path());
                if let Some(Ok(total)) = stem.rsplit_once("-of-").map(|(_, total)| total.parse()) {
                    *present.entry(total).or_default() += 1;
                }
            }
        }
        if let Some((total, count)) = present.iter().find(|(total, count)| count < total) {
            let cause = format!("only {count} of the {total} shards are there");
            return Err(Error::in_file(folder, cause));
        }
        Ok((!files.is_empty()).then(|| Self { files, listed: HashSet::new() }))
    }
}
