//! ggml's public functions. Nothing is linked, so one build of ours serves every version.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr::null_mut;

use super::layouts::{CustomOp, Tensor};
use crate::Result;

/// A pointer to one of ggml's opaque objects.
pub(crate) type Handle = *mut c_void;

/// `GGML_STATUS_SUCCESS`.
pub(crate) const SUCCESS: c_int = 0;

/// `ggml_init_params`.
#[repr(C)]
pub(crate) struct ContextOptions {
    pub(crate) bytes: usize,
    pub(crate) memory: *mut c_void,
    pub(crate) has_no_data: bool,
}

/// A loaded library, with those that it depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Library(*mut c_void);

impl Library {
    /// The one that holds `address`. It then stays loaded until the process ends.
    pub(crate) fn holding(address: *const c_void) -> Self {
        let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` takes any address, and names a file if it succeeds.
        Self(unsafe {
            match libc::dladdr(address, found.as_mut_ptr()) {
                0 => null_mut(),
                _ => {
                    libc::dlopen(found.assume_init().dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
                }
            }
        })
    }

    /// One that was opened privately, as Python opens them, is seen only from within.
    pub(crate) fn find(self, name: &CStr) -> *mut c_void {
        // SAFETY: the handle is live, or null, which is `RTLD_DEFAULT`.
        let [own, global] = [self.0, libc::RTLD_DEFAULT]
            .map(|handle| unsafe { libc::dlsym(handle, name.as_ptr()) });
        if own.is_null() { global } else { own }
    }
}

type T = *mut Tensor;

macro_rules! api {
    (needed { $($name:ident: fn $arguments:tt $(-> $result:ty)?,)* } optional { $($other:ident: fn $others:tt $(-> $other_result:ty)?,)* }) => {
        /// Each has the name that it has in ggml, without `ggml_`.
        pub(crate) struct Api {
            $(pub(crate) $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
            $(pub(crate) $other: Option<unsafe extern "C" fn $others $(-> $other_result)?>,)*
        }

        impl Api {
            #[expect(clippy::missing_transmute_annotations, reason = "the fields have the types")]
            pub(crate) fn find(library: Library) -> Result<Self> {
                let find = |name: &str| library.find(CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default());
                // SAFETY: a function's name stands for its signature.
                unsafe {
                    Ok(Self {
                        $($name: match find(concat!("ggml_", stringify!($name), "\0")) {
                            found if found.is_null() => return Err(concat!("the host has no ggml_", stringify!($name)).into()),
                            found => transmute(found),
                        },)*
                        $($other: transmute(find(concat!("ggml_", stringify!($other), "\0"))),)*
                    })
                }
            }
        }
    };
}

api! {
    needed {
        init: fn(ContextOptions) -> Handle,
        free: fn(Handle),
        tensor_overhead: fn() -> usize,
        new_tensor_4d: fn(Handle, u32, i64, i64, i64, i64) -> T,
        view_1d: fn(Handle, T, i64, usize) -> T,
        get_name: fn(*const Tensor) -> *const c_char,
        get_data: fn(*const Tensor) -> *mut u8,
        nbytes: fn(*const Tensor) -> usize,
        op_name: fn(u32) -> *const c_char,
        type_name: fn(u32) -> *const c_char,
        type_size: fn(u32) -> usize,
        mul: fn(Handle, T, T) -> T,
        mul_mat: fn(Handle, T, T) -> T,
        mul_mat_id: fn(Handle, T, T, T) -> T,
        flash_attn_ext: fn(Handle, T, T, T, T, f32, f32, f32) -> T,
        custom_4d: fn(Handle, u32, i64, i64, i64, i64, *mut T, c_int, CustomOp, c_int, *mut c_void) -> T,
        new_graph_custom: fn(Handle, usize, bool) -> Handle,
        build_forward_expand: fn(Handle, T),
        graph_n_nodes: fn(Handle) -> c_int,
        graph_node: fn(Handle, c_int) -> T,
        backend_dev_by_name: fn(*const c_char) -> Handle,
        backend_dev_backend_reg: fn(Handle) -> Handle,
        backend_dev_buffer_type: fn(Handle) -> Handle,
        backend_dev_init: fn(Handle, *const c_char) -> Handle,
        backend_dev_supports_op: fn(Handle, *const Tensor) -> bool,
        backend_reg_name: fn(Handle) -> *const c_char,
        backend_reg_dev_count: fn(Handle) -> usize,
        backend_reg_get_proc_address: fn(Handle, *const c_char) -> *mut c_void,
        backend_free: fn(Handle),
        backend_graph_compute_async: fn(Handle, Handle) -> c_int,
        backend_buft_name: fn(Handle) -> *const c_char,
        backend_buft_alloc_buffer: fn(Handle, usize) -> Handle,
        backend_buft_get_alloc_size: fn(Handle, *const Tensor) -> usize,
        backend_alloc_ctx_tensors_from_buft: fn(Handle, Handle) -> Handle,
        backend_buffer_free: fn(Handle),
        backend_buffer_get_size: fn(Handle) -> usize,
        backend_buffer_get_usage: fn(Handle) -> c_int,
        backend_buffer_is_host: fn(Handle) -> bool,
        backend_tensor_set: fn(T, *const u8, usize, usize),
    }
    optional {
        flash_attn_ext_add_sinks: fn(T, T),
        flash_attn_ext_rows: fn(Handle, T, T, T, T, T, f32, f32, f32) -> T,
        flash_attn_ext_set_n_kv_max: fn(T, i32),
        can_fuse_subgraph_ext: fn(Handle, *const c_int, c_int, *const u32, *const c_int, c_int) -> bool,
        prec_get_src: fn(*const Tensor, c_int) -> c_int,
    }
}
