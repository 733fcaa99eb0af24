//! Reading the structs that start with their size, from a program older or newer than the library.

use std::mem::MaybeUninit;

use crate::status::spinpark_status::SPINPARK_UNSUPPORTED;
use crate::status::{Failure, Result};

/// A larger size is taken for one that was never set.
const MAX_SIZE: usize = 4096;

/// A struct that may gain fields at its end. Zero must mean what was done before a field came, and
/// new fields must leave no padding: C need not clear it, and an older library would refuse it.
///
/// # Safety
/// It is `repr(C)`, starts with its size, and any bits make a valid value.
pub(crate) unsafe trait Options: Sized {
    /// Its size in the first header that had it.
    const FIRST_SIZE: usize;
}

/// Implements [`Options`], given the field that was the last in the struct's first version.
macro_rules! first_ended_with {
    ($type:ty, $field:ident: $field_type:ty) => {
        // SAFETY: these structs hold only integers and raw pointers, of which `size` is the first.
        unsafe impl $crate::options::Options for $type {
            const FIRST_SIZE: usize =
                std::mem::offset_of!($type, $field) + size_of::<$field_type>();
        }
    };
}
pub(crate) use first_ended_with;

/// Fields that the caller's version lacks are zero. Those that this version lacks must be.
///
/// # Safety
/// `pointer` is null, or points to as many bytes as its size says.
pub(crate) unsafe fn sized<T: Options>(name: &str, pointer: *const T) -> Result<T> {
    if pointer.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: every version starts with its size.
    let size = unsafe { pointer.cast::<usize>().read_unaligned() };
    if !(T::FIRST_SIZE..=MAX_SIZE).contains(&size) || !size.is_multiple_of(align_of::<usize>()) {
        let expected = format_args!("its sizeof, {}", size_of::<T>());
        return Err(Failure::invalid(format_args!("{name}.size"), size, expected));
    }
    let (bytes, known) = (pointer.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: these bytes are within `size`.
    let newer = unsafe { std::slice::from_raw_parts(bytes.add(known), size - known) };
    if newer.iter().any(|&byte| byte != 0) {
        let message = format_args!("{name} sets a field that this version does not have");
        return Err(Failure::new(SPINPARK_UNSUPPORTED, message));
    }
    let mut options = MaybeUninit::<T>::zeroed();
    // SAFETY: both sides have `known` bytes, and any bits make a `T`.
    unsafe {
        bytes.copy_to_nonoverlapping(options.as_mut_ptr().cast(), known);
        Ok(options.assume_init())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    struct Grown {
        size: usize,
        first: usize,
        added: usize,
    }
    first_ended_with!(Grown, first: usize);

    /// `added` has a value whatever `size` says, as the memory after an older struct has.
    fn read(size: usize) -> Option<(usize, usize)> {
        // SAFETY: no size here is larger than the struct.
        let read = unsafe { sized("options", &Grown { size, first: 1, added: 2 }) };
        read.ok().map(|grown| (grown.first, grown.added))
    }

    #[test]
    fn a_field_that_the_program_never_knew_is_zero() {
        let word = size_of::<usize>();
        assert_eq!(read(3 * word), Some((1, 2)));
        assert_eq!(read(2 * word), Some((1, 0)));
        assert_eq!([0, word, 2 * word + 1].map(read), [None; 3]);
    }
}
