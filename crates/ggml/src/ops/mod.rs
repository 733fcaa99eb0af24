//! The ops that we take. A new one needs a variant here and in `shim/core.h`, and a row in
//! `shim/nodes.c`.

mod product;

use spinpark_pool::Executor;

use crate::Result;
use crate::tensor::Tensor;

/// `enum spinpark_op`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    MulMat,
    MulMatId,
}

/// `struct spinpark_node`.
#[repr(C)]
pub(crate) struct Node<'a> {
    op: Op,
    /// Whether the op forbids rounding its activations to 8 bits.
    wide_activations: bool,
    result: Tensor<'a>,
    inputs: [Tensor<'a>; 3],
}

/// Memory that ops reuse from call to call.
#[derive(Default)]
pub(crate) struct Workspace {
    ids: Vec<u32>,
}

impl Node<'_> {
    /// Looks at types and shapes only: there may be no data yet.
    pub(crate) fn is_supported(&self) -> bool {
        match self.op {
            Op::MulMat | Op::MulMatId => product::is_supported(self),
        }
    }

    pub(crate) fn compute(
        &mut self,
        executor: &dyn Executor,
        workspace: &mut Workspace,
    ) -> Result<()> {
        match self.op {
            Op::MulMat | Op::MulMatId => product::compute(self, executor, workspace),
        }
    }
}
