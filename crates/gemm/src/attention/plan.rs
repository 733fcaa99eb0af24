//! Sharing attention among threads: by heads and rows, or for few rows by heads and blocks of keys.

use spinpark_pool::{Executor, FloatMode, Serial};

use super::block::TASK_ROWS;
use super::softmax;
use super::tasks::{Job, merge_all};
use super::{Attention, BLOCK};
use crate::driver::{self, Workspace};
use crate::error::Error;
use crate::line::Line;
use crate::lines::lengthen;
use crate::ranges::Cut;
use crate::shape::product;

/// Fewer multiplications take about as long as handing them to another thread.
const MIN_SHARED_WORK: usize = 1 << 18;

/// Causal tasks differ in length, and this many even out.
const TASKS_PER_THREAD: usize = 4;

/// With fewer rows a task would mostly pack keys.
const MIN_TASK_ROWS: usize = 24;

/// Whole tiles on every instruction set.
const ROW_UNIT: usize = 12;

impl Job<'_> {
    pub(super) fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        let Attention { keys, values, .. } = self.attention;
        let (heads, len) = (keys.heads, self.rows());
        let work = [len + 2, keys.tokens, keys.size + values.size]
            .into_iter()
            .fold(heads, usize::saturating_mul);
        let executor: &dyn Executor = if work < MIN_SHARED_WORK { &Serial } else { executor };
        let threads = executor.concurrency().min(executor.threads()).max(1);
        let tasks = if threads == 1 { 1 } else { TASKS_PER_THREAD * threads };
        let is_few = len < 2 * MIN_TASK_ROWS && keys.tokens > BLOCK;
        Workspace::with(|workspace| {
            workspace.scratch.try_reserve(executor.threads(), self.scratch_lines())?;
            if is_few && (keys.are_interleaved() || !heads.is_multiple_of(threads)) {
                return self.run_by_blocks(executor, tasks, workspace);
            }
            let parts = tasks.div_ceil(heads).min(len / MIN_TASK_ROWS).max(len.div_ceil(TASK_ROWS));
            self.run_by_rows(executor, Cut { len, unit: ROW_UNIT, parts }, workspace);
            Ok(())
        })
    }

    /// Of each head of keys.
    fn rows(&self) -> usize {
        self.attention.queries.tokens * self.attention.group()
    }

    fn scratch_lines(&self) -> usize {
        let attention = self.attention;
        TASK_ROWS.min(self.rows()) * (attention.query_lines() + attention.summary_lines())
            + attention.spare_lines()
    }

    fn run_by_rows(&self, executor: &dyn Executor, cut: Cut, workspace: &mut Workspace) {
        let (&Attention { keys, sinks, mask, window, .. }, mode) =
            (self.attention, FloatMode::current());
        let lines = self.attention.summary_lines();
        // Then every row gets one summary, and there is nothing to merge.
        let is_one_block =
            (1..=BLOCK).contains(&keys.tokens) && sinks.is_none() && mask.is_none() && window > 0;
        workspace.scratch.run(
            executor,
            keys.heads * cut.parts,
            self.scratch_lines(),
            |index, scratch| {
                // The last rows see the most keys, so they go first.
                let (head, rows) = (index / cut.parts, cut.part(cut.parts - 1 - index % cut.parts));
                let (summaries, scratch) = scratch.split_at_mut(rows.len() * lines);
                // SAFETY: no other task has these rows of this head.
                let finish = |first: usize, summaries: &[Line]| unsafe {
                    self.finish(head, rows.start + first, summaries)
                };
                let all_keys = 0..keys.tokens;
                mode.run(|| {
                    if is_one_block {
                        return self.summarise(head, rows.clone(), all_keys, scratch, &mut &finish);
                    }
                    self.start(head, rows.start, summaries);
                    self.summarise(head, rows.clone(), all_keys, scratch, &mut |first, block| {
                        merge_all(self.cpu, &mut summaries[first * lines..], block, lines);
                    });
                    finish(0, summaries);
                });
            },
        );
    }

    /// One job summarises each head's blocks, in the order of memory, and a second merges them.
    fn run_by_blocks(
        &self,
        executor: &dyn Executor,
        tasks: usize,
        workspace: &mut Workspace,
    ) -> Result<(), Error> {
        let (keys, Workspace { scratch, span_sums: by_block, .. }) =
            (&self.attention.keys, workspace);
        let (heads, blocks, rows) = (keys.heads, keys.tokens.div_ceil(BLOCK), self.rows());
        let (lines, mode) = (self.attention.summary_lines(), FloatMode::current());
        // The size is doubled as it grows, so that a growing cache seldom allocates.
        lengthen(by_block, product("keys", blocks.next_power_of_two(), heads * rows * lines)?)?;
        let shared = driver::Rows::new(by_block, rows * lines);
        let cut = Cut { len: heads * blocks, unit: 1, parts: tasks.min(heads * blocks) };
        scratch.run(executor, cut.parts, self.scratch_lines(), |task, scratch| {
            for index in cut.part(task) {
                let (head, block) = match keys.are_interleaved() {
                    true => (index % heads, index / heads),
                    false => (index / blocks, index % blocks),
                };
                // SAFETY: no other task has this block of this head.
                let out = unsafe { shared.part(head * blocks + block, 0..rows * lines) };
                out.fill(Line::default());
                out.chunks_mut(lines).for_each(|summary| softmax::start(summary, None));
                let keys = block * BLOCK..keys.tokens.min((block + 1) * BLOCK);
                mode.run(|| {
                    self.summarise(head, 0..rows, keys, scratch, &mut |first, summaries| {
                        out[first * lines..][..summaries.len()].copy_from_slice(summaries);
                    })
                });
            }
        });
        let by_block = &by_block[..];
        scratch.run(executor, heads, rows * lines, |head, summaries| {
            mode.run(|| {
                self.start(head, 0, summaries);
                for block in by_block.chunks(rows * lines).skip(head * blocks).take(blocks) {
                    merge_all(self.cpu, summaries, block, lines);
                }
                // SAFETY: no other task has this head.
                unsafe { self.finish(head, 0, summaries) };
            });
        });
        Ok(())
    }
}
