//! SmolLM2 in candle, on candle's own layers or on Spinpark's.

mod config;
mod fetch;
mod layers;
mod measure;
mod model;
mod operations;
#[cfg(test)]
mod tests;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use candle_core::Device;
use clap::{Parser, Subcommand, ValueEnum, value_parser};
use spinpark_candle::CandleThreads;
use spinpark_checkpoint::Checkpoint;
use spinpark_pool::{Executor, Pool};
use tokenizers::Tokenizer;

use layers::{Kind, Loader};
use model::Llama;

/// Repeated up to the length that `compare` asks for.
const PROMPT: &str = "A thread pool keeps its workers waiting, so that a small job need not start any. Explain why that matters. ";

/// Runs SmolLM2 on candle's layers or on Spinpark's. RAYON_NUM_THREADS sets the threads of both,
/// if CANDLE_NUM_THREADS is not set.
#[derive(Parser)]
struct Options {
    /// A name on Hugging Face, or a folder
    #[arg(long, global = true, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Take the weights from this GGUF file, and only the tokenizer from --model
    #[arg(long, global = true, value_name = "FILE")]
    gguf: Option<PathBuf>,
    /// How many quantized weights share a scale: 32, 64 or 128
    #[arg(long, global = true, default_value_t = 64)]
    group: usize,
    /// Run Spinpark's layers on a pool of their own, beside candle's threads
    #[arg(long, global = true)]
    own_pool: bool,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Answer a prompt, greedily
    Generate {
        prompt: String,
        #[arg(long, default_value = "stored")]
        layers: Kind,
        /// The most tokens in the answer
        #[arg(long, default_value_t = 200)]
        tokens: usize,
    },
    /// Time Spinpark's layers beside candle's; build with -C target-cpu=native
    Compare {
        #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..))]
        prompt_tokens: u16,
        #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
        new_tokens: u16,
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
        rounds: u16,
    },
    /// Measure every kind of layers on the start of a text file
    Perplexity {
        file: PathBuf,
        #[arg(long, default_value_t = 4096)]
        tokens: usize,
    },
}

fn main() -> Result<()> {
    let options = Options::parse();
    // On one of candle's threads, its parallel operations need not wake a thread and wait for it.
    Device::Cpu.with_context(|| run(&options))
}

fn run(options: &Options) -> Result<()> {
    let files: &[_] = match options.gguf {
        Some(_) => &["tokenizer.json"],
        None => &["config.json", "tokenizer.json", "model.safetensors"],
    };
    let folder = fetch::folder(&options.model, files)
        .with_context(|| format!("{} is no folder, and cannot be fetched", options.model))?;
    let checkpoint = Checkpoint::open(options.gguf.as_ref().unwrap_or(&folder))?;
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))
        .map_err(Error::msg)
        .context("tokenizer.json")?;
    let encode = |text: &str| {
        tokenizer
            .encode(text, false)
            .map(|encoding| encoding.get_ids().to_vec())
            .map_err(Error::msg)
    };
    let executor: Arc<dyn Executor + Send> = match options.own_pool {
        true => Arc::new(Pool::builder().threads(candle_core::utils::get_num_threads()).build()?),
        false => Arc::new(CandleThreads::default()),
    };
    let load = |kind| {
        Llama::load(
            &checkpoint,
            &Loader {
                checkpoint: &checkpoint,
                executor: executor.clone(),
                kind,
                group: options.group,
            },
        )
    };

    match options.task {
        Task::Generate { ref prompt, layers, tokens } => {
            let (mut model, mut text) = (load(layers)?, tokenizer.decode_stream(true));
            let mut input =
                encode(&format!("<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"))?;
            for _ in 0..tokens {
                input = vec![model.next_token(&input)?];
                if input[0] == model.config.eos_token_id {
                    break;
                }
                write!(
                    stdout(),
                    "{}",
                    text.step(input[0]).map_err(Error::msg)?.unwrap_or_default()
                )?;
                stdout().flush()?;
            }
            writeln!(stdout())?;
        }
        Task::Compare { prompt_tokens, new_tokens, rounds } => {
            let simd = cfg!(any(target_feature = "avx2", target_feature = "neon"));
            ensure!(
                simd,
                "candle would run without its SIMD: build with --release and RUSTFLAGS='-C target-cpu=native'"
            );
            let has_threads = std::env::var_os("RAYON_NUM_THREADS").is_some();
            ensure!(
                has_threads,
                "set RAYON_NUM_THREADS, or candle counts the CPUs anew for every product"
            );
            ensure!(
                executor.threads() == candle_core::utils::get_num_threads(),
                "the two sides would have different threads: unset CANDLE_NUM_THREADS"
            );
            let mut prompt = encode(&PROMPT.repeat(prompt_tokens.into()))?;
            prompt.truncate(prompt_tokens.into());
            writeln!(
                stdout(),
                "{} threads, a prompt of {prompt_tokens} tokens and {new_tokens} more",
                executor.threads()
            )?;
            for [theirs, ours] in
                [[Kind::CandleF32, Kind::Stored], [Kind::CandleQ4, Kind::Affine4Int8]]
            {
                let models = [(theirs, load(theirs)?), (ours, load(ours)?)];
                writeln!(
                    stdout(),
                    "{}",
                    measure::race(models, &prompt, new_tokens.into(), rounds)?
                )?;
            }
        }
        Task::Perplexity { ref file, tokens } => {
            let bytes =
                std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let mut text = encode(&encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n"))?;
            text.truncate(tokens);
            for &kind in Kind::value_variants() {
                writeln!(
                    stdout(),
                    "{kind:?}: {:.3}",
                    measure::perplexity(&mut load(kind)?, &text)?
                )?;
            }
        }
    }
    Ok(())
}
