//! The ggml that has loaded us.

mod api;
mod context;
mod layouts;
mod tensor;

use std::sync::OnceLock;

pub(crate) use api::{Api, Handle, Library, SUCCESS};
pub(crate) use context::Context;
pub(crate) use layouts::{Entry, Layouts, OUR_FORM, Parameters, Tensor};
pub(crate) use tensor::{F16, F32, I32, Kind, elements};

pub(crate) struct Host {
    pub(crate) api: Api,
    pub(crate) layouts: Layouts,
}

/// Set once every layout has been probed. A second ggml in the process is left alone.
pub(crate) static HOST: OnceLock<Host> = OnceLock::new();

/// For code that runs only after that.
pub(crate) fn host() -> &'static Host {
    HOST.get().expect("the host has been probed")
}
