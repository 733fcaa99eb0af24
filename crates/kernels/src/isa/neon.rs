//! 64-bit Arm, with or without the dot-product extension: a vector is four of the 32 registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use half::f16;

use super::simd::{PairSums, Simd, WHOLE, partwise};
use super::sixteen_rows::transpose_quarters;
use crate::line::{LANES, LINE_BYTES};
use crate::unroll::unroll;

type F32 = [float32x4_t; 4];
type I32 = [uint32x4_t; 4];

#[derive(Clone, Copy)]
pub struct Neon<const DOT: bool>(());

impl<const DOT: bool> Neon<DOT> {
    pub(super) fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon")
            && (!DOT || is_aarch64_feature_detected!("dotprod"));
        present.then_some(Self(()))
    }
}

/// Exists only if the CPU has i8mm.
#[derive(Clone, Copy)]
pub struct HasI8mm(());

impl HasI8mm {
    pub(super) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("i8mm").then_some(Self(()))
    }
}

// SAFETY: both types are four registers of 4 lanes.
unsafe impl<const DOT: bool> Simd for Neon<DOT> {
    type F32 = F32;
    type I32 = I32;
    type Base = Neon<false>;

    const VECTORS: usize = 8;
    /// Eight words of 16 rows would take every register.
    const DIRECT_LANES: usize = 4;
    const DOT_OFFSET: u32 = WHOLE.to_bits();

    unsafe fn assume() -> Self {
        Self(())
    }

    fn base(self) -> Self::Base {
        Neon(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        fn baseline<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves that the CPU has the feature.
        if DOT { unsafe { with_dot(body) } } else { baseline(body) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        prefetch::<0>(address);
    }

    /// Writes the offset into the instruction. The compiler cannot fold one into inline assembly,
    /// and would spend an addition on it.
    #[inline(always)]
    fn prefetch_after(self, address: *const u8, line: usize) {
        macro_rules! at_offsets {
            ($($line:literal)*) => {
                match line {
                    $($line => prefetch::<$line>(address),)*
                    _ => prefetch::<0>(address.wrapping_add(line * LINE_BYTES)),
                }
            };
        }
        at_offsets!(1 2 3 4 5 6 7 8)
    }

    #[inline(always)]
    fn pin_lower(self, [mut first, ..]: I32) -> I32 {
        // SAFETY: the assembly is a comment, and the token proves that the CPU has the instruction.
        unsafe {
            asm!("/* {0:v} */", inout(vreg) first, options(nostack, preserves_flags));
            [first, vdupq_n_u32(0), vdupq_n_u32(0), vdupq_n_u32(0)]
        }
    }

    #[inline(always)]
    unsafe fn transpose_direct(self, rows: *const u8, stride: usize) -> [I32; 8] {
        let mut words = [self.splat_word(0); 8];
        unroll!(row in 4 => {
            // SAFETY: as the caller promises.
            let halves = unsafe { rows.add(row * stride).cast::<[uint32x4_t; 2]>().read_unaligned() };
            [words[row][0], words[4 + row][0]] = halves;
        });
        transpose_quarters(self, words)
    }

    partwise! { "neon" [0 1 2 3]
    fn pin(sum: I32) -> I32 {
        let mut sum = sum;
        asm!("/* {0:v} */", inout(vreg) sum, options(nostack, preserves_flags));
        sum
    }
    fn add(a: F32, b: F32) -> F32 { vaddq_f32(a, b) }
    fn sub(a: F32, b: F32) -> F32 { vsubq_f32(a, b) }
    fn mul(a: F32, b: F32) -> F32 { vmulq_f32(a, b) }
    fn div(a: F32, b: F32) -> F32 { vdivq_f32(a, b) }
    fn mul_add(a: F32, b: F32, c: F32) -> F32 { vfmaq_f32(c, a, b) }
    fn if_less(a: F32, b: F32, yes: F32, no: F32) -> F32 { vbslq_f32(vcltq_f32(a, b), yes, no) }
    fn splat_word(; word: u32) -> I32 { vdupq_n_u32(word) }
    fn add_words(a: I32, b: I32) -> I32 { vaddq_u32(a, b) }
    fn mul_words(a: I32, b: I32) -> I32 { vmulq_u32(a, b) }
    fn xor(a: I32, b: I32) -> I32 { veorq_u32(a, b) }
    fn pairs(halves: I32) -> I32 { vreinterpretq_u32_u16(vcombine_u16(vmovn_u32(halves), vshrn_n_u32::<16>(halves))) }
    fn add_pairs(sum: I32, pairs: I32; x: u32) -> I32 {
        let (pairs, x) = (vreinterpretq_s16_u32(pairs), vreinterpret_s16_u32(vdup_n_u32(x)));
        let sum = vmlal_lane_s16::<0>(vreinterpretq_s32_u32(sum), vget_low_s16(pairs), x);
        vreinterpretq_u32_s32(vmlal_high_lane_s16::<1>(sum, pairs, x))
    }
    fn and(a: I32, b: I32) -> I32 { vandq_u32(a, b) }
    fn or(a: I32, b: I32) -> I32 { vorrq_u32(a, b) }
    fn shift_left(a: I32; bits: u32) -> I32 { vshlq_u32(a, vdupq_n_s32(bits as i32)) }
    fn shift_right(a: I32; bits: u32) -> I32 { vshlq_u32(a, vdupq_n_s32(-(bits as i32))) }
    fn byte_fields(a: I32; bits: u32, mask: u32) -> I32 {
        let shifted = vreinterpretq_u32_u8(vshlq_u8(vreinterpretq_u8_u32(a), vdupq_n_s8(-(bits as i8))));
        if mask == (0xff >> bits) * 0x0101_0101 { shifted } else { vandq_u32(shifted, vdupq_n_u32(mask)) }
    }
    fn flip_wide(bytes: I32) -> I32 { veorq_u32(bytes, vdupq_n_u32(0x8080_8080)) }
    fn zip_low(a: I32, b: I32) -> I32 { vzip1q_u32(a, b) }
    fn zip_high(a: I32, b: I32) -> I32 { vzip2q_u32(a, b) }
    fn max_word(a: I32, b: I32) -> I32 { vmaxq_u32(a, b) }
    fn to_float(a: I32) -> F32 { vcvtq_f32_s32(vreinterpretq_s32_u32(a)) }
    fn pick(four: F32, index: I32) -> F32 {
        let entry = vandq_u32(index, vdupq_n_u32(3));
        let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), entry, 0x0404_0404);
        vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(four), vreinterpretq_u8_u32(bytes)))
    }
    fn look_up(bytes: I32; table: [u8; 16]) -> I32 {
        vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_u32(bytes)))
    }
    }

    #[inline(always)]
    fn dot<const WIDE: bool>(self, sum: I32, bytes: I32, [x, _]: [u32; 2]) -> I32 {
        // Both sides are signed here. Narrow bytes already fit, and wide ones do once centred.
        let codes = if const { WIDE } { self.flip_wide(bytes) } else { bytes };
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe {
            if const { DOT } { sdot(sum, codes, x) } else { multiply_and_add_pairs(sum, codes, x) }
        }
    }

    #[inline(always)]
    fn dot_total(self, sum: I32) -> F32 {
        self.sub(self.as_float(sum), self.splat(WHOLE))
    }

    #[inline(always)]
    fn dot_seed(wide: bool, zero: u8, x: PairSums) -> u32 {
        if wide { 0 } else { x.seed_i32(zero) }
    }

    #[inline(always)]
    fn split_halves(self, a: Self::I32) -> [[u16; LANES]; 2] {
        // SAFETY: the token proves that the CPU has the instructions; the types are plain data.
        unsafe {
            let [a, b, c, d] = transmute::<Self::I32, [uint16x8_t; 4]>(a);
            transmute([vuzp1q_u16(a, b), vuzp1q_u16(c, d), vuzp2q_u16(a, b), vuzp2q_u16(c, d)])
        }
    }

    #[inline(always)]
    fn low_bytes(self, a: Self::I32) -> [u32; LANES / 4] {
        // SAFETY: the token proves that the CPU has the instructions; the types are plain data.
        unsafe {
            let [a, b, c, d] = transmute::<Self::I32, [uint8x16_t; 4]>(a);
            transmute(vuzp1q_u8(vuzp1q_u8(a, b), vuzp1q_u8(c, d)))
        }
    }

    #[inline(always)]
    fn largest_lane(self, [a, b, c, d]: Self::I32) -> u32 {
        // SAFETY: as for `low_bytes`.
        unsafe { vmaxvq_u32(vmaxq_u32(vmaxq_u32(a, b), vmaxq_u32(c, d))) }
    }

    #[inline(always)]
    fn largest_float(self, [a, b, c, d]: Self::F32) -> f32 {
        // SAFETY: as for `low_bytes`.
        unsafe { vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))) }
    }

    #[inline(always)]
    fn widen_f16(self, values: &[f16; LANES]) -> Self::F32 {
        // SAFETY: as for `low_bytes`.
        unsafe {
            transmute::<[f16; LANES], [float16x4_t; 4]>(*values).map(|four| vcvt_f32_f16(four))
        }
    }

    #[inline(always)]
    fn narrow_f16(self, a: Self::F32) -> [f16; LANES] {
        // SAFETY: as for `low_bytes`.
        unsafe { transmute(a.map(|four| vcvt_f16_f32(four))) }
    }
}

