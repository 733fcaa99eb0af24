//! The description of attention, and what it costs.

use std::ops::Range;

use anyhow::Result;
use spinpark_gemm::Precision;
use spinpark_pool::Executor;

use super::operands::Operands;
use super::reference;
use crate::cli::memory::Budget;
use crate::cli::runner::{Method, Run, Workload};
use crate::{Dtype, Trial};

/// No size is 0.
#[derive(Clone, Copy)]
pub(in crate::cli) struct Problem {
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    pub(super) head_size: usize,
    /// Of the keys and values.
    pub(super) dtype: Dtype,
    pub(super) io_dtype: Dtype,
    pub(super) causal: bool,
    pub(super) window: Option<usize>,
}

impl Problem {
    /// The keys that a query sees.
    pub(super) fn seen(&self, query: usize) -> Range<usize> {
        let own = (self.keys + query).saturating_sub(self.queries);
        let window = self.window.unwrap_or(usize::MAX);
        let end = own.saturating_add(if self.causal { 1 } else { window });
        (own + 1).saturating_sub(window)..end.min(self.keys)
    }

    /// The size of the queries and the result, and of so many tokens' keys and values.
    fn bytes_with(&self, keys: usize, [io_bytes, cache_bytes]: [usize; 2]) -> f64 {
        let bytes = |sizes: [usize; 3]| sizes.map(|size| size as f64).iter().product::<f64>();
        let (io, cache) =
            ([self.queries, self.heads, io_bytes], [keys, self.kv_heads, cache_bytes]);
        2.0 * self.head_size as f64 * (bytes(io) + bytes(cache))
    }

    /// A cache has room for whole blocks of keys, and for whole vectors.
    fn held_bytes(&self) -> f64 {
        let padded = |size: usize, unit: usize| size.checked_next_multiple_of(unit).unwrap_or(size);
        Self { head_size: padded(self.head_size, 16), ..*self }
            .bytes_with(padded(self.keys, reference::BLOCK), self.element_bytes())
    }

    fn element_bytes(&self) -> [usize; 2] {
        [self.io_dtype.bytes(), self.dtype.bytes()]
    }
}

impl Workload for Problem {
    /// A multiplication and an addition for each element of each key and value that a query sees.
    fn operations(&self) -> f64 {
        let pairs: f64 = (0..self.queries).map(|query| self.seen(query).len() as f64).sum();
        4.0 * pairs * self.heads as f64 * self.head_size as f64
    }

    fn bytes(&self) -> f64 {
        self.bytes_with(self.keys - self.seen(0).start, self.element_bytes())
    }

    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn admit(&self, budget: Budget, method: &Method) -> Result<()> {
        let copies = Trial::copies(self.bytes(), method.rotated_bytes()) as f64;
        // The reference reads f32 copies.
        let widened = if method.verify { self.bytes_with(self.keys, [4, 4]) } else { 0.0 };
        let arrays = self.bytes_with(self.keys, self.element_bytes());
        budget.admit_estimate(copies * self.held_bytes() + arrays + widened)
    }

    fn verify(&self, executor: &dyn Executor, method: &Method) -> Result<()> {
        let mut operands = Operands::new(self)?;
        operands.run(executor, self, method.isa)?;
        Ok(reference::check(executor, self, &operands.widened(self))?)
    }

    fn prepare<'a>(&'a self, executor: &'a dyn Executor, method: &Method) -> Result<Run<'a>> {
        let mut copies =
            vec![Operands::new(self)?; Trial::copies(self.bytes(), method.rotated_bytes())];
        let (mut turn, isa) = (0, method.isa);
        Ok(Box::new(move || {
            turn = (turn + 1) % copies.len();
            copies[turn].run(executor, self, isa)
        }))
    }
}
