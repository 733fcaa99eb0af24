//! AVX-512 F, BW and VL, with or without VNNI: a vector is one of the 32 registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::avx2::{Avx2, align_stack, gather, prefetch_to_write, sub_scale_operands};
use super::simd::{PairSums, Simd, partwise};
use super::sixteen_rows::{SixteenRows, transpose_quarters};
use crate::line::LANES;
use crate::unroll::{reused, unroll};

type F32 = [__m512; 1];
type I32 = [__m512i; 1];

#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        // To the compiler, AVX-512 implies all that the AVX2 path needs.
        let present = Avx2::<false>::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        present.then_some(Self(()))
    }

    pub(super) fn avx2(self) -> Avx2<false> {
        // SAFETY: `detect` has checked for it.
        unsafe { Avx2::assume() }
    }

    /// The first and the second 16 bytes of one `row` of each quarter.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn quarters(self, rows: &SixteenRows, row: usize) -> [I32; 2] {
        // SAFETY: the token proves that the CPU has the instructions, and the rest is promised.
        reused!(self => unsafe {
            let mut pairs = [self.splat_word(0); 2];
            unroll!(pair in 2 => {
                let low = _mm512_castsi256_si512(_mm256_loadu_si256(rows.at(2 * pair, row).cast()));
                let high = _mm256_loadu_si256(rows.at(2 * pair + 1, row).cast());
                pairs[pair] = self.settle([_mm512_inserti64x4::<1>(low, high)]);
            });
            let [[low], [high]] = pairs;
            [
                self.settle([_mm512_shuffle_i32x4::<0b10_00_10_00>(low, high)]),
                self.settle([_mm512_shuffle_i32x4::<0b11_01_11_01>(low, high)]),
            ]
        })
    }
}

/// Exists only if the CPU has AVX512-BF16.
#[derive(Clone, Copy)]
pub struct HasBf16(());

impl HasBf16 {
    pub(super) fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx512bf16").then_some(Self(()))
    }
}

