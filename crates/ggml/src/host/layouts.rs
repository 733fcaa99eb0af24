//! All that we know of ggml's private layouts. Each is probed through the public API before we rely
//! on it, since they change without a change of version.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::mem::transmute_copy;
use std::ptr::{null, null_mut};

use super::api::{Api, Handle};
use super::context::Context;
use super::tensor::{F16, F32};
use crate::Result;

/// `ggml_tensor`. A reference to one promises what ggml does of its own: that its sources are live,
/// and that its data can be read while its graph runs.
#[repr(C)]
pub(crate) struct Tensor {
    pub(crate) type_id: u32,
    pub(crate) buffer: Handle,
    /// The innermost axis comes first. Strides are in bytes.
    pub(crate) shape: [usize; 4],
    pub(crate) strides: [usize; 4],
    pub(crate) op: u32,
    pub(crate) parameters: Parameters,
    flags: u32,
    pub(crate) sources: [*const Tensor; 10],
    /// If it is a view: of what, and from which byte on.
    pub(crate) whole: *const Tensor,
    pub(crate) offset: usize,
    pub(crate) data: *mut u8,
    name: [c_char; 64],
    /// For the owner of its buffer.
    pub(crate) extra: *const c_void,
    padding: [u8; 8],
}

// SAFETY: nothing writes to a tensor's description while its graph runs.
unsafe impl Sync for Tensor {}

pub(crate) type Parameters = [u32; 16];

/// What `ggml_tensor_overhead` counts beside a tensor.
const OBJECT_BYTES: usize = 32;

/// `ggml_custom_op_t`: the node, this thread's number, how many there are, and our own pointer.
pub(crate) type CustomOp = unsafe extern "C" fn(*mut Tensor, c_int, c_int, *mut c_void);

/// `ggml_custom_op_params`.
#[repr(C)]
struct Custom {
    function: CustomOp,
    tasks: i64,
    data: *mut c_void,
}

/// `GGML_N_TASKS_MAX`.
const ALL_THREADS: c_int = -1;

/// The place of a callback of the type `F` in an object, in words.
pub(crate) struct Slot<F>(usize, PhantomData<F>);

impl<F: Copy> Slot<F> {
    /// Returns the callback that was there.
    ///
    /// # Safety
    /// `object` is of the kind that this slot was probed for, and no other thread is using it.
    pub(crate) unsafe fn replace(&self, object: Handle, callback: Option<F>) -> Option<F> {
        // SAFETY: as the caller promises.
        unsafe { object.cast::<Option<F>>().add(self.0).replace(callback) }
    }

    /// # Safety
    /// `object` is of the kind that this slot was probed for.
    pub(crate) unsafe fn get(&self, object: Handle) -> Option<F> {
        // SAFETY: as the caller promises.
        unsafe { object.cast::<Option<F>>().add(self.0).read() }
    }
}

/// More words than any of ggml's objects has.
const WORDS: usize = 40;

/// Calls a public wrapper on an object whose every word is a stub, and sees which one runs.
fn find_slot<F>(name: &str, call: impl FnOnce(Handle)) -> Result<Slot<F>> {
    thread_local!(static CALLS: Cell<(usize, usize)> = const { Cell::new((0, 0)) });
    extern "C" fn stub<const WORD: usize>() -> usize {
        CALLS.set((CALLS.get().0 + 1, WORD));
        0
    }
    macro_rules! stubs {
        ($($tens:literal)*) => { [$(stubs!($tens: 0 1 2 3 4 5 6 7 8 9)),*] };
        ($tens:literal: $($ones:literal)*) => { [$(stub::<{ 10 * $tens + $ones }> as extern "C" fn() -> usize),*] };
    }
    let mut object: [_; WORDS / 10] = stubs!(0 1 2 3);
    CALLS.set((0, 0));
    call(object.as_mut_ptr().cast());
    match CALLS.get() {
        (1, word) => Ok(Slot(word, PhantomData)),
        _ => Err(format!("ggml keeps {name} where we cannot find it").into()),
    }
}

