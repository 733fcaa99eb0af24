//! Putting our `graph_compute` in front of that of each back end that the CPU device makes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::null;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::Result;
use crate::graph::{self, Taking};
use crate::host::{Handle, host};
use crate::log::{guarded, say};
use crate::ops::{Node, Verdict};

/// `GGML_STATUS_FAILED`.
const FAILED: c_int = -1;

const SET_USE_REF: &CStr = c"ggml_backend_cpu_set_use_ref";

/// The CPU device, and the callbacks that it had.
struct Originals {
    device: usize,
    init_backend: unsafe extern "C" fn(Handle, *const c_char) -> Handle,
    graph_compute: unsafe extern "C" fn(Handle, Handle) -> c_int,
    get_proc_address: unsafe extern "C" fn(Handle, *const c_char) -> *mut c_void,
    set_threads: unsafe extern "C" fn(Handle, c_int),
    set_use_ref: Option<unsafe extern "C" fn(Handle, bool)>,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();
static TAKING: OnceLock<Taking> = OnceLock::new();

fn originals() -> &'static Originals {
    ORIGINALS.get().expect("they are remembered first")
}

/// The back ends that `test-backend-ops` takes its expected results from.
fn references() -> MutexGuard<'static, Vec<usize>> {
    static REFERENCES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    REFERENCES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn remember_originals(device: Handle) -> Result<()> {
    let (api, layouts) = (&host().api, &host().layouts);
    // SAFETY: each slot is read from an object of its own kind, and a name stands for its signature.
    let found = (|| unsafe {
        let (entry, init_backend) =
            ((api.backend_dev_backend_reg)(device), layouts.init_backend.get(device)?);
        let get_proc_address = layouts.get_proc_address.get(entry)?;
        let backend = Some(init_backend(device, null())).filter(|backend| !backend.is_null())?;
        let graph_compute = layouts.graph_compute.get(backend);
        (api.backend_free)(backend);
        Some(Originals {
            device: device.expose_provenance(),
            init_backend,
            graph_compute: graph_compute?,
            get_proc_address,
            set_threads: transmute::<*mut c_void, Option<_>>(get_proc_address(
                entry,
                c"ggml_backend_set_n_threads".as_ptr(),
            ))?,
            set_use_ref: transmute::<*mut c_void, Option<unsafe extern "C" fn(Handle, bool)>>(
                get_proc_address(entry, SET_USE_REF.as_ptr()),
            ),
        })
    })();
    let found = found.ok_or("ggml's CPU device lacks a callback")?;
    ORIGINALS.get_or_init(|| found);
    Ok(())
}

/// Runs a graph on the calling thread alone, in a back end of its own that we are not in front of.
///
/// # Safety
/// `graph` is one whose tensors have data.
pub(crate) unsafe fn compute_alone(graph: Handle, taking: Taking) -> Result<c_int> {
    let Originals { device, init_backend, graph_compute, set_threads, .. } = *originals();
    // SAFETY: as the caller promises, and the back end is ours.
    unsafe {
        let backend = init_backend(std::ptr::with_exposed_provenance_mut(device), null());
        if backend.is_null() {
            return Err("ggml has no memory for a back end".into());
        }
        set_threads(backend, 1);
        let status = graph::compute(graph, taking, || graph_compute(backend, graph));
        (host().api.backend_free)(backend);
        status
    }
}

/// From now on new back ends give us each node that `agrees`.
pub(crate) fn wrap(device: Handle, agrees: fn(&Node<'_>) -> Verdict) {
    TAKING.get_or_init(|| Taking::Agreed(agrees));
    let (api, layouts) = (&host().api, &host().layouts);
    // SAFETY: each slot is for its object's kind, and hosts load libraries before they compute.
    unsafe {
        layouts.init_backend.replace(device, Some(init_backend));
        layouts
            .get_proc_address
            .replace((api.backend_dev_backend_reg)(device), Some(get_proc_address));
    }
}

unsafe extern "C" fn init_backend(device: Handle, options: *const c_char) -> Handle {
    // SAFETY: the arguments are the host's, and nobody else has the new back end yet.
    unsafe {
        let backend = (originals().init_backend)(device, options);
        if !backend.is_null() {
            // It may have the address of one that has been freed.
            references().retain(|&known| known != backend.addr());
            host().layouts.graph_compute.replace(backend, Some(graph_compute));
        }
        backend
    }
}

unsafe extern "C" fn graph_compute(backend: Handle, graph: Handle) -> c_int {
    let taking = *TAKING
        .get()
        .filter(|_| !references().contains(&backend.addr()))
        .unwrap_or(&Taking::OnlyPacked);
    // SAFETY: the arguments are the host's.
    let status = guarded(|| unsafe {
        graph::compute(graph, taking, || (originals().graph_compute)(backend, graph))
    });
    status.inspect_err(|error| say(error)).unwrap_or(FAILED)
}

unsafe extern "C" fn get_proc_address(entry: Handle, name: *const c_char) -> *mut c_void {
    // SAFETY: the arguments are the host's.
    unsafe {
        match originals().set_use_ref {
            Some(_) if CStr::from_ptr(name) == SET_USE_REF => set_use_ref as *mut c_void,
            _ => (originals().get_proc_address)(entry, name),
        }
    }
}

unsafe extern "C" fn set_use_ref(backend: Handle, is_reference: bool) {
    let mut references = references();
    references.retain(|&known| known != backend.addr());
    references.extend(is_reference.then_some(backend.addr()));
    if let Some(original) = originals().set_use_ref {
        // SAFETY: the arguments are the host's.
        unsafe { original(backend, is_reference) };
    }
}
