//! The shared libraries that `run` installs.

use std::path::Path;

use anyhow::{Context, Result};
use libloading::Library;

/// A library that stays loaded, because its threads outlive any handle.
#[derive(Clone, Copy)]
pub struct Native(&'static Library);

impl Native {
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        // SAFETY: these are the peers' own libraries, whose initialisers are sound.
        let library = unsafe { Library::new(folder.join(name)) };
        Ok(Self(Box::leak(Box::new(library.with_context(|| format!("cannot load {name}"))?))))
    }

    /// # Safety
    /// `F` is the type of the function `name`.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: as the caller promises; the library is never unloaded.
        Ok(*unsafe { self.0.get::<F>(name) }.with_context(|| format!("cannot find {name}"))?)
    }
}