/// The numbers of the ops, which move when one is inserted.
pub(crate) struct Ops {
    pub(crate) none: u32,
    custom: u32,
}

pub(crate) struct Layouts {
    pub(crate) ops: Ops,
    /// Of a device.
    pub(crate) init_backend: Slot<unsafe extern "C" fn(Handle, *const c_char) -> Handle>,
    pub(crate) supports_op: Slot<unsafe extern "C" fn(Handle, *const Tensor) -> bool>,
    /// Of a back end.
    pub(crate) graph_compute: Slot<unsafe extern "C" fn(Handle, Handle) -> c_int>,
    /// Of a registry's entry.
    pub(crate) get_proc_address: Slot<unsafe extern "C" fn(Handle, *const c_char) -> *mut c_void>,
    /// Of a buffer type.
    pub(crate) alloc_buffer: Slot<unsafe extern "C" fn(Handle, usize) -> Handle>,
    pub(crate) get_alloc_size: Slot<unsafe extern "C" fn(Handle, *const Tensor) -> usize>,
    /// Of a buffer.
    pub(crate) set_tensor: Slot<unsafe extern "C" fn(Handle, *mut Tensor, *const u8, usize, usize)>,
}

impl Layouts {
    /// It writes to nothing of the host's. `cpu` is its CPU device.
    pub(crate) fn probe(api: &Api, cpu: Handle) -> Result<Self> {
        // SAFETY: a tensor is read only once it is known to have our size. Each wrapper passes its
        // arguments to one callback, and reads nothing else but the tensor.
        unsafe {
            if (api.tensor_overhead)() != OBJECT_BYTES + size_of::<Tensor>() {
                return Err("ggml's tensors have a size that we do not know".into());
            }
            let context = Context::new(api, false)?;
            let (one, empty) = (context.tensor(F32, [1; 4]), context.tensor(F32, [0; 4]));
            let buffer = context.allocate((api.backend_dev_buffer_type)(cpu))?;
            check_tensors(api, &context, &*one, buffer)?;
            Ok(Self {
                ops: find_ops(api, &context)?,
                init_backend: find_slot("init_backend", |device| {
                    _ = (api.backend_dev_init)(device, null())
                })?,
                supports_op: find_slot("supports_op", |device| {
                    _ = (api.backend_dev_supports_op)(device, empty)
                })?,
                graph_compute: find_slot("graph_compute", |backend| {
                    _ = (api.backend_graph_compute_async)(backend, null_mut())
                })?,
                get_proc_address: find_slot("get_proc_address", |entry| {
                    _ = (api.backend_reg_get_proc_address)(entry, c"".as_ptr())
                })?,
                alloc_buffer: find_slot("alloc_buffer", |kind| {
                    _ = (api.backend_buft_alloc_buffer)(kind, 1)
                })?,
                get_alloc_size: find_slot("get_alloc_size", |kind| {
                    _ = (api.backend_buft_get_alloc_size)(kind, empty)
                })?,
                set_tensor: find_slot("set_tensor", |buffer| {
                    (*one).buffer = buffer;
                    (api.backend_tensor_set)(one, [0; 4].as_ptr(), 0, 4);
                })?,
            })
        }
    }

    /// Makes a node call `function` on each of ggml's threads.
    pub(crate) fn make_custom(&self, node: &mut Tensor, function: CustomOp, data: *mut c_void) {
        node.op = self.ops.custom;
        let custom = Custom { function, tasks: ALL_THREADS.into(), data };
        // SAFETY: the parameters have room for it.
        unsafe { node.parameters.as_mut_ptr().cast::<Custom>().write_unaligned(custom) };
    }
}

