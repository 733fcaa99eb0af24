//! Reading a mask over a cache that several sequences share: which queries belong together, and
//! which keys they see. Attention's bits depend on where each key stands among those that it is
//! given, so a sequence must be given its own keys and no others.

use std::ops::Range;

use spinpark_gemm::half::f16;

use crate::Result;
use crate::host::{Tensor, elements};

/// A mask's rows, one for each query.
#[derive(Clone, Copy)]
pub(super) struct Mask<'a> {
    pub(super) entries: &'a [f16],
    pub(super) columns: usize,
    pub(super) stride: usize,
}

impl<'a> Mask<'a> {
    pub(super) fn of(tensor: &'a Tensor, stream: usize) -> Self {
        let [columns, queries, ..] = tensor.shape;
        let entries = &elements(tensor.bytes())[stream * queries * columns..];
        Self { entries, columns, stride: columns }
    }

    fn row(&self, query: usize) -> &'a [f16] {
        &self.entries[query * self.stride..][..self.columns]
    }

    /// The first of `queries`, and those after it that are of its sequence. A query's last key is
    /// its own, and only that sequence's later queries see it.
    pub(super) fn first_sequence(&self, queries: Range<usize>) -> Range<usize> {
        let continues = |query: &usize| {
            let last = self.row(query - 1).iter().rposition(|&entry| shows(entry));
            last.is_some_and(|last| shows(self.row(*query)[last]))
        };
        let followers = (queries.start + 1..queries.end).take_while(continues).count();
        queries.start..queries.start + 1 + followers
    }

    /// A part of the mask, which is copied only if its columns are not one range.
    pub(super) fn select(
        self,
        queries: Range<usize>,
        columns: &[Range<usize>],
        room: &'a mut Vec<f16>,
    ) -> Result<Self> {
        if let [columns] = columns {
            let entries = &self.entries[queries.start * self.stride + columns.start..];
            return Ok(Self { entries, columns: columns.len(), ..self });
        }
        let count = columns.iter().map(Range::len).sum();
        room.clear();
        room.try_reserve(queries.len() * count)?;
        for row in queries.map(|query| self.row(query)) {
            columns.iter().for_each(|columns| room.extend_from_slice(&row[columns.clone()]));
        }
        Ok(Self { entries: room, columns: count, stride: count })
    }
}

fn shows(entry: f16) -> bool {
    entry.to_bits() != f16::NEG_INFINITY.to_bits()
}

/// The keys that some queries see, in the order of their columns.
pub(super) struct Visible<'a> {
    pub(super) columns: &'a [Range<usize>],
    pub(super) cells: &'a [u32],
}

/// Memory for finding what is [`Visible`].
#[derive(Default)]
pub(super) struct Finder {
    shown: Vec<bool>,
    columns: Vec<Range<usize>>,
    cells: Vec<u32>,
}

impl Finder {
    /// `cells` has each column's place in the cache, or a negative number for padding.
    pub(super) fn find(&mut self, mask: Mask, queries: Range<usize>, cells: &[i32]) -> Visible<'_> {
        self.shown.clear();
        self.shown.resize(cells.len(), false);
        for query in queries {
            for (shown, &entry) in self.shown.iter_mut().zip(mask.row(query)) {
                *shown |= shows(entry);
            }
        }
        self.columns.clear();
        self.cells.clear();
        for (column, (&shown, &cell)) in self.shown.iter().zip(cells).enumerate() {
            if shown && cell >= 0 {
                self.cells.push(cell as u32);
                match self.columns.last_mut() {
                    Some(last) if last.end == column => last.end += 1,
                    _ => self.columns.push(column..column + 1),
                }
            }
        }
        Visible { columns: &self.columns, cells: &self.cells }
    }
}
