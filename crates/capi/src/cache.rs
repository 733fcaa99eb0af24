//! Keys and values that the library keeps.

use spinpark_gemm::KvCache;

use crate::arguments::{destroy, float_type, give, handle, handle_mut, new_handle};
use crate::heads::spinpark_heads;
use crate::options::{first_ended_with, sized};
use crate::status::{guard, spinpark_status};

/// One layer's keys and values for one sequence. While a call appends to it or truncates it, no
/// other may use it.
pub struct spinpark_kv_cache(pub(crate) KvCache);

#[repr(C)]
pub struct spinpark_kv_cache_options {
    pub size: usize,
    /// Of keys and values.
    pub heads: usize,
    pub key_size: usize,
    /// 0 means key_size.
    pub value_size: usize,
    /// The float spinpark_dtype that keys and values are rounded to.
    pub dtype: u32,
    /// Room is made at once for this many tokens. Past them, the cache grows.
    pub capacity: usize,
}
first_ended_with!(spinpark_kv_cache_options, capacity: usize);

/// Makes an empty cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_kv_cache_create(
    options: *const spinpark_kv_cache_options,
    out: *mut *mut spinpark_kv_cache,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let spinpark_kv_cache_options { heads, key_size, value_size, dtype, capacity, .. } =
            sized("options", options)?;
        let value_size = if value_size == 0 { key_size } else { value_size };
        let mut cache = KvCache::new(float_type("options", dtype)?, heads, key_size, value_size);
        give(out, || {
            cache.reserve(capacity)?;
            new_handle(spinpark_kv_cache(cache))
        })
    })
}

/// Frees a cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_kv_cache_destroy(
    cache: *mut spinpark_kv_cache,
) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { destroy("cache", cache) })
}

/// Copies tokens to the cache's end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_kv_cache_append(
    cache: *mut spinpark_kv_cache,
    keys: *const spinpark_heads,
    values: *const spinpark_heads,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and no other call is using the cache.
    guard(|| unsafe {
        let (keys, _) = handle("keys", keys)?.view("keys")?;
        let (values, _) = handle("values", values)?.view("values")?;
        Ok(handle_mut("cache", cache)?.0.append(keys, values)?)
    })
}

/// Keeps at most the first `tokens`, and the room for the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_kv_cache_truncate(
    cache: *mut spinpark_kv_cache,
    tokens: usize,
) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid, and no other call is using the cache.
    guard(|| unsafe {
        handle_mut("cache", cache)?.0.truncate(tokens);
        Ok(())
    })
}

/// Gives the number of tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_kv_cache_len(
    cache: *const spinpark_kv_cache,
    out: *mut usize,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { give(out, || Ok(handle("cache", cache)?.0.len())) })
}
