//! `SSM_CONV` and `GATED_DELTA_NET`, one sequence at a time.

use std::ops::Range;

use bytemuck::cast_slice;
use spinpark_gemm::{CausalConv, DeltaRule, Dtype};
use spinpark_pool::Executor;

use super::stream::Stream;
use super::{Left, Node, Verdict};
use crate::Result;
use crate::host::Tensor;

/// The place of the delta rule's one parameter: how many of the last states it keeps, latest first.
pub(crate) const SNAPSHOTS: usize = 0;

const UNKNOWN_FORM: &str = "its operands have a form that we do not know";

fn is_rows_of_floats(tensor: &Tensor) -> bool {
    tensor.is_plain()
        && tensor.dtype() == Some(Dtype::F32)
        && tensor.row_bytes().is_some()
        && !tensor.is_empty()
}

fn is_flat(tensor: &Tensor) -> bool {
    is_rows_of_floats(tensor) && tensor.is_contiguous()
}

fn floats(tensor: &Tensor) -> &[f32] {
    cast_slice(tensor.bytes())
}

pub(super) fn check_convolution(node: &Node<'_>) -> Verdict {
    let ([x, weights], [channels, tokens, sequences, _]) =
        ([0, 1].map(|index| node.input(index)), node.tensor.shape);
    let width = weights.shape[0];
    let why = match () {
        _ if width > CausalConv::MAX_WIDTH => "they are too wide",
        _ if !is_flat(x) || !is_flat(weights) => UNKNOWN_FORM,
        _ if [x.shape, weights.shape]
            != [[tokens + width - 1, channels, sequences, 1], [width, channels, 1, 1]] =>
        {
            UNKNOWN_FORM
        }
        _ => return Ok(()),
    };
    Err(Left::named("short convolutions", why))
}

pub(super) fn convolve(node: &Node<'_>, executor: &dyn Executor, y: &mut [f32]) -> Result<()> {
    let ([x, weights], [channels, tokens, ..]) =
        ([0, 1].map(|index| node.input(index)), node.tensor.shape);
    for (x, y) in floats(x).chunks(x.shape[0] * channels).zip(y.chunks_mut(tokens * channels)) {
        CausalConv::new(x, tokens, floats(weights), weights.shape[0])
            .transposed()
            .run(executor, y)?;
    }
    Ok(())
}

/// Hosts that lack the parameter keep one state.
pub(crate) fn snapshots(node: &Node<'_>) -> usize {
    (node.parameters[SNAPSHOTS] as usize).max(1)
}

pub(super) fn check_delta_rule(node: &Node<'_>) -> Verdict {
    let [queries, keys, values, gates, betas, state] =
        [0, 1, 2, 3, 4, 5].map(|index| node.input(index));
    let [size, heads, tokens, sequences] = values.shape;
    let is_usual = [queries, keys, values].into_iter().all(is_rows_of_floats)
        && [gates, betas, state].into_iter().all(is_flat)
        && [queries.shape, keys.shape] == [[size, keys.shape[1], tokens, sequences]; 2]
        && heads.is_multiple_of(keys.shape[1])
        && [gates.shape, betas.shape] == [[1, heads, tokens, sequences]; 2]
        && state.shape == [size, size, heads, sequences]
        && node.tensor.shape == [size * heads, (tokens + snapshots(node) * size) * sequences, 1, 1];
    let why = match () {
        _ if gates.shape[0] > 1 => "its gate differs by element",
        _ if !is_usual => UNKNOWN_FORM,
        _ => return Ok(()),
    };
    Err(Left::named("the delta rule", why))
}

/// The delta rule's tensor has all results, and then each snapshot of all sequences' states.
pub(crate) fn result_bytes(node: &Node<'_>) -> usize {
    node.input(2).shape.iter().product::<usize>() * size_of::<f32>()
}

/// For some `tokens` of one sequence.
fn delta_rule<'a>(node: &Node<'a>, sequence: usize, tokens: Range<usize>) -> DeltaRule<'a> {
    let [_, heads, all_tokens, _] = node.input(2).shape;
    let [queries, keys, values] =
        [0, 1, 2].map(|index| Stream::by_token(node.input(index), sequence).tokens(tokens.clone()));
    let [gates, betas] = [3, 4].map(|index| {
        &floats(node.input(index))[sequence * all_tokens * heads..]
            [tokens.start * heads..tokens.end * heads]
    });
    DeltaRule::new(queries, keys, values, gates, betas).tiled(true)
}

pub(super) fn apply_delta_rule(
    node: &Node<'_>,
    executor: &dyn Executor,
    y: &mut [f32],
) -> Result<()> {
    let [size, heads, tokens, sequences] = node.input(2).shape;
    let (token_len, state_len) = (heads * size, heads * size * size);
    let (results, states) = y.split_at_mut(sequences * tokens * token_len);
    for (sequence, y) in results.chunks_mut(tokens * token_len).enumerate() {
        let (mut initial, mut done) =
            (&floats(node.input(5))[sequence * state_len..][..state_len], 0);
        for (back, snapshot) in
            states.chunks_mut(sequences * state_len).take(tokens).enumerate().rev()
        {
            let (state, end) = (&mut snapshot[sequence * state_len..][..state_len], tokens - back);
            let y = &mut y[done * token_len..end * token_len];
            delta_rule(node, sequence, done..end).initial(initial).run(executor, state, y)?;
            (initial, done) = (state, end);
        }
    }
    Ok(())
}

/// The same on `states` that lie elsewhere. Only the results in `y` are written.
pub(crate) fn advance_in_place(
    node: &Node<'_>,
    executor: &dyn Executor,
    states: &mut [f32],
    y: &mut [f32],
) -> Result<()> {
    let [size, heads, tokens, _] = node.input(2).shape;
    let sequences = states.chunks_mut(heads * size * size).zip(y.chunks_mut(tokens * heads * size));
    for (sequence, (state, y)) in sequences.enumerate() {
        delta_rule(node, sequence, 0..tokens).run(executor, state, y)?;
    }
    Ok(())
}
