//! Ordering output rows by expert, so that each expert's weights are read once.

use std::ops::Range;

use super::tuning::MAX_COUNTED_EXPERTS_PER_ROW;
use crate::error::Error;
use crate::memory::clear_for;

/// Consecutive positions in the order that share an expert.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) expert: usize,
    pub(super) rows: Range<usize>,
}

/// Each position's expert and output row, and its row of `x`. Empty for a plain product, whose
/// order is its own.
#[derive(Clone, Copy)]
pub(super) struct Order<'a>(&'a [(u32, usize)], &'a [usize]);

/// The memory for finding an [`Order`].
#[derive(Default)]
pub(super) struct Routing {
    order: Vec<(u32, usize)>,
    sources: Vec<usize>,
    /// Each expert's next position, while sorting.
    places: Vec<usize>,
}

impl Routing {
    pub(super) fn reserve(&mut self, ids: usize, experts: usize) -> Result<(), Error> {
        clear_for(&mut self.order, ids)?;
        clear_for(&mut self.sources, ids)?;
        clear_for(&mut self.places, experts.min((ids + 1) * MAX_COUNTED_EXPERTS_PER_ROW))
    }

    pub(super) fn order(
        &mut self,
        ids: Option<&[u32]>,
        experts: usize,
        experts_per_row: usize,
    ) -> Order<'_> {
        let Some(ids) = ids else { return Order::PLAIN };
        self.sort(ids, experts);
        self.sources.clear();
        self.sources.extend(self.order.iter().map(|(_, row)| row / experts_per_row));
        Order(&self.order, &self.sources)
    }

    /// A counting sort: this step is serial, so it must stay at a few cycles a row.
    fn sort(&mut self, ids: &[u32], experts: usize) {
        self.order.clear();
        self.order.extend(ids.iter().copied().zip(0..));
        self.places.clear();
        if experts / MAX_COUNTED_EXPERTS_PER_ROW > ids.len() {
            return self.order.sort_unstable();
        }
        self.places.resize(experts, 0);
        ids.iter().for_each(|&id| self.places[id as usize] += 1);
        self.places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for (row, &id) in ids.iter().enumerate() {
            let place = &mut self.places[id as usize];
            self.order[*place] = (id, row);
            *place += 1;
        }
    }
}

impl<'a> Order<'a> {
    pub(super) const PLAIN: Self = Self(&[], &[]);

    /// The output row at `position`. No two positions have the same.
    #[inline(always)]
    pub(super) fn row(self, position: usize) -> usize {
        self.0.get(position).map_or(position, |&(_, row)| row)
    }

    #[inline(always)]
    pub(super) fn source(self, position: usize) -> usize {
        self.1.get(position).copied().unwrap_or(position)
    }

    pub(super) fn sources(self) -> &'a [usize] {
        self.1
    }

    pub(super) fn runs(self, positions: Range<usize>) -> impl Iterator<Item = Run> + Clone {
        let Range { mut start, end } = positions;
        std::iter::from_fn(move || {
            let (expert, len) = match self.0.get(start..end) {
                Some(rest @ [(expert, _), ..]) => {
                    (*expert, rest.partition_point(|(id, _)| id == expert))
                }
                _ => (0, end - start),
            };
            start += len;
            (len > 0).then_some(Run { expert: expert as usize, rows: start - len..start })
        })
    }
}
