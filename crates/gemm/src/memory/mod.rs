//! Where weights, caches and temporaries live. Running out of memory is always an error.

mod buffer;
mod output;
mod pages;
mod scratch;
mod shelf;

pub(crate) use buffer::Buffer;
pub(crate) use output::{Output, SharedRows};
pub(crate) use scratch::{Scratch, release_scratch};
pub(crate) use shelf::Shelf;

use crate::error::Error;

/// Empties `values`, and makes room for `len` of them.
#[inline]
pub(crate) fn clear_for<T>(values: &mut Vec<T>, len: usize) -> Result<(), Error> {
    values.clear();
    values
        .try_reserve(len)
        .map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })
}
