//! The few ways in which tiles find their operands in memory. Many formats share each.
//!
//! A *panel* is 16 output columns over all of k. In each of its lines, every column has 32 bits,
//! which hold one or more k. Rows and columns past the matrix's edge are padding.

mod codes;
mod dense;
mod scales;
mod small_scales;
mod transpose;
mod unpack;
mod x;

pub use codes::{
    Bits, CODE_RUN, CodeLayout, Codes, InLongBlocks, Looked, NarrowBytes, Signs, WideBytes,
};
pub use dense::DenseLayout;
pub use scales::{ScaleLayout, Scales};
pub use small_scales::{MAX_SMALL_SCALES, SmallScales};
pub use transpose::{pack_columns, pack_rows, transpose_square};
pub use unpack::{Block, Coded, dense_to_floats, pack_codes};
pub use x::{Quantizing, XHeader, XRows, round_row, widen_row};
