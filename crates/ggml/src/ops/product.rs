//! `MUL_MAT` and `MUL_MAT_ID`, by weights that we have packed or that lie in the host's memory.

use std::sync::{Mutex, PoisonError};

use bytemuck::cast_slice;
use spinpark_gemm::{BlockType, Borrowed, Format, Gemm, Precision, Weights, with_dtype};
use spinpark_pool::{Executor, Serial, run_chunks};

use super::{Left, Node, Op, Verdict};
use crate::host::{F32, I32, Tensor, elements, host};
use crate::{Result, packed};

/// The id of a slot that goes to no expert, and whose result is zero.
const NO_EXPERT: u32 = -1i32 as u32;

/// The places of the parameters: the precision of sums, which ours always meet; a hint that a faster
/// transform than a product exists; and the narrowest form that `x` may be rounded to.
const SUMS: usize = 0;
const HINT: usize = 1;
const NARROWEST_X: usize = 3;

/// `GGML_PREC_Q8`. Wider forms have lower numbers, and 0 allows any.
const EIGHT_BITS: u32 = 30;

/// With fewer rows, ggml's dot products along k beat transposing activations that are in cache.
const MIN_ROWS_FOR_ACTIVATIONS: usize = 8;

/// ggml multiplies one row by f32 weights faster. We take only as many as a router of experts has,
/// where that costs next to nothing, and keeps the logits the same in any batch.
const MAX_F32_OUTPUTS: usize = 512;

/// With so many matrices for each thread, sharing each of them as well gains nothing.
const MATRICES_PER_THREAD: usize = 8;

pub(super) fn known_parameters() -> &'static [usize] {
    if host().api.prec_get_src.is_some() { &[SUMS, HINT, NARROWEST_X] } else { &[SUMS, HINT] }
}

pub(crate) fn is_large_f32(weights: &Tensor) -> bool {
    weights.type_id == F32 && weights.rows() > MAX_F32_OUTPUTS && weights.is_weight()
}

pub(super) fn check(node: &Node<'_>) -> Verdict {
    let (weights, x) = (node.input(0), node.input(1));
    if x.dtype().is_none() || x.row_stride(2).is_none() || weights.is_empty() {
        return Err(Left::quietly("activations that are not rows of floats"));
    }
    if node.op == Op::MulMatId
        && !(node.input(2).type_id == I32 && [1, node.input(2).shape[0]].contains(&x.shape[1]))
    {
        return Err(Left::named("some experts", "a routing that we do not know"));
    }
    let stack_axes = if node.op == Op::MulMatId { 3 } else { 2 };
    if packed::is_ours(weights) {
        let is_whole_rows = weights.shape[0] == weights.whole().shape[0]
            && weights.row_stride(stack_axes) == weights.row_bytes();
        return if is_whole_rows {
            Ok(())
        } else {
            Err(Left::quietly("a view that cuts its rows"))
        };
    }
    match weights.kind() {
        _ if !weights.is_plain() => {
            Err(Left::named(weights.type_name(), "it has those weights in a form of its own"))
        }
        None => Err(Left::named(weights.type_name(), "we do not have the type")),
        _ if weights.row_stride(stack_axes).is_none() => {
            Err(Left::quietly("weights that are not in rows"))
        }
        _ if node.parameters[HINT] != 0 => Err(Left::quietly("it has a faster way")),
        // A weight is taken or left for any number of rows, so that the batch never decides.
        _ if is_large_f32(weights) => {
            Err(Left::named("large weights in f32", "it decodes faster with those"))
        }
        _ if !weights.is_weight() && x.shape[1] < MIN_ROWS_FOR_ACTIVATIONS => {
            Err(Left::quietly("it is faster"))
        }
        Some(_) => Ok(()),
    }
}

/// So many of the tensor's matrices, from the one that starts at the byte `start`.
fn matrices(tensor: &Tensor, start: usize, count: usize) -> Result<Weights<Borrowed<'_>>> {
    let [k, n, ..] = tensor.shape;
    let (kind, stride) = tensor
        .kind()
        .zip(tensor.row_stride(if count > 1 { 3 } else { 2 }))
        .ok_or("weights that we cannot read")?;
    let Some(all) = packed::weights(tensor) else {
        return Ok(Weights::borrow(kind.source(&tensor.bytes()[start..], [k, n, count], stride))?);
    };
    let offset = start + if tensor.whole.is_null() { 0 } else { tensor.offset };
    match (offset, n, count) {
        whole if whole == (0, all.n(), all.experts()) => Ok(*all),
        _ if !offset.is_multiple_of(stride) => {
            Err("a view cuts the rows of a weight that we have packed: use --no-repack".into())
        }
        _ => Ok(all.rows(offset / stride, n, count)?),
    }
}

