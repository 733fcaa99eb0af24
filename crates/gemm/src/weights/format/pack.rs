//! What a format must do to be packed, and the part of it that all formats of codes share.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::{Floats, typed};
use spinpark_kernels::encoding::{Coding, Encoding, Scaling};
use spinpark_kernels::layout::{Codes, MAX_SMALL_SCALES, pack_codes, pack_rows};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line, SPAN};
use spinpark_kernels::ranges::ranges;

use super::Format;
use super::column::Column;
use crate::error::Error;
use crate::shape::Shape;
use crate::weights::panels::Geometry;

/// For the columns past the edge. As a power, 0 would be subnormal, and so slow.
const PADDING_SCALES: Line = Line([0x8080_8080; LANES]);

pub(crate) trait Pack: Sync {
    /// Finds every fault, so that nothing can fail once packing has begun.
    fn check(&self) -> Result<(Shape, Format, Encoding), Error>;

    /// An expert's scale, where the encoding has one for each matrix.
    fn scale(&self, _expert: usize) -> f32 {
        1.0
    }

    fn pack(&self, panel: Panel<'_>);
}

/// One panel to be filled.
pub(crate) struct Panel<'a> {
    pub(crate) geometry: &'a Geometry,
    pub(crate) expert: usize,
    /// Its outputs: 16, or fewer at the edge.
    pub(crate) columns: Range<usize>,
    /// From [`Pack::scale`].
    pub(crate) scale: f32,
    /// They may hold earlier weights.
    pub(crate) lines: &'a mut [Line],
}

impl Panel<'_> {
    /// Fills the panel from `read(output, ks, column)`, for each output and each span's k.
    pub(super) fn pack_codes(self, read: &dyn Fn(usize, Range<usize>, &mut Column<'_>)) {
        let &Geometry { cpu, shape, encoding, depth, span_stride, .. } = self.geometry;
        let Encoding::Coded(Coding { codes: layout, scaling, .. }) = encoding else {
            unreachable!("dense weights have no codes")
        };
        let (mut rows, mut quads) =
            ([[Line::default(); SPAN / LINE_BYTES]; LANES], [Line::default(); SPAN / 4]);
        let (mut small_scales, mut scale_quads) =
            ([0; MAX_SMALL_SCALES], [PADDING_SCALES; MAX_SMALL_SCALES / 4]);
        for (span, lines) in ranges(0..depth, SPAN).zip(self.lines.chunks_mut(span_stride)) {
            lines.fill(Line::default());
            let (header, lines) = lines.split_at_mut(encoding.span_lines(span.len()).0);
            for (lane, output) in self.columns.clone().enumerate() {
                let codes = &mut cast_slice_mut(&mut rows[lane]).as_chunks_mut().0[0];
                let mut column = Column { codes, small_scales: &mut small_scales, header, lane };
                read(output, span.start..span.end.min(shape.k), &mut column);

                if let Scaling::Small(_) = scaling {
                    set_lane(&mut scale_quads, lane, &small_scales);
                }
            }
            // Four codes move as the bits of one float.
            pack_rows(
                cpu,
                Floats::F32(cast_slice(rows.as_flattened())),
                SPAN / 4,
                (LANES, span.len() / 4),
                &mut quads,
            );
            if cfg!(target_endian = "big") {
                cast_slice_mut::<_, u32>(&mut quads)
                    .iter_mut()
                    .for_each(|quad| *quad = quad.swap_bytes());
            }
            pack_codes(cpu, layout, &quads, lines);
            if let Scaling::Small(small) = scaling {
                pack_codes(
                    cpu,
                    Codes::Bits(small.bits()),
                    &scale_quads,
                    &mut header[small.lines(span.len()).0..],
                );
            }
        }
    }
}

#[inline(always)]
fn set_lane(quads: &mut [Line], lane: usize, bytes: &[u8]) {
    for (quad, four) in quads.iter_mut().zip(bytes.as_chunks().0) {
        quad.0[lane] = u32::from_le_bytes(*four);
    }
}

/// An infinite scale would make NaNs of the padding, and is a sign of a damaged file anyway.
pub(crate) fn check_finite(name: &str, values: Floats<'_>) -> Result<(), Error> {
    let any_bad = typed!(Floats(values) = values => {
        values.iter().fold(false, |bad, value| bad | !value.is_finite())
    });
    match any_bad.then(|| (0..values.len()).find(|&at| !values.get(at).is_finite())).flatten() {
        Some(at) => Err(Error::invalid(format!("{name}[{at}]"), values.get(at), "a finite number")),
        None => Ok(()),
    }
}
