//! Scales of a byte or less. They are decoded to f32 once for each span, and tiles read those.
//!
//! They lie as codes do, in the order of [`ScaleLayout`]: a group's scale, then its bias if any.

use super::codes::{Bits, CodeLayout, WideBytes};
use super::scales::ScaleLayout;
use crate::element::Dtype;
use crate::isa::Simd;
use crate::line::{Line, SPAN, Strided};
use crate::unroll::{always_inline, unroll};

/// In one column of a span.
pub const MAX_SMALL_SCALES: usize = 2 * SPAN / 16;

/// How many k share the factors of [`SmallScales::Multiples`].
const SUPER_GROUP: usize = 256;

/// Scales of an even number of bits fill whole lines so many at a time.
const RUN: usize = 16;

const BIASED_SIXES: SmallScales =
    SmallScales::Multiples { group: 32, biased: true, bits: 6, zero: 0 };
const SIGNED_BYTES: SmallScales =
    SmallScales::Multiples { group: 16, biased: false, bits: 8, zero: 128 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SmallScales {
    /// `factor · (code − zero)`. The codes have 4, 6 or 8 bits. Before them come the factors in f16:
    /// one for the scales of 256 k, and one for their biases. With biases, `zero` is 0.
    Multiples { group: usize, biased: bool, bits: usize, zero: u8 },
    /// `2^(byte − 128)`.
    Powers { group: usize },
}

impl SmallScales {
    /// What they are decoded to.
    #[inline(always)]
    pub const fn decoded(self) -> ScaleLayout {
        match self {
            Self::Multiples { group, biased, .. } => {
                ScaleLayout { dtype: Dtype::F32, biased, group }
            }
            Self::Powers { group } => ScaleLayout { dtype: Dtype::F32, biased: false, group },
        }
    }

    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Multiples { bits, .. } => bits,
            Self::Powers { .. } => 8,
        }
    }

    #[inline(always)]
    const fn factors(self) -> ScaleLayout {
        ScaleLayout { dtype: Dtype::F16, group: SUPER_GROUP, ..self.decoded() }
    }

    /// The lines that the factors of `depth` values of k take, and then the codes.
    #[inline(always)]
    pub const fn lines(self, depth: usize) -> (usize, usize) {
        let count = self.decoded().lines(depth);
        match self {
            Self::Multiples { bits, .. } => {
                (self.factors().lines(depth), count.div_ceil(RUN) * bits / 2)
            }
            Self::Powers { .. } => (0, count.div_ceil(4)),
        }
    }

    /// Decodes the scales of `depth` values of k, in each of `panels`.
    #[inline(never)]
    pub fn decode<'a, S: Simd>(
        self,
        s: S,
        headers: &Strided<'_, Line>,
        panels: usize,
        depth: usize,
        out: &'a mut [Line],
    ) -> Strided<'a, Line> {
        macro_rules! decode {
            ($scales:expr, $codes:ty) => {
                s.enter(always_inline!(move || {
                    $scales.decode_panels::<S, $codes>(s, headers, panels, depth, out)
                }))
            };
        }
        match self {
            // One row is short of instruction slots, so the commonest get loops that know them.
            BIASED_SIXES => decode!(BIASED_SIXES, Bits<6>),
            SIGNED_BYTES => decode!(SIGNED_BYTES, WideBytes),
            Self::Multiples { bits: 4, .. } => decode!(self, Bits<4>),
            Self::Multiples { bits: 6, .. } => decode!(self, Bits<6>),
            _ => decode!(self, WideBytes),
        }
    }

    #[inline(always)]
    fn decode_panels<'a, S: Simd, C: CodeLayout>(
        self,
        s: S,
        headers: &Strided<'_, Line>,
        panels: usize,
        depth: usize,
        out: &'a mut [Line],
    ) -> Strided<'a, Line> {
        let ((factor_lines, code_lines), stride) =
            (self.lines(depth), self.decoded().lines(depth).next_multiple_of(RUN));
        for panel in 0..panels {
            let (factors, codes) =
                headers.run(panel)[..factor_lines + code_lines].split_at(factor_lines);
            let out = &mut out[panel * stride..][..stride];
            match self {
                Self::Multiples { zero, .. } => {
                    self.multiples::<_, C>(s, factors, codes, zero, out)
                }
                Self::Powers { .. } if const { C::BITS == 8 } => powers(s, codes, out),
                Self::Powers { .. } => unreachable!("powers are bytes"),
            }
        }
        Strided { data: out, stride }
    }

    #[inline(always)]
    fn multiples<S: Simd, C: CodeLayout>(
        self,
        s: S,
        factors: &[Line],
        codes: &[Line],
        zero: u8,
        out: &mut [Line],
    ) {
        let (layout, shift) = (self.factors(), self.decoded().lines(SUPER_GROUP).trailing_zeros());
        let runs = codes.chunks_exact(C::LINES).zip(out.as_chunks_mut::<RUN>().0);
        for (run, (lines, out)) in runs.enumerate() {
            unroll!(half in 2 => {
                let offset = ((RUN * run + RUN / 2 * half) >> shift) * layout.group_bytes();
                assert!(offset + layout.group_bytes() <= size_of_val(factors));
                let group = factors.as_ptr().cast::<u8>().wrapping_add(offset);
                // SAFETY: as just checked.
                let factors = unsafe {
                    [layout.read(s, group, 0), layout.read(s, group, layout.biased.into())]
                };
                let start = s.mul(factors[0], s.splat(-f32::from(zero)));
                unroll!(index in 2 => {
                    let quad = 2 * half + index;
                    // SAFETY: `lines` has the layout's length.
                    let bytes = s.pin(unsafe { C::read(s, lines.as_ptr(), quad, &[0; 16]) });
                    unroll!(byte in 4 => {
                        let code = s.to_float(s.field(bytes, 8 * byte as u32, 8));
                        out[4 * quad + byte] = s.to_line(s.mul_add(factors[byte % 2], code, start));
                    });
                });
            });
        }
    }
}

#[inline(always)]
fn powers<S: Simd>(s: S, codes: &[Line], out: &mut [Line]) {
    const EXPONENT: u32 = 23;
    for (line, out) in codes.iter().zip(out.as_chunks_mut::<4>().0) {
        unroll!(byte in 4 => {
            let code = s.field(s.flip_wide(s.words(line)), 8 * byte as u32, 8);
            let normal = s.shift_left(s.add_words(code, s.splat_word(u32::MAX)), EXPONENT);
            let subnormal = s.shift_left(s.add_words(code, s.splat_word(1)), EXPONENT - 2);
            let (subnormal, normal) = (s.as_float(subnormal), s.as_float(normal));
            out[byte] = s.to_line(s.if_less(s.to_float(code), s.splat(2.0), subnormal, normal));
        });
    }
}
