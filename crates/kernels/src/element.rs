//! The three float types, and slices of them with the type moved to run time. Erasing it keeps
//! the kernels compiled in this crate, whatever profile the caller's has.

use std::fmt::Debug;

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};

use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{LANES, Line};

/// A type that weights, `x`, `y` and the bias can have: `f32`, [`f16`](struct@f16) or [`bf16`].
/// Only this crate can implement it.
pub trait Element: Copy + Default + Debug + Send + Sync + 'static + sealed::Sealed {}

mod sealed {
    pub trait Sealed: Sized {
        #[doc(hidden)]
        fn erase(values: &[Self]) -> super::Floats<'_>;
        #[doc(hidden)]
        fn erase_mut(values: &mut [Self]) -> super::FloatsMut<'_>;
    }
}

/// An [`Element`] type, as a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// `f32`.
    #[default]
    F32,
    /// [`f16`](struct@f16).
    F16,
    /// [`bf16`].
    Bf16,
}

impl Dtype {
    /// Every type.
    pub const ALL: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    /// The size of one element.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// As NumPy, PyTorch and MLX name it.
impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::Bf16 => "bfloat16",
        })
    }
}

/// Evaluates an expression with a name for the [`Element`] type that a [`Dtype`] stands for.
///
/// ```
/// # use spinpark_kernels::{Dtype, with_dtype};
/// assert_eq!(with_dtype!(T = Dtype::Bf16 => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_dtype {
    ($name:ident = $dtype:expr => $body:expr) => {
        match $dtype {
            $crate::Dtype::F32 => {
                type $name = f32;
                $body
            }
            $crate::Dtype::F16 => {
                type $name = $crate::half::f16;
                $body
            }
            $crate::Dtype::Bf16 => {
                type $name = $crate::half::bf16;
                $body
            }
        }
    };
}

#[derive(Clone, Copy)]
pub enum Floats<'a> {
    F32(&'a [f32]),
    F16(&'a [f16]),
    Bf16(&'a [bf16]),
}

pub enum FloatsMut<'a> {
    F32(&'a mut [f32]),
    F16(&'a mut [f16]),
    Bf16(&'a mut [bf16]),
}

macro_rules! elements {
    ($($type:ty => $variant:ident),*) => {$(
        impl Element for $type {}

        impl sealed::Sealed for $type {
            #[inline]
            fn erase(values: &[Self]) -> Floats<'_> {
                Floats::$variant(values)
            }

            #[inline]
            fn erase_mut(values: &mut [Self]) -> FloatsMut<'_> {
                FloatsMut::$variant(values)
            }
        }
    )*};
}

elements!(f32 => F32, f16 => F16, bf16 => Bf16);

/// Evaluates `$body` with `$slice` bound to the typed slice inside a `Floats` or `FloatsMut`.
#[macro_export]
macro_rules! typed {
    ($enum:ident($slice:ident) = $erased:expr => $body:expr) => {
        match $erased {
            $enum::F32($slice) => $body,
            $enum::F16($slice) => $body,
            $enum::Bf16($slice) => $body,
        }
    };
}
pub use typed;

impl<'a> Floats<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::F32(values) => cast_slice(values),
            Self::F16(values) => cast_slice(values.reinterpret_cast()),
            Self::Bf16(values) => cast_slice(values.reinterpret_cast()),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        typed!(Floats(values) = self => values.len())
    }

    #[inline]
    pub fn dtype(self) -> Dtype {
        match self {
            Self::F32(_) => Dtype::F32,
            Self::F16(_) => Dtype::F16,
            Self::Bf16(_) => Dtype::Bf16,
        }
    }

    #[inline(always)]
    pub fn slice(self, range: std::ops::Range<usize>) -> Self {
        typed!(Floats(values) = self => sealed::Sealed::erase(&values[range]))
    }

    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        self.slice(count..self.len())
    }

    #[inline]
    pub fn get(self, index: usize) -> f32 {
        typed!(Floats(values) = self => values[index].widen())
    }

    /// Loads `count` values, at most a vector's worth, and pads them with zeros.
    #[inline(always)]
    pub fn load<S: Simd>(self, s: S, start: usize, count: usize) -> S::F32 {
        typed!(Floats(values) = self => Float::load_padded(s, &values[start..start + count]))
    }
}