/// # Safety
/// `one` is an f32 of the context, in `buffer`.
unsafe fn check_tensors(
    api: &Api,
    context: &Context<'_>,
    one: &Tensor,
    buffer: Handle,
) -> Result<()> {
    // SAFETY: ggml makes these, and they have our size.
    let agree = unsafe {
        let whole = context.tensor(F16, [2, 3, 5, 7]);
        let view = &*(api.view_1d)(context.handle, whole, 2, 12);
        ((*whole).type_id, (*whole).shape, (*whole).strides) == (F16, [2, 3, 5, 7], [2, 4, 12, 60])
            && (view.whole, view.offset, view.sources[0])
                == (whole.cast_const(), 12, whole.cast_const())
            && (one.buffer, one.data, one.name.as_ptr())
                == (buffer, (api.get_data)(one), (api.get_name)(one))
    };
    if agree { Ok(()) } else { Err("ggml's tensors have a layout that we do not know".into()) }
}

/// Builds a tensor without an op, and a custom one.
///
/// # Safety
/// Tensors have our layout.
unsafe fn find_ops(api: &Api, context: &Context<'_>) -> Result<Ops> {
    extern "C" fn function(_: *mut Tensor, _: c_int, _: c_int, _: *mut c_void) {}
    // SAFETY: the shapes suit the ops, and each number comes from a node.
    unsafe {
        let number =
            |node: *mut Tensor, name: &CStr| match CStr::from_ptr((api.op_name)((*node).op)) {
                found if found == name => Ok((*node).op),
                found => Err(format!("ggml calls {name:?} {found:?}")),
            };
        let (handle, x) = (context.handle, context.tensor(F32, [1; 4]));
        let (function, data): (CustomOp, _) = (function, handle);
        let node =
            (api.custom_4d)(handle, F32, 1, 1, 1, 1, null_mut(), 0, function, ALL_THREADS, data);
        let [first, tasks, last]: [usize; 3] = transmute_copy(&(*node).parameters);
        if (first, tasks as c_int, last) != (function as usize, ALL_THREADS, data.addr()) {
            return Err("ggml's custom ops have a layout that we do not know".into());
        }
        Ok(Ops { none: number(x, c"NONE")?, custom: number(node, c"CUSTOM")? })
    }
}

/// A `ggml_backend_reg` with a name and no device. A library that ggml loads must give it one.
#[repr(C)]
pub(crate) struct Entry([usize; WORDS]);

impl Entry {
    /// `cpu` is the CPU's entry, whose version it takes.
    pub(crate) fn leak(api: &Api, cpu: Handle) -> Result<Handle> {
        extern "C" fn name(_: Handle) -> *const c_char {
            c"Spinpark".as_ptr()
        }
        extern "C" fn count_devices(_: Handle) -> usize {
            0
        }
        // SAFETY: as for `probe`. Every entry starts with its version, which ggml reads from ours.
        unsafe {
            let names = find_slot::<extern "C" fn(_) -> _>("get_name", |entry| {
                _ = (api.backend_reg_name)(entry)
            })?;
            let counts = find_slot::<extern "C" fn(_) -> _>("get_device_count", |entry| {
                _ = (api.backend_reg_dev_count)(entry)
            })?;
            let entry: Handle = Box::into_raw(Box::new(Self([0; WORDS]))).cast();
            *entry.cast::<c_int>() = *cpu.cast();
            names.replace(entry, Some(name));
            counts.replace(entry, Some(count_devices));
            Ok(entry)
        }
    }
}

/// What a tensor's `extra` points to once it has our form. ggml takes that for a C++ object, and
/// calls it only if it runs the product itself, which would give nonsense.
pub(crate) static OUR_FORM: &[extern "C" fn(); 8] = &[refuse; 8];

extern "C" fn refuse() {
    crate::log::say(
        "a back end that did not come from the CPU device was given a weight that we have packed: use --no-repack",
    );
    std::process::abort();
}
