//! Making a panel of bf16 from rows of 8-bit floats, which have a sign, four bits of exponent and
//! three of fraction. They have no infinity, and all seven bits set is NaN.

use super::transpose::{TRANSPOSED_BYTES, in_steps};
use crate::ahead::Ahead;
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, LINE_BYTES, Line};
use crate::unroll::{inlined, unroll};

/// The least magnitude but zero.
pub const LEAST_E4M3: f32 = 1.0 / 512.0;

/// As [`pack_rows`](super::pack_rows), for rows that are `stride` bytes apart.
pub fn pack_e4m3(
    cpu: Cpu,
    from: (&[u8], usize),
    (columns, depth): (usize, usize),
    ahead: &mut Ahead,
    out: &mut [Line],
) {
    in_steps(from, (columns, depth), &mut out[..depth.div_ceil(2)], |bytes, stride, out| {
        transpose(cpu, (bytes, stride), ahead, out)
    });
}

#[inline(never)]
fn transpose(cpu: Cpu, (bytes, stride): (&[u8], usize), ahead: &mut Ahead, out: &mut [[Line; 16]]) {
    assert!(out.is_empty() || (LANES - 1) * stride + out.len() * TRANSPOSED_BYTES <= bytes.len());
    vectorised!(s = cpu => for (step, out) in out.iter_mut().enumerate() {
        // SAFETY: as checked.
        let words = unsafe { s.transpose(bytes.as_ptr().add(step * TRANSPOSED_BYTES), stride) };
        for (words, out) in words.iter().zip(out.as_chunks_mut::<2>().0) {
            ahead.fetch(s, LINE_BYTES);
            let pairs = to_pairs(s, *words);
            unroll!(pair in 2 => { out[pair] = s.line(pairs[pair]); });
        }
    });
}

/// The bf16 of a byte.
const fn widened(byte: usize) -> [u8; 2] {
    let (exponent, fraction) = (byte >> 3 & 15, (byte & 7) as f32);
    let magnitude = match exponent {
        0 => fraction * LEAST_E4M3,
        _ => (8.0 + fraction) * (1 << (exponent - 1)) as f32 * LEAST_E4M3,
    };
    (((byte & 0x80) << 8) as u16 | (magnitude.to_bits() >> 16) as u16).to_le_bytes()
}

/// A table for [`Simd::look_up`].
macro_rules! table {
    ($nibble:ident => $entry:expr) => {
        const {
            let (mut table, mut $nibble) = ([0; 16], 0);
            while $nibble < 16 {
                table[$nibble] = $entry;
                $nibble += 1;
            }
            table
        }
    };
}

/// Turns four k in each word into two lines of bf16.
///
/// Usually the upper nibble gives a bf16's upper byte, and the lower nibble its lower byte. Under
/// an upper nibble of 0 or 7, the lower one looks up a correction: for subnormals, or for NaN.
#[inline(always)]
fn to_pairs<S: Simd>(s: S, words: S::I32) -> [S::I32; 2] {
    let (low, high) = (s.byte_fields(words, 0, 0x0f0f_0f0f), s.byte_fields(words, 4, 0x0f0f_0f0f));
    let is_least = s.look_up(high, table!(high => if high % 8 == 0 { 0xff } else { 0 }));
    let is_most = s.look_up(high, table!(high => if high % 8 == 7 { 0xff } else { 0 }));

    let lower_fix = s.look_up(low, table!(low => widened(low)[0] ^ (low << 4) as u8));
    let lower = s.xor(s.shift_left(low, 4), s.and(lower_fix, is_least));
    let upper_fix = s.look_up(low, table!(low => widened(low)[1] ^ widened(8)[1]));
    let upper = s.xor(
        s.look_up(high, table!(high => widened(high << 4 | 8)[1])),
        s.and(upper_fix, is_least),
    );
    let upper = s
        .or(upper, s.and(s.look_up(low, table!(low => if low == 15 { 0x7f } else { 0 })), is_most));

    let pick = inlined(
        #[inline(always)]
        |mask: u32, yes, no| s.or(s.and(yes, s.splat_word(mask)), s.and(no, s.splat_word(!mask))),
    );
    let even = pick(0x00ff_00ff, lower, s.shift_left(upper, 8));
    let odd = pick(0x00ff_00ff, s.shift_right(lower, 8), upper);
    // A word has its first k in the upper half.
    [pick(0xffff, odd, s.shift_left(even, 16)), pick(0xffff, s.shift_right(odd, 16), even)]
}
