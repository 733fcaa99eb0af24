//! A short convolution over each channel's last few tokens.

use std::ops::Range;

use spinpark_kernels::element::Float;
use spinpark_kernels::isa::{Extensions, Simd, vectorised};
use spinpark_kernels::line::{LANES, Line};
use spinpark_kernels::math::load;
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::unroll::unroll;
use spinpark_pool::{Executor, FloatMode};

use super::executor_for;
use crate::activation::Activation;
use crate::error::Error;
use crate::isa::Isa;
use crate::memory::SharedRows;
use crate::shape::Matrix;

/// What one transposition gives.
const STEP: usize = 8;

/// A task's channels, and how many inputs of each it holds at a time.
const TASK_CHANNELS: usize = 512;
const HELD: usize = 5 * STEP;

/// `y[t][c] = activation(Σ weights[c][i] · x[t + i][c])`, for `i` below the width.
///
/// `x` starts with the `width − 1` tokens before those of `y`, which are zeros at the start of a
/// sequence. A token's result has the same bits on any CPU and threads, in a prompt or alone.
///
/// ```
/// use spinpark_gemm::CausalConv;
///
/// // One channel, two tokens, and one token before them.
/// let mut y = [0.0; 2];
/// CausalConv::new(&[1.0, 2.0, 3.0], 2, &[10.0, 1.0], 2).run(&spinpark_pool::Serial, &mut y)?;
/// assert_eq!(y, [12.0, 23.0]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use = "nothing is computed until `run`"]
pub struct CausalConv<'a> {
    x: &'a [f32],
    tokens: usize,
    weights: &'a [f32],
    width: usize,
    is_transposed: bool,
    activation: Activation,
    isa: Option<Isa>,
}

impl<'a> CausalConv<'a> {
    /// The largest width.
    pub const MAX_WIDTH: usize = STEP;

    /// `x` is `[width − 1 + tokens, channels]`, and `weights` is `[channels, width]`.
    pub fn new(x: &'a [f32], tokens: usize, weights: &'a [f32], width: usize) -> Self {
        Self {
            x,
            tokens,
            weights,
            width,
            is_transposed: false,
            activation: Activation::default(),
            isa: None,
        }
    }

    /// `x` is `[channels, width − 1 + tokens]` instead, as ggml has it.
    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    /// Applies `activation` to each sum.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Uses `isa` instead of [`Isa::selected`].
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Computes `y`, of `[tokens, channels]`. On an error it is untouched.
    pub fn run(&self, executor: &dyn Executor, y: &mut [f32]) -> Result<(), Error> {
        let &Self { x, tokens, weights, width, .. } = self;
        if !(1..=Self::MAX_WIDTH).contains(&width) {
            return Err(Error::invalid("width", width, format_args!("1 to {}", Self::MAX_WIDTH)));
        }
        let (channels, inputs) = (weights.len().div_ceil(width), tokens.saturating_add(width - 1));
        for (name, len, rows) in
            [("weights", weights.len(), width), ("x", x.len(), inputs), ("y", y.len(), tokens)]
        {
            Matrix { name, rows, columns: channels }.check(len, None)?;
        }
        let (cpu, mode) = (Isa::chosen(self.isa, Extensions::None)?.1, FloatMode::current());
        if y.is_empty() {
            return Ok(());
        }
        let (executor, y) = (executor_for(executor, y.len() * width), SharedRows::new(y, channels));
        executor.run(channels.div_ceil(TASK_CHANNELS), &|task, _| {
            let own = task * TASK_CHANNELS..channels.min((task + 1) * TASK_CHANNELS);
            // SAFETY: no other task has these channels.
            mode.run(|| vectorised!(s = cpu => unsafe { self.convolve(s, own, channels, &y) }));
        });
        Ok(())
    }

    /// # Safety
    /// Nothing else is using the `own` channels of `y`.
    #[inline(always)]
    unsafe fn convolve<S: Simd>(
        &self,
        s: S,
        own: Range<usize>,
        channels: usize,
        y: &SharedRows<'_, f32>,
    ) {
        let &Self { x, width, activation, .. } = self;
        let (mut weights, mut held) = ([Line::default(); STEP], [Line::default(); HELD]);
        for tokens in ranges(0..self.tokens, HELD + 1 - width) {
            let inputs = tokens.len() + width - 1;
            for own in ranges(own.clone(), LANES) {
                transpose(s, &self.weights[own.start * width..], width, &mut weights);
                if self.is_transposed {
                    let stride = self.tokens + width - 1;
                    for (step, out) in
                        held.as_chunks_mut().0[..inputs.div_ceil(STEP)].iter_mut().enumerate()
                    {
                        transpose(
                            s,
                            &x[own.start * stride + tokens.start + step * STEP..],
                            stride,
                            out,
                        );
                    }
                } else {
                    for (token, out) in (tokens.start..).zip(&mut held[..inputs]) {
                        *out = s.to_line(f32::load_padded(s, &x[token * channels..][own.clone()]));
                    }
                }
                for (token, window) in tokens.clone().zip(held.windows(width)) {
                    let mut sum = s.splat(0.0);
                    for (weight, x) in weights.iter().zip(window) {
                        sum = s.mul_add(load(s, weight), load(s, x), sum);
                    }
                    // SAFETY: as the caller promises.
                    let (out, result) = (
                        unsafe { y.part(token, own.clone()) },
                        s.to_array(activation.apply(s, sum)),
                    );
                    match out.first_chunk_mut() {
                        Some(whole) => *whole = result,
                        None => out.copy_from_slice(&result[..own.len()]),
                    }
                }
            }
        }
    }
}

/// Gives each of 16 `rows` a lane. What lies past the end of the slice is taken as zeros.
#[inline(always)]
fn transpose<S: Simd>(s: S, rows: &[f32], stride: usize, out: &mut [Line; STEP]) {
    if (LANES - 1) * stride + STEP > rows.len() {
        return transpose_end(rows, stride, out);
    }
    // SAFETY: as checked.
    let words = unsafe { s.transpose(rows.as_ptr().cast(), stride * size_of::<f32>()) };
    unroll!(word in 8 => { out[word] = s.line(words[word]); });
}

#[cold]
#[inline(never)]
fn transpose_end(rows: &[f32], stride: usize, out: &mut [Line; STEP]) {
    for (word, line) in out.iter_mut().enumerate() {
        line.0 =
            std::array::from_fn(|row| rows.get(row * stride + word).map_or(0, |x| x.to_bits()));
    }
}

impl std::fmt::Debug for CausalConv<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CausalConv")
            .field("tokens", &self.tokens)
            .field("width", &self.width)
            .finish_non_exhaustive()
    }
}
