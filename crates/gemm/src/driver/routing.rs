//! Ordering output rows by expert, so that each expert's weights are read once.

use std::ops::Range;

/// Consecutive positions in the order that share an expert.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) expert: usize,
    pub(super) rows: Range<usize>,
}

#[derive(Default)]
pub(super) struct Routing {
    /// Each position's expert and output row. Empty for a plain product, whose order is its own.
    order: Vec<(u32, usize)>,
}

impl Routing {
    pub(super) fn order(&mut self, ids: Option<&[u32]>) {
        self.order.clear();
        self.order.extend(ids.unwrap_or_default().iter().copied().zip(0..));
        self.order.sort_unstable();
    }

    /// The output row at `position`. No two positions have the same.
    #[inline(always)]
    pub(super) fn row(&self, position: usize) -> usize {
        self.order.get(position).map_or(position, |&(_, row)| row)
    }

    pub(super) fn runs(&self, positions: Range<usize>) -> impl Iterator<Item = Run> + Clone {
        let Range { mut start, end } = positions;
        std::iter::from_fn(move || {
            let (expert, len) = match self.order.get(start..end) {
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
