//! cortex_rust's ternary kernel, which keeps activations in f32.

use anyhow::Result;
use candle_core::{Device, Tensor};
use cortex_rust::kernels::cpu::BitLinearCpu;
use cortex_rust::kernels::packing::PackedTensor;
use spinpark_bench::{Matrix, Problem};

use super::peer::Packed;
use crate::call::Call;

pub struct Cortex(PackedTensor);

impl Cortex {
    /// `rows` holds only zero and plus or minus one scale.
    pub fn new(matrix: &Matrix, rows: &[f32]) -> Result<Self> {
        let scale = rows.iter().fold(0.0, |scale, weight| weight.abs().max(scale));
        let code = |weight: &f32| u8::from(*weight > 0.0) + 2 * u8::from(*weight < 0.0);
        let bytes = rows
            .chunks(4)
            .map(|four| four.iter().rev().fold(0, |byte, weight| byte << 2 | code(weight)));
        Ok(Self(PackedTensor::new(
            bytes.collect(),
            (matrix.n, matrix.k).into(),
            scale,
            &Device::Cpu,
        )?))
    }
}

struct Forward<'a>(Tensor, &'a PackedTensor);

impl Packed for Cortex {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        Ok(Box::new(Forward(
            Tensor::from_slice(x, (problem.m, problem.matrix.k), &Device::Cpu)?,
            &self.0,
        )))
    }
}

impl Call for Forward<'_> {
    fn run(&mut self) {
        BitLinearCpu::forward(&self.0, self.1).expect("shapes agree");
    }

    fn output(&mut self) -> Vec<f32> {
        BitLinearCpu::forward(&self.0, self.1)
            .and_then(|y| y.flatten_all()?.to_vec1())
            .expect("shapes agree")
    }
}
