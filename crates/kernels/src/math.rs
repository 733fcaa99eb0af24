//! Functions of vectors, built from exactly rounded operations so that every CPU agrees.

use std::f32::consts::{LN_2, LOG2_E};

use crate::isa::{Simd, WHOLE};
use crate::line::Line;

/// Adding this rounds to a whole number, and leaves it in the low bits as an f32 exponent.
const TO_EXPONENT: f32 = WHOLE + 127.0;

/// A minimax fit of `2ᶠ` for `|f| ≤ ½`, to a relative error of 1.1e-7.
const EXP2: [f32; 6] =
    [1.0, LN_2 - 1.8e-7, 0.240_222_42, 0.055_507_336, 0.009_671_513, 0.001_326_472_7];

/// The coefficients of `factor · p(unit · v)`.
const fn rescaled<const N: usize>(mut p: [f32; N], mut factor: f64, unit: f64) -> [f32; N] {
    let mut power = 0;
    while power < N {
        p[power] = (p[power] as f64 * factor) as f32;
        (factor, power) = (factor * unit, power + 1);
    }
    p
}

#[inline(always)]
pub fn load<S: Simd>(s: S, line: &Line) -> S::F32 {
    s.as_float(s.words(line))
}

/// `exp(v)` for `v` of at most 0, for a softmax, as `2ⁿ · 2ᶠ` with `|f| ≤ ½`. From about −60 down
/// it gives 0, so that products with the result are not subnormal.
#[inline(always)]
pub fn falling_exp<S: Simd>(s: S, v: S::F32) -> S::F32 {
    // The polynomial is scaled by 2⁴⁰ and the power by 2⁻⁴⁰. At the lower clamp the power's
    // exponent field is then 0, so the result is 0 without a comparison.
    const MOVED: u32 = 40;
    const SCALED: [f32; 6] = rescaled(EXP2, (1u64 << MOVED) as f64, 1.0);
    let (v, log2_e, rounding) =
        (s.max(s.splat(-60.25), v), s.splat(LOG2_E), s.splat(TO_EXPONENT - MOVED as f32));
    let exponent = s.mul_add(v, log2_e, rounding);
    let f = s.mul_add(v, log2_e, s.sub(rounding, exponent));
    let power = s.as_float(s.shift_left(s.as_words(exponent), 23));
    s.mul(polynomial(s, f, SCALED), power)
}

/// `2²⁵ · exp(v)`, for `v` of at most 0. The factor keeps the result normal for as long as `exp(v)`
/// is not 0 in f32, which is down to about −104. Below that the result is 0.
#[inline(always)]
pub fn raised_exp<S: Simd>(s: S, v: S::F32) -> S::F32 {
    const TWICE: [f32; 6] = rescaled(EXP2, 2.0, std::f64::consts::LOG2_E);
    let (v, rounding) = (s.max(s.splat(-104.6), v), s.splat(TO_EXPONENT + 24.0));
    let exponent = s.mul_add(v, s.splat(LOG2_E), rounding);
    // Reduces `v` by multiples of ln 2. In f32 that constant is five times as accurate as log₂ e,
    // which matters for a large `|v|`.
    let r = s.mul_add(s.sub(rounding, exponent), s.splat(LN_2), v);
    s.mul(polynomial(s, r, TWICE), s.as_float(s.shift_left(s.as_words(exponent), 23)))
}

#[inline(always)]
pub fn tanh<S: Simd>(s: S, v: S::F32) -> S::F32 {
    // Near 0 the quotient cancels, and the series takes over.
    const SERIES: [f32; 5] = [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0];
    let one = s.splat(1.0);
    let quotient = s.sub(one, s.div(s.splat(2.0), s.add(exp(s, s.add(v, v)), one)));
    s.if_less(s.abs(v), s.splat(0.3), s.mul(v, polynomial(s, s.mul(v, v), SERIES)), quotient)
}

/// `2ⁿ · exp(r)` with `|r| ≤ ln 2 / 2`. It is infinite above about 88.4, and stops falling at −87,
/// short of the subnormals.
#[inline(always)]
pub fn exp<S: Simd>(s: S, v: S::F32) -> S::F32 {
    // ln 2 in two parts, the first so short that n times it is exact.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    // A minimax fit, to a relative error of 3e-9.
    const P: [f32; 7] =
        [1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_718, 0.001_381_461_2];
    let v = s.min(s.splat(89.0), s.max(s.splat(-87.0), v));
    let exponent = s.mul_add(v, s.splat(LOG2_E), s.splat(TO_EXPONENT));
    let minus_n = s.sub(s.splat(TO_EXPONENT), exponent);
    let r =
        s.mul_add(minus_n, s.splat(LN_2_PARTS[1]), s.mul_add(minus_n, s.splat(LN_2_PARTS[0]), v));
    s.mul(polynomial(s, r, P), s.as_float(s.shift_left(s.as_words(exponent), 23)))
}

/// The coefficients are in order of rising power.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(s: S, v: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = s.splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = s.mul_add(sum, v, s.splat(coefficients[power]));
    }
    sum
}
