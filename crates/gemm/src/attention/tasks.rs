//! What a task does with some rows of one head: from their queries to summaries, and on to results.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::typed;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::{LANES, Line, Strided};
use spinpark_kernels::ranges::ranges;

use super::block::Rows;
use super::visible::Seen;
use super::{Attention, BLOCK, softmax};
use crate::memory::Output;

/// An attention whose arguments agree, and which has at least one output.
pub(super) struct Job<'a> {
    pub(super) attention: &'a Attention<'a>,
    pub(super) cpu: Cpu,
    pub(super) y: Output<'a>,
}

impl Job<'_> {
    /// The token and the query head of each row, from `first` on.
    #[inline(always)]
    fn queries_from(&self, head: usize, first: usize) -> impl Iterator<Item = (usize, usize)> {
        let group = self.attention.group();
        let (mut token, mut member) = (first / group, first % group);
        std::iter::repeat_with(move || {
            let query = (token, head * group + member);
            (token, member) = if member + 1 < group { (token, member + 1) } else { (token + 1, 0) };
            query
        })
    }

    /// Makes the summaries of the rows from `first` on those of no key.
    pub(super) fn start(&self, head: usize, first: usize, summaries: &mut [Line]) {
        summaries.fill(Line::default());
        let summaries = summaries.chunks_mut(self.attention.summary_lines());
        for (summary, (_, head)) in summaries.zip(self.queries_from(head, first)) {
            softmax::start(summary, self.attention.sinks.map(|sinks| sinks.get(head)));
        }
    }

    /// Calls `take(first, summaries)` for the blocks that start at `blocks`, in order. `first` counts
    /// within `rows`.
    pub(super) fn summarise(
        &self,
        head: usize,
        rows: Range<usize>,
        blocks: &[usize],
        scratch: &mut [Line],
        take: &mut dyn FnMut(usize, &[Line]),
    ) {
        let &Self { attention, cpu, .. } = self;
        let (size, lines) = (attention.keys.size, attention.query_lines());
        let (queries, spare) = scratch.split_at_mut(rows.len() * lines);
        vectorised!(s = cpu => {
            for (index, (token, head)) in (0..rows.len()).zip(self.queries_from(head, rows.start)) {
                let (query, out) = (attention.queries.vector(token, head), index * lines);
                for (line, part) in queries[out..].iter_mut().zip(ranges(0..size, LANES)) {
                    let elements = query.load(s, part.start, part.len());
                    *line = s.to_line(s.mul(elements, s.splat(attention.scale)));
                }
            }
        });
        let group = attention.group();
        let reach = attention.in_reach(rows.start / group..rows.end.div_ceil(group));
        let blocks = &blocks[blocks.partition_point(|first| first + BLOCK <= reach.start)..];
        let queries = Strided { data: cast_slice(queries), stride: lines * LANES };
        let (seen, spare) = spare.split_at_mut(rows.len());
        let seen =
            cast_slice_mut(&mut cast_slice_mut::<_, u8>(seen)[..rows.len() * size_of::<Seen>()]);
        let rows = Rows { attention, cpu, head, rows, queries };
        for &first in blocks.iter().take_while(|&&first| first < reach.end) {
            rows.summarise(first, seen, spare, take);
        }
    }

    /// Writes the results of the rows from `first` on.
    ///
    /// # Safety
    /// Nothing else is using those rows of `y`.
    pub(super) unsafe fn finish(&self, head: usize, first: usize, summaries: &[Line]) {
        let (attention, lines) = (self.attention, self.attention.summary_lines());
        let rows = ranges(0..summaries.len(), lines).zip(self.queries_from(head, first));
        typed!(Output(y) = &self.y => vectorised!(s = self.cpu => {
            for (summary, (token, head)) in rows {
                let row = token * attention.queries.heads + head;
                // SAFETY: as the caller promises.
                let out = unsafe { y.part(row, 0..attention.values.size) };
                softmax::finish(s, &summaries[summary], out);
            }
        }));
    }
}

pub(super) fn merge_all(cpu: Cpu, summaries: &mut [Line], block: &[Line], lines: usize) {
    vectorised!(s = cpu => for row in ranges(0..block.len(), lines) {
        softmax::merge(s, &mut summaries[row.clone()], &block[row]);
    });
}
