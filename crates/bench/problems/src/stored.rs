//! Weights as a program holds them before packing.

use std::sync::Arc;

use spinpark_gemm::half::bf16;
use spinpark_gemm::{
    Affine, BlockType, Blocks, Dense, Error, Packer, Quantized, Quantizer, Source, Ternary,
    Weights, with_dtype,
};
use spinpark_pool::{Executor, run_chunks};

use crate::array::{Array, Float};
use crate::data::table;
use crate::layout::{Rows, Tensor};
use crate::matrix::Values;
use crate::{Dtype, Format, Matrix};

#[derive(Clone)]
pub(crate) struct Stored {
    matrix: Matrix,
    arrangement: Arc<Arrangement>,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Dense(Array),
    Blocks(BlockType, Vec<u8>),
    Quantized(Arc<Quantized<bf16>>),
    Integers(Integers),
    Ternary { bytes: Vec<u8>, scales: Vec<f32> },
}

/// The rows in which weights are best read: those of `[n, k]`, or of `[k, n]` if `transposed`.
struct Arrangement {
    rows: Rows,
    transposed: bool,
    /// Present if packing can read them in place.
    stride: Option<usize>,
}

/// Where weights that packing cannot read in place are put in order.
#[derive(Default)]
pub(crate) struct Reordered {
    floats: Option<Array>,
    codes: Vec<u8>,
}

impl Matrix {
    /// Makes the weights and packs them.
    pub fn pack(&self, executor: &dyn Executor) -> Result<Weights, Error> {
        self.pack_with(executor, &Packer::new())
    }

    /// The same, with a packer's options.
    pub fn pack_with(&self, executor: &dyn Executor, packer: &Packer) -> Result<Weights, Error> {
        Stored::new(executor, self, None)?.pack(executor, packer)
    }
}

impl Stored {
    /// `tensor` is the layout of `[…, n, k]`, for dense and integer weights.
    pub(crate) fn new(
        executor: &dyn Executor,
        matrix: &Matrix,
        tensor: Option<&Tensor>,
    ) -> Result<Self, Error> {
        let Matrix { format, n, k, experts, .. } = *matrix;
        let order =
            if matrix.transposed && format.dtype().is_some() { [0, 2, 1] } else { [0, 1, 2] };
        let plain = Tensor::ordered(&[experts, n, k], order.into_iter());
        let tensor = tensor.unwrap_or(&plain);
        let arrangement = Arrangement::new(tensor, format.dtype().is_some());
        let data = match format {
            Format::Affine { bits, group } if matrix.values == Values::Noise => {
                let rows =
                    table(executor, (experts * n, k), |row, k| bf16::round(matrix.weight(row, k)));
                let quantizer = Quantizer::new().bits(bits).group(group).experts(experts);
                Data::Quantized(Arc::new(quantizer.quantize(executor, &rows, n, k)?))
            }
            Format::Affine { bits, group } => {
                Data::Integers(Integers::new(executor, matrix, (bits, group), tensor))
            }
            Format::Ternary => ternary(executor, matrix),
            Format::Blocks(block_type) => {
                Data::Blocks(block_type, matrix.blocks(executor).expect("the format is of blocks"))
            }
            _ => {
                let dtype = format.dtype().expect("every other format is dense");
                dense(executor, matrix, dtype, &arrangement, tensor.span())
            }
        };
        Ok(Self { matrix: *matrix, arrangement: Arc::new(arrangement), data })
    }

    pub(crate) fn pack(&self, executor: &dyn Executor, packer: &Packer) -> Result<Weights, Error> {
        packer.pack(executor, self.source(executor, &mut Reordered::default()))
    }

    pub(crate) fn source<'a>(
        &'a self,
        executor: &dyn Executor,
        spare: &'a mut Reordered,
    ) -> Source<'a> {
        let Matrix { n, k, experts, .. } = self.matrix;
        let Arrangement { ref rows, transposed, stride } = *self.arrangement;
        match &self.data {
            Data::Dense(stored) => {
                let (mut array, dtype) = (stored, stored.dtype());
                if stride.is_none() {
                    let out =
                        spare.floats.get_or_insert_with(|| Array::zeros(dtype, rows.elements()));
                    with_dtype!(T = dtype => {
                        let from = stored.get::<T>();
                        rows.gather(executor, out.get_mut(), |at| from[at]);
                    });
                    array = out;
                }
                let dense = with_dtype!(T = dtype => Dense::new(array.get::<T>(), n, k));
                let dense = dense.experts(experts).stride(stride.unwrap_or(rows.columns));
                if transposed { dense.transposed() } else { dense }.into()
            }
            Data::Blocks(block_type, bytes) => {
                Blocks::new(*block_type, bytes, n, k).experts(experts).into()
            }
            Data::Quantized(quantized) => quantized.source().into(),
            Data::Integers(integers) => {
                let codes = if stride == Some(k) && !integers.nibbles() && integers.sign_bit == 0 {
                    &integers.bytes
                } else {
                    spare.codes.resize(rows.elements(), 0);
                    integers.read(executor, rows, &mut spare.codes);
                    &spare.codes
                };
                let affine = Affine::codes(codes, &integers.scales, &integers.biases, n, k);
                affine.bits(integers.bits).group(integers.group).experts(experts).into()
            }
            Data::Ternary { bytes, scales } => {
                Ternary::hugging_face_auto(bytes, scales, n, k).experts(experts).into()
            }
        }
    }
}

