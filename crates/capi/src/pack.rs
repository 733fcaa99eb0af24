//! Packing, into the library's memory or the caller's.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use ::spinpark_pool::Serial;
use spinpark_gemm::{Packer, Weights};

use crate::arguments::spinpark_dtype::SPINPARK_DTYPE_U8;
use crate::arguments::{addresses, give, handle, new_handle, spinpark_output};
use crate::formats::{Located, spinpark_affine, spinpark_blocks, spinpark_dense, spinpark_ternary};
use crate::options::sized;
use crate::pool::spinpark_pool;
use crate::source::{AnyFormat, spinpark_source};
use crate::status::{Result, guard, spinpark_status};
use crate::weights::spinpark_weights;

/// # Safety
/// The pointers, those in `format` too, are null or valid.
unsafe fn pack(
    pool: *const spinpark_pool,
    format: AnyFormat,
    out: *mut *mut spinpark_weights,
) -> Result {
    // SAFETY: as the caller promises.
    unsafe {
        let executor = handle("pool", pool)?.executor();
        give(out, || {
            let weights =
                format.lend(executor, |located| Ok(Weights::pack(executor, located.source)?))?;
            new_handle(spinpark_weights::Owned(weights))
        })
    }
}

/// Packs float weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_dense(
    pool: *const spinpark_pool,
    source: *const spinpark_dense,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { pack(pool, AnyFormat::Dense(sized("source", source)?), out) })
}

/// Packs group-affine weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_affine(
    pool: *const spinpark_pool,
    source: *const spinpark_affine,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { pack(pool, AnyFormat::Affine(sized("source", source)?), out) })
}

/// Packs ternary weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_ternary(
    pool: *const spinpark_pool,
    source: *const spinpark_ternary,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { pack(pool, AnyFormat::Ternary(sized("source", source)?), out) })
}

/// Packs ggml's blocks. Every weight keeps its value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_blocks(
    pool: *const spinpark_pool,
    source: *const spinpark_blocks,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { pack(pool, AnyFormat::Blocks(sized("source", source)?), out) })
}

/// Gives the bytes that spinpark_pack_into needs on this CPU. Only the source's shape, options and
/// types count, so its arrays may be empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_packed_bytes(
    source: *const spinpark_source,
    out: *mut usize,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let format = AnyFormat::read(source)?.without_data();
        give(out, || {
            format.lend(&Serial, |located| Ok(Packer::new().packed_bytes(located.source)?))
        })
    })
}

/// Packs into the `bytes` at `memory`, which need no alignment and must not overlap the source.
/// They must stay in place and unchanged for as long as calls use the weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_pack_into(
    pool: *const spinpark_pool,
    source: *const spinpark_source,
    memory: *mut c_void,
    bytes: usize,
    out: *mut *mut spinpark_weights,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and it keeps `memory` for the weights.
    // `new_handle` gives the pointer of a `Box`.
    guard(|| unsafe {
        let (executor, format) = (handle("pool", pool)?.executor(), AnyFormat::read(source)?);
        let memory = spinpark_output { data: memory, len: bytes, dtype: SPINPARK_DTYPE_U8 as u32 };
        let pack = |Located { source, inputs }: Located<'_>| {
            let memory = memory.slice::<u8>("memory", &inputs)?;
            // The handle comes first, so that failing to allocate it leaves the memory as it was.
            let room = Box::from_raw(new_handle(MaybeUninit::uninit())?);
            let extent = addresses(memory);
            let weights = Packer::new().pack_into(executor, source, memory)?;
            Ok(Box::into_raw(Box::write(room, spinpark_weights::InMemory(weights, extent))))
        };
        give(out, || format.lend(executor, pack))
    })
}
