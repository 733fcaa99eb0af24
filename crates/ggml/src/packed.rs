//! ggml copies some weights into its `CPU_REPACK` buffer, in a form of its own. We put ours in that
//! same copy instead, so the host alone decides which weights take memory.

use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use spinpark_gemm::{Borrowed, Packer, Source, Weights};
use spinpark_pool::Serial;

use crate::Result;
use crate::host::{Context, Handle, Kind, OUR_FORM, Tensor, host};
use crate::log::{guarded, leave, say};

/// A packed weight starts with what reads it, so there is no table to keep or to free.
type Header = Weights<Borrowed<'static>>;

/// A panel's rows. Views of weights are cut only there.
const PANEL: usize = 16;

/// ggml's number for Q4_0, which it repacks wherever it repacks anything.
const Q4_0: u32 = 2;

type SetTensor = unsafe extern "C" fn(Handle, *mut Tensor, *const u8, usize, usize);

struct Originals {
    alloc_buffer: unsafe extern "C" fn(Handle, usize) -> Handle,
    get_alloc_size: Option<unsafe extern "C" fn(Handle, *const Tensor) -> usize>,
    set_tensor: OnceLock<SetTensor>,
    /// Whether a tensor's type has agreed with ggml's.
    agrees: fn(&Tensor) -> bool,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

fn originals() -> &'static Originals {
    ORIGINALS.get().expect("they are remembered first")
}

/// Whether only we can read it.
pub(crate) fn is_ours(tensor: &Tensor) -> bool {
    tensor.whole().extra == (&raw const OUR_FORM).cast()
}

/// All the weights of a tensor, or of the one that it is a view of, if we have packed them.
pub(crate) fn weights(tensor: &Tensor) -> Option<&Weights<Borrowed<'_>>> {
    let whole = tensor.whole();
    // SAFETY: `store` has written the header, and what it points to is in the same tensor.
    (is_ours(whole) && is_worth_packing(whole)).then(|| unsafe { &*whole.data.cast::<Header>() })
}

/// Returns whether ggml's repacked weights will have our form.
pub(crate) fn wrap(device: Handle, agrees: fn(&Tensor) -> bool) -> bool {
    let (layouts, Some(buffer_type)) = (&host().layouts, find_buffer_type(device)) else {
        return false;
    };
    // SAFETY: each slot is for a buffer type, and hosts load libraries before they allocate.
    unsafe {
        let Some(alloc_buffer) = layouts.alloc_buffer.get(buffer_type) else { return false };
        let get_alloc_size =
            layouts.get_alloc_size.replace(buffer_type, Some(self::get_alloc_size));
        ORIGINALS.get_or_init(|| Originals {
            alloc_buffer,
            get_alloc_size,
            set_tensor: OnceLock::new(),
            agrees,
        });
        layouts.alloc_buffer.replace(buffer_type, Some(self::alloc_buffer));
        let works = guarded(|| try_a_weight(buffer_type)).unwrap_or(false);
        if !works {
            layouts.alloc_buffer.replace(buffer_type, Some(alloc_buffer));
            layouts.get_alloc_size.replace(buffer_type, get_alloc_size);
        }
        works
    }
}

fn find_buffer_type(device: Handle) -> Option<Handle> {
    let api = &host().api;
    // SAFETY: the name stands for a function that returns a list with a null at its end.
    unsafe {
        let list = (api.backend_reg_get_proc_address)(
            (api.backend_dev_backend_reg)(device),
            c"ggml_backend_dev_get_extra_bufts".as_ptr(),
        );
        let list = transmute::<*mut c_void, Option<unsafe extern "C" fn(Handle) -> *const Handle>>(
            list,
        )?(device);
        let mut all = (0..).map_while(|index| {
            list.as_ref().map(|_| *list.add(index)).filter(|kind| !kind.is_null())
        });
        all.find(|&kind| CStr::from_ptr((api.backend_buft_name)(kind)) == c"CPU_REPACK")
    }
}

/// Whether ggml's allocator goes through our callbacks, and ggml repacks on this CPU at all.
fn try_a_weight(buffer_type: Handle) -> Result<bool> {
    let (api, layouts) = (&host().api, &host().layouts);
    let context = Context::new(api, false)?;
    // SAFETY: the shape is whole blocks, and the tensor lives as long as the context.
    unsafe {
        let tensor = context.tensor(Q4_0, [256, PANEL, 1, 1]);
        let buffer = context.allocate(buffer_type)?;
        let is_wrapped = layouts
            .set_tensor
            .get(buffer)
            .is_some_and(|found| std::ptr::fn_addr_eq(found, set_tensor as SetTensor));
        Ok(is_wrapped
            && !(*tensor).extra.is_null()
            && room(&*tensor).is_some_and(|room| room <= (api.backend_buffer_get_size)(buffer)))
    }
}

