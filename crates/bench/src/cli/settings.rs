//! The options of `bench`, which a sweep multiplies out.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use itertools::Itertools;
use spinpark_gemm::{Activation, BlockType, Isa, Precision};
use spinpark_pool::Pool;
use spinpark_problems::internals::Epilogue;

use super::memory::Budget;
use super::runner::Method;
use super::spec::{ACTIVATIONS, format_name, spec};
use crate::{Dtype, Format, Matrix, Problem, Timer};

const BURSTS: usize = 9;

// `bench` tells from this group whether it was given a product. clap leaves the group of a struct
// that flattens another empty, so `shape` joins it by name.
#[derive(Args, Clone, Debug)]
#[group(id = "product")]
pub(super) struct Settings {
    /// Rows of x, outputs and inputs: y[M, N] = x[M, K] · W[N, K]ᵀ
    #[arg(long, value_name = "MxNxK", group = "product")]
    pub(super) shape: Shape,
    /// The weights' format
    #[arg(long, default_value = "f32", ignore_case = true, value_parser = one_of(weight_formats()))]
    dtype: Format,
    /// How many affine weights share a scale
    #[arg(long, default_value = "64", value_parser = ["32", "64", "128"])]
    group: String,
    /// The type of x, y and the bias [default: that of dense weights, or f32]
    #[arg(long, ignore_case = true, value_parser = one_of(dense_formats()))]
    io_dtype: Option<Format>,
    /// How activations enter the product; int8 needs quantized weights, and bf16 needs bf16 weights
    #[arg(long, default_value = "f32", ignore_case = true)]
    precision: PrecisionName,
    /// Matrices in the stack; each row of x goes to --top-k of them, drawn at random
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    experts: u32,
    /// Experts for each row, or all if there are fewer
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    top_k: u32,
    /// Steps after the sum, in this order and joined by +: bias; relu, gelu, gelu-tanh or silu; accumulate
    #[arg(long, default_value = "none")]
    epilogue: Steps,
    /// Packed beforehand, or borrowed in every call, which needs dense weights or one of ggml's types
    #[arg(long, default_value = "packed", ignore_case = true)]
    weights: Holding,
    #[command(flatten)]
    method: MethodOptions,
}

// Those that products and attention share. A doc comment would become the command's help.
#[derive(Args, Clone, Debug)]
pub(super) struct MethodOptions {
    #[command(flatten)]
    threads: Threads,
    /// portable, avx2, avx512 or neon [default: the best, or SPINPARK_ISA]
    #[arg(long)]
    isa: Option<Isa>,
    /// Cold rotates through copies of the operands, three times the last-level cache
    #[arg(long, default_value = "warm", ignore_case = true)]
    cache: Cache,
    /// What to do, joined by +
    #[arg(long, default_value = "benchmark", value_delimiter = '+', ignore_case = true)]
    mode: Vec<Mode>,
    /// Time at most this many calls
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    max_iters: Option<u32>,
    /// Time for about this long
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    max_secs: Duration,
}

#[derive(Args, Clone, Copy, Debug)]
pub(super) struct Threads {
    /// Threads, the caller included; 0 is one for each core that may be used
    #[arg(long, default_value_t = 0, value_parser = thread_count())]
    threads: u16,
}

impl Threads {
    pub(super) fn count(self) -> usize {
        self.threads.into()
    }
}

pub(super) fn thread_count() -> clap::builder::RangedI64ValueParser<u16> {
    value_parser!(u16).range(..=Pool::MAX_THREADS as i64)
}

pub(super) fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().filter(|seconds| (1e-6..=86_400.0).contains(seconds));
    Ok(Duration::from_secs_f64(seconds.context("expected seconds, from 0.000001 to 86400")?))
}

