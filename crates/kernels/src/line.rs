//! The unit of memory: one cache line, which is also one vector.

/// Every vector has 16 lanes, one for each output column of a panel, whether that takes one
/// register or four. So a packed layout and an order of operations serve all instruction sets.
pub const LANES: usize = 16;

/// A product sums each *span* of this many k from zero, then adds those sums in order. Shorter
/// spans would be a little more accurate, and measurably slower. It is part of the result.
pub const SPAN: usize = 512;

/// One 32-bit word for each of 16 output columns.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Line(pub [u32; LANES]);

pub const LINE_BYTES: usize = size_of::<Line>();

// SAFETY: it is 16 integers, which fill its alignment.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

/// Slices of `T`, called *runs*, that start `stride` apart: rows of `x`, or panels of weights.
#[derive(Clone, Copy)]
pub struct Strided<'a, T> {
    pub data: &'a [T],
    pub stride: usize,
}

impl<'a, T> Strided<'a, T> {
    pub const EMPTY: Self = Self { data: &[], stride: 0 };

    /// Leaves out the first `runs` runs, and the first `offset` elements of the others.
    #[inline(always)]
    pub fn skip(self, runs: usize, offset: usize) -> Self {
        Self { data: self.run(runs).split_at(offset).1, ..self }
    }

    /// A run, and all that follows it.
    #[inline(always)]
    pub fn run(&self, index: usize) -> &'a [T] {
        &self.data[index * self.stride..]
    }

    #[inline(always)]
    pub fn holds(&self, runs: usize, len: usize) -> bool {
        (runs - 1) * self.stride + len <= self.data.len()
    }
}