/// The tensor's weights in `bytes`, if it is one that we can store.
fn source<'a>(tensor: &Tensor, bytes: &'a [u8]) -> Option<Source<'a>> {
    let ([k, n, inner, outer], kind @ Kind::Blocks(_)) = (tensor.shape, tensor.kind()?) else {
        return None;
    };
    let suits = tensor.whole.is_null() && tensor.is_contiguous() && !tensor.is_empty();
    suits.then(|| kind.source(bytes, [k, n, inner * outer], tensor.strides[1]))
}

/// Padding would make a matrix with part of a panel larger than ggml's. It is copied as it is.
fn is_worth_packing(tensor: &Tensor) -> bool {
    tensor.shape[1].is_multiple_of(PANEL)
}

/// What our form takes.
fn room(tensor: &Tensor) -> Option<usize> {
    let packed = Packer::new().packed_bytes(source(tensor, &[])?).ok()?;
    Some(if is_worth_packing(tensor) { size_of::<Header>() + packed } else { tensor.len() })
}

unsafe extern "C" fn get_alloc_size(buffer_type: Handle, tensor: *const Tensor) -> usize {
    // SAFETY: the arguments are the host's.
    unsafe {
        let theirs = originals()
            .get_alloc_size
            .map_or((*tensor).len(), |original| original(buffer_type, tensor));
        theirs.max(room(&*tensor).unwrap_or(0))
    }
}

unsafe extern "C" fn alloc_buffer(buffer_type: Handle, bytes: usize) -> Handle {
    // SAFETY: the arguments are the host's, and nobody else has the new buffer yet.
    unsafe {
        let (buffer, slot) =
            ((originals().alloc_buffer)(buffer_type, bytes), &host().layouts.set_tensor);
        if let Some(original) = buffer.as_ref().and_then(|_| slot.get(buffer)) {
            originals().set_tensor.get_or_init(|| original);
            slot.replace(buffer, Some(set_tensor));
        }
        buffer
    }
}

unsafe extern "C" fn set_tensor(
    buffer: Handle,
    tensor: *mut Tensor,
    data: *const u8,
    offset: usize,
    len: usize,
) {
    // SAFETY: the arguments are the host's, which has sized the tensor's place by `get_alloc_size`.
    unsafe {
        let (whole, bytes) = (&mut *tensor, std::slice::from_raw_parts(data, len));
        let is_wanted =
            offset == 0 && len == whole.len() && whole.data.cast::<Header>().is_aligned();
        match room(whole).filter(|_| is_wanted && (originals().agrees)(whole)) {
            Some(room) => guarded(|| store(whole, bytes, room)).unwrap_or_else(|error| stop(error)),
            None if is_ours(whole) => {
                stop("a part of a weight that we have packed cannot be changed: use --no-repack")
            }
            None => {
                leave(whole.type_name(), "it has repacked weights that we cannot take");
                originals().set_tensor.get().expect("the buffer had one")(
                    buffer, tensor, data, offset, len,
                );
            }
        }
    }
}

/// `set_tensor` cannot report an error. ggml's own ends the process too.
fn stop(reason: impl std::fmt::Display) -> ! {
    say(reason);
    std::process::abort()
}

/// # Safety
/// The tensor's data has so much `room`, and is aligned for a header.
unsafe fn store(tensor: &mut Tensor, bytes: &[u8], room: usize) -> Result<()> {
    // SAFETY: as the caller promises. Only `weights` reads the header, and it ends the `'static`.
    let memory = unsafe { std::slice::from_raw_parts_mut(tensor.data, room) };
    if let Some(source) = source(tensor, bytes).filter(|_| is_worth_packing(tensor)) {
        let (header, lines) = memory.split_at_mut(size_of::<Header>());
        let weights = Packer::new().pack_into(&Serial, source, lines)?;
        // SAFETY: as above.
        unsafe { header.as_mut_ptr().cast::<Header>().write(weights) };
    } else {
        memory.copy_from_slice(bytes);
    }
    tensor.extra = (&raw const OUR_FORM).cast();
    Ok(())
}
