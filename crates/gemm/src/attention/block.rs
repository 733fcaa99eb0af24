//! Some queries against one block of keys: two products, and a softmax between.

use std::ops::Range;

use bytemuck::cast_slice;
use spinpark_kernels::element::Floats;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::{LANES, Line, Strided};
use spinpark_kernels::ranges::ranges;

use super::in_place::InPlace;
use super::packed::Packed;
use super::picked::Picker;
use super::scattered::are_scattered;
use super::softmax::{HEAD_LINES, Shaping};
use super::visible::{Seen, span_of};
use super::{Attention, BLOCK, Heads};

/// The most rows in a task, which share the packing of each block. A *row* is a query's head.
pub(super) const TASK_ROWS: usize = 192;

/// So many rows at a time keep their scores in L1, and share the range of keys that they take.
pub(super) const CHUNK_ROWS: usize = 24;

/// An odd number of lines spreads the rows over a cache's sets.
pub(super) const SCORE_LINES: usize = (BLOCK / LANES) | 1;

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

    /// What `summarise` needs: the staged block, a chunk's rows, and the packed block.
    pub(super) fn spare_lines(&self) -> usize {
        let staged = self.keys.staged_lines() + self.values.staged_lines();
        staged + CHUNK_ROWS * (SCORE_LINES + self.summary_lines()) + self.packed_lines()
    }
}

impl<'a> Rows<'a> {
    /// Calls `take(row, summaries)` with the summaries of the rows that may see some of the block
    /// that starts at the key `first`. Rows count from this task's first. `seen` has room for each.
    pub(super) fn summarise(
        &self,
        first: usize,
        seen: &mut [Seen],
        spare: &mut [Line],
        take: &mut dyn FnMut(usize, &[Line]),
    ) {
        let (&Self { attention, cpu, head, .. }, Range { start, end }) = (self, self.rows.clone());
        let group = attention.group();
        for token in start / group..end.div_ceil(group) {
            let rows = start.max(token * group) - start..end.min((token + 1) * group) - start;
            seen[rows].fill(attention.seen(cpu, token, first));
        }
        let Some(span) = span_of(seen) else { return };
        let (keys, values) = (&attention.keys, &attention.values);
        if !keys.need_staging() && !values.need_staging() {
            self.summarise_span((first, span), seen, spare, take);
            return;
        }
        let is_in_place = InPlace::suits(attention, end - start, &span) && !self.picks(seen, &span);
        for takes_q8_0 in [is_in_place, false] {
            let (key_room, spare) = spare.split_at_mut(keys.staged_lines());
            let (value_room, spare) = spare.split_at_mut(values.staged_lines());
            let staged = keys.stage((cpu, takes_q8_0), head, (first, span.clone()), key_room);
            let values = match values.lie_within(keys) {
                true => staged.shortened(values.size),
                false => values.stage((cpu, takes_q8_0), head, (first, span.clone()), value_room),
            };
            let attention = &Attention { keys: staged, values, ..*attention };
            let rows = Rows { attention, rows: start..end, ..*self };
            if rows.summarise_span((first, span.clone()), seen, spare, take) {
                return;
            }
        }
    }

    /// Whether the rows see so few of `keys` that those are picked one by one.
    fn picks(&self, seen: &[Seen], keys: &Range<usize>) -> bool {
        self.attention.mask.is_some() && are_scattered(seen, keys.len())
    }

    /// As `summarise`, where the rows see none but `keys`, which tiles can read. Returns false, with
    /// nothing taken, if values in Q8_0 are not finite, and must be given as floats.
    fn summarise_span(
        &self,
        (first, keys): (usize, Range<usize>),
        seen: &[Seen],
        spare: &mut [Line],
        take: &mut dyn FnMut(usize, &[Line]),
    ) -> bool {
        let (&Self { attention, cpu, head, .. }, lines) = (self, self.attention.summary_lines());
        let (scores, spare) = spare.split_at_mut(CHUNK_ROWS * SCORE_LINES);
        let (summaries, spare) = spare.split_at_mut(CHUNK_ROWS * lines);
        if self.picks(seen, &keys) {
            self.summarise_scattered(first, seen, [scores, summaries, spare], take);
            return true;
        }
        let block = match InPlace::suits(attention, self.rows.len(), &keys) {
            true => Block::InPlace(InPlace {
                cpu,
                keys: &attention.keys,
                values: &attention.values,
                head,
            }),
            false => Block::Packed(attention.pack(cpu, (head, self.rows.len()), keys, spare)),
        };
        let mut is_finite = true;
        for chunk in ranges(0..self.rows.len(), CHUNK_ROWS) {
            let Some(own) = span_of(&seen[chunk.clone()]) else { continue };
            let (queries, panels) = (self.queries.skip(chunk.start, 0), own.len().div_ceil(LANES));
            match &block {
                Block::Packed(packed) => {
                    packed.scores(queries, chunk.len(), own.clone(), (scores, SCORE_LINES))
                }
                Block::InPlace(in_place) => {
                    in_place.scores(queries, chunk.len(), own.clone(), (scores, SCORE_LINES))
                }
            }

            vectorised!(s = self.cpu => for (index, row) in chunk.clone().enumerate() {
                let Seen { start, end, .. } = seen[row];
                let shaping = Shaping {
                    seen: if start < end { start - own.start..end - own.start } else { 0..0 },
                    mask: self.mask_of(row, &seen[row], own.start),
                    soft_cap: attention.soft_cap,
                };
                let scores = &mut scores[index * SCORE_LINES..][..panels];
                shaping.weigh(s, scores, &mut summaries[index * lines..]);
            });

            let summaries = &mut summaries[..chunk.len() * lines];
            let (rows, sums) = (chunk.len(), &mut summaries[HEAD_LINES..]);
            if is_finite {
                let weights = Strided { data: cast_slice(scores), stride: SCORE_LINES * LANES };
                match &block {
                    Block::Packed(packed) => {
                        packed.values(weights, rows, own.clone(), (sums, lines))
                    }
                    Block::InPlace(in_place) => {
                        in_place.values(weights, rows, own.clone(), (sums, lines))
                    }
                }
                is_finite = vectorised!(s = self.cpu => are_finite(s, sums));
            }
            // Tiles multiply a hidden value by 0, which makes a NaN of one that is not finite.
            if !is_finite {
                if attention.values.are_q8_0() {
                    return false;
                }
                let weights = Strided { data: cast_slice(scores), stride: SCORE_LINES * LANES };
                let keys = own.start - first..own.end - first;
                let values = self.picker(&attention.values, first);
                values.sum_without_hidden(weights, rows, keys, (sums, lines));
            }
            take(chunk.start, summaries);
        }
        true
    }

    /// A row's mask from the key `first` on, unless it changes nothing that the row has `seen`.
    #[inline(always)]
    pub(super) fn mask_of(&self, row: usize, seen: &Seen, first: usize) -> Option<Floats<'a>> {
        let (mask, stride) = self.attention.mask.filter(|_| seen.is_masked != 0)?;
        Some(mask.skip((self.rows.start + row) / self.attention.group() * stride + first))
    }

    pub(super) fn picker(&self, heads: &'a Heads<'a>, first: usize) -> Picker<'a> {
        Picker { cpu: self.cpu, heads, head: self.head, first }
    }
}

#[inline(always)]
fn are_finite<S: Simd>(s: S, lines: &[Line]) -> bool {
    let mut largest = s.splat_word(0);
    for line in lines {
        largest = s.max_word(largest, s.as_words(s.abs(s.as_float(s.words(line)))));
    }
    s.largest_lane(largest) < f32::INFINITY.to_bits()
}
