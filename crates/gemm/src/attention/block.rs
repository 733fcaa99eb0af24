//! Some queries against one block of keys: two products on the float tiles, and a softmax between.

use std::ops::Range;

use super::Attention;
use super::softmax::{HEAD_LINES, Shaping};
use crate::element::{Dtype, Floats};
use crate::isa::{Cpu, Simd, vectorised};
use crate::layout::{Block, XRows, dense_to_floats, pack_columns, pack_rows};
use crate::line::{LANES, Line, SPAN, Strided, cast, cast_mut};
use crate::ranges::ranges;
use crate::tile::{Fetch, Strip, Sums};

/// Keys are summarised in blocks of this many, at fixed positions. It is part of the result.
pub(super) const BLOCK: usize = 128;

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

/// Packed keys or values.
struct Packed<'a> {
    dtype: Dtype,
    panels: Strided<'a, Line>,
}

impl Attention<'_> {
    pub(super) fn summary_lines(&self) -> usize {
        HEAD_LINES + self.values.size.div_ceil(LANES)
    }

    /// The lines of a panel of keys and of all panels, and the same for values.
    fn packed_lines(&self) -> [(usize, usize); 2] {
        let (keys, values) = (self.keys.size.next_multiple_of(2) | 1, BLOCK | 1);
        [(keys, keys * BLOCK / LANES), (values, values * self.values.size.div_ceil(LANES))]
    }

    /// What `summarise` needs: the keys and values, a copy to widen from, and a chunk's rows.
    pub(super) fn block_lines(&self) -> usize {
        let [(_, keys), (_, values)] = self.packed_lines();
        keys + values + keys.max(values) + CHUNK_ROWS * (SCORE_LINES + self.summary_lines())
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
        let mut seen = [(0, 0); TASK_ROWS];
        for (index, row) in self.rows.clone().enumerate() {
            seen[index] = match index > 0 && row % group > 0 {
                true => seen[index - 1],
                false => {
                    let Range { start, end } = attention.seen(row / group, &keys);
                    (start, end)
                }
            };
        }
        let Some(keys) = union(&seen[..self.rows.len()]) else { return };

        let [(key_stride, key_lines), (value_stride, value_lines)] = attention.packed_lines();
        let (key_panels, spare) = spare.split_at_mut(key_lines);
        let (value_panels, spare) = spare.split_at_mut(value_lines);
        let (halves, spare) = spare.split_at_mut(key_lines.max(value_lines));
        let (scores, summaries) = spare.split_at_mut(CHUNK_ROWS * SCORE_LINES);
        let (key_size, value_size) = (attention.keys.size, attention.values.size);
        let (all_keys, all_values) = (
            attention.keys.starting_at(keys.start, self.head),
            attention.values.starting_at(keys.start, self.head),
        );
        let packed_keys = self.pack(
            all_keys,
            (keys.len(), key_size),
            (key_panels, key_stride),
            halves,
            &|columns, out| {
                let stride = attention.keys.token_stride();
                pack_rows(
                    self.cpu,
                    all_keys.skip(columns.start * stride),
                    stride,
                    (columns.len(), key_size),
                    out,
                );
            },
        );
        let packed_values = self.pack(
            all_values,
            (value_size, keys.len()),
            (value_panels, value_stride),
            halves,
            &|columns, out| {
                let stride = attention.values.token_stride();
                pack_columns(
                    self.cpu,
                    all_values.skip(columns.start),
                    stride,
                    (columns.len(), keys.len()),
                    out,
                );
            },
        );

        let lines = attention.summary_lines();
        for chunk in ranges(0..self.rows.len(), CHUNK_ROWS) {
            let Some(own) = union(&seen[chunk.clone()]) else { continue };
            let (skipped, panels) = (own.start - keys.start, own.len().div_ceil(LANES));
            let weights =
                Packed { panels: packed_keys.panels.skip(skipped / LANES, 0), ..packed_keys };
            self.multiply(
                self.queries.skip(chunk.start, 0),
                chunk.len(),
                weights,
                (panels, key_size),
                (scores, SCORE_LINES),
            );

            vectorised!(s = self.cpu => for (index, row) in chunk.clone().enumerate() {
                let (token, (start, end)) = ((self.rows.start + row) / group, seen[row]);
                let shaping = Shaping {
                    seen: if start < end { start - own.start..end - own.start } else { 0..0 },
                    mask: attention.mask.map(|(mask, stride)| mask.skip(token * stride + own.start)),
                    soft_cap: attention.soft_cap,
                };
                let scores = &mut scores[index * SCORE_LINES..][..panels];
                shaping.weigh(s, scores, &mut summaries[index * lines..]);
            });

            let x = Strided { data: cast(scores), stride: SCORE_LINES * LANES };
            let weights = Packed {
                panels: packed_values.panels.skip(0, skipped * packed_values.dtype.bytes() / 4),
                ..packed_values
            };
            self.multiply(
                x,
                chunk.len(),
                weights,
                (lines - HEAD_LINES, own.len()),
                (&mut summaries[HEAD_LINES..], lines),
            );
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

    /// Packs `columns` by `depth` with `fill`, which takes a panel's columns, and widens them
    /// if that pays for so many rows.
    fn pack<'a>(
        &self,
        data: Floats<'_>,
        (columns, depth): (usize, usize),
        (out, stride): (&'a mut [Line], usize),
        halves: &mut [Line],
        fill: &dyn Fn(Range<usize>, &mut [Line]),
    ) -> Packed<'a> {
        let dtype = data.dtype();
        let widens = dtype != Dtype::F32 && self.rows.len() > self.cpu.tuning().max_widening_rows;
        let first = if widens { &mut *halves } else { &mut *out };
        ranges(0..columns, LANES)
            .zip(first.chunks_mut(stride))
            .for_each(|(columns, panel)| fill(columns, panel));
        if widens {
            let block = Block {
                weights: Strided { data: halves, stride },
                panels: columns.div_ceil(LANES),
            };
            dense_to_floats(self.cpu, dtype, block, 0..depth, out, stride);
        }
        Packed {
            dtype: if widens { Dtype::F32 } else { dtype },
            panels: Strided { data: out, stride },
        }
    }

    fn multiply(
        &self,
        x: Strided<'_, u32>,
        rows: usize,
        weights: Packed<'_>,
        (panels, depth): (usize, usize),
        (out, stride): (&mut [Line], usize),
    ) {
        let tiles =
            self.cpu.float_tiles(weights.dtype).suiting(rows, panels, weights.dtype != Dtype::F32);
        let out = Sums::in_matrix(out, rows, panels, stride);
        for ks in ranges(0..depth, SPAN) {
            let weights = weights.panels.skip(0, ks.start * weights.dtype.bytes() / 4);
            Strip {
                x: XRows { words: x.skip(0, ks.start), runs: None },
                quantizing: None,
                rows,
                weights,
                coded: None,
                panels,
                depth: ks.len(),
                stream: None,
                earlier: (ks.start > 0).then_some(&out),
                out: &out,
                fetch: Fetch { start: weights.data.as_ptr(), panel_stride: 0, lines: 0 },
            }
            .multiply(&tiles);
        }
    }

    /// Tiles multiply a hidden value by 0, which makes a NaN of one that is not finite.
    #[cold]
    fn sum_without_hidden(&self, keys: &Range<usize>, weights: &[f32], sums: &mut [f32]) {
        sums.fill(0.0);
        for (key, &weight) in keys.clone().zip(weights).filter(|(_, weight)| **weight != 0.0) {
            let value = self.attention.values.vector(key, self.head);
            for (index, sum) in sums[..value.len()].iter_mut().enumerate() {
                *sum = weight.mul_add(value.get(index), *sum);
            }
        }
    }
}

/// The keys that any of the rows sees, from the start of a panel.
fn union(seen: &[(usize, usize)]) -> Option<Range<usize>> {
    let all = seen
        .iter()
        .copied()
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
