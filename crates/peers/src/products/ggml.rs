//! ggml's products.

use std::ffi::{CStr, c_int};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use spinpark_bench::{Matrix, Problem};

use super::peer::{Packed, Peer};
use crate::Options;
use crate::call::Call;
use crate::ggml::{Graph, Owned, Shim};

struct Ggml {
    weights: Owned,
    threads: usize,
}

/// ggml's buffer types, each with kernels of its own, and what they add to a peer's name.
const BUFFERS: [(&CStr, &str); 4] =
    [(c"CPU", ""), (c"CPU_REPACK", " repacked"), (c"AMX", " AMX"), (c"CPU_KLEIDIAI", " KleidiAI")];

/// As [`peers_of_bytes`], once ggml has quantized the weights `rows`.
pub fn peers(
    options: &Options,
    name: &CStr,
    matrix: &Matrix,
    rows: &[f32],
    copies: usize,
) -> Result<Vec<Peer>> {
    let (shim, k) = (Shim::open(options)?, matrix.k as i64);
    // SAFETY: each row of `bytes` has the size that the shim gave.
    let bytes = unsafe {
        let row_size = (shim.row_size)(name.as_ptr(), k);
        let mut bytes = vec![0; matrix.experts * matrix.n * row_size];
        bytes.par_chunks_mut(row_size).zip(rows.par_chunks(matrix.k)).for_each(|(out, row)| {
            (shim.quantize_row)(name.as_ptr(), row.as_ptr(), out.as_mut_ptr(), k);
        });
        bytes
    };
    peers_of_bytes(options, name, matrix, &bytes, copies)
}

/// `copies` copies of weights of the ggml type `name`, in each buffer type that takes them.
pub fn peers_of_bytes(
    options: &Options,
    name: &CStr,
    matrix: &Matrix,
    bytes: &[u8],
    copies: usize,
) -> Result<Vec<Peer>> {
    let shim = Shim::open(options)?;
    let [experts, n, k] = [matrix.experts, matrix.n, matrix.k].map(|size| size as i64);
    // SAFETY: the name is a string.
    let row_size = unsafe { (shim.row_size)(name.as_ptr(), k) };
    ensure!(
        bytes.len() == matrix.experts * matrix.n * row_size,
        "ggml's {name:?} has another size"
    );
    let peer = |(buffer, suffix): (&CStr, _)| {
        let copy = |_| -> Option<Box<dyn Packed>> {
            // SAFETY: the bytes have the size that the shim gave for their shape.
            let weights = unsafe {
                (shim.weights)(name.as_ptr(), buffer.as_ptr(), bytes.as_ptr(), experts, n, k)
            };
            if weights.is_null() {
                return None;
            }
            Some(Box::new(Ggml { weights: Owned(shim, weights), threads: options.threads }))
        };
        Some((
            format!("ggml {}{suffix}", name.to_string_lossy()),
            (0..copies).map(copy).collect::<Option<_>>()?,
        ))
    };
    Ok(BUFFERS.into_iter().filter_map(peer).collect())
}

impl Packed for Ggml {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        let (Owned(shim, weights), m) = (&self.weights, problem.m);
        let (ids, experts_per_row) =
            problem.ids.as_ref().map_or((std::ptr::null(), 1), |ids| (ids.as_ptr(), ids.len() / m));
        // SAFETY: `x` and the ids have the problem's shape, and the weights outlive the product.
        let graph = unsafe {
            (shim.product)(
                *weights,
                x.as_ptr(),
                m as i64,
                ids,
                experts_per_row as i64,
                self.threads as c_int,
            )
        };
        Ok(Box::new(Graph {
            graph: Owned(*shim, graph),
            outputs: m * experts_per_row * problem.matrix.n,
        }))
    }
}
