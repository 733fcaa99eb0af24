//! Group-affine weights, `scale · code + bias`, with codes stored in 4 or 8 bits.
//!
//! A group's header is its scales and biases, in their own type, laid out as two dense k.

use half::{bf16, f16};

use super::codes::shifted_to;
use super::{Coded, Format, Packed, XBlock};
use crate::element::Dtype;
use crate::isa::Simd;
use crate::lines::Line;

#[derive(Clone, Copy, Debug)]
pub(crate) struct AffineFormat<const BITS: u32> {
    pub(crate) group: usize,
    pub(crate) scales: Dtype,
    /// The middle of the source's codes, which may be narrower than `BITS`.
    pub(crate) zero: u8,
}

#[derive(Clone, Copy)]
pub(crate) struct Group<V> {
    scale: V,
    bias: V,
    /// The weight that the code `zero` stands for.
    centre: V,
}

impl<const BITS: u32> Format for AffineFormat<BITS> {
    const PER_LINE: usize = 32 / BITS as usize;

    type Header<S: Simd> = Group<S::F32>;

    #[inline(always)]
    fn padding(self) -> usize {
        self.block()
    }

    #[inline(always)]
    fn group(self) -> usize {
        self.group
    }

    #[inline(always)]
    fn header_lines(self) -> usize {
        if self.scales == Dtype::F32 { 2 } else { 1 }
    }

    #[inline(always)]
    fn header<S: Simd>(self, s: S, lines: &[Line]) -> Group<S::F32> {
        let (scale, bias) = match self.scales {
            Dtype::F32 => (f32::unpack(s, &lines[0], 0), f32::unpack(s, &lines[1], 0)),
            Dtype::F16 => (f16::unpack(s, &lines[0], 0), f16::unpack(s, &lines[0], 1)),
            Dtype::Bf16 => (bf16::unpack(s, &lines[0], 0), bf16::unpack(s, &lines[0], 1)),
        };
        Group { scale, bias, centre: s.mul_add(scale, s.splat(self.zero.into()), bias) }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, group: Group<S::F32>, line: &Line, index: usize) -> S::F32 {
        let code = s.and(shifted_to::<S, BITS>(s, line, index), s.splat_word((1 << BITS) - 1));
        s.mul_add(group.scale, s.to_float(code), group.bias)
    }
}

impl<const BITS: u32> Coded for AffineFormat<BITS> {
    const ROW_SCALE: bool = false;
    /// Any smaller, and the multiplier `127 / range` could overflow.
    const SMALLEST_RANGE: f32 = 127.0 * f32::MIN_POSITIVE;

    #[inline(always)]
    fn zero(self) -> u8 {
        self.zero
    }

    #[inline(always)]
    fn block(self) -> usize {
        self.group.min(64)
    }

    #[inline(always)]
    fn fold<S: Simd>(s: S, group: Group<S::F32>, total: S::F32, dot: S::F32, x: XBlock) -> S::F32 {
        let total = s.mul_add(s.mul(group.scale, s.splat(x.scale)), dot, total);
        s.mul_add(group.centre, s.splat(x.sum), total)
    }
}
