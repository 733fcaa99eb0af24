//! One file's metadata and list of tensors.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::cursor::Cursor;
use super::metadata::{Metadata, read_index};
use super::{MAGIC, types};
use crate::Error;
use crate::storage::{Entry, OpenFile, Store};

/// These two bound the memory that a header can ask for. Models have a few hundred keys, and some
/// thousands of tensors.
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 18;

const MAX_RANK: u32 = 4;
const DEFAULT_ALIGNMENT: u32 = 32;

/// A tensor as the header lists it.
struct Listed {
    name: String,
    /// Outermost first, which is the reverse of the file's order.
    shape: Vec<usize>,
    type_id: u32,
    /// From the start of the data.
    offset: u64,
}

/// Adds the file's tensors to `store`.
pub(super) fn read(path: &Path, store: &mut Store) -> Result<Metadata, Error> {
    let file = Arc::new(OpenFile::open(path)?);
    let parsed = parse(&file, MAX_TENSORS - store.len() as u64);
    let (metadata, listed) = file.confirm(parsed).map_err(|cause| Error::in_file(path, cause))?;
    let alignment = alignment(&metadata).map_err(|cause| Error::in_file(path, cause))?;
    let data_start = (metadata.header.len() as u64).next_multiple_of(alignment);
    let data_len = file.len().saturating_sub(data_start);

    let (mut listed, mut expected) = (listed.into_iter().peekable(), 0);
    while let Some(Listed { name, shape, type_id, offset }) = listed.next() {
        let fault = |cause| Error::in_tensor(path, &name, cause);
        // As in ggml. It also catches a writer to whom an id means another type.
        if offset != expected {
            return Err(fault(format!("its offset is {offset}, expected {expected}")));
        }
        let (dtype, byte_len) = types::describe(type_id, &shape).map_err(fault)?;
        let next = listed.peek().map_or(data_len, |next| next.offset);
        let byte_len = byte_len.unwrap_or(next.saturating_sub(offset) as usize);
        let end = offset.saturating_add(byte_len as u64);
        if end > data_len {
            return Err(fault(format!(
                "the file is truncated, by {} bytes or more",
                end - data_len
            )));
        }
        expected = end.next_multiple_of(alignment);
        let (file, offset) = (Arc::clone(&file), data_start + offset);
        store.insert(name, Entry { dtype, shape, file, offset, byte_len })?;
    }
    Ok(metadata)
}

fn parse(file: &OpenFile, most_tensors: u64) -> io::Result<(Metadata, Vec<Listed>)> {
    let mut cursor = Cursor::new(file);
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
    if rank > MAX_RANK {
        let cause = format!("tensor {name:?}: it has {rank} axes, expected at most {MAX_RANK}");
        return Err(io::Error::other(cause));
    }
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
