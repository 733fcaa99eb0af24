//! A block of which a mask shows only a few scattered keys. Only those are read and scored, and the
//! sums are the same, bit for bit, as if the hidden ones had been multiplied by 0.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::Floats;
use spinpark_kernels::isa::{Simd, vectorised};
use spinpark_kernels::layout::{Unpacked, pack_rows};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};
use spinpark_kernels::math::{falling_exp, load};
use spinpark_kernels::ranges::ranges;

use super::BLOCK;
use super::block::{CHUNK_ROWS, Rows, SCORE_LINES};
use super::picked::Term;
use super::softmax::{HEAD_LINES, LEAST, Shaping};
use super::visible::{KeySet, Seen};

/// A key that is picked out costs about as much as this many that are multiplied in tiles.
const COST_OF_PICKING: usize = 24;

/// The most keys that one row may see in such a block.
const MAX_ROW_TERMS: usize = 32;
const MAX_TERMS: usize = CHUNK_ROWS * MAX_ROW_TERMS;

/// More keys are transposed faster as a whole panel than element by element.
const MAX_PLACED_KEYS: usize = 4;

/// So many sums at once hide the multiplier's latency.
const PAIRS: usize = 4;

/// Whether picking out the keys that `rows` see is faster than taking all `span` keys around them.
pub(super) fn are_scattered(rows: &[Seen], span: usize) -> bool {
    let counts = rows.iter().map(|row| row.count as usize);
    counts.clone().sum::<usize>() * COST_OF_PICKING <= rows.len() * span.next_multiple_of(LANES)
        && counts.max() <= Some(MAX_ROW_TERMS)
}

/// The keys that any row sees, side by side in panels.
struct Picked<'a> {
    panels: Strided<'a, Line>,
    /// Each key's column, counted across the panels.
    columns: [u8; BLOCK],
}

impl Rows<'_> {
    /// As [`Rows::summarise`], for rows that see what `seen` says. Each step runs over one list of all
    /// of a chunk's terms, since loops over a row's two or three would mostly be mispredicted.
    pub(super) fn summarise_scattered(
        &self,
        first: usize,
        seen: &[Seen],
        [scores, summaries, spare]: [&mut [Line]; 3],
        take: &mut dyn FnMut(usize, &[Line]),
    ) {
        let (attention, lines) = (self.attention, self.attention.summary_lines());
        let (weights, spare) = spare.split_at_mut(MAX_TERMS / LANES);
        let (mask, spare) = spare.split_at_mut(MAX_TERMS / LANES);
        let all = seen.iter().fold(KeySet::default(), |all, row| all.union(row.keys));
        let picked = self.pick(first, all, spare);
        let mut terms = [Term::default(); MAX_TERMS];
        for chunk in ranges(0..seen.len(), CHUNK_ROWS) {
            let count =
                self.list_terms(first, seen, chunk.clone(), &mut terms, cast_slice_mut(mask));
            let (terms, weights) = (&terms[..count], &mut weights[..count.div_ceil(LANES)]);
            self.score(&picked, chunk.start, terms, scores);
            for (term, weight) in terms.iter().zip(cast_slice_mut::<_, u32>(weights)) {
                let row = &scores[usize::from(term.row) * SCORE_LINES..];
                *weight = cast_slice(row)[usize::from(picked.columns[usize::from(term.key)])];
            }
            let (summaries, mask) =
                (&mut summaries[..chunk.len() * lines], Floats::F32(cast_slice(mask)));
            let shaping =
                Shaping { seen: 0..count, mask: Some(mask), soft_cap: attention.soft_cap };
            vectorised!(s = self.cpu => {
                shaping.shape(s, weights);
                weigh(s, terms, weights, summaries, lines);
            });
            let values = self.picker(&attention.values, first);
            values.add_terms(terms, cast_slice(weights), &mut summaries[HEAD_LINES..], lines);
            take(chunk.start, summaries);
        }
    }

    /// Lists the terms of `rows`, which count from the first of those, with each one's entry in the
    /// mask. Returns how many there are.
    fn list_terms(
        &self,
        first: usize,
        seen: &[Seen],
        rows: Range<usize>,
        terms: &mut [Term; MAX_TERMS],
        mask: &mut [f32],
    ) -> usize {
        let (group, mut count) = (self.attention.group(), 0);
        let mut member = (self.rows.start + rows.start) % group;
        for (index, row) in rows.enumerate() {
            let len = seen[row].count as usize;
            if index > 0 && member > 0 {
                // A token's rows see the same keys.
                for term in count..count + len {
                    terms[term] = Term { row: index as u8, ..terms[term - len] };
                    mask[term] = mask[term - len];
                }
                count += len;
            } else {
                let entries = self.mask_of(row, &seen[row], first);
                seen[row].keys.for_each(|key| {
                    terms[count] = Term { row: index as u8, key: key as u8 };
                    mask[count] = entries.map_or(0.0, |entries| entries.get(key));
                    count += 1;
                });
            }
            member = if member + 1 < group { member + 1 } else { 0 };
        }
        count
    }

    fn pick<'a>(&self, first: usize, keys: KeySet, room: &'a mut [Line]) -> Picked<'a> {
        let (size, lines) = (self.attention.keys.size, self.attention.query_lines());
        let (widened, panels) = room.split_at_mut(LANES * lines);
        let (picker, stride) = (self.picker(&self.attention.keys, first), size | 1);
        let (mut list, mut columns, mut count) = ([0; BLOCK], [0; BLOCK], 0);
        keys.for_each(|key| {
            (list[count], columns[key]) = (key as u8, count as u8);
            count += 1;
        });
        for (keys, panel) in list[..count].chunks(LANES).zip(panels.chunks_mut(stride)) {
            for (&key, out) in keys.iter().zip(widened.chunks_mut(lines)) {
                picker.widen_key(key.into(), out);
            }
            let columns = if keys.len() > MAX_PLACED_KEYS { LANES } else { keys.len() };
            widened[keys.len() * lines..columns * lines].fill(Line::default());
            let rows = Unpacked::new(Floats::F32(cast_slice(widened)), lines * LANES);
            pack_rows(self.cpu, rows, (columns, size), &mut Ahead::idle(rows.bytes), panel);
        }
        Picked { panels: Strided { data: panels, stride }, columns }
    }

    /// Scores each of the rows from `first_row` on against the panels that hold its keys.
    fn score(&self, picked: &Picked<'_>, first_row: usize, terms: &[Term], scores: &mut [Line]) {
        let (mut pairs, mut count, mut last) = ([(0, 0); CHUNK_ROWS * BLOCK / LANES + 1], 0, None);
        for term in terms {
            let pair = (term.row, picked.columns[usize::from(term.key)] / LANES as u8);
            pairs[count] = pair;
            count += usize::from(last.replace(pair) != Some(pair));
        }
        let (size, queries) = (self.attention.keys.size, self.queries.skip(first_row, 0));
        vectorised!(s = self.cpu => for some in pairs[..count].chunks(PAIRS) {
            // The last pair stands in for any that are missing.
            let pair = |index: usize| some[index.min(some.len() - 1)];
            let rows = std::array::from_fn(|index| queries.run(pair(index).0.into()));
            let panels = std::array::from_fn(|index| picked.panels.run(pair(index).1.into()));
            for (&(row, panel), sum) in some.iter().zip(dots(s, rows, panels, size)) {
                scores[usize::from(row) * SCORE_LINES + usize::from(panel)] = s.to_line(sum);
            }
        });
    }
}

