//! Attention and the row operations beside candle's own.

mod attention;
mod ops;

use candle_core::{DType, Device, Result, Tensor};
use spinpark_counting::allocated_by_this_thread;

const TYPES: [(DType, f32); 3] = [(DType::F32, 1e-5), (DType::F16, 1e-3), (DType::BF16, 8e-3)];

/// Sixty-fourths from -2 to 2, which every float type holds exactly.
fn random(seed: u64, sizes: &[usize]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..sizes.iter().product()).map(|_: usize| f32::from(rng.i8(..)) / 64.0);
    Tensor::from_iter(values, &Device::Cpu)?.reshape(sizes)
}

/// The same values, stored with two axes swapped and after other data.
fn strided(tensor: &Tensor, first: usize, second: usize) -> Result<Tensor> {
    let swapped = tensor.transpose(first, second)?.contiguous()?;
    Tensor::stack(&[&swapped.ones_like()?, &swapped], 0)?.get(1)?.transpose(first, second)
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, (dtype, tolerance): (DType, f32)) {
    assert_eq!((actual.dims(), actual.dtype()), (expected.dims(), dtype));
    for (a, b) in floats(actual).into_iter().zip(floats(expected)) {
        assert!((a - b).abs() <= tolerance * b.abs().max(1.0), "{a} against {b} in {dtype:?}");
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(cause), "{error}");
}

/// A warm `call` must allocate little beside its f32 result.
#[track_caller]
fn assert_copies_nothing(call: impl Fn() -> Result<Tensor>) {
    // Another test may take the warm workspace between two calls.
    let extra = (0..20).map(|_| {
        let before = allocated_by_this_thread();
        let result = call().unwrap();
        allocated_by_this_thread() - before - 4 * result.elem_count()
    });
    let extra = extra.min().unwrap();
    assert!(extra < 4000, "{extra} bytes");
}
