//! The gated delta rule's options, checking them, and its tasks.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spinpark_kernels::element::{Element, Float, FloatsMut, typed};
use spinpark_kernels::isa::{Cpu, Extensions, Simd, vectorised};
use spinpark_kernels::layout::widen_row;
use spinpark_kernels::line::{LANES, Line};
use spinpark_kernels::math::exp;
use spinpark_kernels::ranges::ranges;
use spinpark_pool::Executor;

use super::delta_panel::{self, Token};
use super::executor_for;
use crate::attention::Heads;
use crate::error::Error;
use crate::isa::Isa;
use crate::memory::{Output, Scratch, SharedRows};
use crate::shape::{Matrix, product};

/// A task has so many panels of one head's state.
const TASK_PANELS: usize = 4;

/// So many tokens at a time are copied together, since a model's strides are hard on caches.
const STAGED_TOKENS: usize = 32;

/// The gated delta rule, as in Qwen3.5's linear attention. Each head has a state `S`, of
/// `[value size, key size]`. For each token in turn:
///
/// ```text
/// S = exp(gate) · S
/// S = S + beta · (value − S · key) · keyᵀ
/// y = scale · S · query
/// ```
///
/// A token's result and the state have the same bits on any CPU and threads, in a prompt or alone.
///
/// ```
/// use spinpark_gemm::{DeltaRule, Heads};
///
/// // One head with one number of state, which the second token replaces by half.
/// let (ones, values) = (Heads::new(&[1.0; 2], 2, 1, 1), Heads::new(&[4.0, 8.0], 2, 1, 1));
/// let (mut state, mut y) = ([0.0], [0.0; 2]);
/// DeltaRule::new(ones, ones, values, &[0.0; 2], &[1.0, 0.5]).run(&spinpark_pool::Serial, &mut state, &mut y)?;
/// assert_eq!((y, state), ([4.0, 6.0], [6.0]));
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct DeltaRule<'a> {
    queries: Heads<'a>,
    keys: Heads<'a>,
    values: Heads<'a>,
    gates: &'a [f32],
    betas: &'a [f32],
    scale: f32,
    tiled: bool,
    initial: Option<&'a [f32]>,
    isa: Option<Isa>,
}

impl<'a> DeltaRule<'a> {
    /// `gates` and `betas` are `[tokens, value heads]`. Consecutive value heads share a head of
    /// queries and keys. The scale is one over the root of a key's size.
    pub fn new(
        queries: Heads<'a>,
        keys: Heads<'a>,
        values: Heads<'a>,
        gates: &'a [f32],
        betas: &'a [f32],
    ) -> Self {
        let scale = (keys.size as f32).sqrt().recip();
        Self { queries, keys, values, gates, betas, scale, tiled: false, initial: None, isa: None }
    }

    /// What the results are multiplied by.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Whether value head `h` takes key head `h % key heads` instead, as in GGUF files.
    pub fn tiled(self, tiled: bool) -> Self {
        Self { tiled, ..self }
    }

    /// Starts from this state, so that the one given to `run` is only written.
    pub fn initial(self, state: &'a [f32]) -> Self {
        Self { initial: Some(state), ..self }
    }

    /// Uses `isa` instead of [`Isa::selected`].
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Advances `state`, of `[value heads, value size, key size]`, and computes `y`, which has the
    /// values' shape. A sequence starts from zeros. On an error both are untouched.
    pub fn run<T: Element>(
        &self,
        executor: &dyn Executor,
        state: &mut [f32],
        y: &mut [T],
    ) -> Result<(), Error> {
        self.run_erased(executor, state, y.len(), T::erase_mut(y))
    }

    fn check(&self, state_len: usize, y_len: usize) -> Result<(), Error> {
        let Self { queries, keys, values, .. } = self;
        queries.check("queries", None)?;
        keys.check("keys", None)?;
        values.check("values", None)?;
        if queries.shape() != keys.shape() {
            return Err(Error::invalid(
                "the shape of queries",
                format_args!("{:?}", queries.shape()),
                format_args!("{:?}, as for the keys", keys.shape()),
            ));
        }
        if values.tokens != keys.tokens {
            return Err(Error::invalid(
                "the number of values",
                values.tokens,
                format_args!("{}, as for the keys", keys.tokens),
            ));
        }
        if !values.heads.is_multiple_of(keys.heads) {
            return Err(Error::invalid(
                "the number of value heads",
                values.heads,
                format_args!("a multiple of {}", keys.heads),
            ));
        }
        if keys.size == 0 {
            return Err(Error::invalid("the size of a key", 0, "at least 1"));
        }
        if !self.scale.is_finite() {
            return Err(Error::invalid("scale", self.scale, "a finite number"));
        }
        let all_values = product("values", values.heads, values.size)?;
        for (name, len, rows, columns) in [
            ("gates", self.gates.len(), values.tokens, values.heads),
            ("betas", self.betas.len(), values.tokens, values.heads),
            ("state", state_len, all_values, keys.size),
            ("initial", self.initial.map_or(state_len, <[f32]>::len), all_values, keys.size),
            ("y", y_len, values.tokens, all_values),
        ] {
            Matrix { name, rows, columns }.check(len, None)?;
        }
        Ok(())
    }

