//! Reading weights back.

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::{Element, Float, FloatsMut, typed};
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{MAX_SMALL_SCALES, ScaleForm, dense_to_floats};
use spinpark_kernels::line::{LANES, Line, SPAN};
use spinpark_kernels::ranges::ranges;

use crate::error::Error;
use crate::shape::{Matrix, Shape};
use crate::weights::panels::{Geometry, Panels, Place, Storage};
use crate::weights::{Memory, Weights};

/// How many k are decoded at a time.
const STEP: usize = 128;

impl<M: Memory> Weights<M> {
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
        self.panels().read_row(row, out.len(), T::erase_mut(out))
    }
}

impl Panels<'_> {
    fn read_row(&self, row: usize, len: usize, out: FloatsMut<'_>) -> Result<(), Error> {
        let Shape { experts, n, k } = self.geometry.shape;
        let rows = experts.saturating_mul(n);
        if row >= rows {
            return Err(Error::invalid("row", row, format_args!("one below {rows}")));
        }
        Matrix { name: "out", rows: 1, columns: k }.check(len, None)?;
        match self.storage {
            Storage::Packed(_) => self.read_column(row / n, row % n, &mut [], out),
            Storage::Borrowed(_) => {
                self.read_column(row / n, row % n, &mut [Line::default(); SPAN], out)
            }
        }
        Ok(())
    }

    fn read_column(&self, expert: usize, column: usize, room: &mut [Line], mut out: FloatsMut<'_>) {
        let Geometry { cpu, encoding, depth, .. } = *self.geometry;
        let (mut scales, mut decoded) =
            ([Line::default(); MAX_SMALL_SCALES], [Line::default(); STEP]);
        let ahead = &mut Ahead::idle(&[0]);
        for span in ranges(0..depth, SPAN) {
            let place = Place { expert, panels: column / LANES..column / LANES + 1, k: span.start };
            let (weights, coded) =
                self.decoded_span(&place, ScaleForm::Floats, ahead, [room, &mut scales]);
            for ks in ranges(0..span.len(), STEP) {
                let first = span.start + ks.start;
                if let Encoding::Dense(dtype) = encoding {
                    dense_to_floats(cpu, dtype, weights, ks, &mut decoded, 0);
                } else if let Some(coded) = coded {
                    coded.write_floats(cpu, weights, ks, &mut decoded, 0);
                }
                typed!(FloatsMut(out) = &mut out => {
                    for (weight, line) in out[first..].iter_mut().zip(&decoded) {
                        *weight = Float::narrow(f32::from_bits(line.0[column % LANES]));
                    }
                });
            }
        }
    }
}
