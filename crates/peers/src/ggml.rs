//! ggml, llama.cpp's tensor library, through `shims/ggml`.

use std::ffi::{c_char, c_int, c_void};

use anyhow::Result;
use spinpark_gemm::half::f16;

use crate::Options;
use crate::call::Call;
use crate::native::Native;

type Handle = *mut c_void;

/// `struct attention` in shims/ggml/attention.c.
#[repr(C)]
pub struct AttentionGraph {
    pub queries: usize,
    pub keys: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub size: usize,
    pub layers: usize,
    pub batch: usize,
    pub fused: bool,
}

#[derive(Clone, Copy)]
pub struct Shim {
    pub row_size: unsafe extern "C" fn(*const c_char, i64) -> usize,
    pub quantize_row: unsafe extern "C" fn(*const c_char, *const f32, *mut u8, i64),
    pub weights:
        unsafe extern "C" fn(*const c_char, *const c_char, *const u8, i64, i64, i64) -> Handle,
    pub product: unsafe extern "C" fn(Handle, *const f32, i64, *const u32, i64, c_int) -> Handle,
    pub attention:
        unsafe extern "C" fn(&AttentionGraph, *const f32, *const f16, *const f16, c_int) -> Handle,
    run: unsafe extern "C" fn(Handle),
    output: unsafe extern "C" fn(Handle, *mut f32),
    free: unsafe extern "C" fn(Handle),
}

impl Shim {
    pub fn open(options: &Options) -> Result<Self> {
        let library = Native::open(&options.native, "libggml-shim.so")?;
        // SAFETY: the signatures in shims/ggml.
        unsafe {
            library.function::<extern "C" fn()>("shim_init")?();
            Ok(Self {
                row_size: library.function("shim_row_size")?,
                quantize_row: library.function("shim_quantize_row")?,
                weights: library.function("shim_weights")?,
                product: library.function("shim_product")?,
                attention: library.function("shim_attention")?,
                run: library.function("shim_run")?,
                output: library.function("shim_output")?,
                free: library.function("shim_free")?,
            })
        }
    }
}

pub struct Owned(pub Shim, pub Handle);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle came from the shim, and this is its only owner.
        unsafe { (self.0.free)(self.1) }
    }
}

pub struct Graph {
    pub graph: Owned,
    pub outputs: usize,
}

impl Call for Graph {
    fn run(&mut self) {
        // SAFETY: the handle is a graph's.
        unsafe { (self.graph.0.run)(self.graph.1) }
    }

    fn output(&mut self) -> Vec<f32> {
        let mut y = vec![0.0; self.outputs];
        // SAFETY: `y` has the output's size.
        unsafe { (self.graph.0.output)(self.graph.1, y.as_mut_ptr()) };
        y
    }
}
