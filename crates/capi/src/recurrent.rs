//! The gated delta rule, and its convolution.

use std::ops::Range;

use spinpark_gemm::{CausalConv, DeltaRule, with_dtype};

use crate::arguments::spinpark_dtype::SPINPARK_DTYPE_F32;
use crate::arguments::{addresses, float_type, handle, spinpark_array, spinpark_output};
use crate::gemm::activation;
use crate::heads::spinpark_heads;
use crate::options::{first_ended_with, sized};
use crate::pool::spinpark_pool;
use crate::status::{Failure, Result, guard, spinpark_status};

/// For each token in turn, and each head's state S: S = exp(gate) * S, then
/// S += beta * (value - S * key) * transpose(key), then y = scale * S * query.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_delta_rule {
    pub size: usize,
    pub queries: spinpark_heads,
    /// Of the queries' shape.
    pub keys: spinpark_heads,
    /// Consecutive heads share a head of queries and keys.
    pub values: spinpark_heads,
    /// Both are F32 [tokens, value heads].
    pub gates: spinpark_array,
    pub betas: spinpark_array,
    /// F32 [value heads, the values' head_size, the keys' head_size], which is read and advanced. A
    /// sequence starts from zeros.
    pub state: spinpark_output,
    /// Of the values' shape, and any float type. Neither it nor the state may overlap another array.
    pub y: spinpark_output,
    /// 0 means 1 / sqrt(the keys' head_size).
    pub scale: f32,
    /// If not 0, value head h takes key head h % key heads, as in GGUF files.
    pub tiled: u32,
}
first_ended_with!(spinpark_delta_rule, tiled: u32);

/// y[t][c] = activation(the sum of weights[c][i] * x[t + i][c]), for i below the width. All is F32.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_causal_conv {
    pub size: usize,
    pub tokens: usize,
    /// From 1 to 8.
    pub width: usize,
    /// [width - 1 + tokens, channels]. It starts with the tokens before those of y, or with zeros.
    pub x: spinpark_array,
    /// [channels, width].
    pub weights: spinpark_array,
    /// [tokens, channels]. It must not overlap an input.
    pub y: spinpark_output,
    /// A spinpark_activation.
    pub activation: u32,
    /// If not 0, x is [channels, width - 1 + tokens].
    pub transposed: u32,
}
first_ended_with!(spinpark_causal_conv, transposed: u32);

/// # Safety
/// The array's elements are valid and do not change.
unsafe fn floats<'a>(name: &str, array: spinpark_array) -> Result<&'a [f32]> {
    // SAFETY: as the caller promises, and the type is checked.
    unsafe { array.expect(name, SPINPARK_DTYPE_F32)?.slice(name) }
}

/// # Safety
/// The output's elements are valid, and only this call uses them.
unsafe fn floats_mut<'a>(
    name: &str,
    output: spinpark_output,
    others: &[Range<usize>],
) -> Result<&'a mut [f32]> {
    if output.dtype != SPINPARK_DTYPE_F32 as u32 {
        return Err(Failure::invalid(
            format_args!("{name}.dtype"),
            output.dtype,
            "SPINPARK_DTYPE_F32",
        ));
    }
    // SAFETY: as the caller promises, and the type is checked.
    unsafe { output.slice(name, others) }
}

/// It can be called inside a task. A token's result and the state have the same bits whatever the
/// CPU and the thread count, in a prompt or alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_delta_rule_run(
    pool: *const spinpark_pool,
    rule: *const spinpark_delta_rule,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and each slice has its array's type.
    guard(|| unsafe {
        let (pool, call) = (handle("pool", pool)?.executor(), sized("rule", rule)?);
        let [(queries, q), (keys, k), (values, v)] =
            [call.queries.view("queries")?, call.keys.view("keys")?, call.values.view("values")?];
        let (gates, betas) = (floats("gates", call.gates)?, floats("betas", call.betas)?);
        let mut others = [q, k, v, addresses(gates), addresses(betas), 0..0];
        let state = floats_mut("state", call.state, &others)?;
        others[5] = addresses(state);
        let rule = DeltaRule::new(queries, keys, values, gates, betas).tiled(call.tiled != 0);
        let rule = if call.scale == 0.0 { rule } else { rule.scale(call.scale) };
        with_dtype!(T = float_type("y", call.y.dtype)? => Ok(rule.run(pool, state, call.y.slice::<T>("y", &others)?)?))
    })
}

/// It can be called inside a task, and gives the same bits in the same cases.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_causal_conv_run(
    pool: *const spinpark_pool,
    conv: *const spinpark_causal_conv,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let (pool, call) = (handle("pool", pool)?.executor(), sized("conv", conv)?);
        let (x, weights) = (floats("x", call.x)?, floats("weights", call.weights)?);
        let conv = CausalConv::new(x, call.tokens, weights, call.width)
            .activation(activation(call.activation)?);
        let conv = if call.transposed == 0 { conv } else { conv.transposed() };
        Ok(conv.run(pool, floats_mut("y", call.y, &[addresses(x), addresses(weights)])?)?)
    })
}
