//! What a peer's product is given, and what it must give.

use anyhow::Result;
use rayon::prelude::*;
use spinpark_bench::{Format, Matrix, Problem};

use crate::call::Call;

/// A peer's packed weights.
pub trait Packed {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>>;
}

/// A peer's name, and its copies of the weights.
pub type Peer = (String, Vec<Box<dyn Packed>>);

/// The weights before rounding, `[experts · n, k]`.
pub fn floats(matrix: &Matrix) -> Vec<f32> {
    let indices = (0..matrix.experts * matrix.n * matrix.k).into_par_iter();
    indices.map(|index| matrix.weight(index / matrix.k, index % matrix.k)).collect()
}

pub fn transpose(rows: &[f32], n: usize, k: usize) -> Vec<f32> {
    (0..n * k).into_par_iter().map(|index| rows[index % n * k + index / n]).collect()
}

/// Fails unless a peer's output is as close to ours as two roundings to `format` allow.
pub fn check(name: &str, format: Format, product: &mut dyn Call, ours: &[f32]) -> Result<()> {
    let tolerance = match format {
        Format::F32 => 1e-5,
        Format::Affine { bits: 4, .. } => 0.25,
        _ => 0.03,
    };
    crate::call::check(name, product, ours, tolerance)
}
