//! The table of formats, random layers in each, and references that share no code with the kernels.
#![allow(dead_code)]

pub mod reference;

use fastrand::Rng;
use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{Activation, Affine, Dense, Element, Isa, Packer, Precision, Ternary, Weights};
use spinpark_pool::{Pool, Serial};

pub const ACTIVATIONS: [Activation; 5] = [
    Activation::Identity,
    Activation::Relu,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Silu,
];

pub trait Float: Element + Into<f32> {
    fn round(value: f32) -> Self;

    fn widen(self) -> f32 {
        self.into()
    }

    fn all(values: &[f32]) -> Vec<Self> {
        values.iter().map(|&value| Self::round(value)).collect()
    }
}

impl Float for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    fn round(value: f32) -> Self {
        Self::from_f32_const(value)
    }
}

impl Float for bf16 {
    fn round(value: f32) -> Self {
        Self::from_f32_const(value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    F32,
    F16,
    Bf16,
}

pub const TYPES: [Type; 3] = [Type::F32, Type::F16, Type::Bf16];

/// Evaluates `$body` with `$name` as the type that `$type` names.
#[macro_export]
macro_rules! with_type {
    ($name:ident = $type:expr => $body:expr) => {
        match $type {
            $crate::common::Type::F32 => {
                type $name = f32;
                $body
            }
            $crate::common::Type::F16 => {
                type $name = spinpark_gemm::half::f16;
                $body
            }
            $crate::common::Type::Bf16 => {
                type $name = spinpark_gemm::half::bf16;
                $body
            }
        }
    };
}

impl Type {
    pub fn round(self, values: &[f32]) -> Vec<f32> {
        with_type!(T = self => T::all(values).into_iter().map(Float::widen).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Dense(Type),
    Affine { bits: u32, group: usize, scales: Type },
    Ternary,
}

pub const FORMATS: [Format; 12] = [
    Format::Dense(Type::F32),
    Format::Dense(Type::F16),
    Format::Dense(Type::Bf16),
    Format::Affine { bits: 4, group: 32, scales: Type::F16 },
    Format::Affine { bits: 4, group: 64, scales: Type::Bf16 },
    Format::Affine { bits: 4, group: 128, scales: Type::F32 },
    Format::Affine { bits: 8, group: 32, scales: Type::Bf16 },
    Format::Affine { bits: 8, group: 64, scales: Type::F32 },
    Format::Affine { bits: 8, group: 128, scales: Type::F16 },
    Format::Affine { bits: 3, group: 64, scales: Type::F32 },
    Format::Affine { bits: 6, group: 64, scales: Type::Bf16 },
    Format::Ternary,
];

/// Every format in every precision that it has.
pub fn methods() -> Vec<(Format, Precision)> {
    let int8 = FORMATS.into_iter().filter(|format| !matches!(format, Format::Dense(_)));
    FORMATS
        .map(|format| (format, Precision::F32))
        .into_iter()
        .chain(int8.map(|format| (format, Precision::Int8)))
        .collect()
}

/// Every path that this CPU can run, the portable one first.
pub fn packers() -> Vec<Packer> {
    let both = |isa| [false, true].map(|allowed| Packer::new().isa(isa).dot_instructions(allowed));
    let mut packers: Vec<_> = Isa::available().flat_map(both).collect();
    packers.dedup_by_key(|packer| path(packer));
    packers
}

pub fn path(packer: &Packer) -> &'static str {
    packer.pack(&Serial, Dense::new(&[1.0], 1, 1)).unwrap().kernels()
}

/// All threads take part, however few CPUs there are.
pub fn crowded(threads: usize) -> Pool {
    Pool::builder()
        .threads(threads)
        .concurrency(threads)
        .spin_time(Default::default())
        .build()
        .unwrap()
}

pub fn uniform(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(rng.i16(..)) / 32_771.0).collect()
}

/// For comparing results exactly. All NaNs are alike.
pub fn bits<T: Float>(values: &[T]) -> Vec<u32> {
    values
        .iter()
        .map(|&value| value.into())
        .map(|value: f32| if value.is_nan() { u32::MAX } else { value.to_bits() })
        .collect()
}

#[derive(Clone)]
pub struct Layer {
    pub format: Format,
    pub experts: usize,
    pub n: usize,
    pub k: usize,
    /// The dense weights; otherwise empty.
    pub floats: Vec<f32>,
    /// Affine codes, or one more than each ternary weight.
    pub codes: Vec<u8>,
    /// One for each affine group, or each ternary expert.
    pub scales: Vec<f32>,
    pub biases: Vec<f32>,
}

impl Layer {
    /// Every group gets a different scale, half of them negative.
    pub fn random(rng: &mut Rng, format: Format, experts: usize, n: usize, k: usize) -> Self {
        let len = experts * n * k;
        let mut layer = Self {
            format,
            experts,
            n,
            k,
            floats: vec![],
            codes: vec![],
            scales: vec![],
            biases: vec![],
        };
        match format {
            Format::Dense(element) => layer.floats = element.round(&uniform(rng, len)),
            Format::Affine { bits, group, scales } => {
                let (groups, levels) = (experts * n * k.div_ceil(group), (1 << bits) as f32);
                let spans = uniform(rng, groups);
                layer.codes = (0..len).map(|_| rng.u8(..) >> (8 - bits)).collect();
                layer.scales =
                    scales.round(&Vec::from_iter(spans.iter().map(|span| span / levels)));
                layer.biases = scales.round(&Vec::from_iter(spans.iter().map(|span| span * -0.45)));
            }
            Format::Ternary => {
                layer.codes = (0..len).map(|_| rng.u8(..3)).collect();
                layer.scales = uniform(rng, experts);
            }
        }
        layer
    }

    pub fn pack(&self, packer: &Packer) -> Weights {
        let Self { experts, n, k, .. } = *self;
        match self.format {
            Format::Dense(element) => {
                with_type!(T = element => packer.pack(&Serial, Dense::new(&T::all(&self.floats), n, k).experts(experts)))
            }
            Format::Affine { bits, group, scales } => with_type!(T = scales => {
                let (scales, biases) = (T::all(&self.scales), T::all(&self.biases));
                packer.pack(&Serial, Affine::codes(&self.codes, &scales, &biases, n, k).bits(bits).group(group).experts(experts))
            }),
            Format::Ternary => packer.pack(&Serial, Ternary::cortex(&self.cortex_bytes(), &self.scales, n, k).experts(experts)),
        }
        .unwrap()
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

    /// `row` counts on through the experts.
    pub fn weight(&self, row: usize, k: usize) -> f32 {
        let at = row * self.k + k;
        match self.format {
            Format::Dense(_) => self.floats[at],
            Format::Affine { group, .. } => {
                let group = row * self.k.div_ceil(group) + k / group;
                self.scales[group].mul_add(self.codes[at].into(), self.biases[group])
            }
            Format::Ternary => self.scales[row / self.n] * (f32::from(self.codes[at]) - 1.0),
        }
    }

    pub fn dequantized(&self) -> Vec<f32> {
        (0..self.experts * self.n * self.k)
            .map(|at| self.weight(at / self.k, at % self.k))
            .collect()
    }
}
