//! One run of a problem: from its operands, in their layouts, to calls of the kernels.

use std::ops::Range;

use spinpark_gemm::{Error, Gemm, Memory, Precision, Weights, with_dtype};
use spinpark_pool::{Executor, Serial};

use crate::array::Array;
use crate::data::{Stream, noise, whole};
use crate::layout::{Rows, Tensor};
use crate::matrix::Values;
use crate::{Dtype, Format, Problem};

/// Everything but the weights, as a program holds it.
#[derive(Clone)]
#[doc(hidden)]
pub struct Operands {
    pub x: Array,
    pub y: Array,
    pub bias: Option<Array>,
    pub(crate) ids: Option<Vec<u32>>,
}

impl Operands {
    /// Seeded, and in the problem's layouts.
    pub fn new(problem: &Problem) -> Self {
        let Problem { matrix, precision, .. } = problem;
        let is_blocks = matches!(matrix.format, Format::Blocks(_));
        let x = |index| match matrix.values {
            _ if is_blocks && *precision == Precision::Int8 => already_rounded(index),
            // With 127 in every block, quantizing changes nothing.
            Values::Whole if *precision == Precision::Int8 && index % matrix.k % 16 == 0 => {
                127f32.copysign(noise(Stream::X, index))
            }
            Values::Whole => whole(Stream::X, index, 3) as f32,
            Values::Noise | Values::Repeating => noise(Stream::X, index),
            // Large weights would overflow an f16 output.
            Values::Integers { .. } => noise(Stream::X, index) / 256.0,
        };
        let bias_len =
            problem.layouts.bias.as_ref().map_or(matrix.experts * matrix.n, Tensor::span);
        let bias = |dtype| Array::from_fn(dtype, bias_len, |index| noise(Stream::Bias, index));
        Self {
            x: Array::from_fn(problem.x_dtype, problem.x_tensor().span(), x),
            y: Array::zeros(problem.y_dtype, problem.y_tensor().span()),
            bias: problem.epilogue.bias.map(bias),
            ids: problem.ids.clone(),
        }
    }
}

/// Noise that `Int8` keeps as it is in blocks of any multiple of 16, so that the reference need not
/// know a type's block or its zero.
fn already_rounded(index: usize) -> f32 {
    let code = (32.0 * noise(Stream::X, index)).round();
    (if index.is_multiple_of(16) { 127f32.copysign(code) } else { code }) / 32.0
}

/// An operand's rows, with a row-major copy if the kernels cannot take them in place.
struct Staged {
    rows: Rows,
    stride: usize,
    copy: Option<Array>,
}

impl Staged {
    fn new(tensor: &Tensor, dtype: Dtype) -> Self {
        let rows = tensor.rows();
        let stride = rows.stride();
        let copy = stride.is_none().then(|| Array::zeros(dtype, rows.elements()));
        Self { stride: stride.unwrap_or(rows.columns), copy, rows }
    }

    fn read(&mut self, executor: &dyn Executor, array: &Array) {
        if let Some(copy) = &mut self.copy {
            with_dtype!(T = array.dtype() => {
                let from = array.get::<T>();
                self.rows.gather(executor, copy.get_mut(), |at| from[at]);
            });
        }
    }

    fn write(&self, array: &mut Array) {
        if let Some(copy) = &self.copy {
            with_dtype!(T = copy.dtype() => {
                let to = array.get_mut::<T>();
                self.rows.scatter(copy.get(), |at, value| to[at] = value);
            });
        }
    }
}

/// The kernels' bias is `[experts, n]`. Any other is spread out to that, and takes one call for
/// each run of rows that share it.
struct SpreadBias {
    rows: Rows,
    by_expert: Array,
}

impl SpreadBias {
    fn spread(&mut self, bias: &Array, rows: Range<usize>, ids: Option<&[u32]>) {
        let Rows { ref starts, columns, step } = self.rows;
        for run in ids.map_or(&[0][..], |ids| &ids[rows.clone()]).chunk_by(|a, b| a == b) {
            with_dtype!(T = bias.dtype() => {
                let (from, to) = (bias.get::<T>(), self.by_expert.get_mut::<T>());
                for (column, value) in to[run[0] as usize * columns..][..columns].iter_mut().enumerate() {
                    *value = from[starts[rows.start] + column * step];
                }
            });
        }
    }
}

pub(crate) struct Call {
    x: Staged,
    y: Staged,
    bias: Option<SpreadBias>,
    /// The rows of `x` in each call of the kernels.
    parts: Vec<Range<usize>>,
}

impl Call {
    pub(crate) fn new(problem: &Problem) -> Self {
        let Problem { matrix, m, .. } = *problem;
        let bias =
            problem.layouts.bias.as_ref().zip(problem.epilogue.bias).map(|(tensor, dtype)| {
                SpreadBias {
                    rows: tensor.rows(),
                    by_expert: Array::zeros(dtype, matrix.experts * matrix.n),
                }
            });
        let lengths = match &bias {
            Some(bias) => bias.rows.starts.chunk_by(|a, b| a == b).map(<[_]>::len).collect(),
            None => vec![m],
        };
        let parts =
            lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end));
        Self {
            x: Staged::new(&problem.x_tensor(), problem.x_dtype),
            y: Staged::new(&problem.y_tensor(), problem.y_dtype),
            bias,
            parts: parts.collect(),
        }
    }

    pub(crate) fn run(
        &mut self,
        executor: &dyn Executor,
        problem: &Problem,
        operands: &mut Operands,
        weights: &Weights<impl Memory>,
    ) -> Result<(), Error> {
        let (epilogue, ids, experts_per_row) =
            (&problem.epilogue, operands.ids.as_deref(), problem.experts_per_row());
        self.x.read(executor, &operands.x);
        if epilogue.accumulate {
            self.y.read(executor, &operands.y);
        }
        let x = self.x.copy.as_ref().unwrap_or(&operands.x);
        let y = self.y.copy.as_mut().unwrap_or(&mut operands.y);
        for rows in &self.parts {
            let (x_start, y_start) = (rows.start * self.x.stride, rows.start * self.y.stride);
            let mut gemm =
                with_dtype!(T = x.dtype() => Gemm::new(&x.get::<T>()[x_start..], rows.len(), weights))
                    .x_stride(self.x.stride)
                    .y_stride(self.y.stride)
                    .precision(problem.precision)
                    .activation(epilogue.activation)
                    .accumulate(epilogue.accumulate);
            if let Some(ids) = ids {
                gemm = gemm.gather(
                    &ids[rows.start * experts_per_row..rows.end * experts_per_row],
                    experts_per_row,
                );
            }
            if let Some(mut bias) = operands.bias.as_ref() {
                if let Some(spread) = &mut self.bias {
                    spread.spread(bias, rows.clone(), ids);
                    bias = &spread.by_expert;
                }
                gemm = with_dtype!(T = bias.dtype() => gemm.bias(bias.get::<T>()));
            }
            with_dtype!(T = y.dtype() => gemm.run(executor, &mut y.get_mut::<T>()[y_start..]))?;
        }
        self.y.write(&mut operands.y);
        Ok(())
    }
}

/// An operand's values in row-major order, as f32.
pub(crate) fn row_major(array: &Array, tensor: &Tensor) -> Vec<f32> {
    fn widen<T: Copy + Sync + Into<f32>>(values: &[T], rows: &Rows) -> Vec<f32> {
        let mut out = vec![0.0; rows.elements()];
        rows.gather(&Serial, &mut out, |at| values[at].into());
        out
    }
    with_dtype!(T = array.dtype() => widen(array.get::<T>(), &tensor.rows()))
}
