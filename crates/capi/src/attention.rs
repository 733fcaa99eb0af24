//! Attention.

use spinpark_gemm::{Attention, with_dtype};

use crate::arguments::{addresses, float_type, handle, spinpark_array, spinpark_output};
use crate::cache::spinpark_kv_cache;
use crate::heads::spinpark_heads;
use crate::options::{first_ended_with, sized};
use crate::pool::spinpark_pool;
use crate::status::{Failure, guard, spinpark_status};

/// y = softmax(scale * q * transpose(K) + mask) * V, for each query and head. Each array may have
/// any float type. A query that sees no key gives zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_attention {
    pub size: usize,
    /// Consecutive heads share a head of keys.
    pub queries: spinpark_heads,
    /// Both are empty if there is a cache. Values may have another head_size than keys.
    pub keys: spinpark_heads,
    pub values: spinpark_heads,
    /// If not null, it has the keys and values.
    pub cache: *const spinpark_kv_cache,
    /// [queries, query heads, the values' head_size]. It must not overlap an input.
    pub y: spinpark_output,
    /// 0 means 1 / sqrt(the keys' head_size).
    pub scale: f32,
    /// If not 0, each scaled score becomes soft_cap * tanh(score / soft_cap), before the mask.
    pub soft_cap: f32,
    /// If not 0, a query sees no later token. The queries are those of the keys' last tokens.
    pub causal: u32,
    /// If not 0, a query sees only tokens that are fewer than this many away from its own.
    pub window: usize,
    /// [queries, keys], or [keys] for every query, added to each head's scores; or empty.
    /// -INFINITY hides a key.
    pub mask: spinpark_array,
    /// If not 0, the mask's rows start this many elements apart.
    pub mask_stride: usize,
    /// For each query head, the score of one more key, whose value is zeros; or empty.
    pub sinks: spinpark_array,
    /// If not 0, the keys are U8 blocks of ggml's Q8_0 (8) or Q4_0 (2), with strides in bytes.
    pub key_ggml_type: u32,
    /// The same for the values.
    pub value_ggml_type: u32,
}
first_ended_with!(spinpark_attention, sinks: spinpark_array);

impl spinpark_attention {
    fn with_options<'a>(&self, attention: Attention<'a>) -> Attention<'a> {
        let Self { scale, soft_cap, causal, window, .. } = *self;
        let attention = if scale == 0.0 { attention } else { attention.scale(scale) };
        let attention = if soft_cap == 0.0 { attention } else { attention.soft_cap(soft_cap) };
        let attention = if window == 0 { attention } else { attention.window(window) };
        attention.causal(causal != 0)
    }
}

/// Computes attention. It can be called inside a task. A query's result has the same bits whatever
/// the CPU, the thread count and the other queries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_attention_run(
    pool: *const spinpark_pool,
    attention: *const spinpark_attention,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let (pool, call) = (handle("pool", pool)?.executor(), sized("attention", attention)?);
        let spinpark_attention { y, mask, mask_stride, sinks, .. } = call;
        let mut inputs = [const { 0..0 }; 5];
        let (queries, keys, values, key_count);
        (queries, inputs[0]) = call.queries.view("queries")?;
        if let Some(cache) = call.cache.as_ref() {
            if call.keys.data.is_given()
                || call.values.data.is_given()
                || call.key_ggml_type | call.value_ggml_type != 0
            {
                return Err(Failure::invalid("cache", "given", "none with keys or values"));
            }
            ((keys, values), key_count) = ((cache.0.keys(), cache.0.values()), cache.0.len());
        } else {
            (keys, inputs[1]) = call.keys.view_as("keys", ("key_ggml_type", call.key_ggml_type))?;
            (values, inputs[2]) =
                call.values.view_as("values", ("value_ggml_type", call.value_ggml_type))?;
            key_count = call.keys.tokens;
        }
        let mut attention = call.with_options(Attention::new(queries, keys, values));
        if mask.is_given() {
            // gemm's mask always has a stride, and so would take one that is too long.
            let dense_len = call.queries.tokens.saturating_mul(key_count);
            let stride = match mask_stride {
                0 if mask.len == dense_len => key_count,
                0 if mask.len == key_count => 0,
                0 => return Err(Failure::invalid("mask.len", mask.len, dense_len)),
                stride => stride,
            };
            with_dtype!(T = float_type("mask", mask.dtype)? => {
                let mask = mask.slice::<T>("mask")?;
                (attention, inputs[3]) = (attention.mask(mask, stride), addresses(mask));
            });
        }
        let sinks = sinks.aligned("sinks")?;
        if sinks.is_given() {
            with_dtype!(T = float_type("sinks", sinks.dtype)? => {
                let sinks = sinks.slice::<T>("sinks")?;
                (attention, inputs[4]) = (attention.sinks(sinks), addresses(sinks));
            });
        }
        with_dtype!(T = float_type("y", y.dtype)? => {
            Ok(attention.run(pool, y.slice::<T>("y", &inputs)?)?)
        })
    })
}
