//! A `ggml_context` for the small graphs that probe the host.

use std::cell::Cell;
use std::ptr::null_mut;

use super::api::{Api, ContextOptions, Handle};
use super::layouts::Tensor;
use crate::Result;

/// More than any probe needs. Pages that are not touched cost nothing.
const BYTES: usize = 1 << 20;

pub(crate) struct Context<'a> {
    api: &'a Api,
    pub(crate) handle: Handle,
    buffer: Cell<Handle>,
}

impl<'a> Context<'a> {
    /// Its tensors get their data at once, or else from [`allocate`](Self::allocate).
    pub(crate) fn new(api: &'a Api, has_data: bool) -> Result<Self> {
        // SAFETY: ggml allocates the memory.
        let handle = unsafe {
            (api.init)(ContextOptions { bytes: BYTES, memory: null_mut(), has_no_data: !has_data })
        };
        if handle.is_null() {
            Err("ggml has no memory for a context".into())
        } else {
            Ok(Self { api, handle, buffer: Cell::new(null_mut()) })
        }
    }

    /// # Safety
    /// The host has the type, and the first axis is whole blocks of it.
    pub(crate) unsafe fn tensor(&self, type_id: u32, [a, b, c, d]: [usize; 4]) -> *mut Tensor {
        // SAFETY: as the caller promises.
        unsafe {
            (self.api.new_tensor_4d)(self.handle, type_id, a as i64, b as i64, c as i64, d as i64)
        }
    }

    /// Puts its tensors in a new buffer, which lasts as long as it does.
    ///
    /// # Safety
    /// `buffer_type` is one, and the tensors have no data.
    pub(crate) unsafe fn allocate(&self, buffer_type: Handle) -> Result<Handle> {
        // SAFETY: as the caller promises.
        self.buffer.set(unsafe {
            (self.api.backend_alloc_ctx_tensors_from_buft)(self.handle, buffer_type)
        });
        Some(self.buffer.get())
            .filter(|buffer| !buffer.is_null())
            .ok_or_else(|| "ggml has no memory for a buffer".into())
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: both are ours, and ggml ignores a null buffer.
        unsafe {
            (self.api.backend_buffer_free)(self.buffer.get());
            (self.api.free)(self.handle);
        }
    }
}
