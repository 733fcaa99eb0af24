//! Times one token through a ternary (BitLinear) layer, in both precisions.

mod common;

use std::io::{Write, stdout};
use std::process::ExitCode;

use common::Outcome;
use spinpark_gemm::Precision;
use spinpark_pool::Pool;
use spinpark_problems::{Format, Matrix, Problem};
use spinpark_timing::Timer;

const SIZE: usize = 8192;

fn main() -> ExitCode {
    common::main("Times a ternary 1x8192x8192 product", bench)
}

fn bench(pool: &Pool) -> Outcome {
    writeln!(stdout(), "{}", common::header(pool)?)?;
    let matrix = Matrix::new(Format::Ternary, SIZE, SIZE);
    let weights = matrix.pack(pool)?;
    let bytes = weights.packed_bytes() as f64;
    let bits = 8.0 * bytes / (SIZE * SIZE) as f64;
    writeln!(stdout(), "packed size: {:.2} MB ({bits:.2} bits a weight)", bytes / 1e6)?;
    writeln!(
        stdout(),
        "operations: 2 for each weight; bytes: the packed weights, read once, warm"
    )?;

    for precision in [Precision::F32, Precision::Int8] {
        let problem = Problem::new(matrix, 1).precision(precision);
        let mut trial = problem.trial(&weights);
        trial.verify(pool)?;
        let seconds = Timer::new().time(|| trial.run(pool)).best();
        let (gops, gbs) = (problem.operations() / seconds / 1e9, bytes / seconds / 1e9);
        let rates = format!("{gops:.1} GOps/s  {gbs:.1} GB/s");
        writeln!(stdout(), "1x{SIZE}x{SIZE} {precision:?}: {:.3} ms  {rates}", seconds * 1e3)?;
    }
    Ok(())
}
