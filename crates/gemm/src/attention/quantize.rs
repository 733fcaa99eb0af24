//! Rounding 32 numbers to a block of a cache, as ggml's reference code does.

use half::f16;

pub(super) const BLOCK_LEN: usize = 32;

pub(super) fn to_q8_0(x: &[f32; BLOCK_LEN], out: &mut [u8]) {
    let multiplier = write_scale(largest(x).abs() / 127.0, out);
    for (code, x) in out[2..].iter_mut().zip(x) {
        // Rounds halves away from zero, without the call that `round` is on x86-64.
        *code = (x * multiplier + 0.5f32.next_down().copysign(*x)) as i8 as u8;
    }
}

pub(super) fn to_q4_0(x: &[f32; BLOCK_LEN], out: &mut [u8]) {
    let multiplier = write_scale(largest(x) / -8.0, out);
    let code = |index: usize| ((x[index] * multiplier + 8.5) as u8).min(15);
    for (index, codes) in out[2..].iter_mut().enumerate() {
        *codes = code(index) | code(index + BLOCK_LEN / 2) << 4;
    }
}

/// The first of the largest magnitude. Compared by its bits a NaN is the largest, so it is not lost.
fn largest(x: &[f32; BLOCK_LEN]) -> f32 {
    let magnitude = |x: &f32| x.abs().to_bits();
    let most = x.iter().map(magnitude).fold(0, u32::max);
    x.iter().copied().find(|x| magnitude(x) == most).unwrap_or(0.0)
}

/// Returns what to multiply by for codes.
fn write_scale(scale: f32, out: &mut [u8]) -> f32 {
    out[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
