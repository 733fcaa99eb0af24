//! The half of the llama.cpp back end that knows none of ggml's structs. `install` links it with
//! `shim/`, which is compiled against the user's llama.cpp and calls what `shim/core.h` declares.

#![cfg(target_os = "linux")]

mod admission;
mod exports;
mod ops;
mod pages;
mod store;
mod tensor;
mod threads;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
