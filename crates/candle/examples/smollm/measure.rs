//! Speed and perplexity, for each kind of layers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::layers::Kind;
use crate::model::Llama;

const WINDOW: usize = 512;

struct Run {
    prefill: f64,
    decode: f64,
    tokens: Vec<u32>,
}

/// In tokens a second.
fn run(model: &mut Llama, prompt: &[u32], new_tokens: usize) -> Result<Run> {
    // Lets the last model's workers go to sleep.
    std::thread::sleep(Duration::from_millis(20));
    model.forget();
    let start = Instant::now();
    let mut tokens = vec![model.next_token(prompt)?];
    let (prefill, start) = (prompt.len() as f64 / start.elapsed().as_secs_f64(), Instant::now());
    for index in 0..new_tokens {
        tokens.push(model.next_token(&tokens[index..])?);
    }
    Ok(Run { prefill, decode: new_tokens as f64 / start.elapsed().as_secs_f64(), tokens })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Times two models in turn, and reports the median of the paired ratios.
pub fn race(
    mut models: [(Kind, Llama); 2],
    prompt: &[u32],
    new_tokens: usize,
    rounds: u16,
) -> Result<String> {
    let mut pairs = Vec::new();
    for _ in 0..=rounds {
        pairs.push([
            run(&mut models[0].1, prompt, new_tokens)?,
            run(&mut models[1].1, prompt, new_tokens)?,
        ]);
    }
    let ([theirs, ours], warm) = (models.map(|(kind, _)| kind), &pairs[1..]);
    let figures = |rate: fn(&Run) -> f64| {
        let [a, b] = [0, 1].map(|side| median(warm.iter().map(|pair| rate(&pair[side]))));
        format!(
            "{b:.1} against {a:.1} tokens/s, {:.2}x",
            median(warm.iter().map(|[a, b]| rate(b) / rate(a)))
        )
    };
    let same = warm[0][0].tokens == warm[0][1].tokens;
    ensure!(same || ours != Kind::Stored, "the greedy tokens differ from candle's");
    let (prefill, decode) = (figures(|run| run.prefill), figures(|run| run.decode));
    Ok(format!(
        "{ours:?} against {theirs:?}{}\n  prefill: {prefill}\n  decode: {decode}",
        if same { ", with the same tokens" } else { "" }
    ))
}

/// Over consecutive windows, each of which starts without context.
pub fn perplexity(model: &mut Llama, tokens: &[u32]) -> Result<f64> {
    let (mut loss, mut count) = (0.0, 0);
    for window in tokens.chunks(WINDOW).filter(|window| window.len() > 1) {
        let (inputs, targets) =
            (&window[..window.len() - 1], Tensor::new(&window[1..], &Device::Cpu)?);
        model.forget();
        let mean = candle_nn::loss::cross_entropy(&model.forward(inputs, inputs.len())?, &targets)?;
        loss += f64::from(mean.to_scalar::<f32>()?) * inputs.len() as f64;
        count += inputs.len();
    }
    ensure!(count > 0, "the text has fewer than two tokens");
    Ok((loss / count as f64).exp())
}
