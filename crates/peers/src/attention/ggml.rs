//! ggml's causal attention, fused and unfused.

use std::ffi::c_int;

use anyhow::Result;

use super::inputs::{Inputs, Shape};
use crate::Options;
use crate::ggml::{AttentionGraph, Graph, Owned, Shim};

/// How many tokens of a prompt llama.cpp computes at a time, by default.
pub const BATCH: usize = 512;
/// The unfused form multiplies a batch's masked keys too, and smaller batches have fewer. This is
/// the step in which llama.cpp lengthens its view of the cache.
const SMALL_BATCH: usize = 256;

/// Each form's name, and its graph of all the layers.
pub fn peers(
    options: &Options,
    inputs: &Inputs,
    layers: usize,
) -> Result<Vec<(&'static str, Graph)>> {
    let Shape { queries, keys, heads, kv_heads, size } = inputs.shape;
    let (shim, [k, v]) = (Shim::open(options)?, inputs.f16_keys_and_values());
    let mut forms = vec![("fused", true, BATCH), ("unfused", false, BATCH)];
    if queries > SMALL_BATCH {
        forms.push(("unfused, small batches", false, SMALL_BATCH));
    }
    let peer = |(name, fused, batch): (_, _, usize)| {
        let batch = batch.min(queries);
        let graph = AttentionGraph { queries, keys, heads, kv_heads, size, layers, batch, fused };
        // SAFETY: the three arrays have the graph's shapes, and the shim copies them.
        let handle = unsafe {
            (shim.attention)(
                &graph,
                inputs.q.as_ptr(),
                k.as_ptr(),
                v.as_ptr(),
                options.threads as c_int,
            )
        };
        (name, Graph { graph: Owned(shim, handle), outputs: inputs.shape.outputs() })
    };
    Ok(forms.into_iter().map(peer).collect())
}
