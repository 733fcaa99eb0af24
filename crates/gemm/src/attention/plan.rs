//! Sharing attention among threads: by heads and rows, or for few rows by heads and blocks of keys.

use std::cell::Cell;

use spinpark_kernels::line::Line;
use spinpark_kernels::ranges::Cut;
use spinpark_pool::{Executor, Serial};

use super::block::TASK_ROWS;
use super::softmax;
use super::tasks::{Job, merge_all};
use super::{Attention, BLOCK};
use crate::error::Error;
use crate::memory::SharedRows;
use crate::memory::{Buffer, Scratch, Shelf, clear_for};
use crate::shape::product;

/// Fewer multiplications take about as long as handing them to another thread.
const MIN_SHARED_WORK: usize = 1 << 18;

/// Causal tasks differ in length, and this many even out.
const TASKS_PER_THREAD: usize = 4;

/// With fewer rows a task would mostly pack keys.
const MIN_TASK_ROWS: usize = 24;

/// Whole tiles on every instruction set.
const ROW_UNIT: usize = 12;

/// The memory that an attention's tasks share, which is kept between calls.
#[derive(Default)]
pub(crate) struct Workspace {
    /// The first key of each block that any query sees.
    blocks: Vec<usize>,
    /// For each head and block, where the threads share a head's blocks.
    summaries: Buffer,
}

pub(crate) static WORKSPACES: Shelf<Workspace> = Shelf::new();

thread_local!(static LAST_USED: Cell<usize> = const { Cell::new(0) });

impl Job<'_> {
    pub(super) fn run(&self, executor: &dyn Executor) -> Result<(), Error> {
        WORKSPACES.lend(&LAST_USED, |workspace| self.run_in(workspace, executor))
    }

    fn run_in(&self, workspace: &mut Workspace, executor: &dyn Executor) -> Result<(), Error> {
        let (Attention { queries, keys, values, .. }, Workspace { blocks, summaries }) =
            (self.attention, workspace);
        let reach = self.attention.in_reach(0..queries.tokens).len();
        // Room is made in powers of two, so that a growing cache seldom allocates.
        let most_blocks = (reach.div_ceil(BLOCK) + 1).next_power_of_two();
        clear_for(blocks, most_blocks)?;
        blocks.extend(self.attention.blocks_seen(self.cpu));

        let (heads, len) = (keys.heads, self.rows());
        let work = [len + 2, reach.min(blocks.len() * BLOCK), keys.size + values.size]
            .into_iter()
            .fold(heads, usize::saturating_mul);
        let executor: &dyn Executor = if work < MIN_SHARED_WORK { &Serial } else { executor };
        let threads = executor.concurrency().min(executor.threads()).max(1);
        let tasks = if threads == 1 { 1 } else { TASKS_PER_THREAD * threads };
        let is_few = len < 2 * MIN_TASK_ROWS && reach > BLOCK && !blocks.is_empty();
        if is_few && (keys.are_interleaved() || !heads.is_multiple_of(threads)) {
            let lines = heads * len * self.attention.summary_lines();
            summaries.lengthen(product("keys", most_blocks, lines)?)?;
            let len = heads * blocks.len();
            let cut = Cut { len, unit: 1, parts: tasks.min(len) };
            let scratch = Scratch::reserve(threads.min(heads * most_blocks), self.scratch_lines())?;
            self.run_by_blocks(executor, cut, blocks, summaries, scratch.for_work(work));
        } else {
            let parts = tasks.div_ceil(heads).min(len / MIN_TASK_ROWS).max(len.div_ceil(TASK_ROWS));
            let scratch = Scratch::reserve(threads.min(heads * parts), self.scratch_lines())?;
            self.run_by_rows(
                executor,
                Cut { len, unit: ROW_UNIT, parts },
                blocks,
                scratch.for_work(work),
            );
        }
        Ok(())
    }

    /// Of each head of keys.
    fn rows(&self) -> usize {
        self.attention.queries.tokens * self.attention.group()
    }

    fn scratch_lines(&self) -> usize {
        let attention = self.attention;
        // A line holds what a row has seen of a block.
        TASK_ROWS.min(self.rows()) * (attention.query_lines() + attention.summary_lines() + 1)
            + attention.spare_lines()
    }

    fn run_by_rows(
        &self,
        executor: &dyn Executor,
        cut: Cut,
        blocks: &[usize],
        mut scratch: Scratch,
    ) {
        let &Attention { keys, sinks, mask, window, .. } = self.attention;
        let lines = self.attention.summary_lines();
        // Then every row gets one summary, and there is nothing to merge.
        let is_one_block =
            (1..=BLOCK).contains(&keys.tokens) && sinks.is_none() && mask.is_none() && window > 0;
        scratch.run(executor, keys.heads * cut.parts, |index, scratch| {
            // The last rows see the most keys, so they go first.
            let (head, rows) = (index / cut.parts, cut.part(cut.parts - 1 - index % cut.parts));
            let (summaries, scratch) = scratch.split_at_mut(rows.len() * lines);
            // SAFETY: no other task has these rows of this head.
            let finish = |first: usize, summaries: &[Line]| unsafe {
                self.finish(head, rows.start + first, summaries)
            };
            if is_one_block {
                return self.summarise(head, rows.clone(), blocks, scratch, &mut &finish);
            }
            self.start(head, rows.start, summaries);
            self.summarise(head, rows.clone(), blocks, scratch, &mut |first, block| {
                merge_all(self.cpu, &mut summaries[first * lines..], block, lines);
            });
            finish(0, summaries);
        });
    }

    /// One job summarises each head's blocks, in the order of memory, and a second merges them.
    fn run_by_blocks(
        &self,
        executor: &dyn Executor,
        cut: Cut,
        blocks: &[usize],
        by_block: &mut [Line],
        mut scratch: Scratch,
    ) {
        let (keys, rows, lines) =
            (&self.attention.keys, self.rows(), self.attention.summary_lines());
        let shared = SharedRows::new(by_block, rows * lines);
        scratch.run(executor, cut.parts, |task, scratch| {
            for index in cut.part(task) {
                let (head, block) = match keys.are_interleaved() {
                    true => (index % keys.heads, index / keys.heads),
                    false => (index / blocks.len(), index % blocks.len()),
                };
                // SAFETY: no other task has this block of this head.
                let out = unsafe { shared.part(head * blocks.len() + block, 0..rows * lines) };
                out.fill(Line::default());
                out.chunks_mut(lines).for_each(|summary| softmax::start(summary, None));
                let mut keep = |first: usize, summaries: &[Line]| {
                    out[first * lines..][..summaries.len()].copy_from_slice(summaries);
                };
                self.summarise(head, 0..rows, &blocks[block..=block], scratch, &mut keep);
            }
        });
        let by_block = &by_block[..];
        scratch.run(executor, keys.heads, |head, scratch| {
            let summaries = &mut scratch[..rows * lines];
            self.start(head, 0, summaries);
            for block in by_block.chunks(rows * lines).skip(head * blocks.len()).take(blocks.len())
            {
                merge_all(self.cpu, summaries, block, lines);
            }
            // SAFETY: no other task has this head.
            unsafe { self.finish(head, 0, summaries) };
        });
    }
}
