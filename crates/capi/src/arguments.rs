//! Checking what C passes, as far as it can be checked. The pointers' validity is the caller's promise.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use crate::status::spinpark_status::SPINPARK_UNSUPPORTED;
use crate::status::{Failure, Result};

/// Gives a C enum the way to it from the integer that a struct holds: C may store any value
/// in an enum, which in Rust would be undefined behaviour.
macro_rules! checked {
    ($type:ident: $($variant:ident),*) => {
        impl $type {
            pub(crate) fn check(name: impl std::fmt::Display, value: u32) -> Result<Self> {
                let known = [$(Self::$variant),*].into_iter().find(|&known| known as u32 == value);
                known.ok_or_else(|| Failure::invalid(name, value, concat!("a ", stringify!($type))))
            }
        }
    };
}
pub(crate) use checked;

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum spinpark_dtype {
    SPINPARK_DTYPE_F32 = 0,
    SPINPARK_DTYPE_F16 = 1,
    SPINPARK_DTYPE_BF16 = 2,
    SPINPARK_DTYPE_U8 = 3,
    SPINPARK_DTYPE_U32 = 4,
}
checked!(spinpark_dtype: SPINPARK_DTYPE_F32, SPINPARK_DTYPE_F16, SPINPARK_DTYPE_BF16, SPINPARK_DTYPE_U8, SPINPARK_DTYPE_U32);

/// Elements to be read, aligned for their type.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_array {
    /// May be null if `len` is 0.
    pub data: *const c_void,
    /// In elements.
    pub len: usize,
    /// A spinpark_dtype.
    pub dtype: u32,
}

/// The same, to be written.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinpark_output {
    pub data: *mut c_void,
    pub len: usize,
    pub dtype: u32,
}

/// Evaluates `$body` with `$type` standing for a float array's element type.
macro_rules! with_float_type {
    ($type:ident = $name:literal, $dtype:expr => $body:expr) => {{
        use $crate::arguments::spinpark_dtype::{self, *};
        match spinpark_dtype::check(concat!($name, ".dtype"), $dtype)? {
            SPINPARK_DTYPE_F32 => with_float_type!(@ $type, f32, $body),
            SPINPARK_DTYPE_F16 => with_float_type!(@ $type, ::spinpark_gemm::half::f16, $body),
            SPINPARK_DTYPE_BF16 => with_float_type!(@ $type, ::spinpark_gemm::half::bf16, $body),
            other => return Err(Failure::invalid(concat!($name, ".dtype"), format_args!("{other:?}"), "a float type")),
        }
    }};
    (@ $type:ident, $element:ty, $body:expr) => {{
        type $type = $element;
        $body
    }};
}
pub(crate) use with_float_type;

fn elements<T>(name: &str, data: *mut c_void, len: usize) -> Result<NonNull<[T]>> {
    let start = if len == 0 {
        NonNull::dangling()
    } else {
        NonNull::new(data.cast::<T>()).ok_or_else(|| Failure::null(name))?
    };
    if !start.is_aligned() {
        return Err(Failure::invalid(
            name,
            format_args!("at {start:p}"),
            format_args!("a multiple of {}", align_of::<T>()),
        ));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(
            format_args!("{name}.len"),
            len,
            "a length that memory can hold",
        ));
    }
    Ok(NonNull::slice_from_raw_parts(start, len))
}

impl spinpark_array {
    /// # Safety
    /// `T` is the array's type, and its elements are valid and do not change.
    pub(crate) unsafe fn slice<'a, T>(self, name: &str) -> Result<&'a [T]> {
        // SAFETY: checked, or promised by the caller.
        Ok(unsafe { elements(name, self.data.cast_mut(), self.len)?.as_ref() })
    }

    pub(crate) fn expect(self, name: &str, dtype: spinpark_dtype) -> Result<Self> {
        let wrong = || {
            Failure::invalid(format_args!("{name}.dtype"), self.dtype, format_args!("{dtype:?}"))
        };
        if self.dtype == dtype as u32 { Ok(self) } else { Err(wrong()) }
    }

    pub(crate) fn is_given(self) -> bool {
        !self.data.is_null() || self.len > 0
    }
}

impl spinpark_output {
    /// # Safety
    /// `T` is the array's type, and its elements are valid. Only `inputs` could be using them.
    pub(crate) unsafe fn slice<'a, T>(
        self,
        name: &str,
        inputs: &[Range<usize>],
    ) -> Result<&'a mut [T]> {
        let mut elements = elements::<T>(name, self.data, self.len)?;
        let own =
            elements.addr().get()..elements.addr().get().saturating_add(self.len * size_of::<T>());
        if inputs.iter().any(|input| input.start.max(own.start) < input.end.min(own.end)) {
            return Err(Failure::invalid(name, "overlapping an input", "memory of its own"));
        }
        // SAFETY: checked, or promised by the caller.
        Ok(unsafe { elements.as_mut() })
    }
}

pub(crate) fn addresses<T>(slice: &[T]) -> Range<usize> {
    slice.as_ptr().addr()..slice.as_ptr().addr() + size_of_val(slice)
}

/// Reads a struct that starts with its size, which may be a later version's.
///
/// # Safety
/// `pointer` is null, or points to that many bytes. Any bits make a valid `T`.
pub(crate) unsafe fn sized<T>(name: &str, pointer: *const T) -> Result<T> {
    if pointer.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: as the caller promises; a `T` is read only if the size covers one.
    unsafe {
        let size = pointer.cast::<usize>().read_unaligned();
        // Every field is still from the first version. One added later must default to zero here.
        if !(size_of::<T>()..=MAX_OPTIONS_BYTES).contains(&size) {
            return Err(Failure::invalid(
                format_args!("{name}.size"),
                size,
                format_args!("its sizeof, {}", size_of::<T>()),
            ));
        }
        let newer = std::slice::from_raw_parts(pointer.add(1).cast::<u8>(), size - size_of::<T>());
        if newer.iter().any(|&byte| byte != 0) {
            return Err(Failure(
                SPINPARK_UNSUPPORTED,
                format!("{name} sets a field that this version does not have"),
            ));
        }
        Ok(pointer.read_unaligned())
    }
}

/// A larger size is taken for one that was never set.
const MAX_OPTIONS_BYTES: usize = 4096;

/// # Safety
/// `pointer` is null, or a live handle.
#[inline]
pub(crate) unsafe fn handle<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: as the caller promises.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// Stores what `make` gives, but checks first that there is somewhere to store it.
///
/// # Safety
/// `out` is null, or can be written.
pub(crate) unsafe fn give<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> Result {
    let out = NonNull::new(out).ok_or_else(|| Failure::null("out"))?;
    // SAFETY: as the caller promises.
    unsafe { out.write(make()?) };
    Ok(())
}

pub(crate) fn new_handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// # Safety
/// `pointer` is null, or a live handle that nothing else is using.
pub(crate) unsafe fn destroy<T>(name: &str, pointer: *mut T) -> Result {
    // SAFETY: as the caller promises.
    unsafe {
        handle(name, pointer)?;
        drop(Box::from_raw(pointer));
    }
    Ok(())
}
