//! Plain Rust: runs anywhere, and is the reference that the others match bit for bit.

use std::array::from_fn;

use half::f16;

use super::simd::{PairSums, Simd};
use crate::line::LANES;

#[derive(Clone, Copy)]
pub struct Portable;

/// Defines operations on each lane. Inside a body, the arguments before the `;` stand for one.
macro_rules! lanewise {
    ($(
        fn $name:ident($($vector:ident: $type:ident),* $(; $scalar:ident: $scalar_type:ty)?)
            -> $result:ident $body:block
    )*) => {$(
        #[allow(unused_variables)]
        // x86-64 and Arm64 seldom run this path, so it is not inlined there, to save build time.
        #[cfg_attr(any(target_arch = "x86_64", target_arch = "aarch64"), inline(never))]
        fn $name(self, $($vector: Self::$type,)* $($scalar: $scalar_type)?) -> Self::$result {
            from_fn(|lane| {
                $(let $vector = $vector[lane];)*
                $body
            })
        }
    )*};
}

// SAFETY: both types are arrays of 16 lanes.
unsafe impl Simd for Portable {
    type F32 = [f32; LANES];
    type I32 = [u32; LANES];
    type Base = Self;

    const VECTORS: usize = 4;
    const HAS_DIRECT_TILES: bool = false;
    const UNROLLS: bool = false;

    unsafe fn assume() -> Self {
        Self
    }

    fn base(self) -> Self::Base {
        self
    }

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[cfg_attr(any(target_arch = "x86_64", target_arch = "aarch64"), inline(never))]
    fn reuse<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn prefetch(self, _: *const u8) {}

    #[inline(always)]
    fn pin(self, sum: Self::I32) -> Self::I32 {
        sum
    }

    lanewise! {
        fn add(a: F32, b: F32) -> F32 { a + b }
        fn sub(a: F32, b: F32) -> F32 { a - b }
        fn mul(a: F32, b: F32) -> F32 { a * b }
        fn div(a: F32, b: F32) -> F32 { a / b }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { a.mul_add(b, c) }
        fn if_less(a: F32, b: F32, yes: F32, no: F32) -> F32 { if a < b { yes } else { no } }
        fn splat_word(; word: u32) -> I32 { word }
        fn add_words(a: I32, b: I32) -> I32 { a.wrapping_add(b) }
        fn mul_words(a: I32, b: I32) -> I32 { a.wrapping_mul(b) }
        fn xor(a: I32, b: I32) -> I32 { a ^ b }
        fn add_pairs(sum: I32, pairs: I32; x: u32) -> I32 {
            let product = |shift: u32| i32::from((pairs >> shift) as i16) * i32::from((x >> shift) as i16);
            sum.wrapping_add_signed(product(0).wrapping_add(product(16)))
        }
        fn and(a: I32, b: I32) -> I32 { a & b }
        fn or(a: I32, b: I32) -> I32 { a | b }
        fn shift_left(a: I32; bits: u32) -> I32 { a << bits }
        fn shift_right(a: I32; bits: u32) -> I32 { a >> bits }
        fn max_word(a: I32, b: I32) -> I32 { a.max(b) }
        fn to_float(a: I32) -> F32 { a as i32 as f32 }
    }

    #[inline(never)]
    fn zip_low(self, a: Self::I32, b: Self::I32) -> Self::I32 {
        from_fn(|lane| [a, b][lane % 2][lane / 4 * 4 + lane % 4 / 2])
    }

    #[inline(never)]
    fn zip_high(self, a: Self::I32, b: Self::I32) -> Self::I32 {
        from_fn(|lane| [a, b][lane % 2][lane / 4 * 4 + lane % 4 / 2 + 2])
    }

    #[inline(never)]
    fn pick(self, four: Self::F32, index: Self::I32) -> Self::F32 {
        index.map(|index| four[index as usize % 4])
    }

    #[inline(never)]
    fn low_bytes(self, a: Self::I32) -> [u32; LANES / 4] {
        from_fn(|word| u32::from_le_bytes(from_fn(|byte| a[4 * word + byte] as u8)))
    }

    #[inline(never)]
    fn largest_float(self, a: Self::F32) -> f32 {
        a.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(never)]
    fn largest_lane(self, a: Self::I32) -> u32 {
        a.into_iter().fold(0, u32::max)
    }

    #[inline(never)]
    fn look_up(self, bytes: Self::I32, table: [u8; 16]) -> Self::I32 {
        bytes.map(|word| u32::from_le_bytes(word.to_le_bytes().map(|at| table[at as usize % 16])))
    }

    #[inline(never)]
    fn widen_f16(self, values: &[f16; LANES]) -> Self::F32 {
        values.map(f16::to_f32_const)
    }

    #[inline(never)]
    fn narrow_f16(self, a: Self::F32) -> [f16; LANES] {
        a.map(f16::from_f32_const)
    }

    #[inline(never)]
    fn split_halves(self, a: Self::I32) -> [[u16; LANES]; 2] {
        [a.map(|word| word as u16), a.map(|word| (word >> 16) as u16)]
    }

    #[inline(never)]
    unsafe fn transpose(self, rows: *const u8, stride: usize) -> [Self::I32; 8] {
        // SAFETY: as the caller promises.
        let read = |at: usize| unsafe { rows.add(at).cast::<u32>().read_unaligned() };
        from_fn(|word| from_fn(|row| read(row * stride + 4 * word)))
    }

    fn dot_seed(_: bool, zero: u8, x: PairSums) -> u32 {
        x.seed_i32(zero)
    }

    #[inline(never)]
    fn dot<const WIDE: bool>(self, sum: Self::I32, bytes: Self::I32, x: [u32; 2]) -> Self::I32 {
        from_fn(|lane| {
            let pairs = bytes[lane].to_le_bytes().into_iter().zip(x[0].to_le_bytes());
            let products = pairs.map(|(byte, x)| i32::from(byte) * i32::from(x as i8));
            sum[lane].wrapping_add_signed(products.sum())
        })
    }
}