// SAFETY: both types are one register of 16 lanes.
unsafe impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type F32 = F32;
    type I32 = I32;
    type Base = Avx512<false>;

    const VECTORS: usize = 32;
    const HAS_DIRECT_TILES: bool = VNNI;
    const SCOUTS: bool = true;
    const MASKS_STORES: bool = true;
    const WIDENS_BYTES: bool = !VNNI;
    const BYTES_ALIKE: bool = VNNI;

    unsafe fn assume() -> Self {
        Self(())
    }

    fn base(self) -> Self::Base {
        Avx512(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            align_stack();
            body()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            align_stack();
            body()
        }
        // SAFETY: the token proves that the CPU has the features.
        unsafe { if const { VNNI } { with_vnni(body) } else { enabled(body) } }
    }

    #[inline(always)]
    fn reuse<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves that the CPU has the features.
        unsafe { if const { VNNI } { with_vnni(body) } else { enabled(body) } }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_to_write(self, address: *const u8) {
        prefetch_to_write(address);
    }

    #[inline(always)]
    unsafe fn store_short<const R: usize>(
        self,
        rows: [Self::F32; R],
        to: *mut f32,
        stride: usize,
        lanes: usize,
    ) {
        let mask = ((1u32 << lanes) - 1) as u16;
        for r in 0..R {
            // SAFETY: the CPU has the instruction, which touches only the first `lanes`.
            unsafe { _mm512_mask_storeu_ps(to.add(r * stride), mask, rows[r][0]) };
        }
    }

    partwise! { "avx512f,avx512bw" [0]
    fn pin(sum: I32) -> I32 { pin(sum) }
    fn settle(a: I32) -> I32 {
        let mut a = a;
        asm!("/* {0} */", inout(zmm_reg) a, options(pure, nomem, nostack, preserves_flags));
        a
    }
    fn add(a: F32, b: F32) -> F32 { _mm512_add_ps(a, b) }
    fn sub(a: F32, b: F32) -> F32 { _mm512_sub_ps(a, b) }
    fn mul(a: F32, b: F32) -> F32 { _mm512_mul_ps(a, b) }
    fn div(a: F32, b: F32) -> F32 { _mm512_div_ps(a, b) }
    fn mul_add(a: F32, b: F32, c: F32) -> F32 { _mm512_fmadd_ps(a, b, c) }
    fn if_less(a: F32, b: F32, yes: F32, no: F32) -> F32 {
        _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), no, yes)
    }
    fn max(a: F32, b: F32) -> F32 { _mm512_max_ps(a, b) }
    fn min(a: F32, b: F32) -> F32 { _mm512_min_ps(a, b) }
    fn splat_word(; word: u32) -> I32 { _mm512_set1_epi32(word as i32) }
    fn add_words(a: I32, b: I32) -> I32 { _mm512_add_epi32(a, b) }
    fn mul_words(a: I32, b: I32) -> I32 { _mm512_mullo_epi32(a, b) }
    fn xor(a: I32, b: I32) -> I32 { _mm512_xor_si512(a, b) }
    fn and(a: I32, b: I32) -> I32 { _mm512_and_si512(a, b) }
    fn or(a: I32, b: I32) -> I32 { _mm512_or_si512(a, b) }
    fn shift_left(a: I32; bits: u32) -> I32 { _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)) }
    fn shift_right(a: I32; bits: u32) -> I32 { _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)) }
    fn zip_low(a: I32, b: I32) -> I32 { _mm512_unpacklo_epi32(a, b) }
    fn zip_high(a: I32, b: I32) -> I32 { _mm512_unpackhi_epi32(a, b) }
    fn max_word(a: I32, b: I32) -> I32 { _mm512_max_epu32(a, b) }
    fn to_float(a: I32) -> F32 { _mm512_cvtepi32_ps(a) }
    fn pick(four: F32, index: I32) -> F32 { _mm512_permutevar_ps(four, index) }
    fn look_up(bytes: I32; table: [u8; 16]) -> I32 {
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), bytes)
    }
    }

    #[inline(always)]
    fn dot<const WIDE: bool>(self, [sum]: I32, [bytes]: I32, x: [u32; 2]) -> I32 {
        // SAFETY: the token proves that the CPU has the instructions.
        [unsafe {
            if const { VNNI } {
                dot_vnni(sum, bytes, x[0])
            } else if const { WIDE } {
                dot_wide(sum, bytes, x)
            } else {
                dot_narrow(sum, bytes, x[0])
            }
        }]
    }

    #[inline(always)]
    fn widen_dot(self, sum: I32) -> I32 {
        if const { VNNI } {
            sum
        } else {
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { [_mm512_madd_epi16(sum[0], _mm512_set1_epi16(1))] }
        }
    }

    #[inline(always)]
    fn dot_seed(wide: bool, zero: u8, x: PairSums) -> u32 {
        if VNNI || wide { x.seed_i32(zero) } else { x.seed_i16(zero) }
    }

    #[inline(always)]
    fn sub_scale<const IN_HALVES: bool>(self, [bytes]: I32, byte: u32, zero: u8) -> I32 {
        let (places, zero) = sub_scale_operands::<IN_HALVES>(byte, zero);
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe {
            let (scale, zero) = (
                _mm512_shuffle_epi8(bytes, _mm512_broadcast_i32x4(places)),
                _mm512_set1_epi32(zero),
            );
            [if IN_HALVES { _mm512_sub_epi16(scale, zero) } else { _mm512_sub_epi32(scale, zero) }]
        }
    }

    #[inline(always)]
    fn add_scaled<const WIDE: bool>(self, sum: I32, dots: I32, scale: I32) -> I32 {
        if const { VNNI || WIDE } {
            self.add_words(sum, self.mul_words(dots, scale))
        } else {
            // SAFETY: the token proves that the CPU has the instructions.
            self.add_words(sum, unsafe { [_mm512_madd_epi16(dots[0], scale[0])] })
        }
    }

    #[inline(always)]
    fn add_pairs(self, sum: I32, [pairs]: I32, x: u32) -> I32 {
        let [x] = self.splat_word(x);
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe {
            if const { VNNI } {
                [_mm512_dpwssd_epi32(sum[0], pairs, x)]
            } else {
                self.add_words(sum, [_mm512_madd_epi16(pairs, x)])
            }
        }
    }

    #[inline(always)]
    unsafe fn gather<const BYTES: usize>(self, table: *const u32, indices: *const u8) -> I32 {
        // SAFETY: the token proves that the CPU has the instructions, and the rest is promised.
        unsafe {
            let low = _mm512_castsi256_si512(gather::<BYTES, 0>(table, indices));
            [_mm512_inserti64x4::<1>(low, gather::<BYTES, 32>(table, indices))]
        }
    }

    #[inline(always)]
    fn split_halves(self, [a]: I32) -> [[u16; LANES]; 2] {
        const ORDER: [u16; 2 * LANES] = [
            0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 1, 3, 5, 7, 9, 11, 13, 15,
            17, 19, 21, 23, 25, 27, 29, 31,
        ];
        // SAFETY: the token proves that the CPU has the instructions; the types are plain data.
        unsafe { transmute(_mm512_permutexvar_epi16(_mm512_loadu_epi16(ORDER.as_ptr().cast()), a)) }
    }

    /// Uses half as many loads as the default, because loads limit its speed.
    #[inline(always)]
    unsafe fn transpose(self, rows: *const u8, stride: usize) -> [I32; 8] {
        let (mut words, rows) = ([self.splat_word(0); 8], SixteenRows::new(rows, stride));
        unroll!(row in 4 => {
            // SAFETY: as the caller promises.
            [words[row], words[4 + row]] = unsafe { self.quarters(&rows, row) };
        });
        transpose_quarters(self, words)
    }

    #[inline(always)]
    fn low_bytes(self, [a]: Self::I32) -> [u32; LANES / 4] {
        // SAFETY: the token proves that the CPU has the instructions; the types are plain data.
        unsafe { transmute(_mm512_cvtepi32_epi8(a)) }
    }

    #[inline(always)]
    fn largest_lane(self, [a]: Self::I32) -> u32 {
        // SAFETY: as for `low_bytes`.
        unsafe { _mm512_reduce_max_epu32(a) }
    }

    #[inline(always)]
    fn lanes_less(self, [a]: Self::F32, [b]: Self::F32) -> u16 {
        // SAFETY: as for `low_bytes`.
        unsafe { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b) }
    }

    #[inline(always)]
    fn largest_float(self, [a]: Self::F32) -> f32 {
        // SAFETY: as for `low_bytes`.
        unsafe { _mm512_reduce_max_ps(a) }
    }

    #[inline(always)]
    fn widen_f16(self, values: &[f16; LANES]) -> Self::F32 {
        // SAFETY: as for `low_bytes`.
        unsafe { [_mm512_cvtph_ps(_mm256_loadu_si256(values.as_ptr().cast()))] }
    }

    #[inline(always)]
    fn narrow_f16(self, [a]: Self::F32) -> [f16; LANES] {
        // SAFETY: as for `low_bytes`.
        unsafe { transmute(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a)) }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut sum: __m512i) -> __m512i {
    // SAFETY: the assembly is a comment.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sum, options(nostack, preserves_flags)) };
    sum
}

#[inline]
#[target_feature(enable = "avx512vnni")]
fn dot_vnni(sum: __m512i, bytes: __m512i, x: u32) -> __m512i {
    _mm512_dpbusd_epi32(sum, bytes, _mm512_set1_epi32(x as i32))
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn dot_narrow(sum: __m512i, bytes: __m512i, x: u32) -> __m512i {
    _mm512_add_epi16(sum, _mm512_maddubs_epi16(bytes, _mm512_set1_epi32(x as i32)))
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn dot_wide(sum: __m512i, bytes: __m512i, [even_x, odd_x]: [u32; 2]) -> __m512i {
    let even = _mm512_madd_epi16(
        _mm512_and_si512(bytes, _mm512_set1_epi16(0xff)),
        _mm512_set1_epi32(even_x as i32),
    );
    let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(bytes), _mm512_set1_epi32(odd_x as i32));
    _mm512_add_epi32(_mm512_add_epi32(sum, even), odd)
}
