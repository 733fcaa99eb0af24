//! The types of keys and values that [`InPlace`](super::in_place::InPlace) reads: floats, and Q8_0,
//! which is dequantized in registers.

use half::f16;
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::isa::Simd;
use spinpark_kernels::layout::DenseLayout;
use spinpark_kernels::line::{LANES, LINE_BYTES, Line};
use spinpark_kernels::tile::{MAX_TRANSPOSING_ROWS as TILE_ROWS, sum_unpacked};
use spinpark_kernels::unroll::unroll;

pub(super) trait Stored {
    /// The products of the rows `x` with 16 keys, which start `stride` bytes apart.
    ///
    /// # Safety
    /// The rows and the keys have `size` elements, which are whole panels and whole blocks.
    unsafe fn scores<S: Simd>(
        s: S,
        x: [*const u32; TILE_ROWS],
        keys_and_stride: (*const u8, usize),
        size: usize,
        ahead: &mut Ahead,
    ) -> [S::F32; TILE_ROWS];

    /// # Safety
    /// The vector has this panel of 16 elements.
    unsafe fn panel<S: Simd>(s: S, vector: *const u8, panel: usize) -> S::F32;

    /// Prefetches about as many bytes as four panels have.
    fn fetch_four<S: Simd>(s: S, ahead: &mut Ahead);
}

impl<T: DenseLayout> Stored for T {
    #[inline(always)]
    unsafe fn scores<S: Simd>(
        s: S,
        x: [*const u32; TILE_ROWS],
        keys_and_stride: (*const u8, usize),
        size: usize,
        ahead: &mut Ahead,
    ) -> [S::F32; TILE_ROWS] {
        // SAFETY: as the caller promises.
        unsafe { sum_unpacked::<S, T, TILE_ROWS>(s, x, keys_and_stride, size, ahead) }
    }

    #[inline(always)]
    unsafe fn panel<S: Simd>(s: S, vector: *const u8, panel: usize) -> S::F32 {
        // SAFETY: as the caller promises.
        T::load(s, unsafe { &*vector.cast::<[T; LANES]>().add(panel) })
    }

    #[inline(always)]
    fn fetch_four<S: Simd>(s: S, ahead: &mut Ahead) {
        ahead.fetch(s, 4 * LINE_BYTES / T::PER_LINE);
    }
}

/// A block of 32 elements.
#[repr(C)]
pub(super) struct Q8_0 {
    scale: [u8; 2],
    codes: [[i8; LANES]; 2],
}

impl Q8_0 {
    const LEN: usize = 2 * LANES;
}

impl Stored for Q8_0 {
    #[inline(always)]
    unsafe fn scores<S: Simd>(
        s: S,
        x: [*const u32; TILE_ROWS],
        (keys, stride): (*const u8, usize),
        size: usize,
        ahead: &mut Ahead,
    ) -> [S::F32; TILE_ROWS] {
        // A code moves to the top of its word, where it has its sign. The scale makes up for that,
        // exactly.
        const TOP_BYTE_UNIT: f32 = 1.0 / (1 << 24) as f32;
        let mut sums = [s.splat(0.0); TILE_ROWS];
        for block in 0..size / Self::LEN {
            // SAFETY: each key has this block, and each row its elements.
            unsafe {
                let start = keys.add(block * size_of::<Self>());
                let [scales, _] = s.split_halves(s.transpose(start, stride)[0]);
                let scales =
                    s.mul(s.widen_f16(&scales.map(f16::from_bits)), s.splat(TOP_BYTE_UNIT));
                let words = s.transpose(start.add(2), stride);
                for word in 0..8 {
                    ahead.fetch(s, LINE_BYTES);
                    ahead.fetch(s, LINE_BYTES);
                    unroll!(on S: byte in 4 => {
                        let shifted = s.shift_left(words[word], 24 - 8 * byte as u32);
                        let codes = s.to_float(s.and(shifted, s.splat_word(0xff00_0000)));
                        let (k, keys) = (Self::LEN * block + 4 * word + byte, s.mul(codes, scales));
                        for r in 0..TILE_ROWS {
                            sums[r] = s.mul_add(s.splat(*x[r].add(k).cast()), keys, sums[r]);
                        }
                    });
                }
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn panel<S: Simd>(s: S, vector: *const u8, panel: usize) -> S::F32 {
        // SAFETY: as the caller promises. A block needs no alignment.
        let block = unsafe { &*vector.cast::<Self>().add(panel / 2) };
        dequantize(s, block.scale, |lane| block.codes[panel % 2][lane].into())
    }

    #[inline(always)]
    fn fetch_four<S: Simd>(s: S, ahead: &mut Ahead) {
        // A line at a time, as a vector ends anywhere in one.
        ahead.fetch(s, LINE_BYTES);
        ahead.fetch(s, LINE_BYTES);
    }
}

/// Each lane's `code` times an f16 `scale`.
#[inline(always)]
pub(super) fn dequantize<S: Simd>(s: S, scale: [u8; 2], code: impl Fn(usize) -> i32) -> S::F32 {
    let mut codes = Line::default();
    for lane in 0..LANES {
        codes.0[lane] = code(lane) as u32;
    }
    s.mul(s.widen_f16(&[f16::from_le_bytes(scale); LANES]), s.to_float(s.words(&codes)))
}
