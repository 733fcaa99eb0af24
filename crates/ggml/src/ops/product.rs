//! `MUL_MAT` and `MUL_MAT_ID`, each as one [`Gemm`] on a stack of matrices.

use std::iter::repeat_n;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};
use spinpark_gemm::{Dtype, Element, Format, Gemm, Precision, Weights, with_dtype};
use spinpark_pool::Executor;

use super::{Node, Op, Workspace};
use crate::Result;
use crate::tensor::Tensor;

/// The id of a slot that goes to no expert, and whose result is zero.
const NO_EXPERT: u32 = -1i32 as u32;

pub(super) fn is_supported(node: &Node) -> bool {
    let [weights, x, ids, ..] = &node.inputs;
    let routable = || ids.store.is_none() && [1, ids.shape[0]].contains(&x.shape[1]);
    weights.is_packable()
        && x.store.is_none()
        && x.dtype().is_some_and(|dtype| x.strides[0] == dtype.bytes())
        && node.result.dtype() == Some(Dtype::F32)
        && node.result.contiguous
        && (node.op == Op::MulMat || routable())
}

pub(super) fn compute(
    node: &mut Node,
    executor: &dyn Executor,
    workspace: &mut Workspace,
) -> Result<()> {
    let dtype = node.inputs[1].dtype().ok_or("activations of an unknown type")?;
    with_dtype!(T = dtype => multiply::<T>(node, executor, &mut workspace.ids))
}

fn multiply<T: Element + Pod>(
    node: &mut Node,
    executor: &dyn Executor,
    ids: &mut Vec<u32>,
) -> Result<()> {
    let [weights, x, routing, ..] = &node.inputs;
    let packed = match weights.store {
        Some(store) => store.packed(weights, executor)?,
        None => {
            Arc::new(Weights::pack(executor, weights.source(weights.bytes(), weights.shape[1])?)?)
        }
    };

    let (values, k, mut copy) = (cast_slice::<_, T>(x.bytes()), x.shape[0], Vec::new());
    let mut gemm = match x.row_stride() {
        Some(stride) => Gemm::new(values, x.rows(), &packed).x_stride(stride / size_of::<T>()),
        None => {
            copy.try_reserve_exact(x.rows() * k)?;
            for start in x.row_starts() {
                copy.extend_from_slice(&values[start / size_of::<T>()..][..k]);
            }
            Gemm::new(&copy, x.rows(), &packed)
        }
    };
    gemm = gemm.precision(match packed.format() {
        _ if node.wide_activations => Precision::F32,
        Format::Blocks(_) => Precision::Int8,
        // ggml rounds these activations too, but it pays only with the instruction.
        Format::Bf16 if packed.kernels().ends_with("+bf16") => Precision::Bf16,
        _ => Precision::F32,
    });

    ids.clear();
    let mut has_empty_slots = false;
    if node.op == Op::MulMatId {
        ids.extend(routing.ids());
        has_empty_slots = ids.contains(&NO_EXPERT);
        if has_empty_slots {
            // An expert that is read anyway costs least.
            let stand_in = ids.iter().copied().find(|&id| id != NO_EXPERT).unwrap_or(0);
            ids.iter_mut().filter(|id| **id == NO_EXPERT).for_each(|id| *id = stand_in);
        }
    } else if packed.experts() > 1 {
        ids.extend(broadcast_ids(weights, x));
    }
    if !ids.is_empty() {
        gemm = gemm.gather(ids, ids.len() / x.rows());
    }

    let y = node.result.floats_mut();
    gemm.run(executor, y)?;
    if has_empty_slots {
        let slots = y.chunks_exact_mut(packed.n()).zip(routing.ids());
        slots.filter(|(_, id)| *id == NO_EXPERT).for_each(|(row, _)| row.fill(0.0));
    }
    Ok(())
}

/// The matrix for each row of `x`. Along both outer axes, neighbours in `x` share one.
fn broadcast_ids(weights: &Tensor, x: &Tensor) -> impl Iterator<Item = u32> {
    let ([_, rows, x_inner, x_outer], [_, _, inner, outer]) = (x.shape, weights.shape);
    (0..x_inner * x_outer).flat_map(move |matrix| {
        let id =
            matrix / x_inner / (x_outer / outer) * inner + matrix % x_inner / (x_inner / inner);
        repeat_n(id as u32, rows)
    })
}
