//! A model in several files, named `NAME-00001-of-0000N.gguf`.

use std::path::Path;

use super::{Metadata, header};
use crate::Error;
use crate::storage::Store;

/// What a file says of its place in a set.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    /// From 1, as in its name.
    number: u64,
    count: u64,
    /// In the whole set.
    tensors: Option<u32>,
}

impl Part {
    fn new(path: &Path, metadata: &Metadata) -> Result<Self, Error> {
        let count = |key| metadata.count(key).map_err(|cause| Error::in_file(path, cause));
        Ok(Self {
            number: u64::from(count("split.no")?.unwrap_or(0)) + 1,
            // Merging a set leaves a count of 0.
            count: count("split.count")?.unwrap_or(1).max(1).into(),
            tensors: count("split.tensors.count")?,
        })
    }

    fn ending(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.number, self.count)
    }
}

/// Adds the tensors of the files that follow `path`, if it is the first of a set.
pub(super) fn read_rest(path: &Path, metadata: &Metadata, store: &mut Store) -> Result<(), Error> {
    let first @ Part { number, count, tensors } = Part::new(path, metadata)?;
    if number != 1 {
        let cause = format!("it is part {number} of {count}: open the first");
        return Err(Error::in_file(path, cause));
    }
    if count == 1 {
        return Ok(());
    }
    let ending = first.ending();
    let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending));
    let stem = stem.ok_or_else(|| {
        Error::in_file(path, format!("it is part 1 of {count}, so its name must end in {ending}"))
    })?;
    for number in 2..=count {
        let expected = Part { number, ..first };
        let path = path.with_file_name(format!("{stem}{}", expected.ending()));
        if Part::new(&path, &header::read(&path, store)?)? != expected {
            let cause = format!("its split keys do not make it part {number} of this set");
            return Err(Error::in_file(&path, cause));
        }
    }
    match tensors {
        Some(stated) if stated as usize != store.len() => {
            let cause = format!("its parts hold {} tensors, expected {stated}", store.len());
            Err(Error::in_file(path, cause))
        }
        _ => Ok(()),
    }
}
