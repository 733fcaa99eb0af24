//! One tensor, as its file holds it.

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use spinpark_gemm::{Dtype, with_dtype};
use spinpark_pool::{Executor, Serial, run_chunks};

use super::{DataFile, ElementType, Float, read_at};
use crate::Error;

/// Enough to hide the system call, and little enough to share a small layer among threads.
const BYTES_PER_READ: usize = 128 << 10;

/// What a tensor is, and where. Its bytes lie within the file.
pub(crate) struct Entry {
    pub(crate) dtype: ElementType,
    pub(crate) shape: Vec<usize>,
    pub(crate) file: Arc<DataFile>,
    pub(crate) offset: u64,
    pub(crate) byte_len: usize,
    /// Why it cannot be read. Without a fault, its bytes suit its type and shape.
    pub(crate) fault: Option<String>,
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
        if let ElementType::Ggml { name: None, .. } = self.entry.dtype {
            return Err(self.wrong_type("one whose size is known"));
        }
        let mut bytes = self.reserve(self.byte_len())?;
        bytes.resize(self.byte_len(), 0);
        self.read_into(&Serial, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads the elements of an F32, F16 or BF16 tensor.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        with_dtype!(T = self.float_type()? => self.widen::<T>())
    }

    fn widen<T: Float>(&self) -> Result<Vec<f32>, Error> {
        let len = self.byte_len();
        let mut floats = self.reserve(len / size_of::<T>())?;
        let mut aligned = vec![0u32; len.min(BYTES_PER_READ).div_ceil(4)];
        self.read(|file| {
            for start in (0..len).step_by(BYTES_PER_READ) {
                let part =
                    &mut bytemuck::cast_slice_mut(&mut aligned)[..BYTES_PER_READ.min(len - start)];
                read_at(file, self.entry.offset + start as u64, part)?;
                floats.extend(T::cast(part).iter().copied().map(T::into));
            }
            Ok(floats)
        })
    }

    pub(super) fn read_into(&self, executor: &dyn Executor, bytes: &mut [u8]) -> Result<(), Error> {
        self.read(|file| {
            let failure = OnceLock::new();
            run_chunks(executor, bytes, BYTES_PER_READ, |index, part| {
                let offset = self.entry.offset + (index * BYTES_PER_READ) as u64;
                if let Err(cause) = read_at(file, offset, part) {
                    failure.get_or_init(|| cause);
                }
            });
            failure.into_inner().map_or(Ok(()), Err)
        })
    }

    fn read<T>(&self, reads: impl FnOnce(&File) -> io::Result<T>) -> Result<T, Error> {
        self.expect_sound()?;
        self.entry.file.read(reads).map_err(|cause| self.error(cause))
    }

    pub(crate) fn expect_sound(&self) -> Result<(), Error> {
        self.entry.fault.as_ref().map_or(Ok(()), |fault| Err(self.error(fault)))
    }

    /// An empty vector with room for `len` elements.
    pub(crate) fn reserve<T>(&self, len: usize) -> Result<Vec<T>, Error> {
        let mut vector = Vec::new();
        vector.try_reserve_exact(len).map_err(|_| self.out_of_memory(len * size_of::<T>()))?;
        Ok(vector)
    }

    pub(crate) fn expect_type(&self, dtype: &ElementType) -> Result<(), Error> {
        if self.entry.dtype == *dtype { Ok(()) } else { Err(self.wrong_type(dtype)) }
    }

    pub(crate) fn float_type(&self) -> Result<Dtype, Error> {
        match self.entry.dtype {
            ElementType::Float(dtype) => Ok(dtype),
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
