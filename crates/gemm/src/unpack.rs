//! Reading packed weights back.

use crate::element::{Element, Float, FloatsMut, typed};
use crate::format::{Format, with_format};
use crate::isa::{LANES, Simd, with_simd};
use crate::kernel::unroll;
use crate::lines::Line;
use crate::shape::Matrix;
use crate::{Error, Weights};

/// A whole number of every format's groups.
const STEP: usize = 128;

impl Weights {
    /// Writes one output's `k` weights to `out`, as [`Precision::F32`](crate::Precision::F32) sees
    /// them. So one matrix can be both a model's embedding and its head. In a stack, `row` counts
    /// on through the experts.
    ///
    /// ```
    /// let weights = spinpark_gemm::Weights::dense(&spinpark_pool::Serial, &[1.0, 2.0, 3.0, 4.0], 2, 2)?;
    /// let mut embedding = [0.0; 2];
    /// weights.read_row(1, &mut embedding)?;
    /// assert_eq!(embedding, [3.0, 4.0]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn read_row<T: Element>(&self, row: usize, out: &mut [T]) -> Result<(), Error> {
        self.read_erased(row, out.len(), T::erase_mut(out))
    }

    fn read_erased(&self, row: usize, len: usize, out: FloatsMut<'_>) -> Result<(), Error> {
        let rows = self.experts().saturating_mul(self.n());
        if row >= rows {
            return Err(Error::invalid("row", row, format_args!("one below {rows}")));
        }
        Matrix { name: "out", rows: 1, columns: self.k() }.check(len, None)?;
        with_simd!(s = self.cpu => with_format!(format = self.layout => self.decode_row(s.base(), format, row, out)));
        Ok(())
    }

    fn decode_row<S: Simd, F: Format>(&self, s: S, format: F, row: usize, mut out: FloatsMut<'_>) {
        let (expert, column) = (row / self.n(), row % self.n());
        let (format, panel) =
            (format.scaled(self.scale(expert)), self.panels_from(expert, column / LANES));
        let mut decoded = [Line::default(); STEP];
        for k in (0..self.k()).step_by(STEP) {
            decode_block(
                s,
                format,
                &panel.data[format.lines(k)..],
                &mut decoded[..STEP.min(self.depth - k)],
            );
            typed!(FloatsMut(out) = &mut out => for (weight, line) in out[k..].iter_mut().zip(&decoded) {
                *weight = Float::narrow(f32::from_bits(line.0[column % LANES]));
            });
        }
    }
}

/// Decodes the start of `packed` into one f32 line for each k of `decoded`.
fn decode_block<S: Simd, F: Format>(s: S, format: F, packed: &[Line], decoded: &mut [Line]) {
    s.enter(
        #[inline(always)]
        move || {
            let mut packed = packed;
            for group in decoded.chunks_mut(format.group()) {
                let header = format.header(s, packed);
                let lines = &packed[format.header_lines()..];
                packed = &lines[group.len() / F::PER_LINE..];
                for (out, line) in group.chunks_exact_mut(F::PER_LINE).zip(lines) {
                    unroll!(k in F::PER_LINE => {
                        out[k] = s.to_line(F::decode(s, header, line, k));
                    });
                }
            }
        },
    );
}
