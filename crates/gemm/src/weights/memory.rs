//! Whose memory the weights are in.

use bytemuck::cast_slice;
use spinpark_kernels::line::Line;

use super::format::{BlockType, Order, SourceRows};
use super::panels::Storage;
use crate::memory::Buffer;

/// [`Owned`] or [`Borrowed`]. Only this crate can implement it.
pub trait Memory: sealed::Sealed + Send + Sync {}

/// Marks [`Weights`](crate::Weights) that are packed into memory of their own.
#[derive(Default)]
pub struct Owned {
    pub(super) buffer: Buffer,
    /// How many of its lines are in use.
    pub(super) len: usize,
    pub(super) form: Form,
}

/// What packed lines hold.
#[derive(Clone, Copy, Default)]
pub(super) enum Form {
    #[default]
    Panels,
    /// A copy of the source's rows, each of so many bytes.
    Rows(BlockType, usize),
}

impl Form {
    #[inline(always)]
    pub(super) fn storage(self, lines: &[Line]) -> Storage<'_> {
        match self {
            Self::Panels => Storage::Packed(lines),
            Self::Rows(block_type, stride) => Storage::Borrowed(SourceRows {
                bytes: cast_slice(lines),
                stride,
                order: Order::Blocks(block_type),
            }),
        }
    }
}

/// Marks [`Weights`](crate::Weights) that lie in someone else's memory, packed or not.
#[derive(Clone, Copy)]
pub struct Borrowed<'a>(pub(super) Storage<'a>);

impl Memory for Owned {}
impl Memory for Borrowed<'_> {}

mod sealed {
    use super::{Borrowed, Owned};

    pub trait Sealed {
        #[doc(hidden)]
        fn borrowed(&self) -> Borrowed<'_>;
    }

    impl Sealed for Owned {
        #[inline]
        fn borrowed(&self) -> Borrowed<'_> {
            Borrowed(self.form.storage(&self.buffer[..self.len]))
        }
    }

    impl Sealed for Borrowed<'_> {
        #[inline]
        fn borrowed(&self) -> Borrowed<'_> {
            *self
        }
    }
}
