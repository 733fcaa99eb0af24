//! Ternary weights, `scale · (code − 1)`, in 2 bits. No code is 3, and one scale serves a matrix.

use super::codes::shifted_to;
use super::{Coded, Format, XBlock};
use crate::isa::Simd;
use crate::lines::Line;

#[derive(Clone, Copy)]
pub(crate) struct TernaryFormat {
    scale: f32,
}

impl TernaryFormat {
    pub(crate) const UNIT: Self = Self { scale: 1.0 };
}

impl Format for TernaryFormat {
    const PER_LINE: usize = 16;

    /// The weight of each code.
    type Header<S: Simd> = [f32; 4];

    #[inline(always)]
    fn padding(self) -> usize {
        64
    }

    #[inline(always)]
    fn scaled(self, scale: f32) -> Self {
        Self { scale }
    }

    #[inline(always)]
    fn header<S: Simd>(self, _: S, _: &[Line]) -> [f32; 4] {
        [-self.scale, 0.0, self.scale, 0.0]
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, weights: [f32; 4], line: &Line, index: usize) -> S::F32 {
        s.look_up(shifted_to::<S, 2>(s, line, index), weights)
    }
}

impl Coded for TernaryFormat {
    const ROW_SCALE: bool = true;
    /// As BitNet b1.58 was trained.
    const SMALLEST_RANGE: f32 = 1e-5;

    #[inline(always)]
    fn zero(self) -> u8 {
        1
    }

    #[inline(always)]
    fn block(self) -> usize {
        // The most that 16-bit lanes can sum.
        256
    }

    /// The totals are whole numbers, so this is exact up to 2²⁴.
    #[inline(always)]
    fn fold<S: Simd>(s: S, _: [f32; 4], total: S::F32, dot: S::F32, _: XBlock) -> S::F32 {
        s.add(total, dot)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, s: S, total: S::F32, x: XBlock) -> S::F32 {
        s.mul(total, s.splat(self.scale * x.scale))
    }
}
