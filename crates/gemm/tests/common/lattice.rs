//! ggml's lattice types, read one weight at a time. `gguf.rs` checks this, and with it the grids,
//! against the `gguf` package.

use spinpark_gemm::BlockType::{self, *};
use spinpark_gemm::half::f16;

use super::blocks::{field, half};

const GRIDS: &[u8] = include_bytes!("../../src/weights/format/blocks/grids.bin");

/// So many bits from the bit `at` of the byte `start` on.
fn bits(block: &[u8], start: usize, at: usize, count: usize) -> usize {
    (0..count).map(|bit| (field(block, start, 1, 1, at + bit) as usize) << bit).sum()
}

/// The factor and the odd multiple, if it is a lattice type.
pub fn scale(block_type: BlockType, block: &[u8], i: usize) -> Option<(f32, i32)> {
    let bits = |start, at, count| bits(block, start, at, count);
    let (divisor, stored) = match block_type {
        IQ1_S => (8.0, bits(34, i / 32 * 16 + 12, 3)),
        IQ1_M => (8.0, bits(48, i / 64 * 16 + i / 16 % 4 * 3, 3)),
        IQ2_XXS => (8.0, bits(2, i / 32 * 64 + 60, 4)),
        IQ2_XS => (8.0, bits(66, i / 16 * 4, 4)),
        IQ2_S => (8.0, bits(74, i / 16 * 4, 4)),
        IQ3_XXS => (2.0, bits(66, i / 32 * 32 + 28, 4)),
        IQ3_S => (1.0, bits(106, i / 32 * 4, 4)),
        _ => return None,
    };
    let float = match block_type {
        IQ1_M => {
            f16::from_bits((0..4).map(|at| (bits(48, 16 * at + 12, 4) as u16) << (4 * at)).sum())
                .to_f32_const()
        }
        _ => half(block, 0),
    };
    Some((float / divisor, 2 * stored as i32 + 1))
}

pub fn code(block_type: BlockType, block: &[u8], i: usize) -> i32 {
    let bits = |start, at, count| bits(block, start, at, count);
    let (run, place, four) = (i / 8, i % 8, i / 4);
    let rank = |entry: usize, place: usize| {
        self::bits(GRIDS, 4 * entry, place % 4 * 8 + place / 4 * 4 + 1, 3)
    };
    let even = |start, at| match place {
        7 => bits(start, at, 7).count_ones() as usize % 2,
        _ => bits(start, at + place, 1),
    };
    let ternary = |index, sign: usize| 8 * (rank(index, place) as i32 - 1) + [1, -1][sign];
    let two_bits = |entry| [8, 25, 43][rank(entry, place)];
    let (magnitude, sign) = match block_type {
        IQ1_S => {
            let high = bits(34, run / 4 * 16 + run % 4 * 3, 3);
            return ternary(bits(2, 8 * run, 8) + 256 * high, bits(34, run / 4 * 16 + 15, 1));
        }
        IQ1_M => {
            return ternary(
                bits(0, 8 * run, 8) + 256 * bits(32, 4 * run, 3),
                bits(32, 4 * run + 3, 1),
            );
        }
        IQ2_XXS => (
            two_bits(2048 + bits(2, run / 4 * 64 + run % 4 * 8, 8)),
            even(6, run / 4 * 64 + run % 4 * 7),
        ),
        IQ2_XS => (two_bits(2304 + bits(2, 16 * run, 9)), even(2, 16 * run + 9)),
        IQ2_S => {
            (two_bits(2816 + bits(2, 8 * run, 8) + 256 * bits(66, 2 * run, 2)), bits(34, i, 1))
        }
        IQ3_XXS => {
            let magnitude =
                [2, 6, 10, 14, 18, 22, 26, 31][rank(3840 + bits(2, 8 * four, 8), i % 4)];
            (magnitude, even(66, run / 4 * 32 + run % 4 * 7))
        }
        IQ3_S => {
            let index = bits(2, 8 * four, 8) + 256 * bits(66, four, 1);
            (2 * rank(4096 + index, i % 4) as i32 + 1, bits(74, i, 1))
        }
        other => panic!("{other} has no reference"),
    };
    magnitude * [1, -1][sign]
}
