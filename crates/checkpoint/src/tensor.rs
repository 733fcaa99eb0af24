//! One tensor, as its file holds it.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use bytemuck::Pod;
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use crate::Error;

/// A view of a tensor in a [`Checkpoint`](crate::Checkpoint).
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
    pub(crate) file: &'a Path,
    pub(crate) info: &'a TensorInfo,
    pub(crate) bytes: &'a [u8],
}

/// Evaluates `$body` with `$type` standing for a float tensor's element type.
macro_rules! with_float_type {
    ($type:ident = $tensor:expr => $body:expr) => {
        match $tensor.info.dtype {
            safetensors::Dtype::F32 => with_float_type!(@ $type, f32, $body),
            safetensors::Dtype::F16 => with_float_type!(@ $type, half::f16, $body),
            safetensors::Dtype::BF16 => with_float_type!(@ $type, half::bf16, $body),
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
        &self.info.shape
    }

    /// The file's name for its element type, such as `BF16` or `U32`.
    pub fn dtype(&self) -> String {
        self.info.dtype.to_string()
    }

    /// Its elements: row-major, little-endian, and not always aligned.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements of an F32, F16 or BF16 tensor.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        fn widen<T: Pod + Into<f32>>(bytes: &[u8]) -> Vec<f32> {
            bytes
                .chunks_exact(size_of::<T>())
                .map(|bytes| bytemuck::pod_read_unaligned::<T>(bytes).into())
                .collect()
        }
        with_float_type!(T = self => Ok(widen::<T>(self.bytes)))
    }

    /// In place if they are aligned, and otherwise copied.
    pub(crate) fn elements<T: Pod>(&self) -> Cow<'a, [T]> {
        bytemuck::try_cast_slice(self.bytes)
            .map_or_else(|_| bytemuck::pod_collect_to_vec(self.bytes).into(), Cow::from)
    }

    pub(crate) fn expect_type(&self, dtype: Dtype) -> Result<(), Error> {
        if self.info.dtype == dtype { Ok(()) } else { Err(self.wrong_type(dtype)) }
    }

    pub(crate) fn wrong_type(&self, expected: impl fmt::Display) -> Error {
        self.error(format_args!("its type is {}, expected {expected}", self.info.dtype))
    }

    pub(crate) fn wrong_shape(&self, expected: impl fmt::Display) -> Error {
        self.error(format_args!("its shape is {:?}, expected {expected}", self.shape()))
    }

    pub(crate) fn error(&self, cause: impl fmt::Display) -> Error {
        Error::in_tensor(self.file, self.name, cause)
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.name, self.info.dtype, self.shape())
    }
}
