//! Rows of `x` as float tiles read them.

use half::bf16;

use crate::element::{Float, Floats, typed};
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line, Strided};
use crate::ranges::ranges;

/// The rows that a task multiplies.
#[derive(Clone, Copy)]
pub struct XRows<'a> {
    pub words: Strided<'a, u32>,
    /// Each row's index among the runs of `words`, where several experts share a row of `x`. Only
    /// integer tiles support that.
    pub runs: Option<&'a [usize]>,
}

impl XRows<'_> {
    /// Leaves out the first `rows` rows, and the first `words` of the others.
    #[inline(always)]
    pub fn skip(self, rows: usize, words: usize) -> Self {
        match self.runs {
            Some(runs) => Self { words: self.words.skip(0, words), runs: Some(&runs[rows..]) },
            None => Self { words: self.words.skip(rows, words), runs: None },
        }
    }
}

/// Writes `x` as f32 to the start of `out`, and pads it with zeros to a whole line.
pub fn widen_row(cpu: Cpu, x: Floats<'_>, out: &mut [Line]) {
    typed!(Floats(x) = x => vectorised!(s = cpu => {
        let (whole, rest) = x.as_chunks();
        for (values, out) in whole.iter().zip(&mut *out) {
            *out = s.to_line(Float::load(s, values));
        }
        if !rest.is_empty() {
            out[whole.len()] = s.to_line(Float::load_padded(s, rest));
        }
    }));
}

/// As `widen_row`, rounded to bf16. With `in_pairs`, two k share a word, as in bf16 weights.
pub fn round_row(cpu: Cpu, x: Floats<'_>, in_pairs: bool, out: &mut [Line]) {
    vectorised!(s = cpu => for (index, ks) in ranges(0..x.len(), LANES).enumerate() {
        let mut rounded = bf16::store(s, x.load(s, ks.start, ks.len()));
        if in_pairs {
            rounded.as_chunks_mut::<2>().0.iter_mut().for_each(|pair| pair.reverse());
            bf16::in_lines_mut(out).as_chunks_mut().0[index] = rounded;
        } else {
            out[index] = s.to_line(bf16::load(s, &rounded));
        }
    });
}
