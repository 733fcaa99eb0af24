//! One file's list of tensors.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use spinpark_gemm::Dtype;

use crate::Error;
use crate::storage::{DataFile, ElementType, Entry, read_at};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The header's length comes first.
const LENGTH_BYTES: u64 = 8;

pub(super) struct Header {
    pub(super) tensors: Vec<(String, Entry)>,
    pub(super) saved_by_mlx: bool,
}

/// The safetensors crate's own parser refuses a whole header for one type that is new to it.
#[derive(Deserialize)]
struct Json {
    #[serde(default, rename = "__metadata__")]
    notes: Value,
    #[serde(flatten)]
    tensors: BTreeMap<String, Listed>,
}

#[derive(Deserialize)]
struct Listed {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

pub(super) fn read(path: &Path) -> Result<Header, Error> {
    let file = Arc::new(DataFile::open(path)?);
    let text = file.read(|open| read_text(open, file.len()));
    let text = text.map_err(|cause| Error::in_file(path, cause))?;
    let Json { notes, tensors } = serde_json::from_slice(&text).map_err(|cause| {
        Error::in_file(path, format_args!("it has no sound safetensors header ({cause})"))
    })?;
    let mut listed = Vec::from_iter(tensors);
    listed.sort_by_key(|(_, tensor)| tensor.data_offsets);
    let data_start = LENGTH_BYTES + text.len() as u64;
    check_offsets(path, &listed, file.len() - data_start)?;
    let entry = |(name, tensor): (String, Listed)| {
        let (fault, Listed { dtype, shape, data_offsets: (start, end) }) = (tensor.fault(), tensor);
        let (file, offset) = (Arc::clone(&file), data_start + start as u64);
        (
            name,
            Entry { dtype: element_type(dtype), shape, file, offset, byte_len: end - start, fault },
        )
    };
    let tensors = listed.into_iter().map(entry).collect();
    Ok(Header { tensors, saved_by_mlx: notes["format"] == "mlx" })
}

fn read_text(file: &File, file_len: u64) -> io::Result<Vec<u8>> {
    let refusal =
        |cause| io::Error::other(format!("it is truncated, or no safetensors file ({cause})"));
    let left = file_len.checked_sub(LENGTH_BYTES);
    let most = left.ok_or_else(|| refusal(format!("it has {file_len} bytes")))?;
    let mut length = [0; LENGTH_BYTES as usize];
    read_at(file, 0, &mut length)?;
    let (length, most) = (u64::from_le_bytes(length), most.min(MAX_HEADER_BYTES));
    if length > most {
        return Err(refusal(format!("its header claims {length} bytes, expected at most {most}")));
    }
    let mut text = vec![0; length as usize];
    read_at(file, LENGTH_BYTES, &mut text).map(|()| text)
}

/// The format has the tensors cover the data, with no gap and no overlap.
fn check_offsets(path: &Path, listed: &[(String, Listed)], present: u64) -> Result<(), Error> {
    let mut needed = 0;
    for (name, Listed { data_offsets: (start, end), .. }) in listed {
        if *start as u64 != needed || end < start {
            let cause = format!("its offsets are [{start}, {end}], expected a range from {needed}");
            return Err(Error::in_tensor(path, name, cause));
        }
        needed = *end as u64;
    }
    if let Some((name, _)) = listed.iter().find(|(_, at)| at.data_offsets.1 as u64 > present) {
        let cause = format!("the file is truncated, by {} bytes", needed - present);
        return Err(Error::in_tensor(path, name, cause));
    }
    if present > needed {
        let cause = format!("it has {} bytes after its last tensor", present - needed);
        return Err(Error::in_file(path, cause));
    }
    Ok(())
}

impl Listed {
    /// A type that is new to us has no size to check.
    fn fault(&self) -> Option<String> {
        let Self { dtype, shape, data_offsets: (start, end) } = self;
        let known: safetensors::Dtype = serde_json::from_value(dtype.as_str().into()).ok()?;
        let bits = shape.iter().copied().try_fold(known.bitsize(), usize::checked_mul);
        let (len, expected) = (end - start, bits.map(|bits| bits.div_ceil(8)));
        (expected != Some(len)).then(|| format!("its {len} bytes do not suit {dtype} of {shape:?}"))
    }
}

fn element_type(name: String) -> ElementType {
    match &*name {
        "F32" => ElementType::Float(Dtype::F32),
        "F16" => ElementType::Float(Dtype::F16),
        "BF16" => ElementType::Float(Dtype::Bf16),
        "U8" => ElementType::U8,
        "U32" => ElementType::U32,
        _ => ElementType::Other(name),
    }
}
