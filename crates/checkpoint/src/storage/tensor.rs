//! One tensor, as its file holds it.

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytemuck::Pod;
use spinpark_pool::{Executor, Serial, run_chunks};

use super::OpenFile;
use crate::Error;

/// Enough to hide the system call, and little enough to share a small layer among threads.
const BYTES_PER_READ: usize = 128 << 10;

/// An element type.
#[derive(Clone, PartialEq)]
pub(crate) enum Dtype {
    F32,
    F16,
    Bf16,
    U8,
    U32,
    /// Any other of ggml's. One that is new to us has no name, and no known size.
    Ggml {
        id: u32,
        name: Option<&'static str>,
    },
    /// Any other of safetensors', by the file's name for it.
    Other(String),
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::U8 => "U8",
            Self::U32 => "U32",
            Self::Ggml { name: Some(name), .. } => name,
            Self::Ggml { id, name: None } => return write!(f, "ggml type {id}"),
            Self::Other(name) => name,
        })
    }
}

/// What a tensor is, and where. Its bytes lie within the file, and suit its type and shape.
pub(crate) struct Entry {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    pub(crate) file: Arc<OpenFile>,
    pub(crate) offset: u64,
    pub(crate) byte_len: usize,
}

/// A tensor in a [`Checkpoint`](crate::Checkpoint). Its elements are read when they are asked for.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
/// let checkpoint = spinpark_checkpoint::Checkpoint::open(folder)?;
/// let norm = checkpoint.tensor("model.norm.weight")?;
/// assert_eq!((norm.dtype(), norm.shape()), ("BF16".into(), &[128][..]));
/// assert_eq!(norm.to_f32()?.len(), 128);
/// # Ok::<(), spinpark_checkpoint::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub(crate) name: &'a str,
    pub(crate) entry: &'a Entry,
}

/// Evaluates `$body` with `$type` standing for a float tensor's element type.
macro_rules! with_float_type {
    ($type:ident = $tensor:expr => $body:expr) => {
        match $tensor.entry.dtype {
            $crate::storage::Dtype::F32 => with_float_type!(@ $type, f32, $body),
            $crate::storage::Dtype::F16 => with_float_type!(@ $type, half::f16, $body),
            $crate::storage::Dtype::Bf16 => with_float_type!(@ $type, half::bf16, $body),
            _ => Err($tensor.wrong_type("F32, F16 or BF16")),
        }
    };
    (@ $type:ident, $element:ty, $body:expr) => {{
        type $type = $element;
        $body
    }};
}
pub(crate) use with_float_type;

impl<'a> Tensor<'a> {
    /// Its sizes, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        &self.entry.shape
    }

    /// The file's name for its element type, such as `BF16`, `U32` or `Q4_K`.
    pub fn dtype(&self) -> String {
        self.entry.dtype.to_string()
    }

    /// Its size in the file.
    pub fn byte_len(&self) -> usize {
        self.entry.byte_len
    }

    /// Reads its elements as they are stored: row-major and little-endian.
    pub fn bytes(&self) -> Result<Vec<u8>, Error> {
        if let Dtype::Ggml { name: None, .. } = self.entry.dtype {
            return Err(self.wrong_type("one whose size is known"));
        }
        let mut bytes = self.reserve(self.byte_len())?;
        bytes.resize(self.byte_len(), 0);
        self.read_into(&Serial, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads the elements of an F32, F16 or BF16 tensor.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        with_float_type!(T = self => self.widen::<T>())
    }

    fn widen<T: Pod + Into<f32>>(&self) -> Result<Vec<f32>, Error> {
        let (len, per_read) = (self.byte_len() / size_of::<T>(), BYTES_PER_READ / size_of::<T>());
        let (mut floats, mut part) = (self.reserve(len)?, vec![T::zeroed(); len.min(per_read)]);
        let reads = (0..len).step_by(per_read).try_for_each(|first| {
            part.truncate(len - first);
            self.read_at(first * size_of::<T>(), bytemuck::cast_slice_mut(&mut part))?;
            floats.extend(part.iter().map(|&element| element.into()));
            Ok(())
        });
        self.confirm(reads).map(|()| floats)
    }

    pub(super) fn read_into(&self, executor: &dyn Executor, bytes: &mut [u8]) -> Result<(), Error> {
        let failure = OnceLock::new();
        run_chunks(executor, bytes, BYTES_PER_READ, |index, part| {
            if let Err(cause) = self.read_at(index * BYTES_PER_READ, part) {
                failure.get_or_init(|| cause);
            }
        });
        self.confirm(failure.into_inner().map_or(Ok(()), Err))
    }

    fn read_at(&self, start: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.entry.file.read_at(self.entry.offset + start as u64, bytes)
    }

    fn confirm(&self, reads: io::Result<()>) -> Result<(), Error> {
        self.entry.file.confirm(reads).map_err(|cause| self.error(cause))
    }

    /// An empty vector with room for `len` elements.
    pub(crate) fn reserve<T>(&self, len: usize) -> Result<Vec<T>, Error> {
        let mut vector = Vec::new();
        vector.try_reserve_exact(len).map_err(|_| self.out_of_memory(len * size_of::<T>()))?;
        Ok(vector)
    }

    pub(crate) fn expect_type(&self, dtype: &Dtype) -> Result<(), Error> {
        if self.entry.dtype == *dtype { Ok(()) } else { Err(self.wrong_type(dtype)) }
    }

    pub(crate) fn expect_floats(&self) -> Result<(), Error> {
        match self.entry.dtype {
            Dtype::F32 | Dtype::F16 | Dtype::Bf16 => Ok(()),
            _ => Err(self.wrong_type("F32, F16 or BF16")),
        }
    }

    pub(crate) fn expect_shape(&self, shape: &[usize]) -> Result<(), Error> {
        if self.shape() == shape { Ok(()) } else { Err(self.wrong_shape(format!("{shape:?}"))) }
    }

    pub(crate) fn wrong_type(&self, expected: impl fmt::Display) -> Error {
        self.error(format_args!("its type is {}, expected {expected}", self.entry.dtype))
    }

    pub(crate) fn wrong_shape(&self, expected: impl fmt::Display) -> Error {
        self.error(format_args!("its shape is {:?}, expected {expected}", self.shape()))
    }

    pub(super) fn out_of_memory(&self, bytes: usize) -> Error {
        self.error(format_args!("out of memory: reading it takes {bytes} bytes"))
    }

    pub(crate) fn error(&self, cause: impl fmt::Display) -> Error {
        Error::in_tensor(self.entry.file.path(), self.name, cause)
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.name, self.entry.dtype, self.shape())
    }
}
