//! What turns codes into weights: `scale · code + bias`, or without biases `scale · (code − zero)`.
//!
//! Each group of k has a scale for each column and then, if there are any, a bias for each. They
//! lie as one or two k of dense weights do.

use crate::element::Dtype;
use crate::isa::Simd;
use crate::layout::dense::DenseLayout;
use crate::line::{LANES, Line, Strided};
use crate::unroll::{each, reused};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaleLayout {
    /// bf16 needs biases, to fill its words.
    pub dtype: Dtype,
    pub biased: bool,
    /// How many k share a scale: a power of two from 16 to a span.
    pub group: usize,
}

impl ScaleLayout {
    #[inline(always)]
    pub const fn group_bytes(self) -> usize {
        (LANES * self.dtype.bytes()) << self.biased as u32
    }

    /// The lines that hold the scales of `depth` values of k.
    #[inline(always)]
    pub const fn lines(self, depth: usize) -> usize {
        let groups = (depth + self.group - 1) >> self.group.trailing_zeros();
        (groups * self.group_bytes()).div_ceil(size_of::<Line>())
    }

    /// The scales at `group`, or with a `place` of 1 its biases.
    ///
    /// # Safety
    /// They can be read, and `group` is a multiple of `group_bytes` from the start of a line.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(self, s: S, group: *const u8, place: usize) -> S::F32 {
        // SAFETY: as the caller promises.
        reused!(s => unsafe { crate::with_dtype!(T = self.dtype => T::read(s, group.cast(), place)) })
    }

    /// `read` for each of `P` groups.
    ///
    /// # Safety
    /// As for `read`.
    #[inline(always)]
    pub unsafe fn read_each<S: Simd, const P: usize>(
        self,
        s: S,
        groups: &[*const u8],
        place: usize,
    ) -> [S::F32; P] {
        let mut all = [s.splat(0.0); P];
        // SAFETY: as the caller promises.
        unsafe {
            crate::with_dtype!(T = self.dtype => each!(p in P => {
                all[p] = T::read(s, groups[p].cast(), place);
            }));
        }
        all
    }
}

/// The scales of some panels, from the start of a span.
#[derive(Clone, Copy)]
pub struct Scales<'a> {
    pub panels: Strided<'a, Line>,
    pub layout: ScaleLayout,
}

impl Scales<'_> {
    /// For dense weights.
    pub const NONE: Self = Self {
        panels: Strided::EMPTY,
        layout: ScaleLayout { dtype: Dtype::F32, biased: false, group: crate::line::SPAN },
    };

    #[inline(always)]
    pub fn hold(&self, panels: usize, depth: usize) -> bool {
        let ScaleLayout { dtype, biased, .. } = self.layout;
        (biased || dtype != Dtype::Bf16) && self.panels.holds(panels, self.layout.lines(depth))
    }

    /// Where the scales of one panel's `k`-th weights are.
    #[inline(always)]
    pub fn at(&self, panel: usize, k: usize) -> *const u8 {
        let first = self.panels.data.as_ptr().wrapping_add(panel * self.panels.stride);
        let group = k >> self.layout.group.trailing_zeros();
        first.cast::<u8>().wrapping_add(group * self.layout.group_bytes())
    }
}
