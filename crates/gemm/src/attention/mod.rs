//! Attention's options, and checking them.

mod block;
mod cache;
mod cache_part;
mod heads;
mod in_place;
mod packed;
mod picked;
mod plan;
mod quantize;
mod scattered;
mod segments;
mod softmax;
mod squares;
mod staging;
mod stored;
mod tasks;
mod visible;

pub use cache::KvCache;
pub use heads::Heads;
pub(crate) use plan::WORKSPACES;
use spinpark_kernels::element::{Element, Floats, FloatsMut};
use spinpark_kernels::isa::Extensions;
use spinpark_pool::Executor;
use squares::Role;
use tasks::Job;

use crate::error::Error;
use crate::isa::Isa;
use crate::memory::Output;
use crate::shape::{Matrix, product};

/// Keys are summarised in blocks of this many, at fixed positions. It is part of the result.
const BLOCK: usize = 256;

/// `softmax(scale · q · Kᵀ + mask) · V` for each query and head, in one pass over the keys.
///
/// Consecutive query heads share a head of keys. A query's result has the same bits on any CPU
/// and threads, alone or in a prompt. If it sees no key, its result is zeros.
///
/// ```
/// use spinpark_gemm::{Attention, Heads};
///
/// // Two tokens and one head. The first token sees only itself.
/// let (zeros, values) = (Heads::new(&[0.0; 2], 2, 1, 1), Heads::new(&[4.0, 8.0], 2, 1, 1));
/// let mut y = [0.0; 2];
/// Attention::new(zeros, zeros, values).causal(true).run(&spinpark_pool::Serial, &mut y)?;
/// assert_eq!(y, [4.0, 6.0]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Attention<'a> {
    queries: Heads<'a>,
    keys: Heads<'a>,
    values: Heads<'a>,
    scale: f32,
    causal: bool,
    window: usize,
    mask: Option<(Floats<'a>, usize)>,
    soft_cap: Option<f32>,
    sinks: Option<Floats<'a>>,
    isa: Option<Isa>,
}

impl<'a> Attention<'a> {
    /// Every query sees every key, and the scale is one over the root of a key's size.
    pub fn new(queries: Heads<'a>, keys: Heads<'a>, values: Heads<'a>) -> Self {
        let scale = (keys.size as f32).sqrt().recip();
        Self {
            queries,
            keys,
            values,
            scale,
            causal: false,
            window: usize::MAX,
            mask: None,
            soft_cap: None,
            sinks: None,
            isa: None,
        }
    }

    /// What the scores are multiplied by.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Whether a query sees no later token. The queries are those of the last tokens among the keys.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// A query sees only tokens that are fewer than `tokens` away from its own.
    pub fn window(self, tokens: usize) -> Self {
        Self { window: tokens, ..self }
    }

    /// Adds `mask`, of `[queries, keys]` with rows `stride` apart, to every head's scores.
    /// With a `stride` of 0, one row serves every query. −∞ hides a key, whatever it and its value
    /// hold.
    pub fn mask<T: Element>(self, mask: &'a [T], stride: usize) -> Self {
        Self { mask: Some((T::erase(mask), stride)), ..self }
    }

    /// Replaces each scaled score with `cap · tanh(score / cap)`, before the mask.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// For each query head, the score of one more key, whose value is zeros.
    pub fn sinks<T: Element>(self, sinks: &'a [T]) -> Self {
        Self { sinks: Some(T::erase(sinks)), ..self }
    }

    /// Uses `isa` instead of [`Isa::selected`].
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Computes `y`, of `[queries, query heads, value size]`. It can be called inside a task, and
    /// allocates nothing if one like it, with as many keys or more, has run before. On an error `y`
    /// is untouched.
    pub fn run<T: Element>(&self, executor: &dyn Executor, y: &mut [T]) -> Result<(), Error> {
        self.run_erased(executor, y.len(), T::erase_mut(y))
    }

    fn run_erased(
        &self,
        executor: &dyn Executor,
        y_len: usize,
        y: FloatsMut<'_>,
    ) -> Result<(), Error> {
        let Self { queries, keys, values, .. } = self;
        queries.check("queries", None)?;
        keys.check("keys", Some(Role::Keys))?;
        values.check("values", Some(Role::Values))?;
        let expect = |name: &str, actual: usize, expected: usize| match actual == expected {
            true => Ok(()),
            false => Err(Error::invalid(name, actual, format_args!("{expected}, as for the keys"))),
        };
        expect("the size of a query", queries.size, keys.size)?;
        expect("the number of values", values.tokens, keys.tokens)?;
        expect("the number of value heads", values.heads, keys.heads)?;
        if keys.size == 0 {
            return Err(Error::invalid("the size of a key", 0, "at least 1"));
        }
        // Only a stride of 0 gets so far, and then sums of positions would overflow.
        if keys.tokens > isize::MAX as usize {
            return Err(Error::Overflow { name: "keys" });
        }
        if !queries.heads.is_multiple_of(keys.heads) {
            return Err(Error::invalid(
                "the number of query heads",
                queries.heads,
                format_args!("a multiple of {}", keys.heads),
            ));
        }
        if (self.causal || self.window < usize::MAX) && queries.tokens > keys.tokens {
            return Err(Error::invalid(
                "the number of queries",
                queries.tokens,
                format_args!("at most the {} keys", keys.tokens),
            ));
        }
        if !self.scale.is_finite() {
            return Err(Error::invalid("scale", self.scale, "a finite number"));
        }
        if let Some(cap) = self.soft_cap.filter(|cap| !cap.is_normal() || *cap < 0.0) {
            return Err(Error::invalid("soft_cap", cap, "a positive number"));
        }
        if let Some((mask, stride)) = self.mask {
            let (rows, stride) = match stride {
                0 => (queries.tokens.min(1), keys.tokens),
                _ => (queries.tokens, stride),
            };
            Matrix { name: "mask", rows, columns: keys.tokens }.check(mask.len(), Some(stride))?;
        }
        if let Some(sinks) = self.sinks {
            Matrix { name: "sinks", rows: 1, columns: queries.heads }.check(sinks.len(), None)?;
        }
        Matrix {
            name: "y",
            rows: product("y", queries.tokens, queries.heads)?,
            columns: values.size,
        }
        .check(y_len, None)?;
        let cpu = Isa::chosen(self.isa, Extensions::None)?.1;
        if y_len == 0 {
            return Ok(());
        }
        Job { attention: self, cpu, y: Output::new(y, values.size) }.run(executor)
    }

    /// How many query heads share a head of keys.
    #[inline(always)]
    fn group(&self) -> usize {
        self.queries.heads / self.keys.heads
    }
}
