//! AVX-512 F, BW and VL, with or without VNNI: a vector is one of the 32 registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::avx2::{align_stack, prefetch_to_write};
use super::simd::{LANES, PairSums, Simd, partwise};

#[derive(Clone, Copy)]
pub(crate) struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        // To the compiler, AVX-512 implies all that the AVX2 path needs.
        let present = super::avx2::Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        present.then_some(Self(()))
    }
}

// SAFETY: both types are one register of 16 lanes.
unsafe impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type F32 = [__m512; 1];
    type I32 = [__m512i; 1];
    type Base = Avx512<false>;

    const VECTORS: usize = 32;
    const SPEED: usize = 2;
    const FLOAT_TILES: &[usize] = &[4, 4, 4, 4, 4, 4, 2, 2, 2, 2, 2, 2];
    const INTEGER_TILES: &[usize] = &[4, 4, 4, 2, 2, 2];
    const MASKS_STORES: bool = true;
    const MAX_WIDE_ROWS: usize = 4;
    const MIN_DOT_SUMS: usize = if VNNI { 10 } else { 0 };
    const MAX_DECODING_ROWS: usize = 24;
    // Intel's cores widen on the two pipes that multiply, and an f16 takes them twice as long.
    const MAX_F16_ROWS: usize = 36;
    const MAX_BF16_ROWS: usize = 72;
    const DECODING_TILE_ROWS: usize = 6;
    const STREAM_LEADS: &[usize] = &[64, 32, 32, 32, 32, 32];

    fn base(self) -> Self::Base {
        Avx512(())
    }

    fn name(self) -> &'static str {
        if VNNI { "avx512+vnni" } else { "avx512" }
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
        unsafe { if VNNI { with_vnni(body) } else { enabled(body) } }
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

    partwise! { [0]
        fn pin(sum: I32) -> I32 { pin(sum) }
        fn add(a: F32, b: F32) -> F32 { _mm512_add_ps(a, b) }
        fn sub(a: F32, b: F32) -> F32 { _mm512_sub_ps(a, b) }
        fn mul(a: F32, b: F32) -> F32 { _mm512_mul_ps(a, b) }
        fn div(a: F32, b: F32) -> F32 { _mm512_div_ps(a, b) }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { _mm512_fmadd_ps(a, b, c) }
        fn if_less(a: F32, b: F32, yes: F32, no: F32) -> F32 {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), no, yes)
        }
        fn splat_word(; word: u32) -> I32 { _mm512_set1_epi32(word as i32) }
        fn add_words(a: I32, b: I32) -> I32 { _mm512_add_epi32(a, b) }
        fn and(a: I32, b: I32) -> I32 { _mm512_and_si512(a, b) }
        fn shift_left(a: I32; bits: u32) -> I32 { _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn shift_right(a: I32; bits: u32) -> I32 { _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn max_word(a: I32, b: I32) -> I32 { _mm512_max_epu32(a, b) }
        fn to_float(a: I32) -> F32 { _mm512_cvtepi32_ps(a) }
        fn look_up(index: I32; table: [f32; 4]) -> F32 {
            _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(table.as_ptr())), index)
        }

        fn dot<const BITS>(sum: I32, codes: I32; zero: u8, x: u32) -> I32 {
            let x = _mm512_set1_epi32(x as i32);
            if VNNI {
                _mm512_dpbusd_epi32(sum, codes, x)
            } else if BITS < 8 {
                _mm512_add_epi16(sum, _mm512_maddubs_epi16(codes, x))
            } else {
                // As on AVX2: centred, with the sign moved to x, two products cannot saturate.
                let centred = _mm512_sub_epi8(codes, _mm512_set1_epi8(zero as i8));
                let x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(centred), _mm512_setzero_si512(), x);
                let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(centred), x);
                _mm512_add_epi32(sum, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
            }
        }
        fn dot_total<const BITS>(sum: I32) -> I32 {
            if VNNI || BITS == 8 { sum } else { _mm512_madd_epi16(sum, _mm512_set1_epi16(1)) }
        }
    }

    #[inline(always)]
    fn dot_seed<const BITS: u32>(zero: u8, x: PairSums) -> u32 {
        match (VNNI, BITS) {
            (true, _) => x.seed_i32(zero),
            (false, 8) => 0,
            (false, _) => x.seed_i16(zero),
        }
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
