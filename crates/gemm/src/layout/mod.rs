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

pub(crate) use codes::{
    Bits, CODE_RUN, CodeLayout, Codes, InLongBlocks, Looked, NarrowBytes, Signs, WideBytes,
};
pub(crate) use dense::DenseLayout;
pub(crate) use scales::{ScaleLayout, Scales};
pub(crate) use small_scales::{MAX_SMALL_SCALES, SmallScales};
pub(crate) use transpose::{pack_columns, pack_rows, transpose_square};
pub(crate) use unpack::{Block, Coded, dense_to_floats, pack_codes};
pub(crate) use x::{Quantizing, XHeader, XRows, round_row, widen_row};
