//! Keys and values that the library keeps.

use spinpark_gemm::{Format, KvCache};

use crate::arguments::{destroy, float_type, give, handle, handle_mut, new_handle};
use crate::formats::block_type;
use crate::heads::spinpark_heads;
use crate::options::{first_ended_with, sized};
use crate::status::{Failure, guard, spinpark_status};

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
    /// If not 0, keys are rounded to ggml's Q8_0 (8) or Q4_0 (2) instead.
    pub key_ggml_type: u32,
    /// The same for values.
    pub value_ggml_type: u32,
    /// If not 0, a value is the start of its key, as in latent attention. Only keys are stored.
    pub latent: usize,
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
        let options = sized("options", options)?;
        let spinpark_kv_cache_options { heads, key_size, value_size, capacity, .. } = options;
        let value_size = if value_size == 0 { key_size } else { value_size };
        let format = |name, id| match id {
            0 => float_type("options", options.dtype).map(Format::dense),
            _ => block_type(name, id).map(Format::Blocks),
        };
        let keys = format("key_ggml_type", options.key_ggml_type)?;
        let mut cache = match (options.latent, options.value_ggml_type) {
            (0, id) => KvCache::with_formats(
                [keys, format("value_ggml_type", id)?],
                heads,
                key_size,
                value_size,
            )?,
            (_, 0) => KvCache::latent(keys, heads, key_size, value_size)?,
            (_, id) => return Err(Failure::invalid("value_ggml_type", id, "0 in a latent cache")),
        };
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

/// Copies tokens to the cache's end. For a latent cache, `values` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_kv_cache_append(
    cache: *mut spinpark_kv_cache,
    keys: *const spinpark_heads,
    values: *const spinpark_heads,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and no other call is using the cache.
    guard(|| unsafe {
        let (keys, _) = handle("keys", keys)?.view("keys")?;
        let cache = &mut handle_mut("cache", cache)?.0;
        if cache.is_latent() && values.is_null() {
            return Ok(cache.append_latent(keys)?);
        }
        Ok(cache.append(keys, handle("values", values)?.view("values")?.0)?)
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
