//! An encoder's attention, with no mask and in f32, beside ONNX Runtime's and PyTorch's.

use anyhow::Result;
use spinpark_bench::Limit;
use spinpark_pool::Pool;

use super::inputs::{Inputs, Shape};
use super::torch::Torch;
use super::{onnx, ours};
use crate::Options;
use crate::call::{Call, check};
use crate::limits::at_limit;
use crate::race::{Contender, fastest, race};
use crate::table::{self, micros, percent, times};

const HEADS: usize = 12;

pub fn compare_encoder(options: &Options, pool: &Pool) -> Result<()> {
    table::head(
        "An encoder's attention in f32, and its speed-up over each peer's fastest form:",
        ["Tokens×heads×size", "µs", "Of the FMA peak", "ONNX Runtime", "PyTorch", "The faster"],
    );
    for (tokens, size) in [(128, 32), (128, 64), (512, 32), (512, 64)] {
        let title = table::shape(tokens, HEADS, size);
        if options.wants(&title) {
            let shape =
                Shape { queries: tokens, keys: tokens, heads: HEADS, kv_heads: HEADS, size };
            table::row([title].into_iter().chain(compare(options, pool, shape)?));
        }
    }
    Ok(())
}

fn compare(options: &Options, pool: &Pool, shape: Shape) -> Result<[String; 5]> {
    let (inputs, peak) = (Inputs::new(shape), Limit::float());
    let mut ours = ours::unmasked(pool, &inputs);
    ours.run();
    let y = ours.output();

    let mut contenders = vec![
        at_limit("FMA peak", &peak, pool, shape.operations(shape.queries * shape.keys)),
        Contender::new("spinpark", move || ours.run()),
    ];
    let torch: Box<dyn Call> = Box::new(Torch::new(options, &inputs)?);
    for (name, mut call) in [("PyTorch", torch)].into_iter().chain(onnx::peers(options, &inputs)?) {
        check(name, &mut *call, &y, 1e-5)?;
        contenders.push(Contender::new(name, move || call.run()));
    }

    let laps = race(options.rounds, contenders);
    let (peak, ours, torch, onnx) = (&laps[0], &laps[1], &laps[2], fastest(&laps[1], &laps[3..]));
    Ok([
        micros(ours.median()),
        percent(ours.speed_up_over(peak)),
        format!("{} {}", times(ours.speed_up_over(onnx)), onnx.name),
        times(ours.speed_up_over(torch)),
        times(ours.speed_up_over(fastest(ours, &laps[2..]))),
    ])
}
