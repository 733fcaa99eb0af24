//! Weights as products take them: packed, or borrowed where they lie.

pub(crate) mod format;
mod memory;
mod packer;
mod packing;
pub(crate) mod panels;
pub(crate) mod quantize;
mod read;

use std::fmt;

use spinpark_kernels::element::{Dtype, Element};
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::line::LANES;
use spinpark_pool::Executor;

pub use memory::{Borrowed, Memory, Owned};
pub use packer::Packer;

use crate::error::Error;
use crate::isa::Isa;
use crate::memory::Buffer;
use crate::shape::Shape;
use format::{Dense, Format, Source, SourceRows};
use packing::Packing;
use panels::{Geometry, Panels, Storage};

/// A matrix of `n` outputs by `k` inputs, or a stack of them.
///
/// One type holds every format: pack it from a [`Dense`], [`Affine`](crate::Affine),
/// [`Ternary`](crate::Ternary) or [`Blocks`](crate::Blocks) source. Packed weights keep no
/// reference to their source. [`Weights::borrow`] makes no copy instead.
///
/// ```
/// use spinpark_gemm::{Dense, Weights};
/// use spinpark_pool::Serial;
///
/// let (n, k) = (3, 2);
/// let mut weights = Weights::dense(&Serial, &[1.0; 6], n, k)?;
/// weights.refill(&Serial, Dense::new(&[2.0; 6], n, k).transposed())?;
/// assert_eq!((weights.n(), weights.k()), (3, 2));
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Weights<M = Owned> {
    isa: Isa,
    format: Format,
    geometry: Geometry,
    is_packed: bool,
    memory: M,
}

impl Weights {
    /// Packs a row-major `[n, k]` matrix, keeping its element type.
    pub fn dense<T: Element>(
        executor: &dyn Executor,
        weights: &[T],
        n: usize,
        k: usize,
    ) -> Result<Self, Error> {
        Self::pack(executor, Dense::new(weights, n, k))
    }

    /// Packs any source, with the default options of [`Packer`].
    pub fn pack<'a>(executor: &dyn Executor, source: impl Into<Source<'a>>) -> Result<Self, Error> {
        Packer::new().pack(executor, source)
    }

    /// Replaces the contents with `source`, of any shape and format, for the same instruction
    /// set. It allocates only if it needs more room than it has had. An error changes nothing.
    pub fn refill<'a>(
        &mut self,
        executor: &dyn Executor,
        source: impl Into<Source<'a>>,
    ) -> Result<(), Error> {
        self.fill(executor, source.into())
    }

    fn fill(&mut self, executor: &dyn Executor, source: Source<'_>) -> Result<(), Error> {
        let packing = Packing::checked(self.geometry.cpu, &source)?;
        if packing.lines > self.memory.buffer.len() {
            self.memory.buffer = Buffer::new(packing.lines)?;
        }
        // If the executor panics, the weights are left empty rather than half filled.
        self.geometry = Geometry::new(self.geometry.cpu, Shape::default(), self.geometry.encoding);
        self.memory.len = 0;
        self.geometry = packing.fill(executor, &mut self.memory.buffer);
        (self.format, self.memory.len, self.memory.form) =
            (packing.format, packing.lines, packing.form);
        Ok(())
    }
}

impl<'a> Weights<Borrowed<'a>> {
    /// Lets products read a [`Dense`] or a [`Blocks`](crate::Blocks) source where it lies, with the
    /// bits that it would give packed. This allocates nothing and reads nothing.
    ///
    /// ```
    /// use spinpark_gemm::{Dense, Gemm, Weights};
    ///
    /// let weights = Weights::borrow(Dense::new(&[1.0, 2.0, 3.0, 4.0], 2, 2))?;
    /// let mut y = [0.0; 2];
    /// Gemm::new(&[1.0, 10.0], 1, &weights).run(&spinpark_pool::Serial, &mut y)?;
    /// assert_eq!(y, [21.0, 43.0]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn borrow(source: impl Into<Source<'a>>) -> Result<Self, Error> {
        Packer::new().borrow(source)
    }
}

