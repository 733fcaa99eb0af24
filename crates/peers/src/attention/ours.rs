//! The ways to call our attention.

use anyhow::Result;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, Dtype, Heads, KvCache};
use spinpark_pool::Pool;

use super::inputs::{Inputs, Shape};
use crate::call::{Call, Writes};

/// Every query sees every key, in the caller's f32 arrays.
pub fn unmasked<'a>(pool: &'a Pool, inputs: &'a Inputs) -> impl Call + 'a {
    let Shape { queries, keys, heads, kv_heads, size } = inputs.shape;
    let [k, v] = [&inputs.k, &inputs.v].map(|array| Heads::new(array, keys, kv_heads, size));
    let attention = Attention::new(Heads::new(&inputs.q, queries, heads, size), k, v);
    let run = move |y: &mut [f32]| attention.run(pool, y).expect("shapes agree");
    Writes { y: vec![0.0; inputs.shape.outputs()], run }
}

/// Causal, in each layer's `KvCache`. Its layout is our own, so appending to it is part of the call.
pub fn in_kv_cache<'a>(
    pool: &'a Pool,
    inputs: &'a Inputs,
    layers: usize,
) -> Result<impl Call + 'a> {
    let Shape { queries, keys, heads, kv_heads, size } = inputs.shape;
    let append_from = move |cache: &mut KvCache, first: usize| {
        let [k, v] = [&inputs.k, &inputs.v].map(|array| {
            Heads::new(&array[first * kv_heads * size..], keys - first, kv_heads, size)
        });
        cache.truncate(first);
        cache.append(k, v)
    };
    let mut caches = vec![KvCache::new(Dtype::F16, kv_heads, size, size); layers];
    caches.iter_mut().try_for_each(|cache| append_from(cache, 0))?;
    let q = Heads::new(&inputs.q, queries, heads, size);
    let run = move |y: &mut [f32]| {
        for cache in &mut caches {
            append_from(cache, keys - queries).expect("shapes agree");
            let attention = Attention::new(q, cache.keys(), cache.values()).causal(true);
            attention.run(pool, y).expect("shapes agree");
        }
    };
    Ok(Writes { y: vec![0.0; inputs.shape.outputs()], run })
}

/// On what ggml's fused attention gets: each layer's f16 arrays, and a mask for each batch.
pub fn in_ggml_arrays<'a>(
    pool: &'a Pool,
    inputs: &'a Inputs,
    layers: usize,
    batch: usize,
) -> impl Call + 'a {
    let Shape { queries, keys, heads, kv_heads, size } = inputs.shape;
    let halves = inputs.f16_keys_and_values();
    let caches =
        Vec::from_iter((0..layers).map(|_| halves.each_ref().map(|array| Aligned::new(array))));
    let batch_ends = (keys - queries + batch..=keys).step_by(batch);
    let masks = Vec::from_iter(batch_ends.map(|seen| (seen, causal_mask(batch, seen))));
    let batch_len = batch * heads * size;
    let run = move |y: &mut [f32]| {
        for cache in &caches {
            let batches = inputs.q.chunks(batch_len).zip(y.chunks_mut(batch_len));
            for ((q, y), (seen, mask)) in batches.zip(&masks) {
                let [k, v] = cache.each_ref().map(|array| {
                    Heads::new(array.as_slice(), *seen, kv_heads, size)
                        .strides(kv_heads * size, size)
                });
                let attention = Attention::new(Heads::new(q, batch, heads, size), k, v);
                attention.mask(mask, *seen).run(pool, y).expect("shapes agree");
            }
        }
    };
    Writes { y: vec![0.0; inputs.shape.outputs()], run }
}

fn causal_mask(queries: usize, keys: usize) -> Vec<f16> {
    let is_seen = |index| index % keys <= keys - queries + index / keys;
    (0..queries * keys)
        .map(|index| if is_seen(index) { f16::ZERO } else { f16::NEG_INFINITY })
        .collect()
}

/// An array that starts on a cache line, as ggml's do.
struct Aligned {
    padded: Vec<f16>,
    start: usize,
}

impl Aligned {
    fn new(array: &[f16]) -> Self {
        const LINE: usize = 64;
        let mut padded = Vec::<f16>::with_capacity(LINE + array.len());
        let start = padded.as_ptr().align_offset(LINE);
        padded.resize(start, f16::ZERO);
        padded.extend(array);
        Self { padded, start }
    }

    fn as_slice(&self) -> &[f16] {
        &self.padded[self.start..]
    }
}
