//! Scales of a byte or less. They are decoded once for each span, and tiles read the result.
//!
//! They lie as codes do, four groups to a quad. Where there are biases, each quad of scales is
//! followed by the quad of those groups' biases.

use super::codes::{Bits, CodeLayout, NarrowBytes};
use super::scales::ScaleLayout;
use crate::element::Dtype;
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{Line, SPAN, Strided};
use crate::unroll::{reused, unroll};

/// The most lines that one panel's span is decoded to.
pub const MAX_SMALL_SCALES: usize = 2 * SPAN / 16;

/// How many k share the factors of [`SubScales`].
pub const SUPER_BLOCK: usize = 256;

/// The fewest k that one dot product takes.
pub const MIN_SUB_BLOCK: usize = 16;

/// This many scales of 4, 6 or 8 bits fill a whole number of lines.
const RUN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SmallScales {
    Multiples(SubScales),
    /// `2^(byte − 128)`.
    Powers {
        group: usize,
    },
    /// Half of a float with four bits of exponent and three of fraction, as NVFP4 has them.
    E4M3 {
        group: usize,
    },
}

/// Each group's scale is `factor / 2^shift · (code − zero)`. A span's codes follow its factors, which are in
/// f16: one for the scales of a super-block, and one for its biases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubScales {
    /// 16 or 32.
    pub group: usize,
    /// With biases, `zero` is 0.
    pub biased: bool,
    /// 4, 6 or 8.
    pub bits: usize,
    pub zero: u8,
    pub shift: u8,
}

/// What a tile needs its scales to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScaleForm {
    /// As [`SmallScales::decoded`] says.
    Floats,
    /// For each super-block: the two factors in f32, each group's [`Simd::sub_scale`], and the
    /// biases' codes as [`Simd::pairs`]. Of each four groups, the first pairs with the third.
    Integers { in_halves: bool },
}

impl SubScales {
    #[inline(always)]
    pub const fn groups(self) -> usize {
        SUPER_BLOCK >> self.group.trailing_zeros()
    }

    /// What the stored factor of the scales is multiplied by.
    #[inline(always)]
    pub const fn unit(self) -> f32 {
        f32::from_bits((127 - self.shift as u32) << 23)
    }

    /// How many pairs a super-block's biases make.
    #[inline(always)]
    pub const fn pairs(self) -> usize {
        if self.biased { self.groups() / 2 } else { 0 }
    }

    /// The lines that a super-block's scales take in [`ScaleForm::Integers`].
    #[inline(always)]
    pub const fn integer_lines(self) -> usize {
        2 + self.groups() + self.pairs()
    }

    #[inline(always)]
    const fn factors(self) -> ScaleLayout {
        ScaleLayout { dtype: Dtype::F16, biased: self.biased, group: SUPER_BLOCK }
    }
}

