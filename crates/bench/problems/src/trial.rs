//! A problem with its data, ready to be checked and timed.

use std::fmt;

use spinpark_gemm::{Borrowed, Dense, Error, Memory, Packer, Weights};
use spinpark_pool::Executor;

use crate::Problem;
use crate::call::{Call, Operands, row_major};
use crate::data::{Stream, noise};
use crate::layout::Tensor;
use crate::stored::{Reordered, Stored};

/// Rotating through more copies than this would time the bookkeeping of tiny operands.
const MAX_COPIES: usize = 1 << 14;

/// A [`Problem`] with its data, as [`Problem::trial`] makes it.
///
/// ```
/// use spinpark_problems::{Format, Matrix, Problem};
/// use spinpark_pool::Serial;
///
/// let matrix = Matrix::new(Format::Ternary, 16, 64);
/// let weights = matrix.pack(&Serial)?;
/// let mut trial = Problem::new(matrix, 2).trial(&weights);
/// trial.verify(&Serial)?;
/// assert_eq!((trial.x().len(), trial.y().len()), (2 * 64, 2 * 16));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Trial<'w> {
    problem: Problem,
    call: Call,
    /// Runs take turns with these, and with the copies of the weights.
    operands: Vec<Operands>,
    weights: Held<'w>,
    runs: usize,
}

enum Held<'w> {
    Given(Weights<Borrowed<'w>>),
    Packed(Vec<Weights>),
    /// Borrowed anew in every run.
    Borrowed {
        copies: Vec<Stored>,
        spare: Reordered,
        packer: Packer,
    },
    /// Packed anew in every run.
    Unpacked {
        copies: Vec<Stored>,
        spare: Reordered,
        packed: Box<Weights>,
    },
}

/// What a run was given and what it gave, all row-major.
pub(crate) struct Outcome<'a> {
    pub(crate) problem: &'a Problem,
    pub(crate) x: Vec<f32>,
    pub(crate) y: Vec<f32>,
    pub(crate) old_y: Option<Vec<f32>>,
    /// A row for each output row if the bias has a layout, and otherwise for each expert.
    pub(crate) bias: Option<Vec<f32>>,
}

impl Problem {
    /// Makes `x` and `y`, to be run with the `weights` that [`pack`](crate::Matrix::pack) gave,
    /// or with the same values borrowed.
    pub fn trial<'w>(&self, weights: &'w Weights<impl Memory>) -> Trial<'w> {
        Trial::holding(self, Held::Given(weights.view()))
    }
}

impl<'w> Trial<'w> {
    fn holding(problem: &Problem, weights: Held<'w>) -> Self {
        let (call, operands) = (Call::new(problem), vec![Operands::new(problem)]);
        Self { problem: problem.clone(), call, operands, weights, runs: 0 }
    }

    /// Makes the weights too. Runs rotate through copies of the operands that total `rotated`
    /// bytes, so that none is still in cache when its turn comes.
    #[doc(hidden)]
    pub fn new(
        executor: &dyn Executor,
        problem: &Problem,
        packer: &Packer,
        rotated: usize,
    ) -> Result<Self, Error> {
        let (experts, used) = (problem.matrix.experts, problem.experts_used());
        let turns = Self::copies(problem.bytes(), rotated);
        let stacks = (turns * used).div_ceil(experts.max(1)).max(1);
        let stored = Stored::new(executor, &problem.matrix, problem.layouts.weights.as_ref())?;
        let weights = if problem.borrowed {
            let (spare, packer) = (Reordered::default(), packer.clone());
            Held::Borrowed { copies: vec![stored; stacks], spare, packer }
        } else if problem.layouts.weights.is_some() {
            let packed = Box::new(packer.pack(executor, Dense::new::<f32>(&[], 0, 0))?);
            Held::Unpacked { copies: vec![stored; stacks], spare: Reordered::default(), packed }
        } else {
            Held::Packed(
                (0..stacks).map(|_| stored.pack(executor, packer)).collect::<Result<_, _>>()?,
            )
        };
        let mut trial = Self::holding(problem, weights);
        for turn in 1..turns {
            let mut copy = trial.operands[0].clone();
            // A stack that comes round again is read at other experts.
            for id in copy.ids.iter_mut().flatten().filter(|_| used < experts) {
                *id = ((*id as usize + turn / stacks * used) % experts) as u32;
            }
            trial.operands.push(copy);
        }
        Ok(trial)
    }

