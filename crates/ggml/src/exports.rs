//! The functions of `shim/core.h`. References and boxes stand for its pointers, which are valid.

use std::ffi::{CStr, CString, c_char};
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::OnceLock;

use spinpark_gemm::{Isa, Weights};
use spinpark_pool::Serial;

use crate::ops::{Node, Workspace};
use crate::store::{Place, Store};
use crate::threads::{OpenMp, Threads};
use crate::{Result, admission};

/// What one of ggml's back end objects owns.
struct Runner {
    threads: Threads,
    workspace: Workspace,
}

/// Returns whether `work` succeeded. Errors and panics are printed, and go no further.
fn guarded(work: impl FnOnce() -> Result<()>) -> bool {
    let report = |error| _ = writeln!(stderr(), "spinpark: {error}");
    catch_unwind(AssertUnwindSafe(|| work().map_err(report).is_ok())).unwrap_or(false)
}

fn kernels() -> Result<&'static str> {
    let probe = Weights::dense(&Serial, &[0.0f32], 1, 1)?;
    match probe.isa() {
        Isa::Portable => Err("there are no vector kernels for this CPU".into()),
        _ => Ok(probe.kernels()),
    }
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_describe(usable: &mut bool) -> *const c_char {
    static DESCRIPTION: OnceLock<(bool, CString)> = OnceLock::new();
    let describe = || match kernels() {
        Ok(kernels) => (true, format!("Spinpark {}, {kernels} kernels", env!("CARGO_PKG_VERSION"))),
        Err(error) => (false, error.to_string()),
    };
    let description = DESCRIPTION.get_or_init(|| {
        let (usable, text) = catch_unwind(describe).unwrap_or_default();
        (usable, CString::new(text).unwrap_or_default())
    });
    *usable = description.0;
    description.1.as_ptr()
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn spinpark_ggml_admits(name: *const c_char, bytes: usize) -> bool {
    // SAFETY: the function's contract.
    let name = unsafe { CStr::from_ptr(name) };
    catch_unwind(|| admission::admits(name.to_bytes(), bytes)).unwrap_or(false)
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_store_new() -> Box<Store> {
    admission::end_model();
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_store_free(_: Box<Store>) {}

/// # Safety
/// `len` bytes at `data` are readable.
#[unsafe(no_mangle)]
unsafe extern "C" fn spinpark_ggml_store_write(
    store: &Store,
    place: Place,
    data: *const u8,
    len: usize,
) -> bool {
    // SAFETY: the function's contract.
    guarded(|| store.write(place, unsafe { slice::from_raw_parts(data, len) }))
}

/// # Safety
/// `len` bytes at `data` are writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn spinpark_ggml_store_read(
    store: &Store,
    place: Place,
    data: *mut u8,
    len: usize,
) -> bool {
    // SAFETY: the function's contract.
    guarded(|| store.read(place, unsafe { slice::from_raw_parts_mut(data, len) }))
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_store_clear(store: &Store, value: u8) {
    store.clear(value);
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_store_keep_original(store: &Store, place: Place) {
    store.keep_original(place);
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_supports(node: &Node) -> bool {
    catch_unwind(AssertUnwindSafe(|| node.is_supported())).unwrap_or(false)
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_runner_new(openmp: Option<&OpenMp>) -> Box<Runner> {
    Box::new(Runner { threads: Threads::new(openmp.copied()), workspace: Workspace::default() })
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_runner_free(runner: Box<Runner>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(runner)));
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_runner_compute(
    runner: &mut Runner,
    node: &mut Node,
    threads: usize,
) -> bool {
    guarded(|| {
        runner.threads.with(threads, |executor| node.compute(executor, &mut runner.workspace))
    })
}

#[unsafe(no_mangle)]
extern "C" fn spinpark_ggml_runner_rest(runner: &Runner) {
    runner.threads.rest();
}
