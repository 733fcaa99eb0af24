//! Times a model's layers at 1 to 16 rows, and prints `name<TAB>dtype<TAB>B<TAB>us`.

mod common;
#[path = "common/routing.rs"]
mod routing;

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use common::Outcome;
use routing::{Routing, of_64, of_128};
use spinpark_gemm::Precision;
use spinpark_pool::Pool;
use spinpark_problems::{Dtype, Format, Matrix};
use spinpark_timing::Timer;

fn cases() -> [(&'static str, Dtype, Matrix, Routing); 10] {
    let square = |format| Matrix::new(format, 4096, 4096);
    let affine = |bits| Format::Affine { bits, group: 64 };
    let head = Matrix::new(Format::Bf16, 151_936, 1024).transposed();
    let moe128 = Matrix::new(affine(4), 768, 2048).experts(128);
    let moe64 = Matrix::new(Format::Bf16, 512, 1024).experts(64).transposed();
    [
        ("dense-4096x4096", Dtype::F16, square(Format::F16), Routing::None),
        ("dense-4096x4096", Dtype::Bf16, square(Format::Bf16), Routing::None),
        ("dense-4096x4096", Dtype::F32, square(Format::F32), Routing::None),
        ("dense-head-1024x151936", Dtype::Bf16, head, Routing::None),
        ("affine4-4096x4096", Dtype::Bf16, square(affine(4)), Routing::None),
        ("affine4-12288x4096", Dtype::Bf16, Matrix::new(affine(4), 12_288, 4096), Routing::None),
        ("affine8-4096x4096", Dtype::Bf16, square(affine(8)), Routing::None),
        ("gather_qmm4-moe128-768x2048", Dtype::Bf16, moe128, Routing::TopK(of_128)),
        ("gather_qmm4-sorted-moe128-768x2048", Dtype::Bf16, moe128, Routing::Sorted(of_128)),
        ("gather_mm-moe64-512x1024", Dtype::Bf16, moe64, Routing::Sorted(of_64)),
    ]
}

fn main() -> ExitCode {
    common::main("Times layers at 1 to 16 rows; BENCH_FILTER selects them by substring", bench)
}

fn bench(pool: &Pool) -> Outcome {
    eprintln!("{}", common::header(pool)?);
    let filter = std::env::var_os("BENCH_FILTER").unwrap_or_default();
    let timer = Timer::new().bursts(3).burst_time(Duration::from_millis(30));
    let mut matched = false;
    for (name, dtype, matrix, routing) in cases() {
        let mut variants = vec![(name.to_owned(), Precision::F32)];
        if matches!(matrix.format, Format::Affine { .. }) {
            variants.push((format!("{name}-int8"), Precision::Int8));
        }
        variants.retain(|(name, _)| name.contains(&*filter.to_string_lossy()));
        if variants.is_empty() {
            continue;
        }
        matched = true;
        let weights = matrix.pack(pool)?;
        for (name, precision) in variants {
            for tokens in 1..=16 {
                let mut trial = routing
                    .problem(matrix, 0, tokens)
                    .dtype(dtype)
                    .precision(precision)
                    .trial(&weights);
                trial.verify(pool)?;
                let micros = timer.time(|| trial.run(pool)).best() * 1e6;
                writeln!(stdout(), "{name}\t{dtype}\t{tokens}\t{micros:.1}")?;
            }
        }
    }
    if matched {
        Ok(())
    } else {
        Err(format!("BENCH_FILTER is {filter:?}, which is in no case's name").into())
    }
}
