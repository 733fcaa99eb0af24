//! The *edge*: a narrow f32 matrix's last columns once more, as `[k, columns]` without padding.
//!
//! One row of `x` takes as long as its weights take to arrive, and padding can be most of them.

use super::{BLOCK, Layout};
use crate::element::Dtype;
use crate::isa::LANES;
use crate::lines::Line;
use crate::shape::Shape;

/// In a wider matrix the padding hardly shows.
const MAX_PANELS: usize = 5;

/// The columns in a matrix's edge: at most half a panel, or 0 if it has none.
pub(crate) fn edge_columns(Shape { experts, n, k }: Shape, layout: Layout) -> usize {
    let narrow = n <= MAX_PANELS * LANES && k > BLOCK;
    let plain_f32 = experts == 1 && matches!(layout, Layout::Dense(Dtype::F32));
    if narrow && plain_f32 && n % LANES <= LANES / 2 { n % LANES } else { 0 }
}

/// Fewer than a panel's, and with room for a whole vector at the last k.
pub(crate) fn edge_lines(columns: usize, depth: usize) -> usize {
    if columns == 0 { 0 } else { (columns * depth).div_ceil(LANES) + 1 }
}

pub(crate) fn pack_edge(last_panel: &[Line], columns: usize, edge: &mut [Line]) {
    let edge = Line::words_mut(edge);
    for (k, line) in last_panel.iter().enumerate() {
        // The next k overwrites the padding.
        edge[k * columns..][..LANES].copy_from_slice(&line.0);
    }
}
