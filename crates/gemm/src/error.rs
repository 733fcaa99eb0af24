//! What a call can refuse.

use std::fmt;

use crate::isa::Isa;

/// Why a call was refused. Its outputs are as they were.
///
/// ```
/// use spinpark_gemm::{Error, Weights};
///
/// let error = Weights::dense(&spinpark_pool::Serial, &[0.0; 5], 2, 3).unwrap_err();
/// assert!(matches!(error, Error::Length { name: "weights", actual: 5, expected: 6, .. }));
/// assert_eq!(error.to_string(), "weights has 5 elements, but its shape needs 6");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A slice does not have the length that its shape needs.
    #[non_exhaustive]
    Length {
        /// The slice.
        name: &'static str,
        /// Its length.
        actual: usize,
        /// The length needed; with a stride, the least.
        expected: usize,
    },
    /// A stride is shorter than a row.
    #[non_exhaustive]
    Stride {
        /// The matrix.
        name: &'static str,
        /// Its stride.
        actual: usize,
        /// The least that would do: the length of its rows.
        expected: usize,
    },
    /// A shape has more elements than memory can address.
    #[non_exhaustive]
    Overflow {
        /// The matrix.
        name: &'static str,
    },
    /// An expert id is not below the number of experts.
    #[non_exhaustive]
    Expert {
        /// The id.
        id: u32,
        /// Where it stands among the ids.
        position: usize,
        /// The number of experts.
        experts: usize,
    },
    /// An option or an element has a value that cannot be used.
    #[non_exhaustive]
    Invalid {
        /// The option or element.
        name: String,
        /// Its value.
        actual: String,
        /// What would do.
        expected: String,
    },
    /// This CPU lacks the instruction set.
    Unavailable(Isa),
    /// The system refused memory for packed weights, or for a product's workspace.
    #[non_exhaustive]
    OutOfMemory {
        /// The size that it refused.
        bytes: usize,
    },
}

impl Error {
    #[cold]
    pub(crate) fn invalid(
        name: impl fmt::Display,
        actual: impl fmt::Display,
        expected: impl fmt::Display,
    ) -> Self {
        Self::Invalid {
            name: name.to_string(),
            actual: actual.to_string(),
            expected: expected.to_string(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Length { name, actual, expected } => {
                write!(f, "{name} has {actual} elements, but its shape needs {expected}")
            }
            Self::Stride { name, actual, expected } => {
                write!(f, "the stride of {name} is {actual}, expected at least {expected}")
            }
            Self::Overflow { name } => write!(f, "the size of {name} overflows"),
            Self::Expert { id, position, experts } => {
                write!(f, "expert id {id} at position {position}, expected one below {experts}")
            }
            Self::Invalid { name, actual, expected } => {
                write!(f, "{name} is {actual}, expected {expected}")
            }
            Self::Unavailable(isa) => write!(f, "this CPU lacks the instruction set {isa}"),
            Self::OutOfMemory { bytes } => {
                write!(f, "out of memory: cannot allocate {bytes} bytes")
            }
        }
    }
}

impl From<spinpark_pool::OutOfMemory> for Error {
    fn from(error: spinpark_pool::OutOfMemory) -> Self {
        Self::OutOfMemory { bytes: error.bytes }
    }
}

impl std::error::Error for Error {}