    /// How many copies of `bytes` of operands runs take in turn, if those are to total `rotated` bytes.
    #[doc(hidden)]
    pub fn copies(bytes: f64, rotated: usize) -> usize {
        ((rotated as f64 / bytes).ceil() as usize).clamp(1, MAX_COPIES)
    }

    /// Computes the product once.
    ///
    /// # Panics
    /// If the kernels refuse the problem, which [`verify`](Self::verify) reports as an error.
    pub fn run(&mut self, executor: &dyn Executor) {
        self.try_run(executor).expect("a valid problem");
    }

    #[doc(hidden)]
    pub fn try_run(&mut self, executor: &dyn Executor) -> Result<(), Error> {
        let turn = if self.operands.len() == 1 { 0 } else { self.runs % self.operands.len() };
        self.runs += 1;
        let (call, problem, operands) = (&mut self.call, &self.problem, &mut self.operands[turn]);
        match &mut self.weights {
            Held::Given(weights) => call.run(executor, problem, operands, weights),
            Held::Packed(copies) => {
                call.run(executor, problem, operands, &copies[turn % copies.len()])
            }
            Held::Borrowed { copies, spare, packer } => {
                let weights = packer.borrow(copies[turn % copies.len()].source(executor, spare))?;
                call.run(executor, problem, operands, &weights)
            }
            Held::Unpacked { copies, spare, packed } => {
                packed.refill(executor, copies[turn % copies.len()].source(executor, spare))?;
                call.run(executor, problem, operands, packed)
            }
        }
    }

    /// Runs the first operands, on a `y` that shows what was read and what was written.
    pub(crate) fn outcome(&mut self, executor: &dyn Executor) -> Result<Outcome<'_>, Error> {
        let accumulate = self.problem.epilogue.accumulate;
        self.operands[0].y.fill_with(|at| if accumulate { noise(Stream::Y, at) } else { f32::NAN });
        let old_y = accumulate.then(|| self.y());
        self.runs = 0;
        self.try_run(executor)?;
        let Problem { matrix, layouts, .. } = &self.problem;
        let by_expert = Tensor::row_major(&[matrix.experts, matrix.n]);
        let bias_tensor = layouts.bias.as_ref().unwrap_or(&by_expert);
        let bias = self.operands[0].bias.as_ref().map(|bias| row_major(bias, bias_tensor));
        Ok(Outcome { problem: &self.problem, x: self.x(), y: self.y(), old_y, bias })
    }

    /// The input, as f32.
    pub fn x(&self) -> Vec<f32> {
        row_major(&self.operands[0].x, &self.problem.x_tensor())
    }

    /// The last run's output, as f32.
    pub fn y(&self) -> Vec<f32> {
        row_major(&self.operands[0].y, &self.problem.y_tensor())
    }
}

impl fmt::Debug for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").field("problem", &self.problem).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use spinpark_pool::Serial;

    use super::*;
    use crate::{Format, Matrix};

    /// Borrowed and packed weights give the same bits, so only a refusal tells which ran.
    #[test]
    fn a_borrowed_problem_is_never_packed() {
        for (format, runs) in [(Format::F16, true), (Format::Ternary, false)] {
            let problem = Problem { borrowed: true, ..Problem::new(Matrix::new(format, 4, 64), 1) };
            let mut trial = Trial::new(&Serial, &problem, &Packer::new(), 2000).unwrap();
            assert_eq!((0..5).all(|_| trial.try_run(&Serial).is_ok()), runs, "{format:?}");
        }
    }
}