impl SmallScales {
    /// The scales' layout once they are decoded to floats.
    #[inline(always)]
    pub const fn decoded(self) -> ScaleLayout {
        match self {
            Self::Multiples(SubScales { group, biased, .. }) => {
                ScaleLayout { dtype: Dtype::F32, biased, group }
            }
            Self::Powers { group } | Self::E4M3 { group } => {
                ScaleLayout { dtype: Dtype::F32, biased: false, group }
            }
        }
    }

    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Multiples(scales) => scales.bits,
            Self::Powers { .. } | Self::E4M3 { .. } => 8,
        }
    }

    /// The same in a byte each.
    pub const fn in_bytes(self) -> Self {
        match self {
            Self::Multiples(scales) => Self::Multiples(SubScales { bits: 8, ..scales }),
            bytes => bytes,
        }
    }

    /// The lines that the factors of `depth` values of k take, and then the codes.
    #[inline(always)]
    pub const fn lines(self, depth: usize) -> (usize, usize) {
        let count = self.decoded().lines(depth);
        match self {
            Self::Multiples(scales) => {
                (scales.factors().lines(depth), count.div_ceil(RUN) * scales.bits / 2)
            }
            Self::Powers { .. } | Self::E4M3 { .. } => (0, count.div_ceil(4)),
        }
    }

    /// Decodes the scales of `depth` values of k, in each of `panels`.
    #[inline(never)]
    pub fn decode<'a>(
        &self,
        cpu: Cpu,
        form: ScaleForm,
        (headers, panels): (Strided<'_, Line>, usize),
        depth: usize,
        out: &'a mut [Line],
    ) -> Strided<'a, Line> {
        // A stream does this for each span of one panel, so whatever can be is a constant.
        macro_rules! each_panel {
            ($small:expr, $stride:expr, $decode:expr $(, $scales:expr)?) => {{
                let (Strided { data, stride }, out) = (headers, &mut *out);
                vectorised!(s = cpu => for panel in 0..panels {
                    let (factor_lines, code_lines) = $small.lines(depth);
                    let header = data[panel * stride..][..factor_lines + code_lines].split_at(factor_lines);
                    $decode(s, $($scales,)? header, &mut out[panel * $stride..][..$stride]);
                });
                $stride
            }};
        }
        macro_rules! floats {
            ($($arguments:tt)*) => {{
                let stride = self.decoded().lines(depth).next_multiple_of(RUN);
                each_panel!(self, stride, $($arguments)*)
            }};
        }
        macro_rules! multiples {
            ($given:ident, $codes:ty, $biased:literal, [$($group:literal)*]) => {
                match (form, $given.group) {
                    (ScaleForm::Floats, _) => floats!(to_floats::<_, $codes, $biased>, *$given),
                    $((ScaleForm::Integers { in_halves }, $group) => {
                        const KNOWN: SubScales = SubScales { group: $group, biased: $biased, bits: <$codes>::BITS, zero: 0, shift: 0 };
                        let stride = depth / SUPER_BLOCK * KNOWN.integer_lines();
                        match in_halves {
                            true => each_panel!(Self::Multiples(KNOWN), stride, to_integers::<_, $codes, $group, $biased, true>, $given),
                            false => each_panel!(Self::Multiples(KNOWN), stride, to_integers::<_, $codes, $group, $biased, false>, $given),
                        }
                    })*
                    _ => unreachable!("no format has such groups"),
                }
            };
        }
        let stride = match self {
            Self::Multiples(scales) => match (scales.bits, scales.biased) {
                (4, true) => multiples!(scales, Bits<4>, true, [16]),
                (6, true) => multiples!(scales, Bits<6>, true, [32]),
                (6, false) => multiples!(scales, Bits<6>, false, [16 32]),
                (8, true) => multiples!(scales, NarrowBytes, true, [16 32]),
                (8, false) => multiples!(scales, NarrowBytes, false, [16 32]),
                _ => unreachable!("no format has such scales"),
            },
            Self::Powers { .. } => floats!(bytes_to_floats::<_, true>),
            Self::E4M3 { .. } => floats!(bytes_to_floats::<_, false>),
        };
        Strided { data: out, stride }
    }
}

/// A span's factors, and its codes.
type Header<'a> = (&'a [Line], &'a [Line]);

/// A super-block's factor for its scales, and for its biases if it has any.
#[inline(always)]
fn read_factors<S: Simd>(s: S, scales: SubScales, factors: &[Line], block: usize) -> [S::F32; 2] {
    let halves = <half::f16 as crate::element::Float>::in_lines(factors).as_chunks().0;
    let first = block << u32::from(scales.biased);
    let factor = s.mul(s.widen_f16(&halves[first]), s.splat(scales.unit()));
    [factor, if scales.biased { s.widen_f16(&halves[first + 1]) } else { factor }]
}

#[inline(always)]
fn to_floats<S: Simd, C: CodeLayout, const BIASED: bool>(
    s: S,
    scales: SubScales,
    (factors, codes): Header<'_>,
    out: &mut [Line],
) {
    let shift = scales.groups().trailing_zeros() + u32::from(BIASED);
    let runs = codes.chunks_exact(C::LINES).zip(out.as_chunks_mut::<RUN>().0);
    for (run, (lines, out)) in runs.enumerate() {
        unroll!(half in 2 => {
            let factors = read_factors(s, SubScales { biased: BIASED, ..scales }, factors, (RUN * run + RUN / 2 * half) >> shift);
            let start = s.mul(factors[0], s.splat(-f32::from(scales.zero)));
            unroll!(quad in 2 => {
                // SAFETY: `lines` has the layout's length.
                let bytes = s.pin(unsafe { C::read(s, lines.as_ptr(), 2 * half + quad, &[0; 16]) });
                unroll!(on S: byte in 4 => {
                    let code = s.to_float(s.field(bytes, 8 * byte as u32, 8));
                    let place = if BIASED { 2 * byte + quad } else { 4 * quad + byte };
                    out[8 * half + place] = s.to_line(s.mul_add(factors[quad], code, start));
                });
            });
        });
    }
}

