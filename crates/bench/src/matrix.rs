//! Seeded weights of any format and size.

use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{Dense, Error, Quantizer, Ternary, Weights};
use spinpark_pool::{Executor, run_chunks};

use crate::data::{Float, noise};

/// How weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Dense f32.
    F32,
    /// Dense f16.
    F16,
    /// Dense bf16.
    Bf16,
    /// Group-affine codes, with bf16 scales and biases.
    Affine {
        /// The width of a code.
        bits: u32,
        /// How many codes share a scale and a bias.
        group: usize,
    },
    /// −1, 0 or +1, times one scale.
    Ternary,
}

/// The description of a weight matrix, or a stack of them. Its values follow from its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Matrix {
    /// How the weights are stored.
    pub format: Format,
    /// The number of outputs.
    pub n: usize,
    /// The number of inputs.
    pub k: usize,
    /// The number of matrices in the stack.
    pub experts: usize,
    /// Whether dense weights are packed from `[k, n]`.
    pub transposed: bool,
}

impl Matrix {
    /// One `[n, k]` matrix.
    pub fn new(format: Format, n: usize, k: usize) -> Self {
        Self { format, n, k, experts: 1, transposed: false }
    }

    /// A stack of `experts` such matrices.
    pub fn experts(self, experts: usize) -> Self {
        Self { experts, ..self }
    }

    /// Packs dense weights from `[k, n]`. The values stay the same.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// A weight before it is rounded to the format. `row` counts on through the experts. Weights
    /// are sized so that outputs are about as large as inputs.
    pub fn weight(&self, row: usize, k: usize) -> f32 {
        let value = noise(0, row * self.k + k);
        self.scale() * if self.format == Format::Ternary { f32::from(sign(value)) } else { value }
    }

    fn scale(&self) -> f32 {
        (self.k.max(1) as f32).sqrt().recip()
    }

    /// Makes the weights and packs them.
    pub fn pack(&self, executor: &dyn Executor) -> Result<Weights, Error> {
        let Self { n, k, experts, .. } = *self;
        match self.format {
            Format::F32 => self.pack_dense::<f32>(executor),
            Format::F16 => self.pack_dense::<f16>(executor),
            Format::Bf16 => self.pack_dense::<bf16>(executor),
            Format::Affine { bits, group } => {
                let rows =
                    table(executor, experts * n, k, |row, k| bf16::round(self.weight(row, k)));
                let quantizer = Quantizer::new().bits(bits).group(group).experts(experts);
                Weights::pack(executor, quantizer.quantize(executor, &rows, n, k)?.source())
            }
            Format::Ternary => {
                let rows = n.div_ceil(4);
                let bytes = table(executor, experts * rows, k, |row, k| {
                    let outputs = (row % rows..n).step_by(rows);
                    let codes =
                        outputs.map(|output| noise(0, (row / rows * n + output) * self.k + k));
                    codes.rev().fold(0, |byte, value| byte << 2 | (sign(value) + 1) as u8)
                });
                let scales = vec![self.scale(); experts];
                Weights::pack(
                    executor,
                    Ternary::hugging_face_auto(&bytes, &scales, n, k).experts(experts),
                )
            }
        }
    }

    fn pack_dense<T: Float>(&self, executor: &dyn Executor) -> Result<Weights, Error> {
        let Self { n, k, experts, .. } = *self;
        if self.transposed {
            let weight = |row, column| T::round(self.weight(row / k * n + column, row % k));
            let data = table(executor, experts * k, n, weight);
            Weights::pack(executor, Dense::new(&data, n, k).transposed().experts(experts))
        } else {
            let data = table(executor, experts * n, k, |row, k| T::round(self.weight(row, k)));
            Weights::pack(executor, Dense::new(&data, n, k).experts(experts))
        }
    }
}

/// −1, 0 and +1 in about equal shares.
fn sign(noise: f32) -> i8 {
    i8::from(noise > 0.45) - i8::from(noise < -0.45)
}

fn table<T: Copy + Default + Send>(
    executor: &dyn Executor,
    rows: usize,
    columns: usize,
    element: impl Fn(usize, usize) -> T + Sync,
) -> Vec<T> {
    let mut data = vec![T::default(); rows * columns];
    run_chunks(executor, &mut data, columns.max(1), |row, values| {
        values.iter_mut().enumerate().for_each(|(column, value)| *value = element(row, column));
    });
    data
}
