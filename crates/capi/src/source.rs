//! Weights of any format, for the calls that take them all.

use spinpark_pool::Executor;

use crate::arguments::spinpark_array;
use crate::arguments::spinpark_dtype::SPINPARK_DTYPE_U8;
use crate::formats::{Located, spinpark_affine, spinpark_blocks, spinpark_dense, spinpark_ternary};
use crate::options::{first_ended_with, sized};
use crate::status::{Failure, Result};

/// Weights of any format. Set one pointer, and leave the others null.
#[repr(C)]
pub struct spinpark_source {
    pub size: usize,
    pub dense: *const spinpark_dense,
    pub affine: *const spinpark_affine,
    pub ternary: *const spinpark_ternary,
    pub blocks: *const spinpark_blocks,
}
first_ended_with!(spinpark_source, blocks: *const spinpark_blocks);

pub(crate) enum AnyFormat {
    Dense(spinpark_dense),
    Affine(spinpark_affine),
    Ternary(spinpark_ternary),
    Blocks(spinpark_blocks),
}

impl AnyFormat {
    /// # Safety
    /// `source` and the pointers in it are null or valid.
    pub(crate) unsafe fn read(source: *const spinpark_source) -> Result<Self> {
        // SAFETY: as the caller promises.
        unsafe {
            let spinpark_source { dense, affine, ternary, blocks, .. } = sized("source", source)?;
            let nulls = [dense.is_null(), affine.is_null(), ternary.is_null(), blocks.is_null()];
            match nulls {
                [false, true, true, true] => sized("source.dense", dense).map(Self::Dense),
                [true, false, true, true] => sized("source.affine", affine).map(Self::Affine),
                [true, true, false, true] => sized("source.ternary", ternary).map(Self::Ternary),
                [true, true, true, false] => sized("source.blocks", blocks).map(Self::Blocks),
                _ => {
                    let count = nulls.iter().filter(|&&null| !null).count();
                    Err(Failure::invalid("the number of formats in source", count, 1))
                }
            }
        }
    }

    /// The same types and shape with empty arrays, so that nothing is read, copied or quantized.
    pub(crate) fn without_data(mut self) -> Self {
        let empty = |dtype| spinpark_array { data: std::ptr::null(), len: 0, dtype };
        let clear = |array: &mut spinpark_array| *array = empty(array.dtype);
        match &mut self {
            Self::Dense(spinpark_dense { data, .. })
            | Self::Blocks(spinpark_blocks { data, .. }) => clear(data),
            Self::Ternary(spinpark_ternary { data, scales, .. }) => {
                [data, scales].into_iter().for_each(clear)
            }
            Self::Affine(affine) if affine.has_codes() => {
                [&mut affine.data, &mut affine.scales, &mut affine.biases]
                    .into_iter()
                    .for_each(clear);
            }
            // Quantizing gives codes, with scales and biases of the floats' type.
            Self::Affine(spinpark_affine { data, scales, biases, .. }) => {
                (*scales, *biases) = (empty(data.dtype), empty(data.dtype));
                *data = empty(SPINPARK_DTYPE_U8 as u32);
            }
        }
        self
    }

    /// Lends the source to `body`. Floats that must be quantized first are so on `executor`.
    ///
    /// # Safety
    /// The arrays' elements are valid and do not change.
    pub(crate) unsafe fn lend<R>(
        self,
        executor: &dyn Executor,
        body: impl FnOnce(Located<'_>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Dense(dense) => body(dense.locate()?),
                Self::Affine(affine) => affine.lend(executor, body),
                Self::Ternary(ternary) => ternary.lend(body),
                Self::Blocks(blocks) => body(blocks.locate()?),
            }
        }
    }
}
