//! Keys and values that the library keeps.

use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{Dtype, Heads, KvCache};

use crate::arguments::{destroy, float_type, give, handle, handle_mut, new_handle};
use crate::heads::spinpark_heads;
use crate::options::{first_ended_with, sized};
use crate::status::{guard, spinpark_status};

/// One layer's keys and values for one sequence. While a call appends to it or truncates it, no
/// other may use it.
pub struct spinpark_cache(Typed);

enum Typed {
    F32(KvCache<f32>),
    F16(KvCache<f16>),
    Bf16(KvCache<bf16>),
}

macro_rules! typed {
    ($cache:ident = $typed:expr => $body:expr) => {
        match $typed {
            Typed::F32($cache) => $body,
            Typed::F16($cache) => $body,
            Typed::Bf16($cache) => $body,
        }
    };
}

impl spinpark_cache {
    pub(crate) fn len(&self) -> usize {
        typed!(cache = &self.0 => cache.len())
    }

    pub(crate) fn keys_and_values(&self) -> (Heads<'_>, Heads<'_>) {
        typed!(cache = &self.0 => (cache.keys(), cache.values()))
    }
}

#[repr(C)]
pub struct spinpark_cache_options {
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
first_ended_with!(spinpark_cache_options, capacity: usize);

/// Makes an empty cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_cache_create(
    options: *const spinpark_cache_options,
    out: *mut *mut spinpark_cache,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let spinpark_cache_options { heads, key_size, value_size, dtype, capacity, .. } =
            sized("options", options)?;
        let value_size = if value_size == 0 { key_size } else { value_size };
        let mut typed = match float_type("options", dtype)? {
            Dtype::F32 => Typed::F32(KvCache::new(heads, key_size, value_size)),
            Dtype::F16 => Typed::F16(KvCache::new(heads, key_size, value_size)),
            Dtype::Bf16 => Typed::Bf16(KvCache::new(heads, key_size, value_size)),
        };
        give(out, || {
            typed!(cache = &mut typed => cache.reserve(capacity))?;
            new_handle(spinpark_cache(typed))
        })
    })
}

/// Frees a cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_cache_destroy(cache: *mut spinpark_cache) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { destroy("cache", cache) })
}

/// Copies tokens to the cache's end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_cache_append(
    cache: *mut spinpark_cache,
    keys: *const spinpark_heads,
    values: *const spinpark_heads,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid, and no other call is using the cache.
    guard(|| unsafe {
        let (keys, _) = handle("keys", keys)?.view("keys")?;
        let (values, _) = handle("values", values)?.view("values")?;
        Ok(typed!(cache = &mut handle_mut("cache", cache)?.0 => cache.append(keys, values))?)
    })
}

/// Keeps at most the first `tokens`, and the room for the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_cache_truncate(
    cache: *mut spinpark_cache,
    tokens: usize,
) -> spinpark_status {
    // SAFETY: the caller's pointer is null or valid, and no other call is using the cache.
    guard(|| unsafe {
        typed!(cache = &mut handle_mut("cache", cache)?.0 => cache.truncate(tokens));
        Ok(())
    })
}

/// Gives the number of tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinpark_cache_length(
    cache: *const spinpark_cache,
    out: *mut usize,
) -> spinpark_status {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { give(out, || Ok(handle("cache", cache)?.len())) })
}
