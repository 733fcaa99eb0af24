//! One file's list of tensors.

use std::io;
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::Metadata;
use spinpark_gemm::Dtype;

use crate::Error;
use crate::storage::{ElementType, Entry, OpenFile, Store};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The header's length comes first.
const LENGTH_BYTES: u64 = 8;

/// Adds the file's tensors to `store`.
pub(super) fn read(path: &Path, store: &mut Store) -> Result<(), Error> {
    let file = Arc::new(OpenFile::open(path)?);
    let (header, data_start) = parse(&file).map_err(|cause| {
        Error::in_file(path, format_args!("it is truncated, or no safetensors file ({cause})"))
    })?;
    let (present, needed) = (file.len() - data_start, header.data_len() as u64);
    if present > needed {
        let cause = format!("it has {} bytes after its last tensor", present - needed);
        return Err(Error::in_file(path, cause));
    }
    let mut tensors = Vec::from_iter(header.tensors());
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    for (name, info) in tensors {
        let (start, end) = info.data_offsets;
        if end as u64 > present {
            let cause = format!("the file is truncated, by {} bytes", needed - present);
            return Err(Error::in_tensor(path, &name, cause));
        }
        let entry = Entry {
            dtype: dtype(info.dtype),
            shape: info.shape.clone(),
            file: Arc::clone(&file),
            offset: data_start + start as u64,
            byte_len: end - start,
        };
        store.insert(name, entry)?;
    }
    let format = header.metadata().as_ref().and_then(|notes| notes.get("format"));
    store.saved_by_mlx |= format.is_some_and(|format| format == "mlx");
    Ok(())
}

/// Also returns where the data starts. `Metadata` checks that the offsets suit the shapes.
fn parse(file: &OpenFile) -> io::Result<(Metadata, u64)> {
    let mut length = [0; LENGTH_BYTES as usize];
    file.confirm(file.read_at(0, &mut length))?;
    let (length, most) = (u64::from_le_bytes(length), file.len() - LENGTH_BYTES);
    let most = most.min(MAX_HEADER_BYTES);
    if length > most {
        let cause = format!("its header claims {length} bytes, expected at most {most}");
        return Err(io::Error::other(cause));
    }
    let mut text = vec![0; length as usize];
    file.confirm(file.read_at(LENGTH_BYTES, &mut text))?;
    Ok((serde_json::from_slice(&text)?, LENGTH_BYTES + length))
}

fn dtype(dtype: safetensors::Dtype) -> ElementType {
    match dtype {
        safetensors::Dtype::F32 => ElementType::Float(Dtype::F32),
        safetensors::Dtype::F16 => ElementType::Float(Dtype::F16),
        safetensors::Dtype::BF16 => ElementType::Float(Dtype::Bf16),
        safetensors::Dtype::U8 => ElementType::U8,
        safetensors::Dtype::U32 => ElementType::U32,
        other => ElementType::Other(other.to_string()),
    }
}
