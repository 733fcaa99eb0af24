//! PyTorch's `scaled_dot_product_attention`, through `shims/torch.cpp`.

use std::ffi::{c_int, c_void};

use anyhow::Result;

use super::inputs::{Inputs, Shape};
use crate::Options;
use crate::call::Call;
use crate::native::Native;

type Handle = *mut c_void;
type New = unsafe extern "C" fn(*const f32, *const f32, *const f32, i64, i64, i64, c_int) -> Handle;

pub struct Torch {
    handle: Handle,
    outputs: usize,
    run: unsafe extern "C" fn(Handle),
    output: unsafe extern "C" fn(Handle, *mut f32),
    free: unsafe extern "C" fn(Handle),
}

impl Torch {
    pub fn new(options: &Options, inputs: &Inputs) -> Result<Self> {
        let Inputs { shape: Shape { queries, keys, heads, kv_heads, size }, q, k, v } = inputs;
        assert_eq!((queries, heads), (keys, kv_heads), "the shim takes one shape for all arrays");
        let [tokens, heads, size] = [queries, heads, size].map(|&count| count as i64);
        let threads = options.threads as c_int;
        let library = Native::open(&options.native, "libtorch-shim.so")?;
        // SAFETY: the signatures in shims/torch.cpp. The arrays have this shape, and it copies them.
        unsafe {
            let new = library.function::<New>("shim_attention")?;
            Ok(Self {
                run: library.function("shim_run")?,
                output: library.function("shim_output")?,
                free: library.function("shim_free")?,
                handle: new(q.as_ptr(), k.as_ptr(), v.as_ptr(), tokens, heads, size, threads),
                outputs: inputs.shape.outputs(),
            })
        }
    }
}

impl Call for Torch {
    fn run(&mut self) {
        // SAFETY: the handle came from the shim.
        unsafe { (self.run)(self.handle) }
    }

    fn output(&mut self) -> Vec<f32> {
        let mut y = vec![0.0; self.outputs];
        self.run();
        // SAFETY: the run has left a result, and `y` has its size.
        unsafe { (self.output)(self.handle, y.as_mut_ptr()) };
        y
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // SAFETY: the handle came from the shim, and this is its only owner.
        unsafe { (self.free)(self.handle) }
    }
}
