//! Which keys a query sees, by its position and by the mask.

use std::ops::Range;

use spinpark_kernels::element::{Float, Floats, typed};
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::line::LANES;

use super::{Attention, BLOCK};

/// Some of a block's keys, counted from its first.
#[derive(Clone, Copy, Default)]
pub(super) struct KeySet([u64; BLOCK / 64]);

impl KeySet {
    #[inline(always)]
    fn of_range(keys: Range<usize>) -> Self {
        let below = |key: usize, word: usize| match key.saturating_sub(64 * word) {
            bits @ ..64 => (1 << bits) - 1,
            _ => u64::MAX,
        };
        Self(std::array::from_fn(|word| below(keys.end, word) & !below(keys.start, word)))
    }

    #[inline(always)]
    pub(super) fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    /// In rising order.
    #[inline(always)]
    pub(super) fn for_each(self, mut visit: impl FnMut(usize)) {
        for (word, mut bits) in self.0.into_iter().enumerate() {
            while bits != 0 {
                visit(64 * word + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    #[inline(always)]
    fn first(&self) -> Option<usize> {
        let word = self.0.iter().position(|&bits| bits != 0)?;
        Some(64 * word + self.0[word].trailing_zeros() as usize)
    }

    /// From the first key to the last.
    #[inline(always)]
    fn span(&self) -> Option<Range<usize>> {
        let last = self.0.iter().rposition(|&bits| bits != 0)?;
        Some(self.first()?..64 * (last + 1) - self.0[last].leading_zeros() as usize)
    }
}

/// The keys that one query sees in a block.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Seen {
    /// The first key, and one past the last.
    pub(super) start: usize,
    pub(super) end: usize,
    /// Not 0 if the mask changes the score of any key between those.
    pub(super) is_masked: u32,
    pub(super) count: u32,
    /// Kept only for an attention that has a mask.
    pub(super) keys: KeySet,
}

// SAFETY: it is all integers, with no gaps.
unsafe impl bytemuck::Zeroable for Seen {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Seen {}

impl Attention<'_> {
    /// The keys that any of the queries `tokens` sees, but for the mask. There is at least one query.
    #[inline(always)]
    pub(super) fn in_reach(&self, tokens: Range<usize>) -> Range<usize> {
        let position =
            |token: usize| (self.keys.tokens + token).saturating_sub(self.queries.tokens);
        let after = if self.causal { self.window.min(1) } else { self.window };
        let end = position(tokens.end - 1).saturating_add(after).min(self.keys.tokens);
        (position(tokens.start) + 1).saturating_sub(self.window).min(end)..end
    }

    /// The first key of each block in which any query sees one.
    pub(super) fn blocks_seen(&self, cpu: Cpu) -> impl Iterator<Item = usize> {
        let (tokens, reach) = (self.queries.tokens, self.in_reach(0..self.queries.tokens));
        // Later queries tend to see more, so asking them first ends the search sooner.
        (reach.start / BLOCK * BLOCK..reach.end).step_by(BLOCK).filter(move |&first| {
            self.mask.is_none()
                || (0..tokens).rev().any(|token| self.seen(cpu, token, first).count > 0)
        })
    }

    /// What a query sees of the block that starts at `first`.
    #[inline(always)]
    pub(super) fn seen(&self, cpu: Cpu, token: usize, first: usize) -> Seen {
        let reach = self.in_reach(token..token + 1);
        let start = first.max(reach.start);
        let end = reach.end.min(first + BLOCK).max(start);
        let unmasked = Seen { start, end, count: (end - start) as u32, ..Seen::default() };
        let Some((mask, stride)) = self.mask.filter(|_| start < end) else { return unmasked };
        masked(cpu, mask.skip(token * stride).slice(first..end), first, unmasked)
    }
}

/// Leaves out of `reach` the keys that `mask` hides. Its first entry is that of the key `first`.
fn masked(cpu: Cpu, mask: Floats<'_>, first: usize, reach: Seen) -> Seen {
    typed!(Floats(mask) = mask => vectorised!(s = cpu => {
        let mut keys = KeySet::of_range(reach.start - first..reach.end - first);
        // Most masks leave whole blocks alone, and a loop with no exit reads many entries at a time.
        if Float::erased(&mask[reach.start - first..]).bytes().iter().fold(0, |any, byte| any | byte) == 0 {
            return Seen { keys, ..reach };
        }
        for (bits, entries) in keys.0.iter_mut().zip(mask.chunks(64)) {
            let mut hidden = 0;
            for (panel, entries) in entries.chunks(LANES).enumerate() {
                let lanes = s.lanes_less(Float::load_padded(s, entries), s.splat(f32::MIN));
                hidden |= u64::from(lanes) << (panel * LANES);
            }
            *bits &= !hidden;
        }
        let Some(span) = keys.span() else { return Seen::default() };
        let count = keys.0.iter().map(|bits| bits.count_ones()).sum();
        Seen { start: first + span.start, end: first + span.end, is_masked: 1, count, keys }
    }))
}

/// The keys that any of the rows sees, from the start of a panel.
pub(super) fn span_of(rows: &[Seen]) -> Option<Range<usize>> {
    let all = rows
        .iter()
        .map(|seen| (seen.start, seen.end))
        .filter(|(start, end)| start < end)
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    all.map(|(start, end)| start / LANES * LANES..end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Heads, Isa};

    #[test]
    fn only_blocks_with_a_visible_key_are_visited() {
        const KEYS: usize = 131_072;
        let (query, keys) = (Heads::new(&[0.0], 1, 1, 1), Heads::new(&[0.0], KEYS, 1, 1));
        let all = Attention::new(query, keys.strides(0, 0), keys.strides(0, 0));
        let mut mask = vec![f32::NEG_INFINITY; KEYS];
        [3, 255, 70_000].into_iter().for_each(|key| mask[key] = 0.0);
        for isa in Isa::available() {
            let cpu = isa.cpu(spinpark_kernels::isa::Extensions::None).unwrap();
            let blocks = |attention: Attention<'_>| Vec::from_iter(attention.blocks_seen(cpu));
            assert_eq!(blocks(all).len(), KEYS / BLOCK);
            assert_eq!(blocks(all.causal(true).window(128)), [KEYS - BLOCK]);
            assert_eq!(blocks(all.mask(&mask, KEYS)), [0, 70_000 / BLOCK * BLOCK]);
        }
    }
}
