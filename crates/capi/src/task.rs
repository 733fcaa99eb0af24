//! The functions that C gives as tasks.

use std::ffi::c_void;

pub type spinpark_task =
    Option<unsafe extern "C" fn(context: *mut c_void, task: usize, worker: usize)>;
pub type spinpark_scratch_task =
    Option<unsafe extern "C" fn(context: *mut c_void, task: usize, buffer: *mut c_void)>;

/// What a callback gets as its first argument.
pub(crate) struct Context(pub(crate) *mut c_void);

// SAFETY: whoever gives a context knows that other threads get it.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn pointer(&self) -> *mut c_void {
        self.0
    }
}
