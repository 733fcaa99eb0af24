//! One file's metadata and list of tensors.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::MAGIC;
use super::cursor::Cursor;
use super::metadata::{Metadata, read_index};
use super::placement::{Data, Listed};
use crate::Error;
use crate::storage::{DataFile, Store};

/// These two bound the memory that a header can ask for. Models have a few hundred keys, and some
/// thousands of tensors.
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 18;

const DEFAULT_ALIGNMENT: u32 = 32;

/// Adds the file's tensors to `store`.
pub(super) fn read(path: &Path, store: &mut Store) -> Result<Metadata, Error> {
    let file = Arc::new(DataFile::open(path)?);
    let most_tensors = MAX_TENSORS - store.len() as u64;
    let parsed = file.read(|open| parse(Cursor::new(open, file.len()), most_tensors));
    let (metadata, listed) = parsed.map_err(|cause| Error::in_file(path, cause))?;
    let alignment = alignment(&metadata).map_err(|cause| Error::in_file(path, cause))?;
    let start = (metadata.header.len() as u64).next_multiple_of(alignment);
    Data { file, start, alignment }.place(listed, store)?;
    Ok(metadata)
}

fn parse(mut cursor: Cursor<'_>, most_tensors: u64) -> io::Result<(Metadata, Vec<Listed>)> {
    if cursor.take(MAGIC.len() as u64)? != MAGIC {
        return Err(io::Error::other("it is no GGUF file"));
    }
    match cursor.u32()? {
        2 | 3 => {}
        version if version != 0 && version & 0xFFFF == 0 => {
            return Err(io::Error::other("it is big-endian, expected little-endian"));
        }
        version => {
            let cause = format!("its GGUF version is {version}, expected 2 or 3");
            return Err(io::Error::other(cause));
        }
    }
    let (tensors, keys) = (cursor.u64()?, cursor.u64()?);
    for (count, most, what) in [(tensors, most_tensors, "tensors"), (keys, MAX_KEYS, "keys")] {
        if count > most {
            let cause = format!("it claims {count} {what}, over the limit of {most}");
            return Err(io::Error::other(cause));
        }
    }
    let index = read_index(&mut cursor, keys)?;
    let listed = (0..tensors).map(|_| parse_tensor(&mut cursor)).collect::<io::Result<_>>()?;
    Ok((Metadata { index, header: cursor.into_bytes() }, listed))
}

fn parse_tensor(cursor: &mut Cursor<'_>) -> io::Result<Listed> {
    let (name, rank) = (cursor.name()?, cursor.u32()?);
    cursor.expect_room(8 * u64::from(rank))?;
    let mut shape = vec![0; rank as usize];
    for size in shape.iter_mut().rev() {
        *size = cursor.u64()?.try_into().map_err(io::Error::other)?;
    }
    Ok(Listed { name, shape, type_id: cursor.u32()?, offset: cursor.u64()? })
}

fn alignment(metadata: &Metadata) -> Result<u64, String> {
    match metadata.count("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT) {
        alignment if alignment.is_power_of_two() => Ok(alignment.into()),
        other => Err(format!("its general.alignment is {other}, expected a power of two")),
    }
}
