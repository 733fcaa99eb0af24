//! Making one span of a panel from ggml's blocks: what surrounds the [`decoders`].

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{Codes, MAX_SMALL_SCALES, TRANSPOSED_BYTES, pack_codes};
use spinpark_kernels::line::{LANES, Line, SPAN};

use super::block_type::BlockType;
use super::decoders::{self, Decoded, MARGIN_BEFORE, Rows};
use crate::weights::panels::Geometry;

/// A row's span in Q8_0, the largest type.
const MAX_SPAN_BYTES: usize = SPAN / 32 * 34;

impl BlockType {
    /// Fills `out` from `depth` weights in each of `columns` rows, which are `stride` apart from
    /// `start` on. The geometry has this type's coding, or the same in bytes.
    pub(crate) fn pack_span(
        self,
        geometry: &Geometry,
        (bytes, start, stride): (&[u8], usize, usize),
        (columns, depth): (usize, usize),
        ahead: &mut Ahead,
        out: &mut [Line],
    ) {
        let blocks = depth >> self.block_len().trailing_zeros();
        let whole = (columns == LANES).then(|| Rows::new(self, bytes, start, stride, blocks));
        match whole.flatten() {
            Some(rows) => pack(geometry, rows, depth, ahead, out),
            None => {
                self.pack_copy(geometry, (&bytes[start..], stride), (columns, depth), ahead, out)
            }
        }
    }

    /// For the ends of the slice, which decoders would read past, and for a panel that lacks rows.
    #[cold]
    #[inline(never)]
    fn pack_copy(
        self,
        geometry: &Geometry,
        (bytes, stride): (&[u8], usize),
        (columns, depth): (usize, usize),
        ahead: &mut Ahead,
        out: &mut [Line],
    ) {
        let blocks = depth / self.block_len();
        let (mut copy, len) = (
            [0; MARGIN_BEFORE + LANES * MAX_SPAN_BYTES + TRANSPOSED_BYTES],
            blocks * self.block_bytes(),
        );
        for (row, copy) in copy[MARGIN_BEFORE..].chunks_exact_mut(len).take(columns).enumerate() {
            copy.copy_from_slice(&bytes[row * stride..][..len]);
        }
        let rows =
            Rows::new(self, &copy, MARGIN_BEFORE, len, blocks).expect("the copy has margins");
        pack(geometry, rows, depth, ahead, out);
    }
}

#[inline(always)]
fn pack(geometry: &Geometry, rows: Rows<'_>, depth: usize, ahead: &mut Ahead, out: &mut [Line]) {
    let &Geometry { cpu, encoding: ref encoding @ Encoding::Coded(ref coding), .. } = geometry
    else {
        unreachable!("blocks have codes")
    };
    let (header, codes) = out.split_at_mut(encoding.span_lines(depth).0);
    let small = encoding.small_scales();
    let (floats, small_scales) =
        header.split_at_mut(small.map_or(header.len(), |small| small.lines(depth).0));
    if coding.codes.bits() == 8 {
        return decoders::decode(cpu, rows, true, ahead, Decoded { floats, small_scales, codes });
    }
    let (mut scale_quads, mut quads) =
        ([Line::default(); MAX_SMALL_SCALES / 4], [Line::default(); SPAN / 4]);
    decoders::decode(
        cpu,
        rows,
        false,
        ahead,
        Decoded { floats, small_scales: &mut scale_quads, codes: &mut quads },
    );
    pack_codes(cpu, coding.codes, &quads, &mut codes[..coding.codes.lines(depth)]);
    match small.map(|small| small.bits()) {
        Some(8) => pack_codes(cpu, Codes::NarrowBytes, &scale_quads, small_scales),
        Some(bits) => pack_codes(cpu, Codes::Bits(bits), &scale_quads, small_scales),
        None => {}
    }
}
