//! How fast each source packs, and how large it ends up. Allocating the result is included.

use std::hint::black_box;

use anyhow::Result;
use spinpark_bench::{Format, Matrix, Timer};
use spinpark_gemm::half::bf16;
use spinpark_gemm::{Affine, BlockType, Blocks, Dense, Quantizer, Source, Ternary, Weights};
use spinpark_pool::Pool;

use crate::table;

const N: usize = 4096;
const K: usize = 4096;

pub fn measure(pool: &Pool) -> Result<()> {
    let floats: Vec<_> = (0..N * K).map(|index| (index as f32).sin()).collect();
    let halves: Vec<_> = floats.iter().copied().map(bf16::from_f32).collect();
    let [four, eight] =
        [4, 8].map(|bits| Quantizer::new().bits(bits).quantize(pool, &halves, N, K));
    let (four, eight) = (four?, eight?);
    let code = |weight: &f32| (weight.round() + 1.0) as u8;
    let ternary: Vec<u8> =
        floats.chunks(4).map(|four| four.iter().fold(0, |byte, w| byte << 2 | code(w))).collect();
    let plain: Vec<_> = floats.iter().map(code).collect();
    let sources: [(&str, Source<'_>, f64); 10] = [
        ("f32 [n, k]", Dense::new(&floats, N, K).into(), 32.0),
        ("f32 [k, n]", Dense::new(&floats, N, K).transposed().into(), 32.0),
        ("bf16 [n, k]", Dense::new(&halves, N, K).into(), 16.0),
        ("bf16 [k, n]", Dense::new(&halves, N, K).transposed().into(), 16.0),
        ("4-bit MLX", four.source().into(), 4.5),
        ("8-bit MLX", eight.source().into(), 8.5),
        (
            "4-bit plain codes",
            Affine::codes(&plain, four.scales(), four.biases(), N, K).into(),
            8.5,
        ),
        ("ternary cortex_rust", Ternary::cortex(&ternary, &[1.0], N, K).into(), 2.0),
        ("ternary Hugging Face", Ternary::hugging_face(&ternary, &[1.0], N, K).into(), 2.0),
        ("ternary from bf16", Ternary::from_floats(&halves, N, K).into(), 16.0),
    ];
    let blocks = Vec::from_iter(BlockType::ALL.iter().map(|&block_type| {
        (
            block_type,
            Matrix::new(Format::Blocks(block_type), N, K)
                .blocks(pool)
                .expect("one of ggml's types"),
        )
    }));
    let blocks = blocks.iter().map(|(block_type, bytes)| {
        (
            block_type.name(),
            Blocks::new(*block_type, bytes, N, K).into(),
            8.0 * Format::Blocks(*block_type).bytes(),
        )
    });
    table::head(
        format_args!("Packing {N}×{K}:"),
        ["Source", "GB/s of source", "Packed size over the source's"],
    );
    for (name, source, bits_per_weight) in sources.into_iter().chain(blocks) {
        let bytes = bits_per_weight / 8.0 * (N * K) as f64;
        let size = Weights::pack(pool, source)?.packed_bytes() as f64 / bytes;
        let seconds = Timer::new().time(|| drop(black_box(Weights::pack(pool, source)))).median();
        table::row([name.into(), format!("{:.1}", bytes / seconds / 1e9), format!("{size:.3}")]);
    }
    Ok(())
}
