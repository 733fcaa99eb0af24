//! Whose memory the weights are in.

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
}

/// Marks [`Weights`](crate::Weights) that lie in someone else's memory, packed or not.
#[derive(Clone, Copy)]
pub struct Borrowed<'a>(pub(super) Storage<'a>);

impl Memory for Owned {}
impl Memory for Borrowed<'_> {}

mod sealed {
    use super::{Borrowed, Owned, Storage};

    pub trait Sealed {
        #[doc(hidden)]
        fn borrowed(&self) -> Borrowed<'_>;
    }

    impl Sealed for Owned {
        #[inline]
        fn borrowed(&self) -> Borrowed<'_> {
            Borrowed(Storage::Packed(&self.buffer[..self.len]))
        }
    }

    impl Sealed for Borrowed<'_> {
        #[inline]
        fn borrowed(&self) -> Borrowed<'_> {
            *self
        }
    }
}
