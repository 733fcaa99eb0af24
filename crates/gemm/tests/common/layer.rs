//! Random weights in any format, and each one's value.

use fastrand::Rng;
use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{
    Affine, Blocks, Dense, Dtype, Format, Packer, Source, Ternary, Weights, with_dtype,
};
use spinpark_pool::Serial;

use super::blocks::{self, Parts, SubScaled};
use super::{Float, round, uniform};

#[derive(Clone)]
pub struct Layer {
    pub format: Format,
    pub experts: usize,
    pub n: usize,
    pub k: usize,
    /// The dense weights; otherwise empty.
    pub floats: Vec<f32>,
    /// Affine codes, one more than each ternary weight, or ggml's blocks.
    pub codes: Vec<u8>,
    /// One for each affine group, or each ternary expert.
    pub scales: Vec<f32>,
    pub biases: Vec<f32>,
    /// Of affine scales and biases.
    pub scale_type: Dtype,
}

/// `k`, or the next that the format allows.
pub fn fit(format: Format, k: usize) -> usize {
    match format {
        Format::Blocks(block_type) => k.next_multiple_of(block_type.block_len()),
        _ => k,
    }
}

impl Layer {
    /// Every group gets a different scale, half of them negative.
    pub fn random(rng: &mut Rng, format: Format, experts: usize, n: usize, k: usize) -> Self {
        let (len, scale_type) = (experts * n * k, Dtype::ALL[rng.u32(..3) as usize]);
        let (floats, codes, scales, biases) = Default::default();
        let mut layer = Self { format, experts, n, k, floats, codes, scales, biases, scale_type };
        match format {
            Format::Affine { bits, group } => {
                let (spans, levels) =
                    (uniform(rng, experts * n * k.div_ceil(group)), (1 << bits) as f32);
                layer.codes = (0..len).map(|_| rng.u8(..) >> (8 - bits)).collect();
                layer.scales =
                    round(scale_type, &Vec::from_iter(spans.iter().map(|span| span / levels)));
                layer.biases =
                    round(scale_type, &Vec::from_iter(spans.iter().map(|span| span * -0.45)));
            }
            Format::Ternary => {
                layer.codes = (0..len).map(|_| rng.u8(..3)).collect();
                layer.scales = uniform(rng, experts);
            }
            Format::Blocks(block_type) => {
                layer.codes = blocks::random(rng, block_type, len / block_type.block_len())
            }
            dense => layer.floats = round(dense.dtype().unwrap(), &uniform(rng, len)),
        }
        layer
    }

    pub fn pack(&self, packer: &Packer) -> Weights {
        let weights = self.with_source(|source| packer.pack(&Serial, source)).unwrap();
        assert_eq!(weights.format(), self.format);
        weights
    }

    pub fn with_source<R>(&self, take: impl FnOnce(Source<'_>) -> R) -> R {
        let Self { experts, n, k, .. } = *self;
        match self.format {
            Format::Affine { bits, group } => with_dtype!(T = self.scale_type => {
                let (scales, biases) = (T::all(&self.scales), T::all(&self.biases));
                take(Affine::codes(&self.codes, &scales, &biases, n, k).bits(bits).group(group).experts(experts).into())
            }),
            Format::Ternary => take(
                Ternary::cortex(&self.cortex_bytes(), &self.scales, n, k).experts(experts).into(),
            ),
            Format::Blocks(block_type) => {
                take(Blocks::new(block_type, &self.codes, n, k).experts(experts).into())
            }
            dense => with_dtype!(T = dense.dtype().unwrap() => {
                take(Dense::new(&T::all(&self.floats), n, k).experts(experts).into())
            }),
        }
    }

    /// The bytes of weights that can be borrowed.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match self.format {
            Format::Blocks(_) => Some(self.codes.clone()),
            Format::F32 => Some(self.floats.iter().flat_map(|value| value.to_le_bytes()).collect()),
            Format::F16 => {
                Some(f16::all(&self.floats).iter().flat_map(|value| value.to_le_bytes()).collect())
            }
            Format::Bf16 => {
                Some(bf16::all(&self.floats).iter().flat_map(|value| value.to_le_bytes()).collect())
            }
            _ => None,
        }
    }

    /// Those `bytes` as a source. With a `gap`, rows are so many elements or bytes further apart.
    pub fn source<'a>(&self, bytes: &'a [u8], gap: usize) -> Source<'a> {
        let Self { experts, n, k, .. } = *self;
        match self.format {
            Format::Blocks(block_type) => {
                let row = k / block_type.block_len() * block_type.block_bytes();
                Blocks::new(block_type, bytes, n, k).experts(experts).stride(row + gap).into()
            }
            dense => Dense::from_bytes(dense.dtype().unwrap(), bytes, n, k)
                .experts(experts)
                .stride(k + gap)
                .into(),
        }
    }

    pub fn cortex_bytes(&self) -> Vec<u8> {
        let byte = |four: &[u8]| {
            (0..four.len()).map(|i| [2, 3 * (i as u8 % 2), 1][four[i] as usize] << (2 * i)).sum()
        };
        self.codes
            .chunks((self.n * self.k).max(1))
            .flat_map(|matrix| matrix.chunks(4).map(byte))
            .collect()
    }

    /// `row` counts on through the experts. A dense weight is its own scale.
    pub fn parts(&self, row: usize, k: usize) -> Parts {
        let at = row * self.k + k;
        match self.format {
            Format::Affine { group, .. } => {
                let group = row * self.k.div_ceil(group) + k / group;
                Parts {
                    scale: self.scales[group],
                    code: self.codes[at].into(),
                    bias: Some(self.biases[group]),
                }
            }
            Format::Ternary => Parts {
                scale: self.scales[row / self.n],
                code: i32::from(self.codes[at]) - 1,
                bias: None,
            },
            Format::Blocks(block_type) => {
                let len = block_type.block_len();
                blocks::parts(
                    block_type,
                    &self.codes[at / len * block_type.block_bytes()..],
                    at % len,
                )
            }
            _ => Parts { scale: self.floats[at], code: 1, bias: None },
        }
    }

    pub fn sub_scaled(&self, row: usize, k: usize) -> Option<SubScaled> {
        let Format::Blocks(block_type) = self.format else { return None };
        let (at, len) = (row * self.k + k, block_type.block_len());
        blocks::sub_scaled(block_type, &self.codes[at / len * block_type.block_bytes()..], at % len)
    }

    pub fn weight(&self, row: usize, k: usize) -> f32 {
        let Parts { scale, code, bias } = self.parts(row, k);
        bias.map_or(scale * code as f32, |bias| scale.mul_add(code as f32, bias))
    }

    pub fn dequantized(&self) -> Vec<f32> {
        (0..self.experts * self.n * self.k)
            .map(|at| self.weight(at / self.k, at % self.k))
            .collect()
    }
}
