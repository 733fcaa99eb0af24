//! Which sizes of tile a kernel has, and which of them a strip gets.

/// A tile of more rows is *tall*: it fetches and widens each weight for more of them.
pub(super) const MAX_SHORT_ROWS: usize = 6;

/// With less k, storing to so many rows of `y` at once costs more than that saves.
const MIN_TALL_DEPTH: usize = 32;

/// A tall tile of one panel runs at half speed, which takes this many panels to make up for.
const MIN_ODD_PANELS: usize = 9;

/// The tile sizes of one kernel.
#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    /// As in [`Simd::FLOAT_TILES`](crate::isa::Simd::FLOAT_TILES), for at most 12 rows.
    pub(crate) panels_by_rows: &'static [usize],
    /// Halves the panels, where each needs registers for more than its sums.
    pub(crate) narrow: bool,
    /// Whether each tile must convert the weights that it reads.
    pub(crate) widens: bool,
    /// As in [`Simd::MAX_WIDE_ROWS`](crate::isa::Simd::MAX_WIDE_ROWS).
    pub(crate) wide_rows: usize,
}

impl Tiling {
    pub(crate) const fn max_rows(self) -> usize {
        self.panels_by_rows.len()
    }

    /// Without the tall tiles.
    pub(crate) const fn short(self) -> Self {
        Self { panels_by_rows: up_to(MAX_SHORT_ROWS, self.panels_by_rows), ..self }
    }

    /// The most rows that tall tiles take against many panels. They load more for each
    /// multiplication, so they must save widening or a second pass over the weights.
    pub(crate) const fn max_tall_rows(self) -> usize {
        match self.max_rows() {
            ..=MAX_SHORT_ROWS => 0,
            _ if self.widens => usize::MAX,
            rows => rows,
        }
    }

    /// The tiles that suit a strip. Five panels are quicker whole, under fewer rows, than as three and two.
    #[inline(always)]
    pub(crate) fn suiting(self, rows: usize, panels: usize, depth: usize) -> Self {
        let fits =
            depth >= MIN_TALL_DEPTH && (panels.is_multiple_of(2) || panels >= MIN_ODD_PANELS);
        match panels {
            _ if panels <= 2 || rows <= self.max_tall_rows() && fits => self,
            5 if self.wide_rows > 0 && rows > self.max_rows() => {
                Self { panels_by_rows: up_to(self.wide_rows, self.panels_by_rows), ..self }
            }
            _ => self.short(),
        }
    }

    /// The panels to walk side by side under a strip of `rows` rows: those of its shortest tile.
    /// 0 for a kernel without tiles.
    pub(crate) const fn panels(self, rows: usize) -> usize {
        let tallest = self.max_rows();
        let panels = match rows {
            _ if tallest == 0 => 0,
            _ if rows <= tallest => self.panels_by_rows[rows - 1],
            _ if rows < 2 * tallest => self.panels_by_rows[rows / 2 - 1],
            _ => self.panels_by_rows[tallest - 1],
        };
        if self.narrow { panels.div_ceil(2) } else { panels }
    }
}

/// The tiles of at most so many rows.
pub(super) const fn up_to(rows: usize, panels_by_rows: &[usize]) -> &[usize] {
    if panels_by_rows.len() > rows { panels_by_rows.split_at(rows).0 } else { panels_by_rows }
}
