//! Making one span of a panel from ggml's blocks.

use bytemuck::cast_slice_mut;
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::{Codes, MAX_SMALL_SCALES, TRANSPOSED_BYTES, pack_codes, pack_e4m3};
use spinpark_kernels::line::{LANES, Line, SPAN};
use spinpark_kernels::tile::{Block, Sink};
use spinpark_kernels::unroll::always_inline;

use super::block_type::BlockType;
use super::decoders::with_decoder;
use super::reader::{Decoder, Rows, Typed};
use crate::weights::panels::Geometry;

/// No decoder reads further from its block.
const MARGIN: usize = TRANSPOSED_BYTES;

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
        if self == Self::F8_E4M3 {
            return pack_e4m3(
                geometry.cpu,
                (&bytes[start..], stride),
                (columns, depth),
                ahead,
                out,
            );
        }
        let blocks = depth >> self.block_len().trailing_zeros();
        let whole = (columns == LANES).then(|| Rows::new(self, (bytes, start, stride), blocks));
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
        let (mut copy, len) =
            ([0; LANES * MAX_SPAN_BYTES + 2 * MARGIN], blocks * self.block_bytes());
        for (row, copy) in copy[MARGIN..].chunks_exact_mut(len).take(columns).enumerate() {
            copy.copy_from_slice(&bytes[row * stride..][..len]);
        }
        let rows = Rows::new(self, (&copy, MARGIN, len), blocks).expect("the copy has margins");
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
        return decode(cpu, rows, true, ahead, Decoded { floats, small_scales, codes });
    }
    let (mut scale_quads, mut quads) =
        ([Line::default(); MAX_SMALL_SCALES / 4], [Line::default(); SPAN / 4]);
    decode(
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

/// Where the blocks' parts go.
struct Decoded<'a> {
    floats: &'a mut [Line],
    small_scales: &'a mut [Line],
    codes: &'a mut [Line],
}

#[inline(never)]
fn decode(cpu: Cpu, rows: Rows<'_>, looks_up: bool, ahead: &mut Ahead, out: Decoded<'_>) {
    with_decoder!(TYPE, decode = rows.block_type, all => vectorised!(s = cpu => {
        let Decoded { floats, small_scales, codes } = out;
        let (floats, codes) = (cast_slice_mut(floats).as_chunks_mut().0, &mut codes[..rows.blocks * Typed::<TYPE>::LEN / 4]);
        let writer = Writer::<_, TYPE> { s, block: 0, floats, small_scales, codes };
        // SAFETY: it is the rows' type, and there is room for their codes.
        let mut decoder = unsafe { Decoder::new(s, rows, looks_up, *ahead, writer) };
        decoder.run(rows.blocks, always_inline!(|decoder| decode(decoder)));
        *ahead = decoder.ahead;
    }))
}

struct Writer<'a, S, const TYPE: usize> {
    s: S,
    block: usize,
    floats: &'a mut [[u16; LANES]],
    small_scales: &'a mut [Line],
    codes: &'a mut [Line],
}

impl<S: Simd, const TYPE: usize> Sink<S> for Writer<'_, S, TYPE> {
    #[inline(always)]
    fn float(&mut self, index: usize, words: S::I32, half: usize) {
        let count = const { 1 + Typed::<TYPE>::CODING.scaling.layout().biased as usize };
        self.floats[self.block * count + index] = self.s.split_halves(words)[half];
    }

    /// Four blocks fill a quad.
    #[inline(always)]
    fn power(&mut self, byte: S::I32) {
        let (s, quad, place) =
            (self.s, &mut self.small_scales[self.block / 4], self.block as u32 % 4);
        let earlier = if place == 0 { s.splat_word(0) } else { s.words(quad) };
        *quad = s.line(s.or(earlier, s.shift_left(byte, 8 * place)));
    }

    #[inline(always)]
    fn scales(&mut self, quad: usize, scales: S::I32) {
        let quads = const { Typed::<TYPE>::CODING.scaling.layout().lines(Typed::<TYPE>::LEN) / 4 };
        self.small_scales[self.block * quads + quad] = self.s.line(scales);
    }

    #[inline(always)]
    unsafe fn codes(&mut self, quad: usize, codes: S::I32) {
        // SAFETY: as the caller promises.
        unsafe {
            *self.codes.get_unchecked_mut(self.block * Typed::<TYPE>::LEN / 4 + quad) =
                self.s.line(codes)
        };
    }

    #[inline(always)]
    unsafe fn end_block(&mut self) {
        self.block += 1;
    }
}
