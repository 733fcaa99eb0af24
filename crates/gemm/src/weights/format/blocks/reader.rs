//! Reading the same block of 16 rows, within the slice that holds them.

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::encoding::{Coding, Scaling};
use spinpark_kernels::isa::Simd;
use spinpark_kernels::layout::{CodeLayout, Codes, Looked, TRANSPOSED_BYTES};
use spinpark_kernels::line::LANES;
use spinpark_kernels::tile::{Block, Sink};
use spinpark_kernels::unroll::{opaque, unroll};

use super::block_type::{BlockType, Descriptor};

/// So many quads share a step of prefetching.
const QUADS_PER_FETCH: usize = 8;

/// Some blocks in each of 16 rows, with their type's margins.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub(super) block_type: BlockType,
    bytes: &'a [u8],
    stride: usize,
    pub(super) blocks: usize,
}

impl<'a> Rows<'a> {
    /// `None` if `bytes` lacks those.
    #[inline(always)]
    pub(super) fn new(
        block_type: BlockType,
        (bytes, start, stride): (&'a [u8], usize, usize),
        blocks: usize,
    ) -> Option<Self> {
        let &Descriptor { bytes: size, margins: (before, after), .. } = block_type.descriptor();
        let end = start + (LANES - 1) * stride + blocks * size;
        Some(Self {
            block_type,
            bytes: bytes.get(start.checked_sub(before)?..end + after)?,
            stride,
            blocks,
        })
    }

    /// Without the first `count` rows.
    #[inline(always)]
    pub(super) fn skip(self, count: usize) -> Self {
        Self { bytes: &self.bytes[count * self.stride..], ..self }
    }
}

/// The type at this place in [`BlockType::ALL`], for code that is compiled for it alone.
pub(super) struct Typed<const TYPE: usize>;

impl<const TYPE: usize> Typed<TYPE> {
    const ABOUT: &Descriptor = BlockType::ALL[TYPE].descriptor();
}

impl<const TYPE: usize> Block for Typed<TYPE> {
    const CODING: &Coding = Self::ABOUT.coding();
    const LEN: usize = Self::ABOUT.len;
}

/// What a type's decoder works with.
pub(super) struct Decoder<'a, S, K, const TYPE: usize> {
    pub(super) s: S,
    pub(super) sink: K,
    pub(super) ahead: Ahead,
    rows: Rows<'a>,
    /// How many blocks are done.
    done: usize,
    table: [u8; 16],
}

impl<'a, S: Simd, K: Sink<S>, const TYPE: usize> Decoder<'a, S, K, TYPE> {
    const ABOUT: &'static Descriptor = Typed::<TYPE>::ABOUT;

    /// If it `looks_up`, codes that stand for a table's entries are replaced with those.
    ///
    /// # Safety
    /// `TYPE` is the rows' type. There is a row for each of the `sink`'s columns, and it was made for
    /// all of their blocks.
    #[inline(always)]
    pub(super) unsafe fn new(s: S, rows: Rows<'a>, looks_up: bool, ahead: Ahead, sink: K) -> Self {
        let table = match Self::ABOUT.coding().codes {
            codes if looks_up && codes.is_wide() => Looked::<true>::table(s, codes),
            codes if looks_up => *codes.table(),
            _ => *Codes::Bits(4).table(),
        };
        Self { s, sink, ahead, rows, done: 0, table }
    }

    /// Decodes up to `count` more blocks, and returns whether any are left.
    #[inline(always)]
    pub(super) fn run(&mut self, count: usize, decode: impl Fn(&mut Self) + Copy) -> bool {
        let end = opaque(self.rows.blocks.min(self.done + count));
        while self.done < end {
            decode(self);
            // SAFETY: the sink was made for this block.
            unsafe { self.sink.end_block() };
            self.done += 1;
        }
        self.done < self.rows.blocks
    }

    /// Eight words from the block's byte `start` on.
    #[inline(always)]
    pub(super) fn read(&self, start: isize) -> [S::I32; 8] {
        let (Rows { bytes, stride, .. }, size) = (self.rows, const { Self::ABOUT.bytes });
        let offset = const { Self::ABOUT.margins.0 }.wrapping_add_signed(start);
        assert!(
            offset
                <= size + const { Self::ABOUT.margins.0 + Self::ABOUT.margins.1 }
                    - TRANSPOSED_BYTES
        );
        // SAFETY: that is within the block and its margins, and decoders run only on blocks that exist.
        unsafe {
            let first = bytes.as_ptr().add(self.done * size + offset);
            match const { K::COLUMNS == LANES } {
                true => self.s.transpose(first, stride),
                false => self.s.transpose_direct(first, stride),
            }
        }
    }

    #[inline(always)]
    pub(super) fn write_codes(&mut self, quad: usize, codes: S::I32) {
        let bytes =
            const { K::COLUMNS * Self::ABOUT.bytes * QUADS_PER_FETCH / (Self::ABOUT.len / 4) };
        self.ahead.fetch_part(self.s, bytes, quad % QUADS_PER_FETCH);
        assert!(quad < const { Self::ABOUT.len / 4 });
        let bytes = if const { matches!(Self::ABOUT.coding().codes, Codes::Table(_)) } {
            self.s.look_up(codes, self.table)
        } else {
            codes
        };
        // SAFETY: as checked, and the sink was made for this block.
        unsafe { self.sink.codes(quad, bytes) };
    }

    /// A scale and a bias.
    #[inline(always)]
    pub(super) fn write_floats(&mut self, words: S::I32) {
        // Where biases are multiples of a factor, ggml subtracts them.
        let sign = if let Scaling::Small(_) = Self::ABOUT.coding().scaling { 1 << 31 } else { 0 };
        let words = self.s.xor(words, self.s.splat_word(sign));
        unroll!(half in 2 => { self.sink.float(half, words, half); });
    }
}