    fn run_erased(
        &self,
        executor: &dyn Executor,
        state: &mut [f32],
        y_len: usize,
        y: FloatsMut<'_>,
    ) -> Result<(), Error> {
        self.check(state.len(), y_len)?;
        let (Self { keys, values, .. }, cpu) = (self, Isa::chosen(self.isa, Extensions::None)?.1);
        if state.is_empty() {
            return Ok(());
        }
        let executor = executor_for(executor, state.len().saturating_mul(keys.tokens));
        let parts = values.size.div_ceil(TASK_PANELS * LANES);
        let tasks = values.heads * parts;
        let lines =
            TASK_PANELS * keys.size.next_multiple_of(LANES) + STAGED_TOKENS * self.token_lines();
        let mut scratch = Scratch::reserve(executor.concurrency().min(tasks), lines)?;
        let (state, y) = (SharedRows::new(state, keys.size), Output::new(y, values.size));
        scratch.run(executor, tasks, |task, scratch| {
            let (head, first) = (task / parts, task % parts * TASK_PANELS * LANES);
            let rows = first..values.size.min(first + TASK_PANELS * LANES);
            let start = head * values.size + first;
            // SAFETY: no other task has these rows of this head, in the state or in `y`.
            unsafe {
                let state = state.part(start, 0..rows.len() * keys.size);
                let initial = self.initial.map(|initial| &initial[start * keys.size..]);
                Task { rule: self, cpu, head, rows }.run((initial, state), &y, scratch)
            }
        });
        Ok(())
    }

    /// What a staged token takes.
    fn token_lines(&self) -> usize {
        Token::lines(self.keys.size.div_ceil(LANES), TASK_PANELS)
    }
}

/// Some rows of one head's state, through all tokens.
struct Task<'a> {
    rule: &'a DeltaRule<'a>,
    cpu: Cpu,
    head: usize,
    rows: Range<usize>,
}

impl Task<'_> {
    /// # Safety
    /// Nothing else is using these rows' results in `y`.
    unsafe fn run(
        &self,
        (initial, state): (Option<&[f32]>, &mut [f32]),
        y: &Output<'_>,
        scratch: &mut [Line],
    ) {
        let (&Self { rule, cpu, head, .. }, size) = (self, self.rule.keys.size);
        let (depth, token_lines) = (size.next_multiple_of(LANES), rule.token_lines());
        let (panels, staged) = scratch.split_at_mut(TASK_PANELS * depth);
        let panels = &mut panels[..self.rows.len().div_ceil(LANES) * depth];
        delta_panel::load(cpu, &initial.unwrap_or(state)[..state.len()], size, panels);
        for tokens in ranges(0..rule.keys.tokens, STAGED_TOKENS) {
            let staged = &mut staged[..tokens.len() * token_lines];
            for (token, lines) in tokens.clone().zip(staged.chunks_mut(token_lines)) {
                self.stage(token, Token::of(lines, depth / LANES));
            }
            vectorised!(s = cpu => for (index, panel) in panels.chunks_mut(depth).enumerate() {
                delta_panel::advance(s, (panel, index), (&mut *staged, token_lines), rule.scale);
            });
            for (token, lines) in tokens.zip(staged.chunks_mut(token_lines)) {
                let (row, results) =
                    (token * rule.values.heads + head, Token::of(lines, depth / LANES).values);
                // SAFETY: as the caller promises.
                typed!(Output(y) = y => Float::narrow_row(cpu, results, unsafe { y.part(row, self.rows.clone()) }));
            }
        }
        delta_panel::store(cpu, panels, size, state);
    }

    fn stage(&self, token: usize, out: Token<'_>) {
        let (&Self { rule, cpu, head, .. }, Heads { heads, .. }) = (self, self.rule.values);
        let key_head =
            if rule.tiled { head % rule.keys.heads } else { head / (heads / rule.keys.heads) };
        widen_row(cpu, rule.keys.vector(token, key_head), out.key);
        widen_row(cpu, rule.queries.vector(token, key_head), out.query);
        widen_row(cpu, rule.values.vector(token, head).slice(self.rows.clone()), out.values);
        let (gate, beta) = (rule.gates[token * heads + head], rule.betas[token * heads + head]);
        *out.decay = vectorised!(s = cpu => s.to_line(exp(s, s.splat(gate))));
        cast_slice_mut(&mut out.beta.0).fill(beta);
    }
}