impl Debug for Floats<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{:?}; {}]", self.dtype(), self.len())
    }
}

/// Conversions to and from f32. Narrowing rounds to nearest, ties to even.
pub trait Float: Element {
    fn in_lines(lines: &[Line]) -> &[Self];
    fn in_lines_mut(lines: &mut [Line]) -> &mut [Self];
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
    fn load<S: Simd>(s: S, values: &[Self; LANES]) -> S::F32;
    fn store<S: Simd>(s: S, vector: S::F32) -> [Self; LANES];

    fn erased(values: &[Self]) -> Floats<'_> {
        Self::erase(values)
    }

    /// Rounds the start of `lines` to `out`.
    #[inline(never)]
    fn narrow_row(cpu: Cpu, lines: &[Line], out: &mut [Self]) {
        let (whole, rest) = out.as_chunks_mut();
        vectorised!(s = cpu => {
            for (out, line) in whole.iter_mut().zip(lines) {
                *out = Self::store(s, s.as_float(s.words(line)));
            }
            if !rest.is_empty() {
                let last = Self::store(s, s.as_float(s.words(&lines[whole.len()])));
                rest.copy_from_slice(&last[..rest.len()]);
            }
        });
    }

    #[inline(always)]
    fn load_padded<S: Simd>(s: S, values: &[Self]) -> S::F32 {
        if let Some(whole) = values.first_chunk() {
            return Self::load(s, whole);
        }
        let mut padded = [Self::default(); LANES];
        padded[..values.len()].copy_from_slice(values);
        Self::load(s, &padded)
    }
}

impl Float for f32 {
    #[inline(always)]
    fn in_lines(lines: &[Line]) -> &[Self] {
        cast_slice(lines)
    }

    #[inline(always)]
    fn in_lines_mut(lines: &mut [Line]) -> &mut [Self] {
        cast_slice_mut(lines)
    }

    #[inline]
    fn widen(self) -> f32 {
        self
    }

    #[inline]
    fn narrow(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, values: &[Self; LANES]) -> S::F32 {
        s.floats(values)
    }

    #[inline(always)]
    fn store<S: Simd>(s: S, vector: S::F32) -> [Self; LANES] {
        s.to_array(vector)
    }
}

impl Float for f16 {
    #[inline(always)]
    fn in_lines(lines: &[Line]) -> &[Self] {
        cast_slice::<_, u16>(lines).reinterpret_cast()
    }

    #[inline(always)]
    fn in_lines_mut(lines: &mut [Line]) -> &mut [Self] {
        cast_slice_mut::<_, u16>(lines).reinterpret_cast_mut()
    }

    #[inline]
    fn widen(self) -> f32 {
        self.to_f32_const()
    }

    #[inline]
    fn narrow(value: f32) -> Self {
        Self::from_f32_const(value)
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, values: &[Self; LANES]) -> S::F32 {
        s.widen_f16(values)
    }

    #[inline(always)]
    fn store<S: Simd>(s: S, vector: S::F32) -> [Self; LANES] {
        s.narrow_f16(vector)
    }
}

// A bf16 is an f32's upper half, so plain integer loops convert it, and the compiler vectorises
// them.
impl Float for bf16 {
    #[inline(always)]
    fn in_lines(lines: &[Line]) -> &[Self] {
        cast_slice::<_, u16>(lines).reinterpret_cast()
    }

    #[inline(always)]
    fn in_lines_mut(lines: &mut [Line]) -> &mut [Self] {
        cast_slice_mut::<_, u16>(lines).reinterpret_cast_mut()
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        const QUIET: u32 = 1 << 22;
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        Self::from_bits((if value.is_nan() { bits | QUIET } else { rounded } >> 16) as u16)
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, values: &[Self; LANES]) -> S::F32 {
        let mut wide = [0.0; LANES];
        for lane in 0..LANES {
            wide[lane] = values[lane].widen();
        }
        s.floats(&wide)
    }

    #[inline(always)]
    fn store<S: Simd>(s: S, vector: S::F32) -> [Self; LANES] {
        let (wide, mut values) = (s.to_array(vector), [Self::ZERO; LANES]);
        for lane in 0..LANES {
            values[lane] = Self::narrow(wide[lane]);
        }
        values
    }
}
