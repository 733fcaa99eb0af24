//! Multiplying a few rows of `Int8` straight from a decoder's registers. Every type has a tile of
//! one row. A taller tile costs four times the build time, so only the common types have one.

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::isa::{Cpu, Simd, with_simd};
use spinpark_kernels::layout::XRows;
use spinpark_kernels::line::{LANES, SPAN};
use spinpark_kernels::tile::{Block, DirectTile, MAX_DIRECT_ROWS, Sink, SubScaleRoom, Sums};
use spinpark_kernels::unroll::always_inline;

use super::block_type::BlockType;
use super::decoders::with_decoder;
use super::reader::{Decoder, Rows, Typed};

/// Some `rows` of `x` against a panel.
struct Operands<'a> {
    x: XRows<'a>,
    rows: usize,
    weights: Rows<'a>,
    ahead: Ahead,
    out: &'a Sums<'a>,
}

impl BlockType {
    /// Fills `out` with the products of so many `rows` of `x`, and `depth` weights in each of 16
    /// rows that are `stride` apart from `start` on. Returns false if it cannot.
    pub(crate) fn multiply_directly(
        self,
        cpu: Cpu,
        (x, rows): (XRows<'_>, usize),
        (source, depth): ((&[u8], usize, usize), usize),
        ahead: Ahead,
        out: &Sums<'_>,
    ) -> bool {
        let Some(weights) = Rows::new(self, source, depth >> self.block_len().trailing_zeros())
        else {
            return false;
        };
        let operands = &Operands { x, rows, weights, ahead, out };
        with_simd!(s = cpu.for_direct_tiles() => multiply(s, operands))
    }
}

fn multiply<S: Simd>(s: S, operands: &Operands<'_>) -> bool {
    if const { !S::HAS_DIRECT_TILES } {
        return false;
    }
    let block_type = operands.weights.block_type;
    macro_rules! multiply {
        ($rows:expr, $index:ident, $decode:ident) => {
            s.enter(always_inline!(|| {
                multiply_panel::<S, $index, $rows>(
                    s,
                    operands,
                    always_inline!(|decoder| $decode(decoder)),
                )
            }))
        };
    }
    // With AVX-512, Q8_0 comes from memory faster in the taller tile, whose loads are further apart.
    let is_paced = S::SCOUTS && block_type == BlockType::Q8_0;
    match operands.rows {
        1 if !is_paced => {
            with_decoder!(TYPE, decode = block_type, all => multiply!(1, TYPE, decode))
        }
        _ => with_decoder!(TYPE, decode = block_type, [
            Q4_0 q4_0, Q5_0 q5_0, Q8_0 q8_0, Q4_K q4_k, Q5_K q5_k, Q6_K q6_k, MXFP4 mxfp4
        ] => multiply!(MAX_DIRECT_ROWS, TYPE, decode), else return false),
    }
    true
}

/// `TYPE` and `decode` are for the weights' type.
#[inline(always)]
fn multiply_panel<S: Simd, const TYPE: usize, const R: usize>(
    s: S,
    &Operands { x, rows, weights, mut ahead, out }: &Operands<'_>,
    decode: impl Fn(&mut Decoder<'_, S, DirectTile<'_, S, Typed<TYPE>, R>, TYPE>) + Copy,
) {
    let room = &mut SubScaleRoom::default();
    for part in 0..LANES / S::DIRECT_LANES {
        let (column, tile) =
            (part * S::DIRECT_LANES, DirectTile::new(s, weights.blocks, (x, rows), room));
        // SAFETY: it is the rows' type, enough of them are left, and the tile is for their blocks.
        let mut decoder = unsafe { Decoder::new(s, weights.skip(column), true, ahead, tile) };
        let mut has_more = true;
        while has_more {
            has_more = decoder.run(SPAN / Typed::<TYPE>::LEN, decode);
            decoder.sink.end_span();
        }
        decoder.sink.store(out, rows, column);
        ahead = decoder.ahead;
    }
}
