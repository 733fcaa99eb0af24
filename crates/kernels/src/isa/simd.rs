//! The vector operations that the kernels are written in.

use std::mem::transmute_copy;

use half::f16;

use super::sixteen_rows::{SixteenRows, transpose_quarters};
use crate::line::{LANES, LINE_BYTES, Line};
use crate::unroll::{reused, unroll};

/// The limit on a dot product's length times its codes' largest distance from zero. Beyond it,
/// 16-bit accumulators could overflow.
pub const MAX_NARROW_REACH: usize = 2 * i16::MAX as usize / 127;

/// 1.5 · 2²³. Adding an integer to its bits adds the same to its value. So an integer sum that
/// starts from its bits becomes a float by one subtraction, which some CPUs do on more pipes than a
/// conversion.
pub const WHOLE: f32 = 12_582_912.0;

/// A token that exists only if the CPU has an instruction set. Every operation gives the same
/// bits as the portable one, NaN payloads aside.
///
/// # Safety
/// `F32` and `I32` are 16 lanes in order, with no padding and no invalid values.
pub unsafe trait Simd: Copy + Send + Sync + 'static {
    type F32: Copy;
    type I32: Copy;
    /// The same without optional dot-product instructions, so that float code is compiled once.
    type Base: Simd;

    /// How many vectors the registers hold.
    const VECTORS: usize;

    /// Whether [direct tiles](crate::tile::DirectTile) are worth their build time.
    const HAS_DIRECT_TILES: bool = true;

    /// How many of a panel's columns a direct tile takes at a time: all, or one register's. Then it
    /// leaves the other lanes unused, and the compiler drops their work.
    const DIRECT_LANES: usize = LANES;

    /// Whether vectors live in registers, so that long runs of code on them are worth unrolling.
    const UNROLLS: bool = true;

    /// Whether borrowed rows are best read at an even pace, as one stream. Dense ones then have a
    /// *scout*: one more prefetch, some pages ahead.
    const SCOUTS: bool = false;

    /// Whether `store_short` is as fast as a plain store.
    const MASKS_STORES: bool = false;

    /// Whether the CPU lacks a byte dot product, as x86 without VNNI does. `dot` then sums narrow
    /// bytes' products in 16 bits. It multiplies wide bytes as 16-bit numbers, and takes `x` in
    /// that form.
    const WIDENS_BYTES: bool = false;

    /// Whether `dot` treats wide and narrow bytes alike, so that one kernel serves both.
    const BYTES_ALIKE: bool = false;

    /// What [`dot_total`](Self::dot_total) expects to have been added to a dot product's seed.
    const DOT_OFFSET: u32 = 0;

    /// # Safety
    /// The CPU has the instruction set.
    unsafe fn assume() -> Self;

    fn base(self) -> Self::Base;

    /// Calls `body` in a function of its own with the instruction set enabled. To be compiled for
    /// it, `body` and all that it calls must be `#[inline(always)]`.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    /// Calls a small `body` that many tiles have in common. The compiler optimises it once and then
    /// inlines it, whereas it would optimise each copy of `#[inline(always)]` code from the start.
    #[inline(always)]
    fn reuse<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    /// Asks for a cache line. The address need not be valid.
    fn prefetch(self, address: *const u8);

    /// The same, for one of the next lines. `line` should be a constant.
    #[inline(always)]
    fn prefetch_after(self, address: *const u8, line: usize) {
        self.prefetch(address.wrapping_add(line * LINE_BYTES));
    }

    /// The same, for a line that is about to be written.
    #[inline(always)]
    fn prefetch_to_write(self, address: *const u8) {
        self.prefetch(address);
    }

    /// Emits nothing, but makes the compiler finish `sum` here. Left alone, it regroups additions
    /// and hoists later loads until the sums no longer fit in registers.
    fn pin(self, sum: Self::I32) -> Self::I32;

    /// Emits nothing, but hides how `a` was computed, so that the compiler cannot merge those
    /// instructions with later ones. Unlike `pin`, it disappears if the result is unused.
    #[inline(always)]
    fn settle(self, a: Self::I32) -> Self::I32 {
        a
    }

    /// As `pin`, but lanes beyond the first register may be lost, and with them the work of
    /// computing them.
    #[inline(always)]
    fn pin_lower(self, sum: Self::I32) -> Self::I32 {
        self.pin(sum)
    }

    fn add(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn sub(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn mul(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn div(self, a: Self::F32, b: Self::F32) -> Self::F32;
    /// `a · b + c`, rounded once.
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32;
    /// `if a < b { yes } else { no }`.
    fn if_less(self, a: Self::F32, b: Self::F32, yes: Self::F32, no: Self::F32) -> Self::F32;
    /// A bit for each lane in which `a < b`.
    #[inline(always)]
    fn lanes_less(self, a: Self::F32, b: Self::F32) -> u16 {
        let (a, b, mut bits) = (self.to_array(a), self.to_array(b), 0);
        for lane in 0..LANES {
            bits |= u16::from(a[lane] < b[lane]) << lane;
        }
        bits
    }
    /// `if b < a { a } else { b }`.
    #[inline(always)]
    fn max(self, a: Self::F32, b: Self::F32) -> Self::F32 {
        self.if_less(b, a, a, b)
    }
    /// `if a < b { a } else { b }`.
    #[inline(always)]
    fn min(self, a: Self::F32, b: Self::F32) -> Self::F32 {
        self.if_less(a, b, a, b)
    }
    /// The largest lane, of which none is NaN. Either zero may stand for the other.
    fn largest_float(self, a: Self::F32) -> f32;
    /// The sum of the lanes: the upper half is added to the lower until one is left.
    #[inline(always)]
    fn total(self, a: Self::F32) -> f32 {
        let [a, b, c, d] = fold_to_four(self.to_array(a), |a, b| a + b);
        (a + c) + (b + d)
    }
    fn widen_f16(self, values: &[f16; LANES]) -> Self::F32;
    fn narrow_f16(self, a: Self::F32) -> [f16; LANES];

    fn splat_word(self, word: u32) -> Self::I32;
    /// Wraps.
    fn add_words(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Wraps.
    fn mul_words(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn and(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn or(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn xor(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn shift_left(self, a: Self::I32, bits: u32) -> Self::I32;
    /// Shifts zeros in.
    fn shift_right(self, a: Self::I32, bits: u32) -> Self::I32;
    /// Shifts each byte right, and keeps the bits of `mask`. The mask must exclude each byte's top
    /// `bits` bits, which the shift may fill from the next byte.
    #[inline(always)]
    fn byte_fields(self, a: Self::I32, bits: u32, mask: u32) -> Self::I32 {
        self.and(self.shift_right(a, bits), self.splat_word(mask))
    }
    /// The larger, unsigned.
    fn max_word(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Converts signed integers.
    fn to_float(self, a: Self::I32) -> Self::F32;

    /// Each lane's lowest byte, four to a word.
    fn low_bytes(self, a: Self::I32) -> [u32; LANES / 4];
    /// Unsigned.
    fn largest_lane(self, a: Self::I32) -> u32;
    /// Replaces each byte, which is below 16, with its entry in `table`.
    fn look_up(self, bytes: Self::I32, table: [u8; 16]) -> Self::I32;

    /// Each lane's entry of `table`. The lanes' indices have `BYTES` bytes, 1 or 2, and lie a word
    /// apart from `indices` on.
    ///
    /// # Safety
    /// The indices and their entries can be read.
    #[inline(always)]
    unsafe fn gather<const BYTES: usize>(self, table: *const u32, indices: *const u8) -> Self::I32 {
        reused!(self => {
            let mut entries = Line::default();
            for lane in 0..LANES {
                // SAFETY: as the caller promises. Volatile makes it a load, which is cheaper than
                // extracting the index from a register.
                entries.0[lane] = unsafe {
                    *table.add(match BYTES {
                        1 => indices.add(4 * lane).read_volatile().into(),
                        _ => indices.add(4 * lane).cast::<u16>().read_volatile().into(),
                    })
                };
            }
            self.words(&entries)
        })
    }

    /// In each quarter, the first two lanes of `a` and `b` in turn.
    fn zip_low(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// The same for the last two.
    fn zip_high(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Picks from `four`, which repeats four floats, by each lane's lowest two bits.
    fn pick(self, four: Self::F32, index: Self::I32) -> Self::F32;

    /// The lanes' lower halves, and their upper halves.
    fn split_halves(self, a: Self::I32) -> [[u16; LANES]; 2];

    /// The first eight words of 16 rows, with a lane for each row. The rows start `stride` bytes
    /// apart, and need no alignment.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn transpose(self, rows: *const u8, stride: usize) -> [Self::I32; 8] {
        // Each load fills a quarter of a vector, which leaves only shuffles within quarters.
        let (mut words, rows) = ([self.splat_word(0); 8], SixteenRows::new(rows, stride));
        unroll!(row in 4 => {
            // SAFETY: as the caller promises.
            [words[row], words[4 + row]] = unsafe { rows.quarters(self, row) };
        });
        transpose_quarters(self, words)
    }

    /// The same for only the first [`DIRECT_LANES`](Self::DIRECT_LANES) rows.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn transpose_direct(self, rows: *const u8, stride: usize) -> [Self::I32; 8] {
        // SAFETY: as the caller promises.
        unsafe { self.transpose(rows, stride) }
    }

    /// As `transpose`, for sixteen 16-bit numbers of each row, two to a line.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn transpose_halves(self, rows: *const u8, stride: usize) -> [Line; 8] {
        // SAFETY: as the caller promises.
        let (words, mut lines) = (unsafe { self.transpose(rows, stride) }, [Line::default(); 8]);
        unroll!(word in 8 => { lines[word] = bytemuck::cast(self.split_halves(words[word])); });
        lines
    }

    /// The word that a dot product starts from in every lane.
    ///
    /// A dot product is `Σ (byte − zero) · x`, exactly, with `x` within ±127. `WIDE` bytes have any
    /// value, and a `zero` of 128. Others are below 128. Where those are summed in 16 bits, either
    /// half of the sum must fit: see [`MAX_NARROW_REACH`]. If they are widened sooner, the
    /// seed is `wide`, with their own `zero`.
    fn dot_seed(wide: bool, zero: u8, x: PairSums) -> u32;
    /// Adds four products to each lane: its four `bytes` by the four signed bytes of `x[0]`. If
    /// they are widened, `x` has the first and third as 16-bit numbers, and then the other two.
    fn dot<const WIDE: bool>(self, sum: Self::I32, bytes: Self::I32, x: [u32; 2]) -> Self::I32;
    /// Turns wide bytes into their stored form, or back. Where `dot` needs signed bytes they are
    /// stored signed, so the flip on reading and the flip in `dot` cancel.
    #[inline(always)]
    fn flip_wide(self, bytes: Self::I32) -> Self::I32 {
        bytes
    }
    /// Widens sums of narrow bytes to 32 bits, where `dot` keeps them in two 16-bit halves.
    #[inline(always)]
    fn widen_dot(self, sum: Self::I32) -> Self::I32 {
        sum
    }
    /// Converts finished 32-bit dot products to floats. They must be below 2²².
    #[inline(always)]
    fn dot_total(self, sum: Self::I32) -> Self::F32 {
        self.to_float(sum)
    }

    /// One byte of each lane, less `zero`, as [`add_scaled`](Self::add_scaled) takes it.
    #[inline(always)]
    fn sub_scale<const IN_HALVES: bool>(self, bytes: Self::I32, byte: u32, zero: u8) -> Self::I32 {
        self.add_words(
            self.field(bytes, 8 * byte, 8),
            self.splat_word(u32::from(zero).wrapping_neg()),
        )
    }
    /// `sum + dots · scale`. Where narrow bytes are summed in 16 bits, `scale` is in both halves.
    #[inline(always)]
    fn add_scaled<const WIDE: bool>(
        self,
        sum: Self::I32,
        dots: Self::I32,
        scale: Self::I32,
    ) -> Self::I32 {
        self.add_words(sum, self.mul_words(dots, scale))
    }
    /// Turns two 16-bit numbers in each lane into the form that `add_pairs` takes.
    #[inline(always)]
    fn pairs(self, halves: Self::I32) -> Self::I32 {
        halves
    }
    /// Adds two products to each lane: its `pairs` by the two halves of `x`, all signed.
    fn add_pairs(self, sum: Self::I32, pairs: Self::I32, x: u32) -> Self::I32;

    /// Stores the first `lanes` of each vector, in rows that are `stride` apart.
    ///
    /// # Safety
    /// `lanes` is from 1 to 15, or 16 if `MASKS_STORES`, and so many floats can be written in each
    /// row.
    #[inline(always)]
    unsafe fn store_short<const R: usize>(
        self,
        rows: [Self::F32; R],
        to: *mut f32,
        stride: usize,
        lanes: usize,
    ) {
        // SAFETY: as for `floats`, and as the caller promises.
        unsafe { copy_short(&transmute_copy::<_, [_; R]>(&rows), to, stride, lanes) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        self.as_float(self.splat_word(value.to_bits()))
    }

    #[inline(always)]
    fn abs(self, a: Self::F32) -> Self::F32 {
        self.as_float(self.and(self.as_words(a), self.splat_word(u32::MAX >> 1)))
    }

    /// The field of `len` bits that starts at `bit` in each lane.
    #[inline(always)]
    fn field(self, a: Self::I32, bit: u32, len: u32) -> Self::I32 {
        self.and(self.shift_right(a, bit), self.splat_word(u32::MAX >> (32 - len)))
    }

    #[inline(always)]
    fn floats(self, values: &[f32; LANES]) -> Self::F32 {
        // SAFETY: 16 lanes to 16 lanes, by the trait's contract.
        unsafe { transmute_copy(values) }
    }

    #[inline(always)]
    fn to_array(self, a: Self::F32) -> [f32; LANES] {
        // SAFETY: as for `floats`.
        unsafe { transmute_copy(&a) }
    }

    #[inline(always)]
    fn words(self, line: &Line) -> Self::I32 {
        // SAFETY: as for `floats`.
        unsafe { transmute_copy(line) }
    }

    #[inline(always)]
    fn to_line(self, a: Self::F32) -> Line {
        // SAFETY: as for `floats`.
        unsafe { transmute_copy(&a) }
    }

    #[inline(always)]
    fn line(self, a: Self::I32) -> Line {
        // SAFETY: as for `floats`.
        unsafe { transmute_copy(&a) }
    }

    #[inline(always)]
    fn as_float(self, a: Self::I32) -> Self::F32 {
        // SAFETY: as for `floats`.
        unsafe { transmute_copy(&a) }
    }

    #[inline(always)]
    fn as_words(self, a: Self::F32) -> Self::I32 {
        // SAFETY: as for `floats`.
        unsafe { transmute_copy(&a) }
    }
}

/// Adds the upper half to the lower, twice.
#[inline(always)]
pub fn fold_to_four<T: Copy>(lanes: [T; LANES], add: impl Fn(T, T) -> T) -> [T; 4] {
    let mut four = [lanes[0]; 4];
    for i in 0..4 {
        four[i] = add(add(lanes[i], lanes[i + 8]), add(lanes[i + 4], lanes[i + 12]));
    }
    four
}

/// Copies each row as two overlapping pieces, which beats a call of `memcpy`.
///
/// # Safety
/// As for [`Simd::store_short`].
#[inline(never)]
unsafe fn copy_short(rows: &[[f32; LANES]], to: *mut f32, stride: usize, lanes: usize) {
    macro_rules! pieces {
        ($len:literal) => {
            for (index, row) in rows.iter().enumerate() {
                for at in [0, lanes - $len] {
                    // SAFETY: both pieces lie within the first `lanes`.
                    unsafe {
                        to.add(index * stride + at)
                            .copy_from_nonoverlapping(row.as_ptr().add(at), $len)
                    };
                }
            }
        };
    }
    match lanes {
        8.. => pieces!(8),
        4.. => pieces!(4),
        2.. => pieces!(2),
        _ => pieces!(1),
    }
}

/// The sums of a block's quantized activations, by their place in each run of four.
#[derive(Clone, Copy)]
pub struct PairSums {
    pub first_two: i32,
    pub last_two: i32,
}

impl PairSums {
    /// The seed for a sum of uncentred codes in one 32-bit lane.
    #[inline(always)]
    pub fn seed_i32(self, zero: u8) -> u32 {
        (-i32::from(zero) * (self.first_two + self.last_two)) as u32
    }

    /// The seed for two 16-bit lanes. They may wrap on the way, but their centred totals fit.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn seed_i16(self, zero: u8) -> u32 {
        let lane = |sum: i32| u32::from((-i32::from(zero) * sum) as u16);
        lane(self.first_two) | lane(self.last_two) << 16
    }
}

/// Defines operations that do the same to each of a vector's `$parts`, which are registers.
/// Inside a body, the vector arguments before the `;` stand for one part.
macro_rules! partwise {
    ($features:literal $parts:tt $(
        fn $name:ident($($vector:ident: $type:ident),* $(; $($scalar:ident: $scalar_type:ty),*)?)
            -> $result:ident $body:block
    )*) => {$(
        #[inline(always)]
        fn $name(self, $($vector: $type,)* $($($scalar: $scalar_type),*)?) -> $result {
            // A function of its own is simplified once, and not again in each tile.
            #[inline]
            #[target_feature(enable = $features)]
            #[allow(unused_unsafe)]
            fn whole($($vector: $type,)* $($($scalar: $scalar_type),*)?) -> $result {
                // SAFETY: the bodies touch only their arguments.
                unsafe { partwise!(@each $parts [$($vector)*] $body) }
            }
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { whole($($vector,)* $($($scalar),*)?) }
        }
    )*};
    (@each [$($part:literal)*] $vectors:tt $body:block) => {
        [$(partwise!(@one $part $vectors $body)),*]
    };
    (@one $part:literal [$($vector:ident)*] $body:block) => {{
        $(let $vector = $vector[$part];)*
        $body
    }};
}
pub(super) use partwise;
