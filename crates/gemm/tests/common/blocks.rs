//! ggml's blocks, read one weight at a time. `gguf.rs` checks this against the `gguf` package.

use fastrand::Rng;
use spinpark_gemm::BlockType::{self, *};
use spinpark_gemm::half::f16;

use super::lattice;

/// A weight is `scale · code + bias`.
pub struct Parts {
    pub scale: f32,
    pub code: i32,
    pub bias: Option<f32>,
}

/// A type with sub-scales has a factor and a small integer for each scale, and for each bias.
pub struct SubScaled {
    pub scale: (f32, i32),
    pub bias: Option<(f32, i32)>,
}

pub fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const()
}

/// The `i`-th field of `bits` bits, in runs of `run` bytes from `at` on.
pub fn field(block: &[u8], at: usize, bits: usize, run: usize, i: usize) -> i32 {
    let per_byte = 8 / bits;
    let byte = block[at + i / (run * per_byte) * run + i % run];
    i32::from(byte >> (i / run % per_byte * bits)) & ((1 << bits) - 1)
}

pub fn sub_scaled(block_type: BlockType, block: &[u8], i: usize) -> Option<SubScaled> {
    let half = |at| half(block, at);
    let field = |at, bits, run, i| field(block, at, bits, run, i);
    let six_bits = |which: usize| {
        let (group, byte) = (i / 32, |at: usize| i32::from(block[4 + at]));
        match group {
            ..4 => byte(group + 4 * which) % 64,
            _ => (byte(group + 4) >> (4 * which)) % 16 + byte(group - 4 + 4 * which) / 64 * 16,
        }
    };
    let (scale, bias) = match block_type {
        Q2_K => {
            let both = i32::from(block[i / 16]);
            ((half(80), both % 16), Some((-half(82), both / 16)))
        }
        Q3_K => ((half(108), field(96, 4, 8, i / 16) + 16 * field(104, 2, 4, i / 16) - 32), None),
        Q4_K | Q5_K => ((half(0), six_bits(0)), Some((-half(2), six_bits(1)))),
        Q6_K => ((half(208), (block[192 + i / 16] as i8).into()), None),
        IQ4_XS => ((half(0), field(4, 4, 1, i / 32) + 16 * field(2, 2, 1, i / 32) - 32), None),
        _ => (lattice::scale(block_type, block, i)?, None),
    };
    Some(SubScaled { scale, bias })
}

pub fn parts(block_type: BlockType, block: &[u8], i: usize) -> Parts {
    let half = |at| half(block, at);
    let field = |at, bits, run| field(block, at, bits, run, i);
    let with_sub_scales = |code: i32| {
        let SubScaled { scale, bias } = sub_scaled(block_type, block, i).unwrap();
        let float = |(factor, multiple): (f32, i32)| factor * multiple as f32;
        (float(scale), code, bias.map(float))
    };
    let uneven = |code: i32| {
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113][code as usize]
    };
    let (scale, code, bias) = match block_type {
        Q4_0 => (half(0), field(2, 4, 16) - 8, None),
        Q4_1 => (half(0), field(4, 4, 16), Some(half(2))),
        Q5_0 => (half(0), field(6, 4, 16) + 16 * field(2, 1, 1) - 16, None),
        Q5_1 => (half(0), field(8, 4, 16) + 16 * field(4, 1, 1), Some(half(2))),
        Q8_0 => (half(0), (block[2 + i] as i8).into(), None),
        Q2_K => with_sub_scales(field(16, 2, 32)),
        Q3_K => with_sub_scales(field(32, 2, 32) + 4 * field(0, 1, 32) - 4),
        Q4_K => with_sub_scales(field(16, 4, 32)),
        Q5_K => with_sub_scales(field(48, 4, 32) + 16 * field(16, 1, 32)),
        Q6_K => with_sub_scales(field(0, 4, 64) + 16 * field(128, 2, 32) - 32),
        IQ4_NL => (half(0), uneven(field(2, 4, 16)), None),
        IQ4_XS => with_sub_scales(uneven(field(8, 4, 16))),
        TQ2_0 => (half(64), field(0, 2, 32) - 1, None),
        MXFP4 => (2f64.powi(i32::from(block[0]) - 128) as f32, fp4(field(1, 4, 16)), None),
        NVFP4 => {
            let scale = block[i / 16];
            (
                if scale == 127 { 0.0 } else { e4m3_magnitude(scale) / 2.0 },
                fp4(field(4, 4, 8)),
                None,
            )
        }
        F8_E4M3 if block[0] & 127 == 127 => (f32::NAN, 1, None),
        F8_E4M3 => (e4m3_magnitude(block[0]), if block[0] < 128 { 1 } else { -1 }, None),
        TQ1_0 => {
            let (byte, power) = match i {
                ..160 => (i % 32, i / 32),
                160..240 => (32 + i % 16, (i - 160) / 16),
                _ => (48 + i % 4, (i - 240) / 4),
            };
            (
                half(52),
                i32::from(block[byte].wrapping_mul(3u8.pow(power as u32))) * 3 / 256 - 1,
                None,
            )
        }
        Q1_0 => (half(0), 2 * field(2, 1, 1) - 1, None),
        Q2_0 => (half(0), field(2, 2, 1) - 1, None),
        _ => with_sub_scales(lattice::code(block_type, block, i)),
    };
    Parts { scale, code, bias }
}

