//! What each instruction set gains from the CPU's optional dot products.

use std::iter::once;

use anyhow::Result;
use spinpark_bench::{Format, Matrix, Problem};
use spinpark_gemm::{BlockType, Isa, Packer, Precision, Weights};
use spinpark_pool::Pool;

use super::arena::row_columns;
use crate::Options;
use crate::race::{Contender, race};
use crate::table::{self, micros, times};

const BLOCK_TYPES: [BlockType; 4] =
    [BlockType::Q4_0, BlockType::Q4_K, BlockType::Q6_K, BlockType::Q8_0];

pub fn compare_extensions(options: &Options, pool: &Pool) -> Result<()> {
    let rows = Vec::from_iter(options.rows.iter().map(|rows| rows.get()));
    table::head(
        "Speed-up over the same instruction set without its extensions, at 4096×4096 (our µs):",
        once("Path and weights".into()).chain(row_columns(&rows)),
    );
    let codes = BLOCK_TYPES.map(|blocks| (blocks.name(), Format::Blocks(blocks), Precision::Int8));
    for isa in Isa::available() {
        for (name, format, precision) in
            codes.into_iter().chain([("Precision::Bf16", Format::Bf16, Precision::Bf16)])
        {
            let matrix = Matrix::new(format, 4096, 4096);
            let packer = |extended| Packer::new().isa(isa).dot_instructions(extended);
            let (extended, plain) =
                (matrix.pack_with(pool, &packer(true))?, matrix.pack_with(pool, &packer(false))?);
            let differs = match precision {
                Precision::Bf16 => extended.kernels().ends_with("+bf16"),
                _ => extended.kernels() != plain.kernels(),
            };
            let title = format!("{} {name}", extended.kernels());
            if differs && options.wants(&title) {
                let problems = rows.iter().map(|&m| Problem::new(matrix, m).precision(precision));
                let cells = problems.map(|p| cell(options, pool, &p, [&extended, &plain]));
                table::row(once(Ok(title)).chain(cells).collect::<Result<Vec<_>>>()?);
            }
        }
    }
    Ok(())
}

fn cell(
    options: &Options,
    pool: &Pool,
    problem: &Problem,
    extended_and_plain: [&Weights; 2],
) -> Result<String> {
    let mut contenders = Vec::new();
    for weights in extended_and_plain {
        let mut trial = problem.trial(weights);
        trial.verify(pool)?;
        contenders.push(Contender::new(weights.kernels(), move || trial.run(pool)));
    }
    let laps = race(options.rounds, contenders);
    Ok(format!("{} ({})", times(laps[0].speed_up_over(&laps[1])), micros(laps[0].median())))
}
