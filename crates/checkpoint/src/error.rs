//! What is wrong with a checkpoint, and where.

use std::fmt;
use std::path::{Path, PathBuf};

/// Why a checkpoint, or a part of it, cannot be read.
///
/// ```
/// let error = spinpark_checkpoint::Checkpoint::open("missing.safetensors").unwrap_err();
/// assert!(error.file().ends_with("missing.safetensors") && error.tensor().is_none());
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    file: PathBuf,
    tensor: Option<String>,
    cause: String,
}

impl Error {
    pub(crate) fn in_file(file: &Path, cause: impl fmt::Display) -> Self {
        Self { file: file.into(), tensor: None, cause: cause.to_string() }
    }

    pub(crate) fn in_tensor(file: &Path, tensor: &str, cause: impl fmt::Display) -> Self {
        Self { tensor: Some(tensor.into()), ..Self::in_file(file, cause) }
    }

    /// The file, or the folder, with the fault.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The tensor that it concerns, if one.
    pub fn tensor(&self) -> Option<&str> {
        self.tensor.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file.display())?;
        self.tensor.iter().try_for_each(|tensor| write!(f, "tensor {tensor:?}: "))?;
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}
