//! Reading packed weights back.

use spinpark_kernels::element::{Element, Float, FloatsMut, typed};
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{MAX_SMALL_SCALES, dense_to_floats};
use spinpark_kernels::line::{LANES, Line, SPAN};
use spinpark_kernels::ranges::ranges;

use crate::error::Error;
use crate::shape::Matrix;
use crate::weights::Weights;
use crate::weights::panels::Geometry;

/// How many k are decoded at a time.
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

    fn read_erased(&self, row: usize, len: usize, mut out: FloatsMut<'_>) -> Result<(), Error> {
        let rows = self.experts().saturating_mul(self.n());
        if row >= rows {
            return Err(Error::invalid("row", row, format_args!("one below {rows}")));
        }
        Matrix { name: "out", rows: 1, columns: self.k() }.check(len, None)?;

        let (panels, expert, column) = (self.panels(), row / self.n(), row % self.n());
        let Geometry { cpu, encoding, depth, .. } = *panels.geometry;
        let (mut scales, mut decoded) =
            ([Line::default(); MAX_SMALL_SCALES + 1], [Line::default(); STEP]);
        for span in ranges(0..depth, SPAN) {
            let (block, coded) = panels.decoded_span(
                expert,
                column / LANES..column / LANES + 1,
                span.start,
                &mut scales,
            );
            for ks in ranges(0..span.len(), STEP) {
                let first = span.start + ks.start;
                if let Encoding::Dense(dtype) = encoding {
                    dense_to_floats(cpu, dtype, block, ks, &mut decoded, 0);
                } else if let Some(coded) = coded {
                    coded.write_floats(cpu, block, ks, &mut decoded, 0);
                }
                typed!(FloatsMut(out) = &mut out => {
                    for (weight, line) in out[first..].iter_mut().zip(&decoded) {
                        *weight = Float::narrow(f32::from_bits(line.0[column % LANES]));
                    }
                });
            }
        }
        Ok(())
    }
}
