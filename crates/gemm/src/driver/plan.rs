//! Splitting a product into tasks of about equal cost. No split changes a result.

use std::ops::Range;

use super::ranges::ranges;
use super::routing::Run;
use crate::kernel::Tiling;
use crate::lines::Line;

/// A task's sums, one line for each row of each panel, fill at most 128 KiB of L2.
pub(super) const MAX_TASK_SUMS: usize = 2048;

/// Threads finish within a task of each other, so more tasks waste less at the end...
const TASKS_PER_THREAD: usize = 16;

/// ...but a task should dwarf the trip between cores that hands it over.
const MIN_TASK_CYCLES: usize = 6_000;

/// What a row of a panel costs to finish and to store.
const EPILOGUE_CYCLES: usize = 8;

/// Prepared rows of `x` take this much for each thread, or one task's rows if that is more.
const BATCH_BYTES_PER_THREAD: usize = 1 << 20;

/// What planning needs to know about a kernel.
#[derive(Clone, Copy)]
pub(super) struct KernelTraits {
    pub(super) tiling: Tiling,
    /// The size of a prepared row of `x`.
    pub(super) row_lines: usize,
    /// The most rows in a task.
    pub(super) max_rows: usize,
    /// Roughly how many k of one row and one panel take a cycle.
    pub(super) k_per_cycle: usize,
}

pub(super) struct Problem {
    pub(super) panels: usize,
    pub(super) depth: usize,
    pub(super) threads: usize,
    pub(super) copies_x: bool,
    pub(super) kernel: KernelTraits,
}

impl Problem {
    /// Cuts `rows` rows into batches of nearly equal size.
    pub(super) fn batches(&self, rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let row_lines = if self.copies_x { self.kernel.row_lines } else { 0 };
        let row_bytes = (row_lines + 1) * size_of::<Line>();
        let tasks =
            (self.threads * BATCH_BYTES_PER_THREAD / row_bytes / self.kernel.max_rows).max(1);
        ranges(0..rows, self.even_rows(rows, tasks * self.kernel.max_rows))
    }

    /// A size of about `limit` or less that cuts `rows` evenly, into whole tiles.
    fn even_rows(&self, rows: usize, limit: usize) -> usize {
        if rows <= limit {
            return rows;
        }
        rows.div_ceil(rows.div_ceil(limit)).next_multiple_of(self.kernel.tiling.max_rows())
    }

    /// Fetching and decoding the weights costs about as much as one more row.
    fn cycles(&self, rows: usize) -> usize {
        let per_row = self.depth / self.kernel.k_per_cycle + EPILOGUE_CYCLES;
        (rows + 1).saturating_mul(self.panels).saturating_mul(per_row)
    }
}

pub(super) struct Task {
    pub(super) expert: usize,
    /// Positions in the routing's order.
    pub(super) rows: Range<usize>,
    pub(super) panels: Range<usize>,
}

/// Some rows of one expert, whose panels are shared among consecutive tasks.
struct Band {
    expert: usize,
    rows: Range<usize>,
    tasks: Range<usize>,
    /// Tasks get whole strips of this many panels.
    width: usize,
}

#[derive(Default)]
pub(super) struct Plan {
    bands: Vec<Band>,
    panels: usize,
}

impl Plan {
    /// Makes room for any ids, so that a product of a size once seen allocates nothing.
    pub(super) fn reserve(&mut self, rows: usize, experts: usize, problem: &Problem) {
        let rows = problem.batches(rows).next().map_or(0, |batch| batch.len());
        self.bands.clear();
        self.bands.reserve(rows.min(experts) + rows / problem.kernel.tiling.max_rows());
    }

    pub(super) fn split(&mut self, runs: impl Iterator<Item = Run> + Clone, problem: &Problem) {
        let KernelTraits { tiling, max_rows, .. } = problem.kernel;
        let total =
            runs.clone().map(|run| problem.cycles(run.rows.len())).fold(0, usize::saturating_add);
        let task_cycles = match problem.threads {
            1 => usize::MAX,
            threads => (total / (threads * TASKS_PER_THREAD)).max(MIN_TASK_CYCLES),
        };
        self.bands.clear();
        self.panels = problem.panels;
        for Run { expert, rows } in runs {
            // Splitting panels reads the weights once, so rows are split only if panels run out.
            let wanted = (problem.cycles(rows.len()) / task_cycles).max(1);
            let bands = wanted.div_ceil(problem.panels.div_ceil(tiling.panels(rows.len())));
            let limit = rows.len().div_ceil(bands).max(tiling.max_rows()).min(max_rows);
            for rows in ranges(rows.clone(), problem.even_rows(rows.len(), limit)) {
                let width = tiling.panels(rows.len());
                let strips = problem.panels.div_ceil(width);
                let fewest = strips.div_ceil(MAX_TASK_SUMS / (width * rows.len()));
                let mut tasks = (problem.cycles(rows.len()) / task_cycles).max(fewest);
                if tasks > problem.threads {
                    tasks = tasks.next_multiple_of(problem.threads);
                }
                let first = self.tasks();
                self.bands.push(Band {
                    expert,
                    rows,
                    tasks: first..first + tasks.min(strips),
                    width,
                });
            }
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.bands.last().map_or(0, |band| band.tasks.end)
    }

    /// Different tasks never share an output.
    pub(super) fn task(&self, index: usize) -> Task {
        let band = &self.bands[self.bands.partition_point(|band| band.tasks.end <= index)];
        let (strips, tasks) = (self.panels.div_ceil(band.width), band.tasks.len());
        let start = |task: usize| {
            let strip = task as u128 * strips as u128 / tasks as u128;
            (strip as usize * band.width).min(self.panels)
        };
        let task = index - band.tasks.start;
        Task { expert: band.expert, rows: band.rows.clone(), panels: start(task)..start(task + 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writing `y` without locks rests on this.
    #[test]
    fn tasks_cover_every_output_once_and_fit_their_scratch() {
        let mut rng = fastrand::Rng::with_seed(1);
        let tilings: [&[usize]; 3] = [&[1], &[4, 2, 2, 1, 1, 1], &[4; 6]];
        for _ in 0..300 {
            let tiling = Tiling { panels_by_rows: tilings[rng.usize(..3)], narrow: false };
            let (panels, depth, threads) =
                (rng.usize(1..700), rng.usize(..5000), rng.usize(1..130));
            let kernel = KernelTraits {
                tiling,
                row_lines: depth / 16,
                max_rows: rng.usize(12..133),
                k_per_cycle: 1,
            };
            let problem = Problem { panels, depth, threads, copies_x: true, kernel };
            let (cut, rows) = (rng.usize(1..20), rng.usize(20..400));
            let runs = [Run { expert: 0, rows: 0..cut }, Run { expert: 1, rows: cut..rows }];
            let mut plan = Plan::default();
            plan.split(runs.into_iter(), &problem);

            let mut visits = vec![0; rows * panels];
            for task in (0..plan.tasks()).map(|index| plan.task(index)) {
                assert!((1..=MAX_TASK_SUMS).contains(&(task.rows.len() * task.panels.len())));
                for row in task.rows {
                    assert_eq!(task.expert, usize::from(row >= cut));
                    visits[row * panels..][task.panels.clone()]
                        .iter_mut()
                        .for_each(|visits| *visits += 1);
                }
            }
            assert!(visits.iter().all(|&visits| visits == 1));
        }
    }
}