fn fp4(code: i32) -> i32 {
    [0, 1, 2, 3, 4, 6, 8, 12][code as usize % 8] * if code < 8 { 1 } else { -1 }
}

fn e4m3_magnitude(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte / 8 % 16), f32::from(byte % 8));
    (fraction + if exponent == 0 { 0.0 } else { 8.0 }) * 2f32.powi(exponent.max(1) - 10)
}

/// The length of `Int8`'s blocks, and the code that it takes as zero.
pub fn int8_block_and_zero(block_type: BlockType) -> (usize, i32) {
    match block_type {
        Q4_1 => (32, 8),
        Q5_1 => (32, 16),
        Q2_K | Q3_K | Q4_K | Q5_K | Q6_K | IQ4_XS => (256, 0),
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S => (256, 0),
        TQ1_0 | TQ2_0 => (128, 0),
        NVFP4 => (16, 0),
        _ => (32, 0),
    }
}

/// Random bytes, but for scales that keep the weights within about ±1.
pub fn random(rng: &mut Rng, block_type: BlockType, count: usize) -> Vec<u8> {
    let (floats, reach): (&[usize], f32) = match block_type {
        Q4_0 | Q5_0 | Q2_0 => (&[0], 16.0),
        Q4_1 | Q5_1 => (&[0, 2], 32.0),
        Q8_0 | IQ4_NL => (&[0], 128.0),
        Q2_K => (&[80, 82], 64.0),
        Q3_K => (&[108], 128.0),
        Q4_K | Q5_K => (&[0, 2], 2048.0),
        Q6_K => (&[208], 4096.0),
        IQ4_XS => (&[0], 4096.0),
        TQ2_0 => (&[64], 2.0),
        TQ1_0 => (&[52], 1.0),
        Q1_0 => (&[0], 1.0),
        IQ1_S => (&[0], 16.0),
        IQ2_XXS | IQ2_XS | IQ2_S => (&[0], 128.0),
        IQ3_XXS | IQ3_S => (&[0], 512.0),
        _ => (&[], 1.0),
    };
    let mut bytes = vec![0; count * block_type.block_bytes()];
    rng.fill(&mut bytes);
    for block in bytes.chunks_mut(block_type.block_bytes()) {
        for &at in floats {
            let scale = f16::from_f32_const(f32::from(rng.i16(..)) / 32_768.0 / reach);
            block[at..at + 2].copy_from_slice(&scale.to_le_bytes());
        }
        match block_type {
            MXFP4 => block[0] = rng.u8(118..125),
            NVFP4 => block[..4].fill_with(|| rng.u8(..36)),
            F8_E4M3 => block[0] &= 0xbf,
            // The top nibble of its float.
            IQ1_M => block[55] = block[55] & 0x8f | 0x20,
            _ => {}
        }
    }
    bytes
}