/// So many `rows` of `x`, which start `stride` bytes apart in `bytes`.
fn gemm<'a>(
    node: &Node<'_>,
    (bytes, rows, stride): (&'a [u8], usize, usize),
    weights: &'a Weights<Borrowed<'_>>,
) -> Gemm<'a> {
    let dtype = node.input(1).dtype().unwrap_or_default();
    let gemm = with_dtype!(T = dtype => Gemm::new(elements::<T>(bytes), rows, weights));
    gemm.x_stride(stride / dtype.bytes()).precision(match weights.format() {
        _ if (1..EIGHT_BITS).contains(&node.parameters[NARROWEST_X]) => Precision::F32,
        Format::Blocks(block_type) if block_type != BlockType::F8_E4M3 => Precision::Int8,
        // Rounding activations to bf16 pays only with the instruction.
        _ if weights.has_bf16_products() => Precision::Bf16,
        _ => Precision::F32,
    })
}

/// Along both outer axes, neighbouring matrices of `x` may share one of the weights.
pub(super) fn multiply(node: &Node<'_>, executor: &dyn Executor, y: &mut [f32]) -> Result<()> {
    let (weights, x) = (node.input(0), node.input(1));
    let ([_, rows, x_inner, x_outer], [_, n, inner, outer]) = (x.shape, weights.shape);
    let (group, stride) = match (x.row_stride(4), x.row_stride(3)) {
        (Some(stride), _) if inner * outer == 1 => (x_inner * x_outer, stride),
        (_, Some(stride)) => (x_inner / inner, stride),
        _ => (1, x.row_stride(2).ok_or("activations that we cannot read")?),
    };
    let multiply_group = |index: usize, executor: &dyn Executor, y: &mut [f32]| -> Result<()> {
        let (i, o) = (index * group % x_inner, index * group / x_inner);
        let start =
            i / (x_inner / inner) * weights.strides[2] + o / (x_outer / outer) * weights.strides[3];
        let x = (&x.bytes()[i * x.strides[2] + o * x.strides[3]..], group * rows, stride);
        Ok(gemm(node, x, &matrices(weights, start, 1)?).run(executor, y)?)
    };
    let groups = x_inner * x_outer / group;
    if groups == 1 {
        return multiply_group(0, executor, y);
    }
    let (outcome, within) = (
        Mutex::new(Ok(())),
        if groups < MATRICES_PER_THREAD * executor.threads() { executor } else { &Serial },
    );
    run_chunks(executor, y, group * rows * n, |index, y| {
        if let Err(error) = multiply_group(index, within, y) {
            *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
        }
    });
    outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn multiply_by_experts(
    node: &Node<'_>,
    executor: &dyn Executor,
    ids: &mut Vec<u32>,
    y: &mut [f32],
) -> Result<()> {
    let (weights, x, routing) = (node.input(0), node.input(1), node.input(2));
    ids.clear();
    ids.extend(routing.ids());
    let has_empty_slots = ids.contains(&NO_EXPERT);
    if has_empty_slots {
        // An expert that is read anyway costs least.
        let stand_in = ids.iter().copied().find(|&id| id != NO_EXPERT).unwrap_or(0);
        ids.iter_mut().filter(|id| **id == NO_EXPERT).for_each(|id| *id = stand_in);
    }
    let (stack, mut copy) = (matrices(weights, 0, weights.shape[2])?, Vec::<u32>::new());
    let (bytes, stride) = match x.row_stride(4) {
        Some(stride) => (x.bytes(), stride),
        None => {
            let len = x.row_bytes().ok_or("activations that we cannot read")?;
            copy.resize((x.rows() * len).div_ceil(4), 0);
            for (row, start) in
                bytemuck::cast_slice_mut(&mut copy).chunks_exact_mut(len).zip(x.row_starts())
            {
                row.copy_from_slice(&x.bytes()[start..][..len]);
            }
            (cast_slice(&copy), len)
        }
    };
    gemm(node, (bytes, x.rows(), stride), &stack)
        .gather(ids, ids.len() / x.rows())
        .run(executor, y)?;
    if has_empty_slots {
        let slots = y.chunks_exact_mut(stack.n()).zip(routing.ids());
        slots.filter(|(_, id)| *id == NO_EXPERT).for_each(|(row, _)| row.fill(0.0));
    }
    Ok(())
}