#[inline(always)]
fn prefetch<const LINE: usize>(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!(
            "prfm pldl2keep, [{0}, #{1}]",
            in(reg) address, const LINE * LINE_BYTES,
            options(readonly, nostack, preserves_flags),
        )
    }
}

/// The intrinsic is not stable yet. `x` stays in one lane: repeating it would take a vector pipe.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(sum: I32, codes: I32, x: u32) -> I32 {
    let quarter = |mut sum: uint32x4_t, codes: uint32x4_t| {
        // SAFETY: one instruction on registers, which the enabled feature provides.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
                inout(vreg) sum, in(vreg) codes, in(vreg) f32::from_bits(x),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    };
    [
        quarter(sum[0], codes[0]),
        quarter(sum[1], codes[1]),
        quarter(sum[2], codes[2]),
        quarter(sum[3], codes[3]),
    ]
}

#[inline]
#[target_feature(enable = "neon")]
fn multiply_and_add_pairs(sum: I32, codes: I32, x: u32) -> I32 {
    let x = vreinterpretq_s8_u32(vdupq_n_u32(x));
    let quarter = |sum, codes| {
        let codes = vreinterpretq_s8_u32(codes);
        let pairs =
            vpaddq_s16(vmull_s8(vget_low_s8(codes), vget_low_s8(x)), vmull_high_s8(codes, x));
        vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sum), pairs))
    };
    [
        quarter(sum[0], codes[0]),
        quarter(sum[1], codes[1]),
        quarter(sum[2], codes[2]),
        quarter(sum[3], codes[3]),
    ]
}
