//! Checking what C passes, as far as it can be checked. The pointers' validity is the caller's promise.

use std::alloc::{Layout, alloc};
use std::ffi::c_void;
use std::ops::{Deref, Range};
use std::ptr::NonNull;

use spinpark_gemm::Dtype;
use spinpark_pool::OutOfMemory;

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
checked!(spinpark_dtype:
    SPINPARK_DTYPE_F32, SPINPARK_DTYPE_F16, SPINPARK_DTYPE_BF16, SPINPARK_DTYPE_U8,
    SPINPARK_DTYPE_U32
);

/// Elements to be read, aligned for their type. Weights, scales, biases and sinks may lie at any
/// address, as in a mapped file. Dense weights and blocks are then read in place, and for the
/// others the call takes room for a copy.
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

/// The type of the float array `name`.
pub(crate) fn float_type(name: &str, dtype: u32) -> Result<Dtype> {
    use spinpark_dtype::*;
    let field = format_args!("{name}.dtype");
    match spinpark_dtype::check(field, dtype)? {
        SPINPARK_DTYPE_F32 => Ok(Dtype::F32),
        SPINPARK_DTYPE_F16 => Ok(Dtype::F16),
        SPINPARK_DTYPE_BF16 => Ok(Dtype::Bf16),
        other => Err(Failure::invalid(field, format_args!("{other:?}"), "a float type")),
    }
}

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

/// An array whose elements are aligned for as long as this lives.
pub(crate) struct Aligned {
    array: spinpark_array,
    _copy: Vec<u32>,
}

impl Deref for Aligned {
    type Target = spinpark_array;

    fn deref(&self) -> &spinpark_array {
        &self.array
    }
}

impl spinpark_array {
    /// The array itself, or a copy if it is not aligned, as a safetensors file's data need not be.
    ///
    /// # Safety
    /// Its elements are valid.
    pub(crate) unsafe fn aligned(self, name: &str) -> Result<Aligned> {
        use spinpark_dtype::*;
        let is_any = |types: [spinpark_dtype; 2]| types.map(|it| it as u32).contains(&self.dtype);
        let data = self.data.cast_mut();
        let bytes = if !data.cast::<u32>().is_aligned()
            && is_any([SPINPARK_DTYPE_F32, SPINPARK_DTYPE_U32])
        {
            4 * elements::<[u8; 4]>(name, data, self.len)?.len()
        } else if !data.cast::<u16>().is_aligned()
            && is_any([SPINPARK_DTYPE_F16, SPINPARK_DTYPE_BF16])
        {
            2 * elements::<[u8; 2]>(name, data, self.len)?.len()
        } else {
            return Ok(Aligned { array: self, _copy: Vec::new() });
        };
        let mut copy = Vec::<u32>::new();
        copy.try_reserve_exact(bytes.div_ceil(4)).map_err(|_| OutOfMemory { bytes })?;
        let start = copy.as_mut_ptr().cast::<u8>();
        // SAFETY: the caller promises the source, and the new memory has room for it.
        unsafe { start.copy_from_nonoverlapping(data.cast(), bytes) };
        Ok(Aligned { array: Self { data: start.cast(), ..self }, _copy: copy })
    }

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

    /// The addresses that it says it occupies.
    pub(crate) fn extent(self) -> Range<usize> {
        use spinpark_dtype::*;
        let size = match self.dtype {
            dtype if dtype == SPINPARK_DTYPE_U8 as u32 => 1,
            dtype if dtype == SPINPARK_DTYPE_F16 as u32 || dtype == SPINPARK_DTYPE_BF16 as u32 => 2,
            _ => 4,
        };
        self.data.addr()..self.data.addr().saturating_add(self.len.saturating_mul(size))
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

/// # Safety
/// `pointer` is null, or a live handle.
#[inline]
pub(crate) unsafe fn handle<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: as the caller promises.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// # Safety
/// `pointer` is null, or a live handle that nothing else is using.
pub(crate) unsafe fn handle_mut<'a, T>(name: &str, pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: as the caller promises.
    unsafe { pointer.as_mut() }.ok_or_else(|| Failure::null(name))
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

/// Boxes `value`. `Box::new` would abort if there were no memory.
pub(crate) fn new_handle<T>(value: T) -> Result<*mut T> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the size is not zero.
    let memory = NonNull::new(unsafe { alloc(Layout::new::<T>()) }.cast::<T>());
    let handle = memory.ok_or(OutOfMemory { bytes: size_of::<T>() })?;
    // SAFETY: the memory is new, and has a `T`'s layout, as a `Box` needs.
    unsafe { handle.write(value) };
    Ok(handle.as_ptr())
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
