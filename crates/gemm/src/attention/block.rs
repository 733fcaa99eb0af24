//! Some queries against one block of keys: two products, and a softmax between.

use std::ops::Range;

use super::in_place::InPlace;
use super::packed::Packed;
use super::softmax::{HEAD_LINES, Shaping};
use super::{Attention, BLOCK, Seen};
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line, Strided, cast, cast_mut};
use crate::ranges::ranges;

/// The most rows in a task, which share the packing of each block. A *row* is a query's head.
pub(super) const TASK_ROWS: usize = 192;

/// So many rows at a time keep their scores in L1, and share the range of keys that they take.
const CHUNK_ROWS: usize = 24;

/// An odd number of lines spreads the rows over a cache's sets.
const SCORE_LINES: usize = (BLOCK / LANES) | 1;

/// The rows of one head of keys, in order of token.
pub(super) struct Rows<'a> {
    pub(super) attention: &'a Attention<'a>,
    pub(super) cpu: Cpu,
    pub(super) head: usize,
    pub(super) rows: Range<usize>,
    /// Scaled, in f32.
    pub(super) queries: Strided<'a, u32>,
}

enum Block<'a> {
    InPlace(InPlace<'a>),
    Packed(Packed<'a>),
}

impl Attention<'_> {
    pub(super) fn query_lines(&self) -> usize {
        self.keys.size.div_ceil(LANES) | 1
    }

    pub(super) fn summary_lines(&self) -> usize {
        HEAD_LINES + self.values.size.div_ceil(LANES)
    }

    /// What `summarise` needs: a chunk's rows, and the packed block.
    pub(super) fn spare_lines(&self) -> usize {
        CHUNK_ROWS * (SCORE_LINES + self.summary_lines()) + self.packed_lines()
    }
}

impl Rows<'_> {
    /// Calls `take(first, summaries)` with the summaries of the rows that may see some of `keys`,
    /// which are one block. Rows count from this task's first.
    pub(super) fn summarise(
        &self,
        keys: Range<usize>,
        spare: &mut [Line],
        take: &mut dyn FnMut(usize, &[Line]),
    ) {
        let (attention, group) = (self.attention, self.attention.group());
        let (first, mut seen) = (self.rows.start, [Seen::default(); TASK_ROWS]);
        for token in first / group..self.rows.end.div_ceil(group) {
            let rows =
                first.max(token * group) - first..self.rows.end.min((token + 1) * group) - first;
            seen[rows].fill(attention.seen(token, &keys));
        }
        let Some(keys) = union(&seen[..self.rows.len()]) else { return };

        let (&Self { cpu, head, .. }, lines) = (self, attention.summary_lines());
        let (scores, spare) = spare.split_at_mut(CHUNK_ROWS * SCORE_LINES);
        let (summaries, spare) = spare.split_at_mut(CHUNK_ROWS * lines);
        let mut block = match InPlace::suits(attention, self.rows.len(), &keys) {
            true => Block::InPlace(InPlace {
                cpu,
                keys: &attention.keys,
                values: &attention.values,
                head,
                room: spare,
            }),
            false => Block::Packed(attention.pack(cpu, (head, self.rows.len()), keys, spare)),
        };
        for chunk in ranges(0..self.rows.len(), CHUNK_ROWS) {
            let Some(own) = union(&seen[chunk.clone()]) else { continue };
            let (queries, panels) = (self.queries.skip(chunk.start, 0), own.len().div_ceil(LANES));
            match &mut block {
                Block::Packed(packed) => {
                    packed.scores(queries, chunk.len(), own.clone(), (scores, SCORE_LINES))
                }
                Block::InPlace(in_place) => {
                    in_place.scores(queries, chunk.len(), own.clone(), (scores, SCORE_LINES))
                }
            }

            vectorised!(s = self.cpu => for (index, row) in chunk.clone().enumerate() {
                let Seen { start, end, is_masked } = seen[row];
                let (token, mask) = ((first + row) / group, attention.mask.filter(|_| is_masked));
                let shaping = Shaping {
                    seen: if start < end { start - own.start..end - own.start } else { 0..0 },
                    mask: mask.map(|(mask, stride)| mask.skip(token * stride + own.start)),
                    soft_cap: attention.soft_cap,
                };
                let scores = &mut scores[index * SCORE_LINES..][..panels];
                shaping.weigh(s, scores, &mut summaries[index * lines..]);
            });

            let weights = Strided { data: cast(scores), stride: SCORE_LINES * LANES };
            let out = (&mut summaries[HEAD_LINES..], lines);
            match &mut block {
                Block::Packed(packed) => packed.values(weights, chunk.len(), own.clone(), out),
                Block::InPlace(in_place) => in_place.values(weights, chunk.len(), own.clone(), out),
            }
            let summaries = &mut summaries[..chunk.len() * lines];
            if !vectorised!(s = self.cpu => are_finite(s, summaries)) {
                for (index, summary) in summaries.chunks_mut(lines).enumerate() {
                    self.sum_without_hidden(
                        &own,
                        cast(&scores[index * SCORE_LINES..]),
                        cast_mut(&mut summary[HEAD_LINES..]),
                    );
                }
            }
            take(chunk.start, summaries);
        }
    }

    /// Tiles multiply a hidden value by 0, which makes a NaN of one that is not finite.
    #[cold]
    fn sum_without_hidden(&self, keys: &Range<usize>, weights: &[f32], sums: &mut [f32]) {
        sums.fill(0.0);
        for (key, &weight) in keys.clone().zip(weights).filter(|(_, weight)| **weight != 0.0) {
            let values = &self.attention.values;
            for (index, sum) in sums[..values.size].iter_mut().enumerate() {
                *sum = weight.mul_add(values.get(key, self.head, index), *sum);
            }
        }
    }
}

/// The keys that any of the rows sees, from the start of a panel.
fn union(seen: &[Seen]) -> Option<Range<usize>> {
    let all = seen
        .iter()
        .map(|seen| (seen.start, seen.end))
        .filter(|(start, end)| start < end)
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    all.map(|(start, end)| start / LANES * LANES..end)
}

#[inline(always)]
fn are_finite<S: Simd>(s: S, lines: &[Line]) -> bool {
    let mut largest = s.splat_word(0);
    for line in lines {
        largest = s.max_word(largest, s.as_words(s.abs(s.as_float(s.words(line)))));
    }
    s.largest_lane(largest) < f32::INFINITY.to_bits()
}
