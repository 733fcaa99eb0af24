//! A model's layer, as the suites describe it.

use spinpark_bench::{Dtype, Format, Matrix, Problem};
use spinpark_gemm::{BlockType, Precision};

use super::routing::{EXPERTS_PER_TOKEN, Routing, of_128};

pub struct Layer {
    /// Its row in the summary.
    pub class: &'static str,
    pub shape: &'static str,
    pub matrix: Matrix,
    pub precision: Precision,
    /// Of our `x` and `y`. The peers get f32, their fastest.
    pub dtype: Dtype,
    pub routing: Routing,
}

impl Layer {
    /// The problems that runs take in turn. Cold ones move on through the sequence of ids, so that
    /// they reach other experts.
    pub fn problems(&self, tokens: usize, cold: bool) -> Vec<Problem> {
        let turns = if cold { self.matrix.experts.div_ceil(tokens * EXPERTS_PER_TOKEN) } else { 1 };
        let problem = |turn| self.routing.problem(self.matrix, turn * tokens, tokens);
        (0..turns).map(|turn| problem(turn).precision(self.precision).dtype(self.dtype)).collect()
    }
}

/// The shapes at which each of ggml's quantized types is raced.
pub fn block_layers(block_type: BlockType) -> [Layer; 3] {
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
