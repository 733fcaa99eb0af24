//! `MUL` by one number for each row, which is how experts' results are weighed. ggml does that an
//! element at a time, which takes a third of a mixture's prompt.

use bytemuck::cast_slice;
use spinpark_gemm::Dtype;
use spinpark_pool::{Executor, run_chunks};

use super::{Left, Node, Verdict};
use crate::Result;

/// A task takes about this many elements, which is some microseconds.
const TASK_LEN: usize = 16 << 10;

pub(super) fn check(node: &Node<'_>) -> Verdict {
    let (x, factors) = (node.input(0), node.input(1));
    let suits = factors.shape[0] == 1
        && x.shape[0] > 1
        && factors.shape[1..] == x.shape[1..]
        && [x, factors].iter().all(|input| {
            input.is_plain() && input.dtype() == Some(Dtype::F32) && input.is_contiguous()
        });
    if suits { Ok(()) } else { Err(Left::quietly("it is as fast")) }
}

pub(super) fn compute(node: &Node<'_>, executor: &dyn Executor, y: &mut [f32]) -> Result<()> {
    let (x, factors) = (node.input(0), cast_slice::<_, f32>(node.input(1).bytes()));
    let (len, rows) = (x.shape[0], TASK_LEN.div_ceil(x.shape[0]));
    // ggml's allocator often gives this op its first input's memory.
    let apart = (x.data != node.tensor.data).then(|| cast_slice::<_, f32>(x.bytes()));
    run_chunks(executor, y, rows * len, |task, y| {
        if let Some(x) = apart {
            y.copy_from_slice(&x[task * rows * len..][..y.len()]);
        }
        for (row, factor) in y.chunks_exact_mut(len).zip(&factors[task * rows..]) {
            row.iter_mut().for_each(|value| *value *= factor);
        }
    });
    Ok(())
}
