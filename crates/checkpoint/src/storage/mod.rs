//! Named tensors in open files. A container's reader fills a [`Store`], and layers are found in it.

mod buffers;
mod element;
mod file;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
mod tensor;

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

pub(crate) use buffers::Buffers;
pub(crate) use element::{ElementType, Float};
pub(crate) use file::{DataFile, read_text};
pub(crate) use system::read_at;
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
    /// ggml writes `[1, k]` as `[k]`, and reads either as the other.
    pub(crate) drops_unit_axes: bool,
}

impl Store {
    pub(crate) fn new(path: &Path) -> Self {
        let (entries, absent) = Default::default();
        Self { path: path.into(), entries, absent, saved_by_mlx: false, drops_unit_axes: false }
    }

    /// A name that comes twice cannot be read, as either copy may be the stale one.
    pub(crate) fn insert(&mut self, name: String, mut entry: Entry) {
        if let Some(other) = self.entries.get(&name) {
            let first = other.file.path().display();
            entry.fault = Some(format!("it is listed twice, first in {first}"));
        }
        self.entries.insert(name, entry);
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
