//! A host that was built with BLAS gives it a prompt's products before the CPU back end sees them.
//! That widens every weight to f32 for each call, so we have it pass on the types that we take.

use std::sync::OnceLock;

use crate::agreement::type_agrees;
use crate::host::{Handle, Tensor, host};
use crate::ops::Op;
use crate::ops::product::is_large_f32;

static ORIGINAL: OnceLock<unsafe extern "C" fn(Handle, *const Tensor) -> bool> = OnceLock::new();

pub(crate) fn wrap() {
    let (api, slot) = (&host().api, &host().layouts.supports_op);
    // SAFETY: the slot is for a device, and hosts load libraries before they compute.
    unsafe {
        let device = (api.backend_dev_by_name)(c"BLAS".as_ptr());
        if let Some(original) = device.as_ref().and_then(|_| slot.get(device)) {
            ORIGINAL.get_or_init(|| original);
            slot.replace(device, Some(supports_op));
        }
    }
}

unsafe extern "C" fn supports_op(device: Handle, node: *const Tensor) -> bool {
    // SAFETY: the arguments are the host's.
    unsafe {
        let is_ours = Op::of(&*node) == Some(Op::MulMat)
            && (*node)
                .source(0)
                .is_some_and(|weights| type_agrees(weights) && !is_large_f32(weights));
        !is_ours && ORIGINAL.get().is_some_and(|original| original(device, node))
    }
}
