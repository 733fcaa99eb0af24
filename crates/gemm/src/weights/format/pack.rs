//! What a format must do to be packed, and packing codes that come one output at a time.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::{Floats, typed};
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{Unpacked, pack_codes, pack_rows};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line, SPAN};
use spinpark_kernels::ranges::ranges;

use super::Format;
use super::column::Column;
use crate::error::Error;
use crate::shape::Shape;
use crate::weights::panels::Geometry;

pub(crate) trait Pack: Sync {
    /// Reads none of the data.
    fn describe(&self) -> Result<(Shape, Format, Encoding), Error>;

    /// Finds every other fault, so that nothing can fail once packing has begun.
    fn check(&self) -> Result<(), Error>;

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
        let Encoding::Coded(coding) = encoding else { unreachable!("dense weights have no codes") };
        let (mut rows, mut quads) =
            ([[Line::default(); SPAN / LINE_BYTES]; LANES], [Line::default(); SPAN / 4]);
        for (span, lines) in ranges(0..depth, SPAN).zip(self.lines.chunks_mut(span_stride)) {
            let (header, lines) = lines.split_at_mut(encoding.span_lines(span.len()).0);
            header.fill(Line::default());
            for (lane, output) in self.columns.clone().enumerate() {
                let codes = &mut cast_slice_mut(&mut rows[lane]).as_chunks_mut().0[0];
                read(
                    output,
                    span.start..span.end.min(shape.k),
                    &mut Column { codes, header, lane },
                );
            }
            // Four codes move as the bits of one float.
            let words = Unpacked::new(Floats::F32(cast_slice(rows.as_flattened())), SPAN / 4);
            pack_rows(
                cpu,
                words,
                (LANES, span.len() / 4),
                &mut Ahead::idle(words.bytes),
                &mut quads,
            );
            pack_codes(cpu, coding.codes, &quads, lines);
        }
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
