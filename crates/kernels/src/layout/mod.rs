//! The few ways in which tiles find their operands in memory. Many formats share each.
//!
//! A *panel* is 16 output columns over all of k. In each of its lines, every column has 32 bits,
//! which hold one or more k. Rows and columns past the matrix's edge are padding.

mod codes;
mod dense;
mod e4m3;
mod indices;
mod quantized_x;
mod scales;
mod skewed;
mod small_scales;
mod transpose;
mod unpack;
mod x;

pub use codes::{
    Bits, CODE_RUN, CodeLayout, Codes, InLongBlocks, Looked, NarrowBytes, Signs, WideBytes,
};
pub use dense::DenseLayout;
pub use e4m3::{LEAST_E4M3, pack_e4m3};
pub use indices::Indices;
pub use quantized_x::{Quantizing, SubBlocks, XHeader};
pub use scales::{ScaleLayout, Scales};
pub(crate) use skewed::Skewed;
pub use small_scales::{
    MAX_SMALL_SCALES, MIN_SUB_BLOCK, SUPER_BLOCK, ScaleForm, SmallScales, SubScales, bias_pair,
    half_of_e4m3, power_of_two,
};
pub use transpose::{TRANSPOSED_BYTES, Unpacked, pack_columns, pack_rows};
pub use unpack::{Coded, PanelSpan, dense_to_floats, pack_codes};
pub use x::{XRows, round_row, widen_row};
