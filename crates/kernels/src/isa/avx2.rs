//! AVX2 with FMA and F16C, with or without AVX-VNNI: a vector is two of the 16 registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::hint::black_box;
use std::mem::{MaybeUninit, transmute};

use half::f16;

use super::simd::{PairSums, Simd, WHOLE, partwise};
use super::sixteen_rows::SixteenRows;
use crate::line::{LANES, Line};
use crate::once::OnceByte;
use crate::unroll::unroll;

type F32 = [__m256; 2];
type I32 = [__m256i; 2];

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

#[inline]
pub fn is_amd() -> bool {
    // Cached, because `cpuid` takes microseconds in a virtual machine, and every product asks.
    static IS_AMD: OnceByte = OnceByte::new();
    let ask = || IS_AMD.set((__cpuid(0).ebx.to_le_bytes() == *b"Auth").into());
    IS_AMD.get().unwrap_or_else(ask) != 0
}

// SAFETY: both types are two registers of 8 lanes.
unsafe impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F32 = F32;
    type I32 = I32;
    type Base = Avx2<false>;

    const VECTORS: usize = 8;
    const WIDENS_BYTES: bool = !VNNI;
    const BYTES_ALIKE: bool = VNNI;
    const DOT_OFFSET: u32 = if VNNI { WHOLE.to_bits() } else { 0 };

    unsafe fn assume() -> Self {
        Self(())
    }

    fn base(self) -> Self::Base {
        Avx2(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            align_stack();
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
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
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves that the CPU has the features.
        unsafe { if const { VNNI } { with_vnni(body) } else { enabled(body) } }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_to_write(self, address: *const u8) {
        prefetch_to_write(address);
    }

    #[inline(always)]
    fn pin_lower(self, [lower, _]: Self::I32) -> Self::I32 {
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe { [pin(lower), _mm256_setzero_si256()] }
    }

    partwise! { "avx2,fma" [0 1]
    fn pin(sum: I32) -> I32 { pin(sum) }
    fn settle(a: I32) -> I32 {
        let mut a = a;
        asm!("/* {0} */", inout(ymm_reg) a, options(pure, nomem, nostack, preserves_flags));
        a
    }
    fn add(a: F32, b: F32) -> F32 { _mm256_add_ps(a, b) }
    fn sub(a: F32, b: F32) -> F32 { _mm256_sub_ps(a, b) }
    fn mul(a: F32, b: F32) -> F32 { _mm256_mul_ps(a, b) }
    fn div(a: F32, b: F32) -> F32 { _mm256_div_ps(a, b) }
    fn mul_add(a: F32, b: F32, c: F32) -> F32 { _mm256_fmadd_ps(a, b, c) }
    fn if_less(a: F32, b: F32, yes: F32, no: F32) -> F32 {
        _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b))
    }
    fn max(a: F32, b: F32) -> F32 { _mm256_max_ps(a, b) }
    fn min(a: F32, b: F32) -> F32 { _mm256_min_ps(a, b) }
    fn splat_word(; word: u32) -> I32 { _mm256_set1_epi32(word as i32) }
    fn add_words(a: I32, b: I32) -> I32 { _mm256_add_epi32(a, b) }
    fn mul_words(a: I32, b: I32) -> I32 { _mm256_mullo_epi32(a, b) }
    fn xor(a: I32, b: I32) -> I32 { _mm256_xor_si256(a, b) }
    fn and(a: I32, b: I32) -> I32 { _mm256_and_si256(a, b) }
    fn or(a: I32, b: I32) -> I32 { _mm256_or_si256(a, b) }
    fn shift_left(a: I32; bits: u32) -> I32 { _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32)) }
    fn shift_right(a: I32; bits: u32) -> I32 { _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32)) }
    fn zip_low(a: I32, b: I32) -> I32 { _mm256_unpacklo_epi32(a, b) }
    fn zip_high(a: I32, b: I32) -> I32 { _mm256_unpackhi_epi32(a, b) }
    fn max_word(a: I32, b: I32) -> I32 { _mm256_max_epu32(a, b) }
    fn to_float(a: I32) -> F32 { _mm256_cvtepi32_ps(a) }
    fn pick(four: F32, index: I32) -> F32 { _mm256_permutevar_ps(four, index) }
    fn look_up(bytes: I32; table: [u8; 16]) -> I32 {
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), bytes)
    }
    }

    #[inline(always)]
    fn dot<const WIDE: bool>(self, sum: I32, bytes: I32, x: [u32; 2]) -> I32 {
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe {
            if const { VNNI } {
                dot_vnni(sum, bytes, x[0])
            } else if const { WIDE } {
                dot_wide(sum, bytes, x)
            } else {
                dot_narrow(sum, bytes, x[0])
            }
        }
    }

    #[inline(always)]
    fn widen_dot(self, sum: I32) -> I32 {
        if const { VNNI } {
            sum
        } else {
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { multiply_pairs(sum, self.splat_word(0x0001_0001)) }
        }
    }

    #[inline(always)]
    fn dot_total(self, sum: I32) -> F32 {
        if const { VNNI } {
            self.sub(self.as_float(sum), self.splat(WHOLE))
        } else {
            self.to_float(sum)
        }
    }

    #[inline(always)]
    fn dot_seed(wide: bool, zero: u8, x: PairSums) -> u32 {
        if VNNI || wide { x.seed_i32(zero) } else { x.seed_i16(zero) }
    }

    #[inline(always)]
    fn sub_scale<const IN_HALVES: bool>(self, bytes: I32, byte: u32, zero: u8) -> I32 {
        let (places, zero) = sub_scale_operands::<IN_HALVES>(byte, zero);
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe {
            let (places, zero) = (_mm256_broadcastsi128_si256(places), _mm256_set1_epi32(zero));
            let [low, high] =
                [_mm256_shuffle_epi8(bytes[0], places), _mm256_shuffle_epi8(bytes[1], places)];
            if IN_HALVES {
                [_mm256_sub_epi16(low, zero), _mm256_sub_epi16(high, zero)]
            } else {
                [_mm256_sub_epi32(low, zero), _mm256_sub_epi32(high, zero)]
            }
        }
    }

    #[inline(always)]
    fn add_scaled<const WIDE: bool>(self, sum: I32, dots: I32, scale: I32) -> I32 {
        if const { VNNI || WIDE } {
            self.add_words(sum, self.mul_words(dots, scale))
        } else {
            // SAFETY: the token proves that the CPU has the instructions.
            self.add_words(sum, unsafe { multiply_pairs(dots, scale) })
        }
    }

    #[inline(always)]
    fn add_pairs(self, sum: I32, pairs: I32, x: u32) -> I32 {
        let x = self.splat_word(x);
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe {
            if const { VNNI } {
                add_pairs_vnni(sum, pairs, x)
            } else {
                self.add_words(sum, multiply_pairs(pairs, x))
            }
        }
    }

    #[inline(always)]
    unsafe fn gather<const BYTES: usize>(self, table: *const u32, indices: *const u8) -> I32 {
        // SAFETY: the token proves that the CPU has the instructions, and the rest is promised.
        unsafe { [gather::<BYTES, 0>(table, indices), gather::<BYTES, 32>(table, indices)] }
    }

    #[inline(always)]
    fn split_halves(self, [low, high]: I32) -> [[u16; LANES]; 2] {
        // SAFETY: the token proves that the CPU has the instructions; the types are plain data.
        unsafe {
            let order = _mm256_broadcastsi128_si256(_mm_set_epi64x(
                0x0f0e_0b0a_0706_0302,
                0x0d0c_0908_0504_0100,
            ));
            let (low, high) = (_mm256_shuffle_epi8(low, order), _mm256_shuffle_epi8(high, order));
            transmute([
                _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_unpacklo_epi64(low, high)),
                _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_unpackhi_epi64(low, high)),
            ])
        }
    }

    /// Shuffles only within 128 bits, which takes half the instructions of the default.
    #[inline(always)]
    unsafe fn transpose_halves(self, rows: *const u8, stride: usize) -> [Line; 8] {
        let (mut eights, rows) = ([self.splat_word(0); 8], SixteenRows::new(rows, stride));
        // SAFETY: the token proves that the CPU has the instructions, and the rest is promised.
        unsafe {
            unroll!(row in 8 => {
                unroll!(half in 2 => { eights[row][half] = _mm256_loadu_si256(rows.at(2 * half + row / 4, row % 4).cast()); });
            });
            unroll!(_round in 3 => {
                let old = eights;
                unroll!(pair in 4 => {
                    let ([a, b], [c, d]) = (old[pair], old[pair + 4]);
                    eights[2 * pair] = self.settle([_mm256_unpacklo_epi16(a, c), _mm256_unpacklo_epi16(b, d)]);
                    eights[2 * pair + 1] = self.settle([_mm256_unpackhi_epi16(a, c), _mm256_unpackhi_epi16(b, d)]);
                });
            });
            // Each register now has eight rows' `k`-th numbers, and then their `k + 8`-th.
            let mut columns = [[_mm_setzero_si128(); 2]; 16];
            unroll!(k in 8 => {
                unroll!(half in 2 => { [columns[k][half], columns[k + 8][half]] = transmute::<__m256i, [__m128i; 2]>(eights[k][half]); });
            });
            transmute(columns)
        }
    }

    #[inline(always)]
    fn low_bytes(self, a: Self::I32) -> [u32; LANES / 4] {
        let [low, high] = self.and(a, self.splat_word(0xff));
        // SAFETY: the token proves that the CPU has the instructions; the types are plain data.
        unsafe {
            let [even, odd] = transmute::<__m256i, [__m128i; 2]>(_mm256_packus_epi32(low, high));
            transmute(_mm_shuffle_epi32::<0b11_01_10_00>(_mm_packus_epi16(even, odd)))
        }
    }

    #[inline(always)]
    fn largest_lane(self, [low, high]: Self::I32) -> u32 {
        // SAFETY: as for `low_bytes`.
        unsafe {
            let eight = _mm256_max_epu32(low, high);
            let four =
                _mm_max_epu32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight));
            let two = _mm_max_epu32(four, _mm_srli_si128::<8>(four));
            _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_si128::<4>(two))) as u32
        }
    }

    #[inline(always)]
    fn lanes_less(self, a: Self::F32, b: Self::F32) -> u16 {
        // SAFETY: as for `low_bytes`.
        unsafe {
            let low = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(a[0], b[0]));
            (low | _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(a[1], b[1])) << 8) as u16
        }
    }

    #[inline(always)]
    fn largest_float(self, [low, high]: Self::F32) -> f32 {
        // SAFETY: as for `low_bytes`.
        unsafe {
            let eight = _mm256_max_ps(low, high);
            let four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn total(self, [low, high]: Self::F32) -> f32 {
        // SAFETY: as for `low_bytes`.
        unsafe {
            let eight = _mm256_add_ps(low, high);
            let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn widen_f16(self, values: &[f16; LANES]) -> Self::F32 {
        // SAFETY: as for `low_bytes`.
        unsafe {
            let [low, high] = transmute::<[f16; LANES], [__m128i; 2]>(*values);
            [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]
        }
    }

    #[inline(always)]
    fn narrow_f16(self, [low, high]: Self::F32) -> [f16; LANES] {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        // SAFETY: as for `low_bytes`.
        unsafe { transmute([_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)]) }
    }
}

/// Makes the function that it is inlined into align its stack. Otherwise spilled vectors may
/// straddle cache lines, which costs up to a fifth, by the luck of where the thread's stack starts.
#[inline(always)]
pub(super) fn align_stack() {
    black_box(&mut MaybeUninit::<Line>::uninit());
}

/// In assembly, because the intrinsic needs an unstable feature. On an AVX2 CPU without
/// `prefetchw`, the instruction does nothing.
#[inline(always)]
pub(super) fn prefetch_to_write(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prefetchw [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
    };
}

#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nostack, preserves_flags)) };
    sum
}

#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn dot_vnni(sum: I32, bytes: I32, x: u32) -> I32 {
    let x = _mm256_set1_epi32(x as i32);
    [_mm256_dpbusd_avx_epi32(sum[0], bytes[0], x), _mm256_dpbusd_avx_epi32(sum[1], bytes[1], x)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn dot_narrow(sum: I32, bytes: I32, x: u32) -> I32 {
    let x = _mm256_set1_epi32(x as i32);
    let [low, high] =
        together(_mm256_maddubs_epi16(bytes[0], x), _mm256_maddubs_epi16(bytes[1], x));
    [_mm256_add_epi16(sum[0], low), _mm256_add_epi16(sum[1], high)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn multiply_pairs(a: I32, b: I32) -> I32 {
    [_mm256_madd_epi16(a[0], b[0]), _mm256_madd_epi16(a[1], b[1])]
}

#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn add_pairs_vnni(sum: I32, a: I32, b: I32) -> I32 {
    [_mm256_dpwssd_avx_epi32(sum[0], a[0], b[0]), _mm256_dpwssd_avx_epi32(sum[1], a[1], b[1])]
}

/// Eight lanes of [`Simd::gather`], whose indices start at the byte `FIRST`. x86's own gathers are
/// slow on AMD's cores, and on Intel's with their security fixes. The compiler would use inserts,
/// which are twice as slow as these blends.
///
/// # Safety
/// The indices and their entries can be read.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn gather<const BYTES: usize, const FIRST: usize>(
    table: *const u32,
    indices: *const u8,
) -> __m256i {
    let entries;
    macro_rules! gather {
        ($index:literal, $($lane:literal)*) => {
            asm!(
                concat!("movzx {index:e}, ", $index, " ptr [{indices} + {first}]"),
                "vpbroadcastd {entries}, [{table} + 4 * {index}]",
                $(
                    concat!("movzx {index:e}, ", $index, " ptr [{indices} + {first} + 4 * ", $lane, "]"),
                    "vpbroadcastd {entry}, [{table} + 4 * {index}]",
                    concat!("vpblendd {entries}, {entries}, {entry}, 1 << ", $lane),
                )*
                table = in(reg) table, indices = in(reg) indices, first = const FIRST,
                entries = out(ymm_reg) entries, entry = out(ymm_reg) _, index = out(reg) _,
                options(pure, readonly, nostack, preserves_flags),
            )
        };
    }
    // SAFETY: as the caller promises.
    unsafe {
        match BYTES {
            1 => gather!("byte", 1 2 3 4 5 6 7),
            _ => gather!("word", 1 2 3 4 5 6 7),
        }
    }
    entries
}

/// For [`Simd::sub_scale`]: the byte shuffle, and the word to subtract.
#[inline(always)]
pub(super) fn sub_scale_operands<const IN_HALVES: bool>(byte: u32, zero: u8) -> (__m128i, i32) {
    // A shuffle index with its top bit set gives a zero byte.
    let (copies, empty) = if IN_HALVES { (0x0001_0001, 0x8000_8000) } else { (1, 0x8080_8000) };
    let place = |lane: u32| ((4 * lane + byte) * copies) | empty;
    // SAFETY: both types are plain data.
    let places =
        unsafe { transmute::<[u32; 4], __m128i>([place(0), place(1), place(2), place(3)]) };
    (places, i32::from(zero) * copies as i32)
}

/// Multiplies even and odd bytes as 16-bit numbers, since two products of wide bytes could saturate
/// `maddubs`. Moving their signs to `x` would take as many instructions, but on AMD's cores more of
/// those compete with the multiplications.
#[inline]
#[target_feature(enable = "avx2")]
fn dot_wide(sum: I32, bytes: I32, [even_x, odd_x]: [u32; 2]) -> I32 {
    let (even_x, odd_x) = (_mm256_set1_epi32(even_x as i32), _mm256_set1_epi32(odd_x as i32));
    let add = |sum: I32, low, high, x| {
        let [low, high] = together(_mm256_madd_epi16(low, x), _mm256_madd_epi16(high, x));
        [pin(_mm256_add_epi32(sum[0], low)), pin(_mm256_add_epi32(sum[1], high))]
    };
    let mask = _mm256_set1_epi16(0xff);
    let sum = add(sum, _mm256_and_si256(bytes[0], mask), _mm256_and_si256(bytes[1], mask), even_x);
    add(sum, _mm256_srli_epi16::<8>(bytes[0]), _mm256_srli_epi16::<8>(bytes[1]), odd_x)
}

/// Keeps two multiplications next to each other, so that they go to different pipes.
#[inline]
#[target_feature(enable = "avx2")]
fn together(mut low: __m256i, mut high: __m256i) -> I32 {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!(
            "/* {0} {1} */",
            inout(ymm_reg) low, inout(ymm_reg) high,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    [low, high]
}
