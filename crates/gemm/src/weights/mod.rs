//! Packed weights, and the options of packing.

pub(crate) mod format;
pub(crate) mod panels;
pub(crate) mod quantize;
mod read;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use spinpark_kernels::element::{Dtype, Element, Float, Floats};
use spinpark_kernels::encoding::{Coding, Encoding, Scaling};
use spinpark_kernels::isa::Extensions;
use spinpark_kernels::line::LANES;
use spinpark_pool::Executor;

use crate::error::Error;
use crate::isa::Isa;
use crate::memory::Lines;
use crate::product::{Method, least_magnitude};
use crate::shape::{Shape, product};
use crate::weights::format::{Dense, Format, Pack, Panel, Source};
use crate::weights::panels::{Geometry, Panels};

/// A packing task fills about this many lines, which takes some tens of microseconds.
const LINES_PER_TASK: usize = 1024;

/// A matrix of `n` outputs by `k` inputs, or a stack of them, packed for the kernels.
///
/// One type holds every format: pack it from a [`Dense`], [`Affine`](crate::Affine),
/// [`Ternary`](crate::Ternary) or [`Blocks`](crate::Blocks) source. It keeps no reference to the
/// source.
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
pub struct Weights {
    isa: Isa,
    format: Format,
    geometry: Geometry,
    /// Each expert's scale, if the format has one for each matrix.
    scales: Vec<f32>,
    lines: Lines,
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
        self.fill(executor, source.into().packer())
    }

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

    /// The format that they were packed from.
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

    /// The size of the packed data.
    pub fn packed_bytes(&self) -> usize {
        size_of_val(&*self.lines) + size_of_val(&*self.scales)
    }

    #[inline(always)]
    pub(crate) fn panels(&self) -> Panels<'_> {
        Panels { geometry: &self.geometry, lines: &self.lines, scales: &self.scales }
    }

    fn fill(&mut self, executor: &dyn Executor, source: &dyn Pack) -> Result<(), Error> {
        let (shape, format, encoding) = source.check()?;
        if shape.k > Lines::MAX {
            return Err(Error::Overflow { name: "weights" });
        }
        let geometry = Geometry::new(self.geometry.cpu, shape, encoding);
        let Geometry { panels, panel_lines, panel_stride: stride, .. } = geometry;
        let len = product("weights", product("weights", shape.experts, panels)?, stride)?;
        if len > Lines::MAX {
            return Err(Error::Overflow { name: "weights" });
        }

        let has_scales =
            matches!(encoding, Encoding::Coded(Coding { scaling: Scaling::Matrix, .. }));
        let scales = if has_scales && len > 0 { shape.experts } else { 0 };
        self.scales
            .try_reserve(scales.saturating_sub(self.scales.len()))
            .map_err(|_| Error::OutOfMemory { bytes: scales * size_of::<f32>() })?;
        self.lines.reserve(len)?;

        // If the executor panics, the weights are left empty rather than half filled.
        self.geometry = Geometry::new(geometry.cpu, Shape::default(), encoding);
        self.scales.clear();
        self.scales.extend((0..scales).map(|expert| source.scale(expert)));
        let (task_lines, scales) = (LINES_PER_TASK.next_multiple_of(stride.max(1)), &self.scales);
        let has_pairs = matches!(Method::bf16(&geometry), Some(Method::Pairs));
        // Positive floats are in the order of their bits.
        let least_weight = AtomicU32::new(if has_pairs { f32::INFINITY.to_bits() } else { 0 });
        self.lines.fill(executor, len, task_lines, |first, lines| {
            for (index, lines) in (first / stride..).zip(lines.chunks_exact_mut(stride)) {
                let (expert, first) = (index / panels, index % panels * LANES);
                let scale = scales.get(expert).copied().unwrap_or(1.0);
                let columns = first..first + LANES.min(shape.n - first);
                source.pack(Panel {
                    geometry: &geometry,
                    expert,
                    columns,
                    scale,
                    lines: &mut lines[..panel_lines],
                });
                if has_pairs {
                    let least = least_magnitude(
                        geometry.cpu,
                        Floats::Bf16(Float::in_lines(&lines[..panel_lines])),
                    );
                    least_weight.fetch_min(least.to_bits(), Relaxed);
                }
            }
        });
        let least_weight = f32::from_bits(least_weight.into_inner());
        (self.format, self.geometry) = (format, Geometry { least_weight, ..geometry });
        Ok(())
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights")
            .field("shape", &self.geometry.shape)
            .field("format", &self.format)
            .field("kernels", &self.kernels())
            .finish_non_exhaustive()
    }
}

/// The options of packing.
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

    fn empty(&self) -> Result<Weights, Error> {
        let (isa, cpu) = Isa::chosen(self.isa, self.extensions)?;
        Ok(Weights {
            isa,
            format: Format::F32,
            geometry: Geometry::new(cpu, Shape::default(), Encoding::Dense(Dtype::F32)),
            scales: Vec::new(),
            lines: Lines::default(),
        })
    }
}
