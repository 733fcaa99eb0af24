//! Each of ggml's quantized types, beside ggml on the same bytes.

use std::ffi::CString;

use anyhow::Result;
use spinpark_bench::{Dtype, Format, Matrix};
use spinpark_gemm::{BlockType, Precision};
use spinpark_pool::Pool;

use super::arena::{Arena, Layer};
use super::ggml;
use super::routing::{Routing, of_128};
use crate::Options;

fn layers(block_type: BlockType) -> [Layer; 3] {
    let matrix = |n, k| Matrix::new(Format::Blocks(block_type), n, k);
    let shapes = [
        ("4096×4096", matrix(4096, 4096), Routing::None),
        ("12288×4096", matrix(12_288, 4096), Routing::None),
        ("moe128-768×2048", matrix(768, 2048).experts(128), Routing::TopK(of_128)),
    ];
    shapes.map(|(shape, matrix, routing)| Layer {
        class: block_type.name(),
        shape,
        matrix,
        precision: Precision::Int8,
        dtype: Dtype::F32,
        routing,
    })
}

pub fn compare_gguf(options: &Options, pool: &Pool) -> Result<()> {
    let mut arena = Arena::open(options, pool);
    for layer in BlockType::ALL.iter().copied().flat_map(layers) {
        let name = CString::new(layer.class)?;
        arena.compare(&layer, |copies| {
            let bytes = layer.matrix.blocks(pool).expect("one of ggml's types");
            ggml::peers_of_bytes(options, &name, &layer.matrix, &bytes, copies)
        })?;
    }
    arena.summarise();
    Ok(())
}