pub(super) fn timer(time: Duration, calls: Option<u32>) -> Timer {
    Timer::new().bursts(BURSTS).within(time, calls.map_or(usize::MAX, |calls| calls as usize))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let sizes = text.split(['x', 'X']).map(|size| size.trim().parse().ok()).collect_array();
        let Some([Some(m), Some(n), Some(k)]) = sizes else {
            anyhow::bail!("expected three whole numbers, as in 16x4096x1024")
        };
        Ok(Self { m, n, k })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

pub(super) fn dense_formats() -> impl Iterator<Item = Format> {
    Dtype::ALL.into_iter().map(Format::dense)
}

/// The affine ones get their group from its own option.
fn weight_formats() -> impl Iterator<Item = Format> {
    let affine = [2, 3, 4, 5, 6, 8].map(|bits| Format::Affine { bits, group: 64 });
    let blocks = BlockType::ALL.iter().copied().map(Format::Blocks);
    dense_formats().chain(affine).chain([Format::Ternary]).chain(blocks)
}

pub(super) fn one_of(
    formats: impl Iterator<Item = Format>,
) -> impl TypedValueParser<Value = Format> {
    let named = |format| {
        let aliases: &[_] = match format {
            Format::F32 => &["float32", "DType.float32"],
            Format::F16 => &["float16", "DType.float16"],
            Format::Bf16 => &["bfloat16", "DType.bfloat16"],
            _ => &[],
        };
        (PossibleValue::new(format_name(format)).aliases(aliases), format)
    };
    let known: Vec<_> = formats.map(named).collect();
    PossibleValuesParser::new(known.iter().map(|(name, _)| name.clone())).map(move |text| {
        known.iter().find(|(name, _)| name.matches(&text, true)).expect("a listed value").1
    })
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub(super) enum PrecisionName {
    F32,
    Int8,
    Bf16,
}

impl PrecisionName {
    /// The weights that it needs, if `format` is not among them.
    pub(super) fn misses(self, format: Format) -> Option<&'static str> {
        match self {
            Self::Int8 if format.dtype().is_some() => Some("int8 needs quantized weights"),
            Self::Bf16 if format != Format::Bf16 => Some("bf16 needs bf16 weights"),
            _ => None,
        }
    }
}

impl From<PrecisionName> for Precision {
    fn from(name: PrecisionName) -> Self {
        match name {
            PrecisionName::F32 => Self::F32,
            PrecisionName::Int8 => Self::Int8,
            PrecisionName::Bf16 => Self::Bf16,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Steps {
    bias: bool,
    activation: Activation,
    accumulate: bool,
}

impl FromStr for Steps {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_lowercase().replace('_', "-");
        let mut steps = text.split('+').map(str::trim).filter(|&step| step != "none").peekable();
        let mut next_is = |name: &str| steps.next_if_eq(&name).is_some();
        let bias = next_is("bias");
        let activation =
            ACTIVATIONS.into_iter().find(|(name, _)| next_is(name)).unwrap_or_default().1;
        let accumulate = next_is("accumulate");
        ensure!(
            steps.next().is_none(),
            "expected any of bias, one activation ({}) and accumulate, in that order",
            ACTIVATIONS.map(|(name, _)| name).join(", ")
        );
        Ok(Self { bias, activation, accumulate })
    }
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Holding {
    Packed,
    Borrowed,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Cache {
    Warm,
    Cold,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Mode {
    Run,
    Verify,
    Benchmark,
}

impl MethodOptions {
    fn absorb(&mut self, other: &Self) {
        self.max_secs = self.max_secs.max(other.max_secs);
        self.max_iters = self.max_iters.zip(other.max_iters).map(|(ours, its)| ours.max(its));
        let more: Vec<_> = other.mode.iter().filter(|mode| !self.mode.contains(mode)).collect();
        self.mode.extend(more);
    }

    pub(super) fn method(&self) -> Method {
        Method {
            verify: self.mode.contains(&Mode::Verify),
            timer: self
                .mode
                .contains(&Mode::Benchmark)
                .then(|| timer(self.max_secs, self.max_iters)),
            cold: self.cache == Cache::Cold,
            threads: self.threads.count(),
            isa: self.isa,
        }
    }
}

impl Settings {
    pub(super) fn spec(&self) -> String {
        spec(&self.without_ids(), self.top_k(), &self.method())
    }

    /// Also does what `other` would do, for as long.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.method.absorb(&other.method);
    }

    pub(super) fn method(&self) -> Method {
        self.method.method()
    }

    pub(super) fn problem(&self, budget: Budget) -> Result<Problem> {
        let (problem, top_k) = (self.without_ids(), self.top_k());
        if let Some(need) = self.precision.misses(self.format()) {
            bail!("precision {need}, not {}", format_name(self.format()));
        }
        if problem.borrowed && matches!(self.dtype, Format::Affine { .. } | Format::Ternary) {
            let format = format_name(self.dtype);
            bail!("{format} cannot be borrowed, expected f32, f16, bf16 or one of ggml's types");
        }
        if let Format::Blocks(block_type) = self.dtype {
            let (k, len) = (self.shape.k, block_type.block_len());
            ensure!(
                k.is_multiple_of(len),
                "k is {k}, expected a multiple of {len} for {block_type}"
            );
        }
        routed(problem, top_k, budget)
    }

    fn without_ids(&self) -> Problem {
        let Shape { m, n, k } = self.shape;
        let matrix = Matrix::new(self.format(), n, k).experts(self.experts as usize);
        let Steps { bias, activation, accumulate } = self.epilogue;
        let mut problem = Problem::new(matrix, m).dtype(self.io_dtype());
        problem.epilogue = Epilogue { bias: bias.then(|| self.io_dtype()), activation, accumulate };
        problem.borrowed = self.weights == Holding::Borrowed;
        problem.precision(self.precision.into())
    }

    fn top_k(&self) -> usize {
        self.top_k.min(self.experts) as usize
    }

    fn format(&self) -> Format {
        match self.dtype {
            Format::Affine { bits, .. } => {
                Format::Affine { bits, group: self.group.parse().expect("a listed value") }
            }
            format => format,
        }
    }

    fn io_dtype(&self) -> Dtype {
        self.io_dtype.unwrap_or(self.dtype).dtype().unwrap_or_default()
    }
}

/// Sends each row to `top_k` different experts, the same in every run, if the problem fits.
pub(super) fn routed(problem: Problem, top_k: usize, budget: Budget) -> Result<Problem> {
    let (rows, experts) = (problem.m.saturating_mul(top_k), problem.matrix.experts);
    budget.admit(&problem, rows)?;
    let (mut rng, mut deck) =
        (fastrand::Rng::with_seed(0), Vec::from_iter(0..u32::try_from(experts)?));
    let draw = |position: usize| {
        let slot = position % top_k;
        deck.swap(slot, rng.usize(slot..experts));
        deck[slot]
    };
    Ok(if experts > 1 { problem.gather((0..rows).map(draw).collect()) } else { problem })
}