impl<M: Memory> Weights<M> {
    /// The number of outputs.
    pub fn n(&self) -> usize {
        self.geometry.shape.n
    }

    /// The number of inputs.
    pub fn k(&self) -> usize {
        self.geometry.shape.k
    }

    /// The number of matrices in the stack: 1 for plain weights.
    pub fn experts(&self) -> usize {
        self.geometry.shape.experts
    }

    /// The format of their source.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The instruction set that products with these weights use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The same with its optional extensions, such as `avx512+vnni`, for logs. Later versions may
    /// have more names.
    pub fn kernels(&self) -> &'static str {
        self.geometry.cpu.name()
    }

    /// Whether [`Precision::Bf16`](crate::Precision::Bf16) is faster than `F32` on these weights.
    pub fn has_bf16_products(&self) -> bool {
        matches!(self.geometry.encoding, Encoding::Dense(Dtype::Bf16))
            && self.geometry.cpu.pair_tiles().is_some()
    }

    /// The size of the packed data, or 0 for a source that is borrowed as it is.
    pub fn packed_bytes(&self) -> usize {
        match self.panels().storage {
            Storage::Packed(lines) => size_of_val(lines),
            Storage::Borrowed(rows) if self.is_packed => rows.bytes.len(),
            Storage::Borrowed(_) => 0,
        }
    }

    /// Some of packed weights' rows, counted on through the experts, as a stack of `experts` matrices
    /// of `n` rows. `first`, `n` and the weights' own `n` are multiples of 16.
    pub fn rows(
        &self,
        first: usize,
        n: usize,
        experts: usize,
    ) -> Result<Weights<Borrowed<'_>>, Error> {
        let (all, geometry) = (self.view(), &self.geometry);
        if !self.is_packed || self.format == Format::Ternary {
            return Err(Error::invalid(
                "the weights",
                "borrowed or ternary",
                "packed ones of another format",
            ));
        }
        if let Some(odd) = [first, n, self.n()].into_iter().find(|rows| !rows.is_multiple_of(LANES))
        {
            return Err(Error::invalid("a number of rows", odd, "a multiple of 16"));
        }
        let (end, rows) = (
            n.saturating_mul(experts).saturating_add(first),
            self.n().saturating_mul(self.experts()),
        );
        if end > rows {
            return Err(Error::invalid("the end of the rows", end, format_args!("at most {rows}")));
        }
        let geometry = Geometry {
            shape: Shape { experts, n, ..geometry.shape },
            panels: n / LANES,
            ..*geometry
        };
        let storage = match all.memory.0 {
            Storage::Packed(lines) => Storage::Packed(
                &lines[geometry.offset(0, first / LANES, 0)..geometry.offset(0, end / LANES, 0)],
            ),
            Storage::Borrowed(rows) => Storage::Borrowed(SourceRows {
                bytes: &rows.bytes[first * rows.stride..end * rows.stride],
                ..rows
            }),
        };
        Ok(Weights { geometry, memory: Borrowed(storage), ..all })
    }

    /// The same weights without a copy, for code that takes owned and borrowed ones alike.
    pub fn view(&self) -> Weights<Borrowed<'_>> {
        let Self { isa, format, geometry, is_packed, ref memory } = *self;
        Weights { isa, format, geometry, is_packed, memory: memory.borrowed() }
    }

    #[inline(always)]
    pub(crate) fn panels(&self) -> Panels<'_> {
        Panels { geometry: &self.geometry, storage: self.memory.borrowed().0 }
    }
}

impl<M: Memory> fmt::Debug for Weights<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights")
            .field("shape", &self.geometry.shape)
            .field("format", &self.format)
            .field("kernels", &self.kernels())
            .finish_non_exhaustive()
    }
}
