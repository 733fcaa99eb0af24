//! Plain Rust: runs anywhere, and is the reference that the others match bit for bit.

use half::f16;

use super::simd::{LANES, PairSums, Simd, partwise};

#[derive(Clone, Copy)]
pub(crate) struct Portable;

// SAFETY: both types are arrays of 16 lanes.
unsafe impl Simd for Portable {
    type F32 = [f32; LANES];
    type I32 = [u32; LANES];
    type Base = Self;

    const VECTORS: usize = 4;
    const FLOAT_TILES: &[usize] = &[1, 1];
    const INTEGER_TILES: &[usize] = &[1];

    fn base(self) -> Self::Base {
        self
    }

    fn name(self) -> &'static str {
        "portable"
    }

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn prefetch(self, _: *const u8) {}

    partwise! { [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]
        fn pin(sum: I32) -> I32 { sum }
        fn add(a: F32, b: F32) -> F32 { a + b }
        fn sub(a: F32, b: F32) -> F32 { a - b }
        fn mul(a: F32, b: F32) -> F32 { a * b }
        fn div(a: F32, b: F32) -> F32 { a / b }
        fn if_less(a: F32, b: F32, yes: F32, no: F32) -> F32 { if a < b { yes } else { no } }
        fn splat_word(; word: u32) -> I32 { word }
        fn add_words(a: I32, b: I32) -> I32 { a.wrapping_add(b) }
        fn and(a: I32, b: I32) -> I32 { a & b }
        fn shift_left(a: I32; bits: u32) -> I32 { a << bits }
        fn shift_right(a: I32; bits: u32) -> I32 { a >> bits }
        fn max_word(a: I32, b: I32) -> I32 { a.max(b) }
        fn to_float(a: I32) -> F32 { a as i32 as f32 }
        fn look_up(index: I32; table: [f32; 4]) -> F32 { table[index as usize & 3] }
    }

    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32 {
        std::array::from_fn(|lane| a[lane].mul_add(b[lane], c[lane]))
    }

    fn low_bytes(self, a: Self::I32) -> [u32; LANES / 4] {
        std::array::from_fn(|word| {
            u32::from_le_bytes(std::array::from_fn(|byte| a[4 * word + byte] as u8))
        })
    }

    fn largest_lane(self, a: Self::I32) -> u32 {
        a.into_iter().fold(0, u32::max)
    }

    fn widen_f16(self, values: &[f16; LANES]) -> Self::F32 {
        values.map(f16::to_f32_const)
    }

    fn narrow_f16(self, a: Self::F32) -> [f16; LANES] {
        a.map(f16::from_f32_const)
    }

    fn dot_seed<const BITS: u32>(zero: u8, x: PairSums) -> u32 {
        x.seed_i32(zero)
    }

    fn dot<const BITS: u32>(self, sum: Self::I32, codes: Self::I32, _: u8, x: u32) -> Self::I32 {
        std::array::from_fn(|lane| {
            let pairs = codes[lane].to_le_bytes().into_iter().zip(x.to_le_bytes());
            let products = pairs.map(|(code, x)| i32::from(code) * i32::from(x as i8));
            sum[lane].wrapping_add_signed(products.sum())
        })
    }
}