/// Turns the terms' scores into weights, and starts each row's summary, which takes `lines`.
#[inline(always)]
fn weigh<S: Simd>(s: S, terms: &[Term], scores: &mut [Line], summaries: &mut [Line], lines: usize) {
    let mut largest = [LEAST; CHUNK_ROWS];
    for (term, &score) in terms.iter().zip(cast_slice::<_, f32>(scores)) {
        let most = &mut largest[usize::from(term.row)];
        *most = if score > *most { score } else { *most };
    }
    for (term, score) in terms.iter().zip(cast_slice_mut::<_, f32>(scores)) {
        *score -= largest[usize::from(term.row)];
    }
    for line in &mut *scores {
        *line = s.to_line(falling_exp(s, load(s, line)));
    }
    summaries.fill(Line::default());
    for (summary, most) in summaries.chunks_mut(lines).zip(largest) {
        summary[0] = s.to_line(s.splat(most));
    }
    // Each weight is summed in the lane that its key would have had.
    for (term, weight) in terms.iter().zip(cast_slice::<_, f32>(scores)) {
        let sums = cast_slice_mut::<_, f32>(&mut summaries[usize::from(term.row) * lines + 1..]);
        sums[usize::from(term.key) % LANES] += weight;
    }
}

/// Each query times its panel, summed as a product's spans are.
#[inline(always)]
fn dots<S: Simd>(
    s: S,
    queries: [&[u32]; PAIRS],
    panels: [&[Line]; PAIRS],
    size: usize,
) -> [S::F32; PAIRS] {
    assert!((0..PAIRS).all(|pair| queries[pair].len() >= size && panels[pair].len() >= size));
    let mut totals = [s.splat(0.0); PAIRS];
    for span in ranges(0..size, SPAN) {
        let mut sums = [s.splat(0.0); PAIRS];
        for k in span {
            for pair in 0..PAIRS {
                // SAFETY: each has `size` elements, as checked.
                let (query, keys) =
                    unsafe { (*queries[pair].get_unchecked(k), panels[pair].get_unchecked(k)) };
                sums[pair] = s.mul_add(s.splat(f32::from_bits(query)), load(s, keys), sums[pair]);
            }
        }
        for pair in 0..PAIRS {
            totals[pair] = s.add(totals[pair], sums[pair]);
        }
    }
    totals
}
