//! How the runner verifies and times attention.

use anyhow::Result;
use spinpark_gemm::Precision;
use spinpark_pool::Executor;

use super::operands::Operands;
use super::problem::Problem;
use super::reference;
use crate::Trial;
use crate::cli::memory::Budget;
use crate::cli::runner::{Method, Run, Workload};

impl Problem {
    /// What runs take in turn, and how many copies of it. Keys that nobody reads push nothing out
    /// of the CPU's caches, so cold copies go without them.
    fn rotation(&self, method: &Method) -> (Self, usize) {
        let copies = Trial::copies(self.bytes(), method.rotated_bytes());
        (if copies > 1 { self.without_unseen_blocks() } else { *self }, copies)
    }
}

impl Workload for Problem {
    fn operations(&self) -> f64 {
        Problem::operations(self)
    }

    fn bytes(&self) -> f64 {
        self.bytes_with(self.keys - self.seen(0).start, self.element_bytes())
    }

    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn admit(&self, budget: Budget, method: &Method) -> Result<()> {
        let held = |problem: &Self, copies: usize| {
            copies as f64 * problem.held_bytes()
                + problem.bytes_with(problem.keys, self.element_bytes())
        };
        // The reference reads f32 copies, and has ended before the runs start.
        let verifying = held(self, 1) + self.bytes_with(self.keys, [4, 4]);
        let (copy, copies) = self.rotation(method);
        budget.admit_estimate(held(&copy, copies).max(if method.verify { verifying } else { 0.0 }))
    }

    fn verify(&self, executor: &dyn Executor, method: &Method) -> Result<()> {
        let mut operands = Operands::new(self)?;
        operands.run(executor, self, method.isa)?;
        Ok(reference::check(executor, self, &operands.widened(self))?)
    }

    fn prepare<'a>(&'a self, executor: &'a dyn Executor, method: &Method) -> Result<Run<'a>> {
        let (problem, copies) = self.rotation(method);
        let mut copies = vec![Operands::new(&problem)?; copies];
        let (mut turn, isa) = (0, method.isa);
        Ok(Box::new(move || {
            turn = (turn + 1) % copies.len();
            copies[turn].run(executor, &problem, isa)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Dtype;

    #[test]
    fn cold_copies_of_a_window_hold_only_the_blocks_that_are_seen() {
        let cold = Method { cold: true, ..Method::default() };
        for (queries, keys) in [(1, 32_768), (3, 1_000_001), (300, 32_900)] {
            let problem = Problem {
                queries,
                keys,
                heads: 64,
                kv_heads: 8,
                head_size: 64,
                dtype: Dtype::F16,
                io_dtype: Dtype::F32,
                causal: true,
                window: Some(128),
            };
            let copy = problem.without_unseen_blocks();
            let dropped = keys - copy.keys;
            for query in 0..queries {
                let seen = copy.seen(query);
                assert_eq!(seen.start + dropped..seen.end + dropped, problem.seen(query));
            }
            let few_times_the_cache = 12.0 * cold.rotated_bytes() as f64 + 1e8;
            problem.admit(Budget::of(few_times_the_cache), &cold).unwrap();
            assert_eq!(problem.rotation(&Method::default()).0.keys, keys);
        }
    }
}
