//! Where a format puts one output's codes and scales, to be packed.

use spinpark_kernels::layout::DenseLayout;
use spinpark_kernels::line::{Line, SPAN};

/// One output's weights over a span, for a format to fill in.
pub(super) struct Column<'a> {
    /// One in each byte. Those past the row's end meet zeros, and may be anything.
    pub(super) codes: &'a mut [u8; SPAN],
    pub(super) header: &'a mut [Line],
    pub(super) lane: usize,
}

impl Column<'_> {
    /// Sets the `index`-th float of the header. A group's bias follows its scale.
    #[inline(always)]
    pub(super) fn set_float<T: DenseLayout>(&mut self, index: usize, value: T) {
        T::in_lines_mut(self.header)[T::position(index, self.lane)] = value;
    }
}
