//! Where a cache has each element. Its panels are made of *squares*: 16 tokens by 16 elements.
//! A key is a column of its panel, and a value is one k of several.

use spinpark_kernels::element::Dtype;
use spinpark_kernels::layout::DenseLayout;
use spinpark_kernels::line::LANES;

use super::BLOCK;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Keys,
    Values,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Keys => "keys",
            Self::Values => "values",
        }
    }

    /// Which of a head's squares in a block has a token's `index`-th element.
    #[inline(always)]
    pub(super) fn square(self, size: usize, token: usize, index: usize) -> usize {
        let (across, column) = (size.div_ceil(LANES), index / LANES);
        match self {
            Self::Keys => token % BLOCK / LANES * across + column,
            Self::Values => (column * BLOCK + token % BLOCK) / LANES,
        }
    }

    /// Where that square has it.
    #[inline(always)]
    pub(super) fn position<T: DenseLayout>(self, token: usize, index: usize) -> usize {
        match self {
            Self::Keys => T::position(index % LANES, token % LANES),
            Self::Values => T::position(token % LANES, index % LANES),
        }
    }

    #[inline(always)]
    pub(super) fn place<T: DenseLayout>(
        self,
        square: &mut [T; LANES * LANES],
        token: usize,
        elements: [T; LANES],
    ) {
        for (index, element) in elements.into_iter().enumerate() {
            square[self.position::<T>(token, index)] = element;
        }
    }
}

/// The lines of one head's keys or values in a block.
pub(super) fn block_lines(dtype: Dtype, size: usize) -> usize {
    size.div_ceil(LANES) * (BLOCK * dtype.bytes() / 4)
}
