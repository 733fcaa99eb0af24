//! Our side of `estimate`: makes each call warm, between two calls of `trace_mark`.
//!
//! Each argument is a call: `TYPE ROWS N K packed|borrowed`, or
//! `attention QUERIES KEYS HEAD_SIZE HEADS`.

use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, BlockType, Blocks, Error, Gemm, Heads, Precision, Weights};
use spinpark_pool::Serial;

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn trace_mark() {
    std::hint::black_box("trace_mark");
}

fn trace(mut call: impl FnMut() -> Result<(), Error>) -> Result<(), Error> {
    call()?;
    trace_mark();
    let result = call();
    trace_mark();
    result
}

/// Values from −1 to 1, the same as in `ggml.c`.
fn noise(len: usize, mut state: u32) -> Vec<f32> {
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state as i32 as f32 / 2_147_483_648.0
    };
    (0..len).map(next).collect()
}

fn product(name: &str, m: usize, n: usize, k: usize, holding: &str) -> Result<(), Error> {
    let block_type = (0..256)
        .filter_map(BlockType::from_id)
        .find(|known| known.name().eq_ignore_ascii_case(name))
        .expect("a type of ggml's");
    // No kernel branches on a weight, and these bytes make ordinary scales.
    let bytes = vec![0x21; n * k / block_type.block_len() * block_type.block_bytes()];
    let source = Blocks::new(block_type, &bytes, n, k);
    let packed;
    let weights = match holding {
        "packed" => {
            packed = Weights::pack(&Serial, source)?;
            packed.view()
        }
        "borrowed" => Weights::borrow(source)?,
        _ => panic!("the weights are {holding}, expected packed or borrowed"),
    };
    let (x, mut y) = (noise(m * k, 1), vec![0.0f32; m * n]);
    trace(|| Gemm::new(&x, m, &weights).precision(Precision::Int8).run(&Serial, &mut y))
}

fn attention(queries: usize, keys: usize, size: usize, heads: usize) -> Result<(), Error> {
    let halves = |seed| Vec::from_iter(noise(keys * size, seed).into_iter().map(f16::from_f32));
    let (q, k, v) = (noise(queries * heads * size, 1), halves(2), halves(3));
    let mut y = vec![0.0f32; q.len()];
    let q = Heads::new(&q, queries, heads, size);
    let (k, v) = (Heads::new(&k, keys, 1, size), Heads::new(&v, keys, 1, size));
    trace(|| Attention::new(q, k, v).run(&Serial, &mut y))
}

fn main() -> Result<(), Error> {
    std::env::args().skip(1).try_for_each(|call| {
        let words: Vec<&str> = call.split(' ').collect();
        let number = |index: usize| words[index].parse().expect("a number");
        match words[0] {
            "attention" => attention(number(1), number(2), number(3), number(4)),
            name => product(name, number(1), number(2), number(3), words[4]),
        }
    })
}
