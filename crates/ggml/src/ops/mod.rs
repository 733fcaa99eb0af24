//! The ops that we take. A new one needs a variant here and in `shim/core.h`, and a row in
//! `shim/nodes.c`.

mod attention;
mod lookup;
mod product;

use spinpark_pool::Executor;

use crate::Result;
use crate::tensor::Tensor;

/// `enum spinpark_op`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(dead_code, reason = "the shim makes them")]
pub(crate) enum Op {
    MulMat,
    MulMatId,
    GetRows,
    FlashAttnExt,
}

/// `struct spinpark_node`.
#[repr(C)]
pub(crate) struct Node<'a> {
    op: Op,
    /// Whether the op forbids rounding its activations to 8 bits.
    wide_activations: bool,
    /// The first of ggml's `op_params`.
    parameters: [f32; 3],
    result: Tensor<'a>,
    inputs: [Tensor<'a>; 6],
}

/// Memory that ops reuse from call to call.
#[derive(Default)]
pub(crate) struct Workspace {
    ids: Vec<u32>,
    attention: attention::Workspace,
}

impl Node<'_> {
    /// Looks at types and shapes only: there may be no data yet.
    pub(crate) fn is_supported(&self) -> bool {
        match self.op {
            Op::MulMat | Op::MulMatId => product::is_supported(self),
            Op::GetRows => lookup::is_supported(self),
            Op::FlashAttnExt => attention::is_supported(self),
        }
    }

    pub(crate) fn compute(
        &mut self,
        executor: &dyn Executor,
        workspace: &mut Workspace,
    ) -> Result<()> {
        if self.result.shape.contains(&0) {
            return Ok(());
        }
        match self.op {
            Op::MulMat | Op::MulMatId => product::compute(self, executor, workspace),
            Op::GetRows => lookup::compute(self, executor),
            Op::FlashAttnExt => attention::compute(self, executor, &mut workspace.attention),
        }
    }
}
