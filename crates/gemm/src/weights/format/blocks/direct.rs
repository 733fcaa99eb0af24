//! Multiplying a few rows of `Int8` straight from a decoder's registers. Each type here costs build
//! time on every instruction set, so only the common ones are.

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::isa::{Cpu, Simd, with_simd};
use spinpark_kernels::layout::XRows;
use spinpark_kernels::line::SPAN;
use spinpark_kernels::tile::{DirectTile, MAX_DIRECT_ROWS, Sink, SubScaleRoom, Sums};
use spinpark_kernels::unroll::always_inline;

use super::block_type::{BlockType, Descriptor};
use super::decoders::with_decoder;
use super::reader::{Decoder, Rows};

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
        with_simd!(s = cpu => match rows {
            1 => multiply::<_, 1>(s, operands),
            _ => multiply::<_, MAX_DIRECT_ROWS>(s, operands),
        })
    }
}

fn multiply<S: Simd, const R: usize>(s: S, operands: &Operands<'_>) -> bool {
    if const { S::IS_PORTABLE } {
        return false;
    }
    with_decoder!(ABOUT, decode = operands.weights.block_type, [
        Q4_0 q4_0, Q5_0 q5_0, Q8_0 q8_0, Q4_K q4_k, Q5_K q5_k, Q6_K q6_k, MXFP4 mxfp4
    ] => s.enter(always_inline!(|| {
        let (&Operands { x, rows, weights, ahead, out }, room) = (operands, &mut SubScaleRoom::default());
        let tile = DirectTile::<S, R>::new(s, ABOUT.coding(), (weights.blocks, ABOUT.len), (x, rows), room);
        // SAFETY: it is the rows' type, and the tile is for their blocks.
        let mut decoder = unsafe { Decoder::new(s, ABOUT, weights, true, ahead, tile) };
        loop {
            let has_more = decoder.run(SPAN / ABOUT.len, always_inline!(|decoder| decode(decoder)));
            decoder.sink.end_span();
            if !has_more {
                break decoder.sink.store(out, rows);
            }
        }
    })), else return false);
    true
}
