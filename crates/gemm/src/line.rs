//! The unit of memory: one cache line, which is also one vector.

/// Every vector has 16 lanes, one for each output column of a panel, whether that takes one
/// register or four. So a packed layout and an order of operations serve all instruction sets.
pub(crate) const LANES: usize = 16;

/// A product sums each *span* of this many k from zero, then adds those sums in order. Shorter
/// spans would be a little more accurate, and measurably slower. It is part of the result.
pub(crate) const SPAN: usize = 512;

/// One 32-bit word for each of 16 output columns.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(crate) struct Line(pub(crate) [u32; LANES]);

pub(crate) const LINE_BYTES: usize = size_of::<Line>();

/// A type that any bits make, with no padding and at most a line's alignment.
///
/// # Safety
/// It is such a type.
pub(crate) unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: a number, or an array of them.
        unsafe impl Plain for $type {}
    )*};
}

plain!(u8, u16, u32, f32, half::f16, half::bf16, Line);

/// The same memory as another type, of no larger alignment.
#[inline(always)]
pub(crate) fn cast<T: Plain, U: Plain>(values: &[T]) -> &[U] {
    const { assert!(align_of::<U>() <= align_of::<T>()) };
    // SAFETY: both types are plain, and the memory is aligned for `U`.
    unsafe {
        std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values) / size_of::<U>())
    }
}

#[inline(always)]
pub(crate) fn cast_mut<T: Plain, U: Plain>(values: &mut [T]) -> &mut [U] {
    const { assert!(align_of::<U>() <= align_of::<T>()) };
    let len = size_of_val(values) / size_of::<U>();
    // SAFETY: as for `cast`.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), len) }
}

/// Runs of `T` that start `stride` apart: rows of activations, or panels of weights.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a, T> {
    pub(crate) data: &'a [T],
    pub(crate) stride: usize,
}

impl<'a, T> Strided<'a, T> {
    pub(crate) const EMPTY: Self = Self { data: &[], stride: 0 };

    /// Leaves out the first `runs` runs, and the first `offset` elements of the others.
    #[inline(always)]
    pub(crate) fn skip(self, runs: usize, offset: usize) -> Self {
        Self { data: self.run(runs).split_at(offset).1, ..self }
    }

    /// A run, and all that follows it.
    #[inline(always)]
    pub(crate) fn run(&self, index: usize) -> &'a [T] {
        &self.data[index * self.stride..]
    }

    #[inline(always)]
    pub(crate) fn holds(&self, runs: usize, len: usize) -> bool {
        (runs - 1) * self.stride + len <= self.data.len()
    }
}
