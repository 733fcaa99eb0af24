//! ONNX Runtime's products: models of one node, from the input `x` to the output `y`.

use anyhow::Result;
use rayon::prelude::*;
use spinpark_bench::{Format, Matrix, Problem};

use super::peer::{Packed, transpose};
use crate::call::Call;
use crate::onnx::Onnx;
use crate::onnx::model::{Node, byte_tensor, float_tensor, model};

impl Packed for Onnx {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        let (m, Matrix { n, k, .. }) = (problem.m, problem.matrix);
        self.bind(&[("x", &[m, k], x)], &[m, n])
    }
}

/// `MatMul` with the constant weights `rows`, which ONNX Runtime packs when it loads them.
pub fn mat_mul(rows: &[f32], n: usize, k: usize) -> Vec<u8> {
    let weights = float_tensor("w", &[k, n], &transpose(rows, n, k));
    model(&[("x", None)], vec![weights], vec![Node::new("MatMul", &["x", "w"], "y")])
}

/// `MatMulNBits` with symmetric blocks, its fastest kind. Accuracy level 1 keeps activations in
/// f32, and 4 rounds them to 8 bits.
pub fn mat_mul_n_bits(matrix: &Matrix, rows: &[f32], accuracy_level: usize) -> Vec<u8> {
    let Matrix { n, k, .. } = *matrix;
    let (bits, block) = match matrix.format {
        Format::Affine { bits, group } => (bits as usize, group),
        _ => (2, 128),
    };
    let zero = (1 << (bits - 1)) as f32;
    let range = |block: &[f32]| block.iter().fold(f32::MIN_POSITIVE, |range, w| range.max(w.abs()));
    let scales: Vec<_> = rows.par_chunks(block).map(|block| range(block) / (zero - 1.0)).collect();
    let byte = |(index, weights): (usize, &[f32])| {
        let code = |weight: &f32| (weight / scales[index * 8 / bits / block] + zero).round() as u32;
        weights.iter().rev().fold(0, |byte, weight| byte << bits | code(weight)) as u8
    };
    let codes = rows.par_chunks(8 / bits).enumerate().map(byte).collect();
    let attributes = [
        ("K", k),
        ("N", n),
        ("bits", bits),
        ("block_size", block),
        ("accuracy_level", accuracy_level),
    ];
    let node = Node::new("MatMulNBits", &["x", "w", "scales"], "y").microsoft();
    let node = attributes.into_iter().fold(node, |node, (name, value)| node.integer(name, value));
    let codes = byte_tensor("w", &[n, k / block, block * bits / 8], codes);
    model(&[("x", None)], vec![codes, float_tensor("scales", &[n, k / block], &scales)], vec![node])
}
