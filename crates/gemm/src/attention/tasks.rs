//! Sharing attention among threads: by heads and rows, or for few of those by blocks of keys.

use std::ops::Range;

use spinpark_pool::{Executor, FloatMode, Serial};

use super::Attention;
use super::block::{BLOCK, Rows, TASK_ROWS};
use super::softmax;
use crate::driver::{self, Output, Workspace};
use crate::element::typed;
use crate::error::Error;
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line, Strided, cast};
use crate::lines::lengthen;
use crate::ranges::{Cut, ranges};

/// Fewer multiplications take about as long as handing them to another thread.
const MIN_SHARED_WORK: usize = 1 << 18;

/// Causal tasks differ in length, and this many even out.
const TASKS_PER_THREAD: usize = 4;

/// With fewer rows a task would mostly pack keys.
const MIN_TASK_ROWS: usize = 24;

/// Whole tiles on every instruction set.
const ROW_UNIT: usize = 12;

impl Attention<'_> {
    pub(super) fn run_tasks(
        &self,
        cpu: Cpu,
        executor: &dyn Executor,
        y: Output<'_>,
    ) -> Result<(), Error> {
        let (heads, len, blocks) =
            (self.keys.heads, self.queries.tokens * self.group(), self.keys.tokens.div_ceil(BLOCK));
        let work = [len + 2, self.keys.tokens, self.keys.size + self.values.size]
            .into_iter()
            .fold(heads, usize::saturating_mul);
        let executor: &dyn Executor = if work < MIN_SHARED_WORK { &Serial } else { executor };
        let threads = executor.concurrency().min(executor.threads()).max(1);
        let wanted = if threads == 1 { 1 } else { (TASKS_PER_THREAD * threads).div_ceil(heads) };
        let rows = Cut {
            len,
            unit: ROW_UNIT,
            parts: wanted.min(len / MIN_TASK_ROWS).max(len.div_ceil(TASK_ROWS)),
        };
        let parts = if len < 2 * MIN_TASK_ROWS && !heads.is_multiple_of(threads) {
            wanted.min(blocks).max(1)
        } else {
            1
        };
        let (keys, lines, mode) = (
            Cut { len: self.keys.tokens, unit: BLOCK, parts },
            self.summary_lines(),
            FloatMode::current(),
        );
        let scratch_lines = TASK_ROWS.min(len) * (self.query_lines() + lines) + self.block_lines();

        // Then every row gets one summary, and there is nothing to merge.
        let is_one_block =
            blocks == 1 && self.sinks.is_none() && self.mask.is_none() && self.window > 0;

        Workspace::with(|Workspace { scratch, span_sums: by_block, .. }| {
            scratch.try_reserve(executor.threads(), scratch_lines)?;
            if keys.parts == 1 {
                // The last rows see the most keys, so they go first.
                scratch.run(executor, heads * rows.parts, scratch_lines, |index, scratch| {
                    mode.run(|| {
                        let (head, rows) =
                            (index / rows.parts, rows.part(rows.parts - 1 - index % rows.parts));
                        let (summaries, scratch) = scratch.split_at_mut(rows.len() * lines);
                        // SAFETY: no other task has these rows of this head.
                        let finish = |rows, summaries: &[Line]| unsafe {
                            self.finish(cpu, head, rows, summaries, y)
                        };
                        if is_one_block {
                            return self.summarise(
                                cpu,
                                (head, rows.clone()),
                                0..keys.len,
                                scratch,
                                &mut |_, first, block| {
                                    finish(
                                        rows.start + first
                                            ..rows.start + first + block.len() / lines,
                                        block,
                                    );
                                },
                            );
                        }
                        self.start(head, rows.clone(), summaries);
                        self.summarise(
                            cpu,
                            (head, rows.clone()),
                            0..keys.len,
                            scratch,
                            &mut |_, first, block| {
                                merge_all(cpu, &mut summaries[first * lines..], block, lines);
                            },
                        );
                        finish(rows, summaries);
                    })
                });
                return Ok(());
            }

            // The sizes are doubled as they grow, so that a growing cache seldom allocates.
            lengthen(by_block, heads * blocks.next_power_of_two() * len * lines)?;
            let shared = driver::Rows::new(by_block, len * lines);
            scratch.run(executor, heads * keys.parts, scratch_lines, |index, scratch| {
                mode.run(|| {
                    let (head, keys) = (index / keys.parts, keys.part(index % keys.parts));
                    // SAFETY: no other task has these blocks, and one borrow ends before the next.
                    let of_block = |block: usize| unsafe {
                        shared.part(head * blocks + block, 0..len * lines)
                    };
                    for block in keys.start / BLOCK..keys.end.div_ceil(BLOCK) {
                        of_block(block).fill(Line::default());
                        of_block(block)
                            .chunks_mut(lines)
                            .for_each(|summary| softmax::start(summary, None));
                    }
                    self.summarise(
                        cpu,
                        (head, 0..len),
                        keys,
                        scratch,
                        &mut |block, first, summaries| {
                            of_block(block)[first * lines..][..summaries.len()]
                                .copy_from_slice(summaries);
                        },
                    );
                })
            });
            let by_block = &by_block[..];
            scratch.run(executor, heads * len, lines, |index, summary| {
                mode.run(|| {
                    let (head, row) = (index / len, index % len);
                    self.start(head, row..row + 1, summary);
                    for block in 0..blocks {
                        merge_all(
                            cpu,
                            summary,
                            &by_block[((head * blocks + block) * len + row) * lines..][..lines],
                            lines,
                        );
                    }
                    // SAFETY: no other task has this row of this head.
                    unsafe { self.finish(cpu, head, row..row + 1, summary, y) };
                })
            });
            Ok(())
        })
    }

    fn query_lines(&self) -> usize {
        self.keys.size.div_ceil(LANES) | 1
    }

    /// Each row's token and query head.
    #[inline(always)]
    fn queries_of(&self, head: usize, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let group = self.group();
        let (mut token, mut member) = (rows.start / group, rows.start % group);
        rows.map(move |_| {
            let query = (token, head * group + member);
            (token, member) = if member + 1 < group { (token, member + 1) } else { (token + 1, 0) };
            query
        })
    }

    fn start(&self, head: usize, rows: Range<usize>, summaries: &mut [Line]) {
        summaries.fill(Line::default());
        for ((_, head), summary) in
            self.queries_of(head, rows).zip(summaries.chunks_mut(self.summary_lines()))
        {
            softmax::start(summary, self.sinks.map(|sinks| sinks.get(head)));
        }
    }

    /// Calls `take(block, first row, summaries)` for each block of `keys`, in order.
    fn summarise(
        &self,
        cpu: Cpu,
        (head, rows): (usize, Range<usize>),
        keys: Range<usize>,
        scratch: &mut [Line],
        take: &mut dyn FnMut(usize, usize, &[Line]),
    ) {
        let (queries, spare) = scratch.split_at_mut(rows.len() * self.query_lines());
        let (size, lines) = (self.keys.size, self.query_lines());
        vectorised!(s = cpu => for (index, (token, head)) in self.queries_of(head, rows.clone()).enumerate() {
            let query = self.queries.vector(token, head);
            for (line, part) in queries[index * lines..].iter_mut().zip(ranges(0..size, LANES)) {
                *line = s.to_line(s.mul(query.load(s, part.start, part.len()), s.splat(self.scale)));
            }
        });
        let queries = Strided { data: cast(queries), stride: self.query_lines() * LANES };
        let rows = Rows { attention: self, cpu, head, rows, queries };
        let group = self.group();
        let first = self.in_reach(rows.rows.start / group).start / BLOCK * BLOCK;
        let end = self.in_reach((rows.rows.end - 1) / group).end.min(keys.end);
        for keys in ranges(keys.start.max(first).min(end)..end, BLOCK) {
            let block = keys.start / BLOCK;
            rows.summarise(keys, spare, &mut |first, summaries| take(block, first, summaries));
        }
    }

    /// # Safety
    /// Nothing else is using these rows of `y`.
    unsafe fn finish(
        &self,
        cpu: Cpu,
        head: usize,
        rows: Range<usize>,
        summaries: &[Line],
        y: Output<'_>,
    ) {
        let (mut queries, lines) = (self.queries_of(head, rows), self.summary_lines());
        typed!(Output(y) = &y => vectorised!(s = cpu => for (index, (token, head)) in queries.by_ref().enumerate() {
            // SAFETY: as the caller promises.
            let out = unsafe { y.part(token * self.queries.heads + head, 0..self.values.size) };
            softmax::finish(s, &summaries[index * lines..], out);
        }));
    }
}

fn merge_all(cpu: Cpu, summaries: &mut [Line], block: &[Line], lines: usize) {
    vectorised!(s = cpu => for row in ranges(0..block.len(), lines) {
        softmax::merge(s, &mut summaries[row.clone()], &block[row]);
    });
}
