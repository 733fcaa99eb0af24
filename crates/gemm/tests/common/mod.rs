//! The table of formats, random layers in each, and references that share no code with the kernels.
#![allow(dead_code, unused_imports)]

mod blocks;
mod lattice;
mod layer;
pub mod reference;

use fastrand::Rng;
pub use layer::{Layer, fit};
use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{
    Activation, BlockType, Dense, Dtype, Element, Format, Isa, Packer, Precision, with_dtype,
};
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

pub fn round(dtype: Dtype, values: &[f32]) -> Vec<f32> {
    with_dtype!(T = dtype => T::all(values).into_iter().map(Float::widen).collect())
}

pub fn formats() -> Vec<Format> {
    let affine = [
        (4, 32),
        (4, 64),
        (4, 128),
        (8, 32),
        (8, 128),
        (2, 64),
        (3, 128),
        (5, 32),
        (5, 64),
        (6, 32),
    ];
    let affine = affine.map(|(bits, group)| Format::Affine { bits, group });
    let blocks = BlockType::ALL.iter().copied().map(Format::Blocks);
    Dtype::ALL
        .map(Format::dense)
        .into_iter()
        .chain(affine)
        .chain([Format::Ternary])
        .chain(blocks)
        .collect()
}

/// Every format in every precision that it has.
pub fn methods() -> Vec<(Format, Precision)> {
    let float = formats().into_iter().map(|format| (format, Precision::F32));
    let coded = formats().into_iter().filter(|format| format.dtype().is_none());
    float
        .chain(coded.map(|format| (format, Precision::Int8)))
        .chain([(Format::Bf16, Precision::Bf16)])
        .collect()
}

/// Every path that this CPU can run, the portable one first.
pub fn packers() -> Vec<Packer> {
    let each = |packer: Packer| {
        [packer.clone().dot_instructions(false), packer.clone(), packer.dot_instructions(true)]
    };
    let mut packers: Vec<_> =
        Isa::available().flat_map(|isa| each(Packer::new().isa(isa))).collect();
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
