//! Named tensors in open files. A container's reader fills a [`Store`], and layers are found in it.

mod buffers;
mod element;
mod file;
mod tensor;

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

pub(crate) use buffers::Buffers;
pub(crate) use element::{ElementType, Float};
pub(crate) use file::{OpenFile, read_text};
pub(crate) use tensor::Entry;
pub use tensor::Tensor;

use crate::Error;

/// The tensors of all of a model's files.
pub(crate) struct Store {
    /// The file or folder that was opened.
    pub(crate) path: PathBuf,
    entries: BTreeMap<String, Entry>,
    /// Tensors that the model is said to have, but that are in none of these files.
    pub(crate) absent: HashSet<String>,
    /// MLX turns some matrices round when it converts a model.
    pub(crate) saved_by_mlx: bool,
}

impl Store {
    pub(crate) fn new(path: &Path) -> Self {
        let (entries, absent) = Default::default();
        Self { path: path.into(), entries, absent, saved_by_mlx: false }
    }

    pub(crate) fn insert(&mut self, name: String, entry: Entry) -> Result<(), Error> {
        if let Some(other) = self.entries.get(&name) {
            let cause = format!("it is listed twice, first in {}", other.file.path().display());
            return Err(Error::in_tensor(entry.file.path(), &name, cause));
        }
        self.entries.insert(name, entry);
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Tensor<'_>> {
        self.entries.get_key_value(name).map(|(name, entry)| Tensor { name, entry })
    }

    pub(crate) fn require(&self, name: &str) -> Result<Tensor<'_>, Error> {
        self.get(name).ok_or_else(|| Error::in_tensor(&self.path, name, "it is missing"))
    }

    /// In order of name.
    pub(crate) fn starting_with(&self, prefix: String) -> impl Iterator<Item = Tensor<'_>> {
        self.entries
            .range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded))
            .take_while(move |(name, _)| name.starts_with(&prefix))
            .map(|(name, entry)| Tensor { name, entry })
    }

    /// In order of name.
    pub(crate) fn all(&self) -> impl Iterator<Item = Tensor<'_>> {
        self.starting_with(String::new())
    }
}
