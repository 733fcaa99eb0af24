//! Each of ggml's quantized types, beside ggml on the same bytes.

use std::ffi::CString;

use anyhow::Result;
use spinpark_bench::{Dtype, Format, Matrix};
use spinpark_gemm::{BlockType, Precision};
use spinpark_pool::Pool;

use super::arena::{Arena, Layer, row_columns};
use super::ggml;
use super::routing::{Routing, of_128};
use crate::Options;
use crate::race::{geometric_mean, least};
use crate::table::{self, times};

fn layers(block_type: BlockType) -> [Layer; 3] {
    let matrix = |n, k| Matrix::new(Format::Blocks(block_type), n, k);
    let shapes = [
        ("4096×4096", matrix(4096, 4096), Routing::None),
        ("12288×4096", matrix(12_288, 4096), Routing::None),
        ("moe128-768×2048", matrix(768, 2048).experts(128), Routing::TopK(of_128)),
    ];
    shapes.map(|(shape, matrix, routing)| {
        let name = format!("{block_type} {shape}");
        Layer { name, matrix, precision: Precision::Int8, dtype: Dtype::F32, routing }
    })
}

pub fn compare_gguf(options: &Options, pool: &Pool) -> Result<()> {
    let rows = options.rows_or(&[1, 2, 4, 16, 128]);
    let (arena, mut summary) = (Arena::open(options, pool, &rows), Vec::new());
    for &block_type in BlockType::ALL {
        let (name, mut by_shape) = (CString::new(block_type.name())?, Vec::new());
        for layer in layers(block_type).iter().filter(|layer| options.wants(&layer.name)) {
            by_shape.push(arena.compare(layer, |copies| {
                let bytes = layer.matrix.blocks(pool).expect("one of ggml's types");
                ggml::peers_of_bytes(options, &name, &layer.matrix, &bytes, copies)
            })?);
        }
        if !by_shape.is_empty() {
            summary.push((block_type, by_shape));
        }
    }
    table::head(
        "Speed-up of `Int8` over ggml's fastest path, as the geometric mean over the shapes:",
        ["Type".into()]
            .into_iter()
            .chain(row_columns(&rows))
            .chain(["Geometric mean".into(), "Least".into()]),
    );
    for (block_type, by_shape) in summary {
        let at = |column| {
            geometric_mean(&by_shape.iter().map(|shape| shape[column]).collect::<Vec<_>>())
        };
        let all = by_shape.concat();
        let figures = (0..rows.len()).map(at).chain([geometric_mean(&all), least(&all)]);
        table::row([block_type.to_string()].into_iter().chain(figures.map(times)));
    }
    Ok(())
}
