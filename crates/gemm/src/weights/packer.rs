//! The three ways from a source to weights, and their options.

use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::isa::Extensions;
use spinpark_kernels::line::{LINE_BYTES, Line};
use spinpark_pool::Executor;

use super::format::{Format, Source};
use super::packing::Packing;
use super::panels::{Geometry, Storage};
use super::{Borrowed, Owned, Weights};
use crate::error::Error;
use crate::isa::Isa;
use crate::shape::Shape;

/// The options of packing and of borrowing.
///
/// ```
/// use spinpark_gemm::{Dense, Isa, Packer};
/// use spinpark_pool::Serial;
///
/// let weights = Packer::new().isa(Isa::Portable).pack(&Serial, Dense::new(&[1.0; 6], 3, 2))?;
/// assert_eq!(weights.isa(), Isa::Portable);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Packer {
    isa: Option<Isa>,
    extensions: Extensions,
}

impl Packer {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `isa` instead of [`Isa::selected`]. Packing fails if this CPU lacks it.
    pub fn isa(mut self, isa: Isa) -> Self {
        self.isa = Some(isa);
        self
    }

    /// Whether to use the CPU's optional dot products: VNNI, BF16, dotprod and i8mm. By default
    /// all are used but BF16 on Intel's CPUs, where it is slow. No choice changes a result.
    pub fn dot_instructions(mut self, allowed: bool) -> Self {
        self.extensions = if allowed { Extensions::All } else { Extensions::None };
        self
    }

    /// What [`Weights::kernels`] will be.
    pub fn kernels(&self) -> Result<&'static str, Error> {
        Ok(Isa::chosen(self.isa, self.extensions)?.1.name())
    }

    /// Packs `source`, in parallel on `executor`.
    pub fn pack<'a>(
        &self,
        executor: &dyn Executor,
        source: impl Into<Source<'a>>,
    ) -> Result<Weights, Error> {
        let mut weights = self.empty()?;
        weights.refill(executor, source)?;
        Ok(weights)
    }

    /// As [`Weights::borrow`], with these options.
    pub fn borrow<'a>(
        &self,
        source: impl Into<Source<'a>>,
    ) -> Result<Weights<Borrowed<'a>>, Error> {
        self.borrow_source(source.into())
    }

    /// The room that [`pack_into`](Self::pack_into) needs, at any alignment. Only the source's
    /// type and shape count, so its slices may be empty.
    pub fn packed_bytes<'a>(&self, source: impl Into<Source<'a>>) -> Result<usize, Error> {
        let (_, cpu) = Isa::chosen(self.isa, self.extensions)?;
        Ok(room_for(&Packing::new(cpu, &source.into())?))
    }

    /// Packs `source` into the caller's `memory`. On an error that is untouched.
    ///
    /// ```
    /// use spinpark_gemm::{Dense, Packer};
    ///
    /// let (packer, source) = (Packer::new(), Dense::new(&[1.0; 6], 3, 2));
    /// let mut memory = vec![0; packer.packed_bytes(source)?];
    /// let weights = packer.pack_into(&spinpark_pool::Serial, source, &mut memory)?;
    /// assert_eq!(weights.n(), 3);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn pack_into<'a, 'm>(
        &self,
        executor: &dyn Executor,
        source: impl Into<Source<'a>>,
        memory: &'m mut [u8],
    ) -> Result<Weights<Borrowed<'m>>, Error> {
        self.pack_source_into(executor, source.into(), memory)
    }

    fn borrow_source<'a>(&self, source: Source<'a>) -> Result<Weights<Borrowed<'a>>, Error> {
        let (isa, cpu) = Isa::chosen(self.isa, self.extensions)?;
        let Packing { format, geometry, .. } = Packing::checked(cpu, &source)?;
        let rows = source.rows().ok_or_else(|| {
            Error::invalid(
                "the format to borrow",
                format_args!("{format:?}"),
                "dense weights or ggml's blocks",
            )
        })?;
        Ok(Weights {
            isa,
            format,
            geometry,
            is_packed: false,
            memory: Borrowed(Storage::Borrowed(rows)),
        })
    }

    fn pack_source_into<'m>(
        &self,
        executor: &dyn Executor,
        source: Source<'_>,
        memory: &'m mut [u8],
    ) -> Result<Weights<Borrowed<'m>>, Error> {
        let (isa, cpu) = Isa::chosen(self.isa, self.extensions)?;
        let packing = Packing::checked(cpu, &source)?;
        if memory.len() < room_for(&packing) {
            return Err(Error::Length {
                name: "memory",
                actual: memory.len(),
                expected: room_for(&packing),
            });
        }
        let lines = &mut bytemuck::pod_align_to_mut::<_, Line>(memory).1[..packing.lines];
        let geometry = packing.fill(executor, lines);
        Ok(Weights {
            isa,
            format: packing.format,
            geometry,
            is_packed: true,
            memory: Borrowed(packing.form.storage(lines)),
        })
    }

    fn empty(&self) -> Result<Weights, Error> {
        let (isa, cpu) = Isa::chosen(self.isa, self.extensions)?;
        let geometry = Geometry::new(cpu, Shape::default(), Encoding::Dense(Dtype::F32));
        Ok(Weights {
            isa,
            format: Format::F32,
            geometry,
            is_packed: true,
            memory: Owned::default(),
        })
    }
}

/// With enough to spare for aligning the first line.
fn room_for(packing: &Packing<'_>) -> usize {
    (packing.lines + 1) * LINE_BYTES
}
