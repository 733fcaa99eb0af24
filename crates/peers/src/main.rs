//! Spinpark beside its peers, in one process. Start it with `crates/peers/run`.

mod attention;
mod call;
mod ggml;
mod limits;
mod native;
mod onnx;
mod packing;
mod pools;
mod products;
mod race;
mod random;
mod rows;
mod table;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use spinpark_gemm::Isa;
use spinpark_pool::Pool;

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Dispatch, beside other thread pools
    Pools,
    /// pool_bench's four shapes, beside f32 libraries
    F32,
    /// Every weight format at 1 to 128 rows, beside ggml and ONNX Runtime
    Formats,
    /// Each of ggml's quantized types in Int8, beside ggml on the same blocks
    Gguf,
    /// Those types and the dense ones, borrowed from a mapped file and cold, beside packed and ggml
    Borrowed,
    /// The CPU's optional dot products, beside the same instruction set without them
    Extensions,
    /// Random shapes in f32, bf16 and 4 bits, beside the fastest peer and our own single thread
    Shapes,
    /// A decoder's attention, for one query and for a prompt, beside ggml
    Attention,
    /// An encoder's attention, beside ONNX Runtime and PyTorch
    Encoder,
    /// The row operations, beside a copy of the same bytes
    Rows,
    /// The speed of packing each source, and the packed size
    Packing,
}

/// Times Spinpark and its peers in alternating bursts
#[derive(Parser)]
#[command(bin_name = "crates/peers/run")]
struct Options {
    /// What to compare; everything by default
    suites: Vec<Suite>,
    /// Threads for every library
    #[arg(long, default_value_t = 2, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: usize,
    /// Bursts of each library; ratios are the median over these
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Only the cases whose names contain this, in any letter case
    #[arg(long, default_value = "")]
    filter: String,
    /// The row counts of `formats`, `gguf`, `borrowed` and `extensions`
    #[arg(long, value_delimiter = ',', default_value = "1,2,4,16,128")]
    rows: Vec<std::num::NonZero<usize>>,
    /// In `formats` and `gguf`, rotate through copies of the weights, so that none is in cache
    #[arg(long)]
    cold: bool,
    /// How many shapes `shapes` draws
    #[arg(long, default_value_t = 200)]
    samples: usize,
    /// Shapes to use instead
    #[arg(long, value_delimiter = ',', value_name = "MxNxK", value_parser = shape)]
    shape: Vec<[usize; 3]>,
    /// The folder of the peers' shared libraries
    #[arg(long, hide = true)]
    native: PathBuf,
}

impl Options {
    fn wants(&self, case: &str) -> bool {
        let plain = |text: &str| text.to_lowercase().replace('×', "x");
        plain(case).contains(&plain(&self.filter))
    }
}

fn shape(text: &str) -> Result<[usize; 3]> {
    let sizes: Vec<_> = text
        .split('x')
        .map(|size| size.parse().map(std::num::NonZero::get))
        .collect::<Result<_, _>>()?;
    sizes.try_into().map_err(|_| anyhow::anyhow!("expected MxNxK"))
}

fn main() -> Result<()> {
    let options = Options::parse();
    rayon::ThreadPoolBuilder::new().num_threads(options.threads).build_global()?;
    let pool = Pool::builder().threads(options.threads).build()?;
    println!("{}, {}, {} threads", spinpark_bench::cpu_name(), Isa::selected()?, options.threads);
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    for suite in suites {
        match suite {
            Suite::Pools => pools::compare(&options, &pool)?,
            Suite::Packing => packing::measure(&pool)?,
            Suite::F32 => products::compare_f32(&options, &pool)?,
            Suite::Shapes => products::compare_shapes(&options, &pool)?,
            Suite::Gguf => products::compare_gguf(&options, &pool)?,
            Suite::Borrowed => products::compare_borrowed(&options, &pool)?,
            Suite::Extensions => products::compare_extensions(&options, &pool)?,
            Suite::Formats => products::compare_formats(&options, &pool)?,
            Suite::Attention => attention::compare_decoder(&options, &pool)?,
            Suite::Encoder => attention::compare_encoder(&options, &pool)?,
            Suite::Rows => rows::compare(&options, &pool),
        }
    }
    Ok(())
}
