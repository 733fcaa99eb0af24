//! Splitting a product into tasks of about equal cost. No split changes a result.

mod cost;

use std::ops::Range;

pub(super) use cost::{KernelTraits, MAX_TASK_SUMS, Problem};

use super::ranges::ranges;
use super::routing::Run;
use cost::{MIN_ROW_DEPTH, whole};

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
        let tasks = problem.tasks_for(total) as f64;
        let narrowest = MIN_ROW_DEPTH / problem.depth.max(1);
        self.bands.clear();
        self.panels = problem.panels;
        for Run { expert, rows } in runs {
            let share = problem.cycles(rows.len()) as f64 / total as f64;
            let share_per_row = share / rows.len() as f64;
            // Splitting panels reads the weights once, so rows are split only if panels run out.
            let pieces = (problem.panels / tiling.panels(rows.len()).max(narrowest)).max(1);
            let bands =
                whole(share * tasks).div_ceil(pieces).min(rows.len() / (2 * tiling.max_rows()));
            let limit = rows.len().div_ceil(bands.max(1)).min(max_rows);
            for rows in ranges(rows.clone(), problem.even_rows(rows.len(), limit)) {
                let (width, count) =
                    problem.cut_panels(rows.len(), share_per_row * rows.len() as f64, tasks);
                let first = self.tasks();
                self.bands.push(Band { expert, rows, tasks: first..first + count, width });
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
        let (each, extra) = (strips / tasks, strips % tasks);
        // The longer tasks are spread out, so that every thread's range has its share of them.
        let start = |task: usize| {
            let strip = task * each + (task as u64 * extra as u64 / tasks as u64) as usize;
            (strip * band.width).min(self.panels)
        };
        let task = index - band.tasks.start;
        Task { expert: band.expert, rows: band.rows.clone(), panels: start(task)..start(task + 1) }
    }
}

#[cfg(test)]
mod tests;
