//! A block of which a mask shows only a few scattered keys. Only those are read and scored, and the
//! sums are the same, bit for bit, as if the hidden ones had been multiplied by 0.

use super::BLOCK;
use super::block::{CHUNK_ROWS, Rows, SCORE_LINES};
use super::softmax::{HEAD_LINES, Shaping};
use super::visible::{KeySet, Seen};
use crate::element::Floats;
use crate::isa::{Simd, vectorised};
use crate::layout::pack_rows;
use crate::line::{LANES, Line, SPAN, Strided, cast, cast_mut};
use crate::math::load;
use crate::ranges::ranges;

/// A key that is picked out costs about as much as this many that are multiplied in tiles.
const COST_OF_PICKING: usize = 16;

/// So many sums at once hide the multiplier's latency.
const PAIRS: usize = 4;

/// Whether picking out the keys that `rows` see is faster than taking all `span` keys around them.
pub(super) fn are_scattered(rows: &[Seen], span: usize) -> bool {
    let seen: usize = rows.iter().map(|row| usize::from(row.count)).sum();
    seen * COST_OF_PICKING <= rows.len() * span.next_multiple_of(LANES)
}

/// The keys that any row sees, side by side in panels.
struct Picked<'a> {
    panels: Strided<'a, Line>,
    /// Each key's column, counted across the panels.
    columns: [u8; BLOCK],
}

impl Rows<'_> {
    /// As [`Rows::summarise`], for rows that see what `seen` says.
    pub(super) fn summarise_scattered(
        &self,
        first: usize,
        seen: &[Seen],
        [scores, summaries, spare]: [&mut [Line]; 3],
        take: &mut dyn FnMut(usize, &[Line]),
    ) {
        let (attention, lines) = (self.attention, self.attention.summary_lines());
        let all = seen.iter().fold(KeySet::default(), |all, row| all.union(row.keys));
        let (picked, values) =
            (self.pick(first, all, spare), self.picker(&attention.values, first));
        let (mut keys, mut mask) = ([0; BLOCK], [0.0; BLOCK]);
        let mut weights = [Line::default(); BLOCK / LANES];
        for chunk in ranges(0..seen.len(), CHUNK_ROWS) {
            self.score(&picked, chunk.start, &seen[chunk.clone()], scores);
            for (index, row) in chunk.clone().enumerate() {
                let (scores, count) =
                    (&scores[index * SCORE_LINES..], usize::from(seen[row].count));
                let entries = self.mask_of(row, &seen[row], first);
                for (term, key) in seen[row].keys.iter().enumerate() {
                    keys[term] = key as u8;
                    mask[term] = entries.map_or(0.0, |entries| entries.get(key));
                    cast_mut::<_, u32>(&mut weights)[term] =
                        cast(scores)[usize::from(picked.columns[key])];
                }
                let shaping = Shaping {
                    seen: 0..count,
                    mask: Some(Floats::F32(&mask[..count.next_multiple_of(LANES)])),
                    soft_cap: attention.soft_cap,
                };
                let (summary, weights) = (
                    &mut summaries[index * lines..][..lines],
                    &mut weights[..count.div_ceil(LANES)],
                );
                vectorised!(s = self.cpu => shaping.weigh(s, weights, summary));

                // Each weight is summed in the lane that its key would have had.
                let (keys, weights) = (&keys[..count], cast::<_, f32>(weights));
                summary[1] = Line::default();
                for (&key, weight) in keys.iter().zip(weights) {
                    cast_mut::<_, f32>(&mut summary[1..])[usize::from(key) % LANES] += weight;
                }
                values.sum_values(keys, weights, &mut summary[HEAD_LINES..]);
            }
            take(chunk.start, &summaries[..chunk.len() * lines]);
        }
    }

    fn pick<'a>(&self, first: usize, keys: KeySet, room: &'a mut [Line]) -> Picked<'a> {
        let (size, lines) = (self.attention.keys.size, self.attention.query_lines());
        let (widened, panels) = room.split_at_mut(LANES * lines);
        let (picker, stride) = (self.picker(&self.attention.keys, first), size | 1);
        let (mut keys, mut columns) = (keys.iter().enumerate().peekable(), [0; BLOCK]);
        while let Some((column, key)) = keys.next() {
            columns[key] = column as u8;
            picker.widen_key(key, &mut widened[column % LANES * lines..]);
            if column % LANES == LANES - 1 || keys.peek().is_none() {
                let (rows, out) = (Floats::F32(cast(widened)), column / LANES * stride);
                let shape = (column % LANES + 1, size);
                pack_rows(self.cpu, rows, lines * LANES, shape, &mut panels[out..]);
            }
        }
        Picked { panels: Strided { data: panels, stride }, columns }
    }

    /// Scores each of the rows from `first_row` on against the panels that hold its keys.
    fn score(&self, picked: &Picked<'_>, first_row: usize, seen: &[Seen], scores: &mut [Line]) {
        let (mut pairs, mut count) = ([(0u8, 0u8); CHUNK_ROWS * BLOCK / LANES], 0);
        for (row, seen) in seen.iter().enumerate() {
            for key in seen.keys.iter() {
                let pair = (row as u8, picked.columns[key] / LANES as u8);
                if pairs[..count].last() != Some(&pair) {
                    pairs[count] = pair;
                    count += 1;
                }
            }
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
