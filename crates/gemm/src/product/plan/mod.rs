//! Splitting a product into tasks of about equal cost. No split changes a result.

mod cost;

use std::ops::Range;

pub(super) use cost::Problem;

use spinpark_kernels::line::SPAN;
use spinpark_kernels::ranges::Cut;

use super::routing::Run;

#[derive(Clone)]
pub(super) struct Task {
    pub(super) expert: usize,
    /// Positions in the routing's order.
    pub(super) rows: Range<usize>,
    pub(super) panels: Range<usize>,
    /// Whole spans, but for the last.
    pub(super) ks: Range<usize>,
}

/// One expert's outputs, with a task for each part of the rows and each part of the panels.
#[derive(Clone, Copy, Default)]
pub(super) struct Grid {
    expert: usize,
    first_row: usize,
    first_task: usize,
    rows: Cut,
    panels: Cut,
}

impl Grid {
    fn end(&self) -> usize {
        self.first_task + self.rows.parts * self.panels.parts
    }
}

/// A batch's tasks. The last grid is held by value, so that a plain product needs no other memory.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    earlier: &'a [Grid],
    last: Grid,
    /// Every cell of a grid has a task for each part of k.
    ks: Cut,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        runs: impl Iterator<Item = Run> + Clone,
        problem: &Problem,
        cuts_k: bool,
        earlier: &'a mut Vec<Grid>,
    ) -> Self {
        let total =
            runs.clone().map(|run| problem.cycles(run.rows.len())).fold(0, usize::saturating_add);
        let tasks = problem.tasks_for(total);
        let ks = if cuts_k {
            problem.cut_k(tasks)
        } else {
            Cut { len: problem.k, unit: SPAN, parts: 1 }
        };
        // The parts of k share the threads and the tasks.
        let (tasks, total) = (tasks as f64, total as f64 * ks.parts as f64);
        earlier.clear();
        let mut last = Grid::default();
        for Run { expert, rows: positions } in runs {
            let share = problem.cycles(positions.len()) as f64 / total;
            let rows = problem.cut_rows(positions.len(), share, tasks);
            let panels = problem.cut_panels(rows.longest(), share / rows.parts as f64, tasks);
            let (first_row, first_task) = (positions.start, last.end());
            if first_task > 0 {
                earlier.push(last);
            }
            last = Grid { expert, first_row, first_task, rows, panels };
        }
        Self { earlier, last, ks }
    }

    pub(super) fn tasks(&self) -> usize {
        self.last.end() * self.ks.parts
    }

    /// Different tasks never share an output over the same k.
    pub(super) fn task(&self, index: usize) -> Task {
        let (ks, index) = (self.ks.part(index / self.last.end()), index % self.last.end());
        let before = self.earlier.partition_point(|grid| grid.end() <= index);
        let Grid { expert, first_row, first_task, rows, panels } =
            *self.earlier.get(before).unwrap_or(&self.last);
        let cell = index - first_task;
        let (down, across) = (cell / panels.parts, cell % panels.parts);
        let Range { start, end } = rows.part(down);
        Task { expert, rows: first_row + start..first_row + end, panels: panels.part(across), ks }
    }
}

#[cfg(test)]
mod tests;
