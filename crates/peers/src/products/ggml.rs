//! ggml, llama.cpp's tensor library, through `shims/ggml.c`.

use std::ffi::{CStr, c_char, c_int, c_void};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use spinpark_bench::{Matrix, Problem};

use super::{Packed, Peer, Product};
use crate::Options;
use crate::native::Native;

type Handle = *mut c_void;

#[derive(Clone, Copy)]
struct Shim {
    row_size: unsafe extern "C" fn(*const c_char, i64) -> usize,
    quantize_row: unsafe extern "C" fn(*const c_char, *const f32, *mut u8, i64),
    weights: unsafe extern "C" fn(*const c_char, *const c_char, *const u8, i64, i64, i64) -> Handle,
    product: unsafe extern "C" fn(Handle, *const f32, i64, *const u32, i64, c_int) -> Handle,
    run: unsafe extern "C" fn(Handle),
    output: unsafe extern "C" fn(Handle, *mut f32),
    free: unsafe extern "C" fn(Handle),
}

impl Shim {
    fn open(options: &Options) -> Result<Self> {
        let library = Native::open(&options.native, "libggml-shim.so")?;
        // SAFETY: the signatures in shims/ggml.c.
        unsafe {
            library.function::<extern "C" fn()>("shim_init")?();
            Ok(Self {
                row_size: library.function("shim_row_size")?,
                quantize_row: library.function("shim_quantize_row")?,
                weights: library.function("shim_weights")?,
                product: library.function("shim_product")?,
                run: library.function("shim_run")?,
                output: library.function("shim_output")?,
                free: library.function("shim_free")?,
            })
        }
    }
}

struct Owned(Shim, Handle);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle came from the shim, and this is its only owner.
        unsafe { (self.0.free)(self.1) }
    }
}

struct Ggml {
    weights: Owned,
    threads: usize,
}

/// ggml's buffer types, each with kernels of its own, and what they add to a peer's name.
const BUFFERS: [(&CStr, &str); 3] = [(c"CPU", ""), (c"CPU_REPACK", " repacked"), (c"AMX", " AMX")];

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

struct Graph {
    graph: Owned,
    outputs: usize,
}

impl Packed for Ggml {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Product + 'a>> {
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

impl Product for Graph {
    fn run(&mut self) {
        // SAFETY: the handle is a product's.
        unsafe { (self.graph.0.run)(self.graph.1) }
    }

    fn output(&mut self) -> Vec<f32> {
        let mut y = vec![0.0; self.outputs];
        // SAFETY: `y` has the output's size.
        unsafe { (self.graph.0.output)(self.graph.1, y.as_mut_ptr()) };
        y
    }
}
