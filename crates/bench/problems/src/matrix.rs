//! Seeded weights of any format and size.

use crate::Format;
use crate::data::{Stream, bits, noise, whole};

/// What fills a problem's arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Values {
    /// Bell-shaped floats, rounded or quantized to the format. ggml's types get random blocks.
    Noise,
    /// Small multiples of a power of two, whose sums are exact in any order.
    Whole,
    /// Blocks of one of ggml's types, with each row drawn from the first few of `Noise`.
    Repeating,
    /// Affine weights given as integers over their type's whole range: `scale · (integer − zero)`.
    Integers { signed: bool, scale: Parameter, zero: Parameter },
}

/// Along what a scale or a zero point changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Parameter {
    /// The bits of one f32.
    Common(u32),
    PerOutput,
    PerGroup,
}

/// The description of a weight matrix, or a stack of them. Its values follow from its shape.
///
/// ```
/// use spinpark_problems::{Format, Matrix};
///
/// let stack = Matrix::new(Format::Affine { bits: 4, group: 64 }, 32, 128).experts(4);
/// assert_eq!(stack.pack(&spinpark_pool::Serial)?.experts(), 4);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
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
    pub(crate) transposed: bool,
    #[doc(hidden)]
    pub values: Values,
}

impl Matrix {
    /// One `[n, k]` matrix.
    pub fn new(format: Format, n: usize, k: usize) -> Self {
        Self { format, n, k, experts: 1, transposed: false, values: Values::Noise }
    }

    /// A stack of `experts` such matrices.
    pub fn experts(self, experts: usize) -> Self {
        Self { experts, ..self }
    }

    /// Packs dense weights from `[k, n]`. The values stay the same.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// The weight at `k` along a `row`, before it is rounded to the format. `row` counts on through
    /// the experts. Weights are sized so that outputs are about as large as inputs.
    pub fn weight(&self, row: usize, k: usize) -> f32 {
        match (self.format, self.values) {
            (Format::Ternary, _) => self.unit() * f32::from(self.sign(row, k)),
            (Format::Blocks(block_type), _) => {
                let (block, at) = (k / block_type.block_len(), k % block_type.block_len());
                self.read_blocks(block_type, row, block..block + 1).expect("one whole block")[at]
            }
            (_, Values::Noise) => self.unit() * noise(Stream::Weights, row * self.k + k),
            (Format::Affine { bits, group }, _) => {
                let (scale, bias) = self.header(bits, row, k / group);
                scale * f32::from(self.code(bits, row, k)) + bias
            }
            _ => self.unit() * whole(Stream::Weights, row * self.k + k, 3) as f32,
        }
    }

    /// The size of a typical weight. `Values::Whole` are multiples of it.
    pub(crate) fn unit(&self) -> f32 {
        let root = (self.k.max(1) as f32).sqrt();
        if self.values == Values::Whole {
            (-root.log2().round() - 2.0).exp2()
        } else {
            root.recip()
        }
    }

    /// A ternary weight: −1, 0 and +1 in about equal shares.
    pub(crate) fn sign(&self, row: usize, k: usize) -> i8 {
        whole(Stream::Weights, row * self.k + k, 1) as i8
    }

    /// An affine code, where the values are not quantized noise.
    pub(crate) fn code(&self, width: u32, row: usize, k: usize) -> u8 {
        let (index, middle) = (row * self.k + k, 1 << (width - 1));
        match self.values {
            Values::Whole => (middle + whole(Stream::Weights, index, 3.min(middle - 1))) as u8,
            _ => (bits(Stream::Weights, index) >> (64 - width)) as u8,
        }
    }

    /// The scale and the bias that go with [`code`](Self::code).
    pub(crate) fn header(&self, width: u32, row: usize, group: usize) -> (f32, f32) {
        let (index, middle) = (row * self.k + group, (1 << (width - 1)) as f32);
        let Values::Integers { signed, scale, zero } = self.values else {
            let scale =
                self.unit() * [-2.0, -1.0, 1.0, 2.0][bits(Stream::Scales, index) as usize % 4];
            return (scale, scale * (whole(Stream::Zeros, index, 1) as f32 - middle));
        };
        // A few bits each, so that any type that the problem names holds them.
        let value = |parameter, stream, unit: f32| match parameter {
            Parameter::Common(bits) => f32::from_bits(bits),
            Parameter::PerOutput => unit * (4 + whole(stream, row % self.n, 3)) as f32,
            Parameter::PerGroup => {
                unit * (4 + whole(stream, row % self.n * self.k + group, 3)) as f32
            }
        };
        let scale = value(scale, Stream::Scales, 0.125);
        (scale, -scale * (value(zero, Stream::Zeros, 1.0) + if signed { middle } else { 0.0 }))
    }
}
