//! The ops that we take. A new one needs a variant here, with its name, and a trial in
//! `agreement.rs`.

mod attention;
pub(crate) mod product;
pub(crate) mod recurrent;
mod scale;
mod stream;

use std::sync::OnceLock;

use spinpark_gemm::Dtype;
use spinpark_pool::Executor;

use crate::host::{Parameters, Tensor};
use crate::{Result, log};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Mul,
    MulMat,
    MulMatId,
    FlashAttnExt,
    SsmConv,
    GatedDeltaNet,
}

impl Op {
    /// Numbers move when an op is inserted, so each is looked up by its name when it is first met.
    pub(crate) fn of(tensor: &Tensor) -> Option<Self> {
        static BY_NUMBER: [OnceLock<Option<Op>>; 256] = [const { OnceLock::new() }; _];
        *BY_NUMBER.get(tensor.op as usize)?.get_or_init(|| match tensor.op_name() {
            "MUL" => Some(Self::Mul),
            "MUL_MAT" => Some(Self::MulMat),
            "MUL_MAT_ID" => Some(Self::MulMatId),
            "FLASH_ATTN_EXT" => Some(Self::FlashAttnExt),
            "SSM_CONV" => Some(Self::SsmConv),
            "GATED_DELTA_NET" => Some(Self::GatedDeltaNet),
            _ => None,
        })
    }
}

pub(crate) struct Node<'a> {
    pub(crate) op: Op,
    /// Its own op and parameters are a custom op's while it runs.
    pub(crate) tensor: &'a Tensor,
    pub(crate) parameters: &'a Parameters,
}

/// Why a node stays with ggml.
pub(crate) struct Left {
    /// What to call it, if users should hear of it.
    what: Option<&'static str>,
    pub(crate) why: &'static str,
}

impl Left {
    pub(crate) fn named(what: &'static str, why: &'static str) -> Self {
        Self { what: Some(what), why }
    }

    fn quietly(why: &'static str) -> Self {
        Self { what: None, why }
    }

    pub(crate) fn say_once(&self) {
        if let Some(what) = self.what {
            log::leave(what, self.why);
        }
    }
}

pub(crate) type Verdict = std::result::Result<(), Left>;

/// Memory that ops reuse from call to call.
#[derive(Default)]
pub(crate) struct Workspace {
    ids: Vec<u32>,
    attention: attention::Workspace,
}

impl<'a> Node<'a> {
    /// One that the op always has.
    pub(crate) fn input(&self, index: usize) -> &'a Tensor {
        self.tensor.source(index).expect("the op has this input")
    }

    /// Whether we can compute it. This reads no data, and must come before it becomes a custom op.
    pub(crate) fn check(&self) -> Verdict {
        let (what, needed, known_inputs, known_parameters) = match self.op {
            Op::Mul => ("some multiplications", 2, 2, &[][..]),
            Op::MulMat => ("some products", 2, 2, product::known_parameters()),
            Op::MulMatId => ("some experts", 3, 3, product::known_parameters()),
            Op::FlashAttnExt => ("attention", 3, 6, attention::known_parameters()),
            Op::SsmConv => ("short convolutions", 2, 2, &[][..]),
            Op::GatedDeltaNet => ("the delta rule", 6, 6, &[recurrent::SNAPSHOTS][..]),
        };
        let (given, unknown) = self.tensor.sources.split_at(known_inputs);
        let mut parameters = self.parameters.iter().enumerate();
        if given[..needed].iter().any(|source| source.is_null())
            || unknown.iter().any(|source| !source.is_null())
        {
            return Err(Left::named(what, "an input that we do not know"));
        }
        if parameters.any(|(index, &value)| value != 0 && !known_parameters.contains(&index)) {
            return Err(Left::named(what, "a parameter that we do not know"));
        }
        let mut others =
            (1..known_inputs).filter_map(|index| self.tensor.source(index)).chain([self.tensor]);
        if !others.all(Tensor::is_plain)
            || self.tensor.dtype() != Some(Dtype::F32)
            || !self.tensor.is_contiguous()
        {
            return Err(Left::quietly("an operand that is not in plain memory"));
        }
        match self.op {
            Op::Mul => scale::check(self),
            Op::MulMat | Op::MulMatId => product::check(self),
            Op::FlashAttnExt => attention::check(self),
            Op::SsmConv => recurrent::check_convolution(self),
            Op::GatedDeltaNet => recurrent::check_delta_rule(self),
        }
    }

    pub(crate) fn compute(
        &self,
        executor: &dyn Executor,
        workspace: &mut Workspace,
        y: &mut [f32],
    ) -> Result<()> {
        match self.op {
            Op::Mul => scale::compute(self, executor, y),
            Op::MulMat => product::multiply(self, executor, y),
            Op::MulMatId => product::multiply_by_experts(self, executor, &mut workspace.ids, y),
            Op::FlashAttnExt => attention::compute(self, executor, &mut workspace.attention, y),
            Op::SsmConv => recurrent::convolve(self, executor, y),
            Op::GatedDeltaNet => recurrent::apply_delta_rule(self, executor, y),
        }
    }
}
