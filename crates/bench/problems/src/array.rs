//! Arrays whose element type is chosen at run time.

use std::any::Any;

use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{Dtype, Element, with_dtype};

pub trait Float: Element + Into<f32> {
    fn round(value: f32) -> Self;
}

impl Float for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for bf16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// The nearest value that `dtype` holds.
pub fn round(dtype: Dtype, value: f32) -> f32 {
    with_dtype!(T = dtype => widen(<T as Float>::round(value)))
}

/// The same value as f32.
pub fn widen(value: impl Float) -> f32 {
    value.into()
}

#[doc(hidden)]
pub struct Array {
    dtype: Dtype,
    /// A `Vec` of that type.
    values: Box<dyn Any + Send + Sync>,
}

#[doc(hidden)]
impl Array {
    pub(crate) fn zeros(dtype: Dtype, len: usize) -> Self {
        Self { dtype, values: with_dtype!(T = dtype => Box::new(vec![T::default(); len])) }
    }

    pub fn from_fn(dtype: Dtype, len: usize, element: impl Fn(usize) -> f32) -> Self {
        let mut array = Self::zeros(dtype, len);
        array.fill_with(element);
        array
    }

    pub(crate) fn fill_with(&mut self, element: impl Fn(usize) -> f32) {
        with_dtype!(T = self.dtype => for (index, value) in self.get_mut::<T>().iter_mut().enumerate() {
            *value = Float::round(element(index));
        });
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn get<T: Element>(&self) -> &[T] {
        self.values.downcast_ref::<Vec<T>>().expect("the array's own type")
    }

    pub fn get_mut<T: Element>(&mut self) -> &mut [T] {
        self.values.downcast_mut::<Vec<T>>().expect("the array's own type")
    }
}

impl Clone for Array {
    fn clone(&self) -> Self {
        let values: Box<dyn Any + Send + Sync> =
            with_dtype!(T = self.dtype => Box::new(self.get::<T>().to_vec()));
        Self { dtype: self.dtype, values }
    }
}
