//! The ways in: `LD_PRELOAD`, and ggml's own loading of a library.

use std::arch::naked_asm;
use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::Once;

use spinpark_gemm::{Isa, Packer};

use crate::host::{Api, Entry, HOST, Handle, Host, Layouts, Library};
use crate::log::{guarded, say};
use crate::{Result, agreement, backend, blas, packed};

/// Exports a function of no arguments that calls `$inner` with its return address. That tells us
/// which library to look for ggml in.
macro_rules! export {
    ($name:ident $(-> $result:ty)? = $inner:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() $(-> $result)? {
            #[cfg(target_arch = "x86_64")]
            naked_asm!("mov rdi, [rsp]", "jmp {}", sym $inner);
            #[cfg(target_arch = "aarch64")]
            naked_asm!("mov x0, x30", "b {}", sym $inner);
        }
    };
}

// ggml calls this in a library that `GGML_BACKEND_PATH` or `ggml_backend_load` names.
export!(ggml_backend_init -> Handle = load);

// Most tools never read that variable, but all call one of these, which `LD_PRELOAD` replaces.
export!(llama_backend_init = start_llama);
export!(ggml_backend_load_all = load_all);

extern "C" fn load(caller: *const c_void) -> Handle {
    let library = Library::holding(caller);
    start(library);
    // Also after declining, or ggml would report an error of its own.
    guarded(|| {
        let (api, cpu) = find_cpu(library)?;
        // SAFETY: it is a device.
        Entry::leak(&api, unsafe { (api.backend_dev_backend_reg)(cpu) })
    })
    .unwrap_or(null_mut())
}

extern "C" fn start_llama(caller: *const c_void) {
    call_and_start(c"llama_backend_init", caller);
}

extern "C" fn load_all(caller: *const c_void) {
    call_and_start(c"ggml_backend_load_all", caller);
}

/// The host's own function comes first, since it may be what loads the CPU back end.
fn call_and_start(name: &CStr, caller: *const c_void) {
    let library = Library::holding(caller);
    // SAFETY: it is a C string.
    let next = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    let original = if next.is_null() { library.find(name) } else { next };
    if !original.is_null() && Library::holding(original) != ourselves() {
        // SAFETY: both functions have this signature.
        unsafe { transmute::<*mut c_void, extern "C" fn()>(original)() };
        start(Library::holding(original));
    }
}

fn ourselves() -> Library {
    Library::holding(ourselves as *const c_void)
}

fn start(library: Library) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| match guarded(|| install(library)) {
        Ok(summary) => say(summary),
        Err(reason) => say(format_args!("not in use: {reason}")),
    });
}

fn find_cpu(library: Library) -> Result<(Api, Handle)> {
    let api = Api::find(library)?;
    // SAFETY: it is a C string.
    let cpu = unsafe { (api.backend_dev_by_name)(c"CPU".as_ptr()) };
    if cpu.is_null() { Err("ggml has no CPU device".into()) } else { Ok((api, cpu)) }
}

/// On an error nothing has changed.
fn install(library: Library) -> Result<String> {
    // The host will point into this library, so it must never be unloaded.
    ourselves();
    if Isa::selected()? == Isa::Portable {
        return Err("there are no vector kernels for this CPU".into());
    }
    let ((api, cpu), kernels) = (find_cpu(library)?, Packer::new().kernels()?);
    let layouts = Layouts::probe(&api, cpu)?;
    HOST.get_or_init(|| Host { api, layouts });
    backend::remember_originals(cpu)?;
    let ops = agreement::check_ops()?;
    backend::wrap(cpu, agreement::check);
    blas::wrap();
    let weights = if packed::wrap(cpu, agreement::type_agrees) {
        "packing what ggml would repack"
    } else {
        "borrowing all weights"
    };
    Ok(format!(
        "Spinpark {} takes {ops}, with {kernels} kernels, {weights}",
        env!("CARGO_PKG_VERSION")
    ))
}
