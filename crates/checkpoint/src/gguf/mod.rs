//! The GGUF container: a model's metadata, and where its tensors lie.

mod cursor;
mod header;
mod metadata;
mod placement;
mod split;
mod types;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Error;
use crate::storage::Store;
pub(crate) use metadata::Metadata;
pub use metadata::{Array, Value};

const MAGIC: [u8; 4] = *b"GGUF";

/// Caches name files by their hash, so the first bytes count too.
pub(crate) fn is_meant(path: &Path) -> bool {
    let has_magic = || {
        let mut start = [0; MAGIC.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
    };
    let has_extension = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf"));
    path.is_file() && (has_extension || has_magic())
}

/// Reads the headers of a file, or of the set that it is the first of.
pub(crate) fn open(path: &Path) -> Result<(Store, Metadata), Error> {
    let mut store = Store::new(path);
    store.drops_unit_axes = true;
    let metadata = header::read(path, &mut store)?;
    split::read_rest(path, &metadata, &mut store)?;
    Ok((store, metadata))
}
