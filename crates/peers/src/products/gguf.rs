//! Each of ggml's quantized types, beside ggml on the same bytes.

use std::ffi::CString;

use anyhow::Result;
use spinpark_gemm::BlockType;
use spinpark_pool::Pool;

use super::arena::Arena;
use super::ggml;
use super::layer::block_layers;
use crate::Options;

pub fn compare_gguf(options: &Options, pool: &Pool) -> Result<()> {
    let mut arena = Arena::open(options, pool);
    for layer in BlockType::ALL.iter().copied().flat_map(block_layers) {
        let name = CString::new(layer.class)?;
        arena.compare(&layer, |copies| {
            let bytes = layer.matrix.blocks(pool).expect("one of ggml's types");
            ggml::peers_of_bytes(options, &name, &layer.matrix, &bytes, copies)
        })?;
    }
    arena.summarise();
    Ok(())
}
