//! Packed weights, and the options of packing.

use std::fmt;

use spinpark_pool::Executor;

use crate::element::{Dtype, Element};
use crate::format::{Layout, edge_columns, edge_lines, pack_edge};
use crate::isa::{Cpu, LANES, Simd, with_simd};
use crate::kernel::Strided;
use crate::lines::{Line, Lines};
use crate::shape::{Shape, product};
use crate::source::{Pack, Panel};
use crate::{Dense, Error, Isa, Source};

/// A packing task fills about this many lines, which takes some tens of microseconds.
const LINES_PER_TASK: usize = 1024;

/// The lines from one panel's start to the next's. Memory is up to 40% slower to give panels side
/// by side if they are a large power of two apart, so those get a gap of under 1%.
pub(crate) const fn panel_stride(panel_lines: usize) -> usize {
    const ROUND: usize = 128;
    const MAX_GAP: usize = 8;
    let gap = if panel_lines.is_multiple_of(ROUND) { panel_lines / ROUND } else { 0 };
    panel_lines + if gap < MAX_GAP { gap } else { MAX_GAP }
}

/// A matrix of `n` outputs by `k` inputs, or a stack of them, packed for the kernels.
///
/// One type holds every format: pack it from a [`Dense`], [`Affine`](crate::Affine) or
/// [`Ternary`](crate::Ternary) source. It keeps no reference to the source.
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
    pub(crate) cpu: Cpu,
    pub(crate) shape: Shape,
    pub(crate) layout: Layout,
    /// `k` with the format's padding.
    pub(crate) depth: usize,
    pub(crate) panel_lines: usize,
    /// One for each expert of a ternary stack; otherwise none.
    scales: Vec<f32>,
    /// The panels, and then the edge if there is one.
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
        source.into().pack_into(executor, self)
    }

    /// The number of outputs.
    pub fn n(&self) -> usize {
        self.shape.n
    }

    /// The number of inputs.
    pub fn k(&self) -> usize {
        self.shape.k
    }

    /// The number of matrices in the stack: 1 for plain weights.
    pub fn experts(&self) -> usize {
        self.shape.experts
    }

    /// The instruction set that products with these weights use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The same with its optional extensions, such as `avx512+vnni`, for logs. Later versions may
    /// have more names.
    pub fn kernels(&self) -> &'static str {
        with_simd!(s = self.cpu => s.name())
    }

    /// The size of the packed data.
    pub fn packed_bytes(&self) -> usize {
        size_of_val(&*self.lines) + size_of_val(&*self.scales)
    }

    pub(crate) fn panels(&self) -> usize {
        self.shape.n.div_ceil(LANES)
    }

    /// An expert's panels, from `first` on.
    pub(crate) fn panels_from(&self, expert: usize, first: usize) -> Strided<'_, Line> {
        Strided { data: &self.lines, stride: panel_stride(self.panel_lines) }
            .skip(expert * self.panels() + first, 0)
    }

    /// The matrix's edge, if it has one: a run for each k.
    pub(crate) fn edge(&self) -> Option<Strided<'_, u32>> {
        let columns = edge_columns(self.shape, self.layout);
        let data = || Line::words(self.panels_from(0, self.panels()).data);
        (columns > 0).then(|| Strided { data: data(), stride: columns })
    }

    pub(crate) fn scale(&self, expert: usize) -> f32 {
        self.scales.get(expert).copied().unwrap_or(1.0)
    }

    pub(crate) fn fill(&mut self, executor: &dyn Executor, source: &dyn Pack) -> Result<(), Error> {
        let (shape, layout) = source.check()?;
        if shape.k > Lines::MAX {
            return Err(Error::Overflow { name: "weights" });
        }
        let (depth, panel_lines) = layout.panel_size(shape.k);
        let (panels, stride) = (shape.n.div_ceil(LANES), panel_stride(panel_lines));
        let len = product("weights", product("weights", shape.experts, panels)?, stride)?;
        if len > Lines::MAX {
            return Err(Error::Overflow { name: "weights" });
        }

        let edge = edge_columns(shape, layout);
        let more_scales =
            if matches!(layout, Layout::Ternary) && len > 0 { shape.experts } else { 0 };
        self.scales
            .try_reserve(more_scales.saturating_sub(self.scales.len()))
            .map_err(|_| Error::OutOfMemory { bytes: more_scales * size_of::<f32>() })?;
        self.lines.reserve(len + edge_lines(edge, depth))?;

        // If the executor panics, the weights are left empty rather than half filled.
        self.shape = Shape::default();
        self.scales.clear();
        source.push_scales(&mut self.scales);
        let task_lines = LINES_PER_TASK.next_multiple_of(stride.max(1));
        let scales = &self.scales;
        self.lines.fill(executor, len + edge_lines(edge, depth), task_lines, |first, lines| {
            for (index, lines) in (first / stride..).zip(lines.chunks_exact_mut(stride)) {
                let (expert, first) = (index / panels, index % panels * LANES);
                let scale = scales.get(expert).copied().unwrap_or(1.0);
                let columns = first..first + LANES.min(shape.n - first);
                source.pack(Panel { expert, columns, scale, lines: &mut lines[..panel_lines] });
            }
        });
        if edge > 0 {
            let (panels, rest) = self.lines.split_at_mut(len);
            pack_edge(&panels[len - stride..][..panel_lines], edge, rest);
        }
        (self.shape, self.layout, self.depth, self.panel_lines) =
            (shape, layout, depth, panel_lines);
        Ok(())
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights")
            .field("shape", &self.shape)
            .field("format", &self.layout)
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
    no_dot_instructions: bool,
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

    /// Whether to use the CPU's 8-bit dot products (VNNI, `sdot`) if it has them, as is the default.
    /// Turning them off tests the path of a CPU that lacks them.
    pub fn dot_instructions(mut self, allowed: bool) -> Self {
        self.no_dot_instructions = !allowed;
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
        let isa = self.isa.map_or_else(Isa::selected, Ok)?;
        Ok(Weights {
            isa,
            cpu: Cpu::new(isa, !self.no_dot_instructions)?,
            shape: Shape::default(),
            layout: Layout::Dense(Dtype::F32),
            depth: 0,
            panel_lines: 0,
            scales: Vec::new(),
            lines: Lines::default(),
        })
    }
}
