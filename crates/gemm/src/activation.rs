//! Activation functions, built from exactly rounded operations so that every CPU agrees.

use spinpark_kernels::isa::Simd;
use spinpark_kernels::math::{exp, polynomial};

/// A function that [`Gemm::activation`](crate::Gemm::activation) applies to each output, after the
/// bias. A NaN stays a NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `v`.
    #[default]
    Identity,
    /// `max(v, 0)`.
    Relu,
    /// `v · (1 + erf(v / √2)) / 2`.
    Gelu,
    /// `v · (1 + tanh(√(2/π) · (v + 0.044715 · v³))) / 2`.
    GeluTanh,
    /// `v / (1 + exp(−v))`.
    Silu,
}

impl Activation {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, s: S, v: S::F32) -> S::F32 {
        match self {
            Self::Identity => v,
            Self::Relu => s.if_less(v, s.splat(0.0), s.splat(0.0), v),
            Self::Gelu => s.mul(v, normal_cdf(s, v)),
            Self::GeluTanh => {
                // (1 + tanh(u)) / 2 is 1 / (1 + exp(−2u)), which does not cancel for negative u.
                const LINEAR: f32 = -1.595_769_2;
                const CUBIC: f32 = -0.071_354_814;
                over_one_plus_exp(s, v, s.mul(v, polynomial(s, s.mul(v, v), [LINEAR, CUBIC])))
            }
            Self::Silu => over_one_plus_exp(s, v, s.sub(s.splat(0.0), v)),
        }
    }
}

#[inline(always)]
fn over_one_plus_exp<S: Simd>(s: S, v: S::F32, exponent: S::F32) -> S::F32 {
    s.div(v, s.add(s.splat(1.0), exp(s, exponent)))
}

/// `(1 + erf(v / √2)) / 2`, by way of the smaller tail so that it keeps its relative accuracy.
#[inline(always)]
fn normal_cdf<S: Simd>(s: S, v: S::F32) -> S::F32 {
    // The tail is `t · P(t) · exp(−v² / 2)` with `t = 1 / (1 + SLOPE · |v|)`. P is a minimax fit
    // over |v| ≤ 13.5, to a relative error of `5e-8 · (1 + v² / 2)`.
    const SLOPE: f32 = 0.28125;
    const P: [f32; 8] = [
        0.111_951_455,
        0.116_298_32,
        0.075_500_26,
        0.188_243_18,
        -0.162_078_47,
        0.319_042_44,
        -0.182_231_34,
        0.033_274_144,
    ];
    // Further out the tail would be subnormal, which some CPUs take a hundred cycles to make.
    const END: f32 = 12.75;
    let (one, end, size) = (s.splat(1.0), s.splat(END), s.abs(v));
    let near = s.min(end, size);
    let t = s.div(one, s.mul_add(near, s.splat(SLOPE), one));
    let bell = exp(s, s.mul(s.mul(near, s.splat(-0.5)), near));
    let tail = s.mul(s.mul(t, polynomial(s, t, P)), bell);
    let tail = s.if_less(end, size, s.splat(0.0), tail);
    s.if_less(v, s.splat(0.0), tail, s.sub(one, tail))
}
