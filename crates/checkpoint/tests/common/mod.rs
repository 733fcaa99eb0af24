// Each test binary uses its own part of these.
#![allow(dead_code)]

use std::fmt::Debug;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde_json::json;
use spinpark_checkpoint::Error;
use spinpark_gemm::Weights;

/// Writes `(name, dtype, shape, bytes)` by hand, so that the data can start `misalignment` bytes
/// past a multiple of 8.
pub fn write(path: &Path, misalignment: usize, tensors: &[(&str, &str, &[usize], &[u8])]) {
    let (mut header, mut data) = (serde_json::Map::new(), Vec::<u8>::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header
            .insert(name.into(), json!({"dtype": dtype, "shape": shape, "data_offsets": offsets}));
        data.extend(bytes);
    }
    let mut header = serde_json::to_vec(&header).unwrap();
    header.resize(header.len().next_multiple_of(8) + misalignment, b' ');
    write_old(path, &[&(header.len() as u64).to_le_bytes()[..], &header, &data].concat());
}

/// Opening a file that was written just now would wait for the clock.
pub fn write_old(path: &Path, bytes: &[u8]) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes).unwrap();
    file.set_modified(UNIX_EPOCH).unwrap();
}

pub fn row(weights: &Weights, index: usize) -> Vec<f32> {
    let mut row = vec![0.0; weights.k()];
    weights.read_row(index, &mut row).unwrap();
    row
}

#[track_caller]
pub fn assert_error(result: Result<impl Debug, Error>, cause: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(cause), "{text}");
}