impl Arrangement {
    fn new(tensor: &Tensor, may_transpose: bool) -> Self {
        let arrange = |rows: Rows, transposed| Self { stride: rows.stride(), rows, transposed };
        let plain = arrange(tensor.rows(), false);
        if plain.stride.is_some() || plain.rows.step == 1 || !may_transpose {
            return plain;
        }
        arrange(tensor.clone().transposed().rows(), true)
    }
}

fn dense(
    executor: &dyn Executor,
    matrix: &Matrix,
    dtype: Dtype,
    Arrangement { rows, transposed, stride }: &Arrangement,
    span: usize,
) -> Data {
    let Matrix { n, k, .. } = *matrix;
    let mut array = Array::zeros(dtype, rows.elements());
    with_dtype!(T = dtype => run_chunks(executor, array.get_mut::<T>(), rows.columns.max(1), |row, values| {
        let (first, k) = if *transposed { (row / k * n, row % k) } else { (0, 0) };
        for (column, value) in values.iter_mut().enumerate() {
            let (row, k) = if *transposed { (first + column, k) } else { (row, column) };
            *value = Float::round(matrix.weight(row, k));
        }
    }));
    if *stride != Some(rows.columns) {
        let ordered = std::mem::replace(&mut array, Array::zeros(dtype, span));
        with_dtype!(T = dtype => {
            let to = array.get_mut::<T>();
            rows.scatter(ordered.get(), |at, value| to[at] = value);
        });
    }
    Data::Dense(array)
}

/// In Hugging Face's layout.
fn ternary(executor: &dyn Executor, matrix: &Matrix) -> Data {
    let Matrix { n, k, experts, .. } = *matrix;
    let rows = n.div_ceil(4);
    let bytes = table(executor, (experts * rows, k), |row, k| {
        let signs =
            (row % rows..n).step_by(rows).map(|output| matrix.sign(row / rows * n + output, k));
        signs.rev().fold(0, |byte, sign| byte << 2 | (sign + 1) as u8)
    });
    Data::Ternary { bytes, scales: vec![matrix.unit(); experts] }
}

/// Signed or unsigned integers in any order, two in a byte if they have 4 bits.
#[derive(Clone)]
struct Integers {
    bytes: Vec<u8>,
    bits: u32,
    group: usize,
    /// Flipping it turns two's complement into a code. 0 for unsigned integers.
    sign_bit: u8,
    scales: Vec<f32>,
    biases: Vec<f32>,
}

impl Integers {
    fn new(
        executor: &dyn Executor,
        matrix: &Matrix,
        (bits, group): (u32, usize),
        tensor: &Tensor,
    ) -> Self {
        let (rows, groups) = (matrix.experts * matrix.n, matrix.k.div_ceil(group));
        let signed = matches!(matrix.values, Values::Integers { signed: true, .. });
        let headers = table(executor, (rows, groups), |row, group| matrix.header(bits, row, group));
        let (scales, biases) = headers.into_iter().unzip();
        let sign_bit = u8::from(signed) << (bits - 1);
        let mut integers = Self { bytes: Vec::new(), bits, group, sign_bit, scales, biases };
        let values =
            table(executor, (rows, matrix.k), |row, k| matrix.code(bits, row, k) ^ sign_bit);
        let shift = usize::from(integers.nibbles());
        integers.bytes = vec![0; tensor.span().div_ceil(1 << shift)];
        tensor.rows().scatter(&values, |at, value| {
            integers.bytes[at >> shift] |= value << (4 * (at & shift))
        });
        integers
    }

    fn nibbles(&self) -> bool {
        self.bits == 4
    }

    fn read(&self, executor: &dyn Executor, rows: &Rows, codes: &mut [u8]) {
        let (bytes, sign_bit) = (&*self.bytes, self.sign_bit);
        if self.nibbles() {
            rows.gather(executor, codes, move |at| (bytes[at / 2] >> (at % 2 * 4) & 15) ^ sign_bit);
        } else {
            rows.gather(executor, codes, move |at| bytes[at] ^ sign_bit);
        }
    }
}
