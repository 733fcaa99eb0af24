//! What the runner needs of a problem, and how a product gives it.

use anyhow::Result;
use spinpark_gemm::{Error, Precision};
use spinpark_pool::Executor;
use spinpark_problems::internals::check_every_output;

use super::method::Method;
use crate::cli::memory::Budget;
use crate::{Problem, Trial};

/// Computes the problem once, on the next copy of its operands.
pub(in crate::cli) type Run<'a> = Box<dyn FnMut() -> Result<(), Error> + 'a>;

pub(in crate::cli) trait Workload {
    fn operations(&self) -> f64;
    /// What a run must at least touch.
    fn bytes(&self) -> f64;
    fn precision(&self) -> Precision;
    /// Fails if there is not the memory for `method`.
    fn admit(&self, budget: Budget, method: &Method) -> Result<()>;
    /// A wrong result is a [`VerifyError`](crate::VerifyError).
    fn verify(&self, executor: &dyn Executor, method: &Method) -> Result<()>;
    fn prepare<'a>(&'a self, executor: &'a dyn Executor, method: &Method) -> Result<Run<'a>>;
}

impl Workload for Problem {
    fn operations(&self) -> f64 {
        Problem::operations(self)
    }

    fn bytes(&self) -> f64 {
        Problem::bytes(self)
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn admit(&self, budget: Budget, method: &Method) -> Result<()> {
        budget.admit_run(self, method.rotated_bytes(), method.verify)
    }

    fn verify(&self, executor: &dyn Executor, method: &Method) -> Result<()> {
        Ok(check_every_output(executor, self, &method.packer())?)
    }

    fn prepare<'a>(&'a self, executor: &'a dyn Executor, method: &Method) -> Result<Run<'a>> {
        let mut trial = Trial::new(executor, self, &method.packer(), method.rotated_bytes())?;
        Ok(Box::new(move || trial.try_run(executor)))
    }
}
