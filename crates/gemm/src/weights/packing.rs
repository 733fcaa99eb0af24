//! Filling lines from a source, in parallel.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::isa::Cpu;
use spinpark_kernels::least::least_bf16;
use spinpark_kernels::line::{LANES, LINE_BYTES, Line};
use spinpark_pool::{Executor, FloatMode, run_chunks};

use super::format::{Format, Panel, Source, SourceRows};
use super::memory::Form;
use super::panels::Geometry;
use crate::error::Error;
use crate::memory::Buffer;
use crate::shape::Shape;

/// A packing task fills about this many lines, which takes some tens of microseconds.
const LINES_PER_TASK: usize = 1024;

/// What a source becomes, as its type and its shape say.
pub(super) struct Packing<'a> {
    source: &'a Source<'a>,
    pub(super) form: Form,
    pub(super) format: Format,
    pub(super) geometry: Geometry,
    /// In all, and of the panels alone.
    pub(super) lines: usize,
    panel_lines: usize,
}

impl<'a> Packing<'a> {
    pub(super) fn new(cpu: Cpu, source: &'a Source<'a>) -> Result<Self, Error> {
        let (shape, format, encoding) = source.packer().describe()?;
        let geometry = (shape.k <= Buffer::MAX_LINES).then(|| Geometry::new(cpu, shape, encoding));
        let packing = geometry.and_then(|geometry| {
            let (form, (panel_lines, scales)) = match format {
                Format::Blocks(block_type) if block_type.stays_in_rows() => {
                    let row_bytes = shape.k / block_type.block_len() * block_type.block_bytes();
                    let bytes = shape.experts.checked_mul(shape.n)?.checked_mul(row_bytes)?;
                    (Form::Rows(block_type, row_bytes), (bytes.div_ceil(LINE_BYTES), 0))
                }
                _ => (Form::Panels, geometry.lines()?),
            };
            let lines =
                panel_lines.checked_add(scales).filter(|&lines| lines <= Buffer::MAX_LINES)?;
            Some(Self { source, form, format, geometry, lines, panel_lines })
        });
        packing.ok_or(Error::Overflow { name: "weights" })
    }

    /// The same, for a source without a fault.
    pub(super) fn checked(cpu: Cpu, source: &'a Source<'a>) -> Result<Self, Error> {
        let packing = Self::new(cpu, source)?;
        source.packer().check()?;
        Ok(packing)
    }

    /// Overwrites the start of `lines` from a checked source, and returns their geometry.
    pub(super) fn fill(&self, executor: &dyn Executor, lines: &mut [Line]) -> Geometry {
        if let (Form::Rows(_, row_bytes), Some(rows)) = (self.form, self.source.rows()) {
            let Shape { experts, n, .. } = self.geometry.shape;
            let bytes = cast_slice_mut(&mut lines[..self.lines]);
            copy_rows(executor, rows, row_bytes, &mut bytes[..experts * n * row_bytes]);
            return self.geometry;
        }
        let (source, geometry, mode) = (self.source.packer(), &self.geometry, FloatMode::current());
        let Geometry { cpu, shape, panels, panel_lines, panel_stride: stride, .. } = *geometry;
        let (lines, scales) = lines[..self.lines].split_at_mut(self.panel_lines);
        for (expert, line) in scales.iter_mut().enumerate() {
            *line = Line([source.scale(expert).to_bits(); LANES]);
        }
        let (scales, task_lines) = (&*scales, LINES_PER_TASK.next_multiple_of(stride.max(1)));
        let has_pairs =
            matches!(geometry.encoding, Encoding::Dense(Dtype::Bf16)) && cpu.pair_tiles().is_some();
        // Positive floats are in the order of their bits.
        let least_weight = AtomicU32::new(if has_pairs { f32::INFINITY.to_bits() } else { 0 });
        let pack = |index: usize, lines: &mut [Line]| {
            let (expert, first) = (index / panels, index % panels * LANES);
            let scale = scales.get(expert).map_or(1.0, |line| f32::from_bits(line.0[0]));
            let columns = first..first + LANES.min(shape.n - first);
            source.pack(Panel { geometry, expert, columns, scale, lines });
            if has_pairs {
                least_weight.fetch_min(least_bf16(cpu, cast_slice(lines)).to_bits(), Relaxed);
            }
        };
        run_chunks(executor, lines, task_lines, |task, lines| {
            let panels = (task * task_lines / stride..).zip(lines.chunks_exact_mut(stride));
            mode.run(|| panels.for_each(|(index, lines)| pack(index, &mut lines[..panel_lines])));
        });
        Geometry { least_weight: f32::from_bits(least_weight.into_inner()), ..*geometry }
    }
}

fn copy_rows(executor: &dyn Executor, rows: SourceRows<'_>, row_bytes: usize, out: &mut [u8]) {
    if out.is_empty() {
        return;
    }
    let per_task = (LINES_PER_TASK * LINE_BYTES).div_ceil(row_bytes);
    run_chunks(executor, out, per_task * row_bytes, |task, out| {
        for (row, out) in (task * per_task..).zip(out.chunks_exact_mut(row_bytes)) {
            out.copy_from_slice(&rows.bytes[row * rows.stride..][..row_bytes]);
        }
    });
}