#[inline(always)]
fn to_integers<
    S: Simd,
    C: CodeLayout,
    const GROUP: usize,
    const BIASED: bool,
    const IN_HALVES: bool,
>(
    s: S,
    &SubScales { zero, shift, .. }: &SubScales,
    (factors, codes): Header<'_>,
    out: &mut [Line],
) {
    let scales = SubScales { group: GROUP, biased: BIASED, bits: C::BITS, zero, shift };
    let (groups, step) = (SUPER_BLOCK / GROUP, if BIASED { 4 } else { 8 });
    for (block, out) in out.chunks_exact_mut(scales.integer_lines()).enumerate() {
        let factors = read_factors(s, scales, factors, block);
        (out[0], out[1]) = (s.to_line(factors[0]), s.to_line(factors[1]));
        let (out, pairs) = out[2..].split_at_mut(groups);
        // Two quads at a time, which are half of a layout's lines.
        for index in 0..groups / step {
            let (half, group) = (block * groups / step + index, index * step);
            let lines = codes[half / 2 * C::LINES..][..C::LINES].as_ptr();
            // SAFETY: `lines` has the layout's length.
            let [first, second] = unsafe {
                if half % 2 == 0 {
                    [C::read(s, lines, 0, &[0; 16]), C::read(s, lines, 1, &[0; 16])]
                } else {
                    [C::read(s, lines, 2, &[0; 16]), C::read(s, lines, 3, &[0; 16])]
                }
            };
            write_four::<S, IN_HALVES>(s, first, zero, &mut out[group..]);
            if BIASED {
                unroll!(pair in 2 => { pairs[group / 2 + pair] = s.line(bias_pair(s, second, pair)); });
            } else {
                write_four::<S, IN_HALVES>(s, second, zero, &mut out[group + 4..]);
            }
        }
    }
}

#[inline(always)]
fn write_four<S: Simd, const IN_HALVES: bool>(s: S, quad: S::I32, zero: u8, out: &mut [Line]) {
    let out = &mut out[..4];
    reused!(s => unroll!(byte in 4 => { out[byte] = s.line(s.sub_scale::<IN_HALVES>(quad, byte as u32, zero)); }))
}

#[inline(always)]
fn bytes_to_floats<S: Simd, const POWERS: bool>(s: S, (_, codes): Header<'_>, out: &mut [Line]) {
    for (line, out) in codes.iter().zip(out.as_chunks_mut::<4>().0) {
        unroll!(on S: byte in 4 => {
            let code = s.field(s.words(line), 8 * byte as u32, 8);
            out[byte] = s.to_line(if const { POWERS } { power_of_two(s, code) } else { half_of_e4m3(s, code) });
        });
    }
}

/// What a byte of [`SmallScales::E4M3`] stands for. Its top bit is ignored.
#[inline(always)]
pub fn half_of_e4m3<S: Simd>(s: S, code: S::I32) -> S::F32 {
    const BIAS: u32 = (127 - 8) << 23;
    let normal = s.as_float(s.add_words(s.shift_left(s.field(code, 0, 7), 20), s.splat_word(BIAS)));
    // An exponent of 0 has no leading one. This line through such values is above all the others.
    s.min(normal, s.mul_add(normal, s.splat(2.0), s.splat(-1.0 / 128.0)))
}

/// What a byte of [`SmallScales::Powers`] stands for.
#[inline(always)]
pub fn power_of_two<S: Simd>(s: S, code: S::I32) -> S::F32 {
    const EXPONENT: u32 = 23;
    let normal = s.shift_left(s.add_words(code, s.splat_word(u32::MAX)), EXPONENT);
    let subnormal = s.shift_left(s.add_words(code, s.splat_word(1)), EXPONENT - 2);
    s.if_less(s.to_float(code), s.splat(2.0), s.as_float(subnormal), s.as_float(normal))
}

/// The first or the second of the two [`Simd::pairs`] in a quad of biases.
#[inline(always)]
pub fn bias_pair<S: Simd>(s: S, quad: S::I32, pair: usize) -> S::I32 {
    s.pairs(s.and(s.shift_right(quad, 8 * pair as u32), s.splat_word(0x00ff_00ff)))
}
