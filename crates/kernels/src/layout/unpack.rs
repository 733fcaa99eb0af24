//! From one layout to another: codes to bytes or floats for the tiles that share them, and bytes
//! to codes for packing. Each is compiled once for a layout and an instruction set.

use std::ops::Range;

use super::codes::{CodeLayout, Codes, with_codes};
use super::dense::DenseLayout;
use super::scales::Scales;
use crate::element::Dtype;
use crate::isa::{Cpu, Simd, vectorised};
use crate::line::{Line, Strided};
use crate::unroll::unroll;

/// Some panels over one span.
#[derive(Clone, Copy)]
pub struct PanelSpan<'a> {
    /// From the start of the span's codes or floats.
    pub weights: Strided<'a, Line>,
    pub panels: usize,
}

/// What a [`PanelSpan`]'s codes mean.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    pub codes: Codes,
    /// The value that dot products take as zero.
    pub zero: u8,
    pub scales: Scales<'a>,
}

impl Coded<'_> {
    /// What [`CodeLayout::weights`] takes.
    ///
    /// # Safety
    /// There are scales at `group`.
    #[inline(always)]
    pub unsafe fn factors<S: Simd, C: CodeLayout>(&self, s: S, group: *const u8) -> [S::F32; 2] {
        let layout = self.scales.layout;
        // SAFETY: as the caller promises.
        unsafe {
            let scale = layout.read(s, group, 0);
            if layout.biased {
                [scale, layout.read(s, group, 1)]
            } else {
                C::factors(s, scale, self.zero)
            }
        }
    }

    /// Writes the values of `depth` codes of each panel as bytes, to runs of `stride` lines. With
    /// [`in_eights`](crate::tile::Reads::in_eights), a column has eight k side by side.
    pub fn write_bytes(
        &self,
        cpu: Cpu,
        in_eights: bool,
        span: PanelSpan<'_>,
        depth: usize,
        out: &mut [Line],
        stride: usize,
    ) {
        with_codes!(C = self.codes => vectorised!(s = cpu => for panel in 0..span.panels {
            let out = &mut out[panel * stride..][..depth / 4];
            self.panel_to_bytes::<_, C>(s, in_eights, span.weights.run(panel), out);
        }));
    }

    #[inline(always)]
    fn panel_to_bytes<S: Simd, C: CodeLayout>(
        &self,
        s: S,
        in_eights: bool,
        lines: &[Line],
        out: &mut [Line],
    ) {
        let table = C::table(s, self.codes);
        for (lines, out) in lines.chunks_exact(C::LINES).zip(out.chunks_exact_mut(C::QUADS)) {
            unroll!(pair in 4 below C::QUADS / 2 => {
                // SAFETY: `lines` has the layout's length.
                let mut quads = unsafe {
                    [
                        C::read(s, lines.as_ptr(), 2 * pair, &table),
                        C::read(s, lines.as_ptr(), 2 * pair + 1, &table),
                    ]
                };
                if const { C::WIDE } {
                    quads = [s.flip_wide(quads[0]), s.flip_wide(quads[1])];
                }
                if in_eights {
                    // Of every four columns, two go to each line.
                    quads = [s.zip_low(quads[0], quads[1]), s.zip_high(quads[0], quads[1])];
                }
                unroll!(index in 2 => {
                    out[2 * pair + index] = s.line(s.pin(quads[index]));
                });
            });
        }
    }

    /// Writes each panel's weights at `ks` as f32, to runs of `stride` lines.
    pub fn write_floats(
        &self,
        cpu: Cpu,
        span: PanelSpan<'_>,
        ks: Range<usize>,
        out: &mut [Line],
        stride: usize,
    ) {
        assert!(self.scales.hold(span.panels, ks.end));
        let weights = span.weights.skip(0, self.codes.lines(ks.start));
        with_codes!(C = self.codes => vectorised!(s = cpu => for panel in 0..span.panels {
            let (lines, out) = (weights.run(panel), &mut out[panel * stride..][..ks.len()]);
            // SAFETY: the panel has scales for these k, as checked.
            unsafe { self.panel_to_floats::<_, C>(s, lines, (panel, ks.start), out) };
        }));
    }

    /// # Safety
    /// `panel` has scales for each k of `out`, which starts at `first_k`.
    #[inline(always)]
    unsafe fn panel_to_floats<S: Simd, C: CodeLayout>(
        &self,
        s: S,
        lines: &[Line],
        (panel, first_k): (usize, usize),
        out: &mut [Line],
    ) {
        let (coded, table, mut factors) = (*self, C::table(s, self.codes), [s.splat(0.0); 2]);
        let runs = lines.chunks_exact(C::LINES).zip(out.chunks_exact_mut(4 * C::QUADS));
        for (run, (lines, out)) in runs.enumerate() {
            unroll!(half in 2 below C::QUADS / 4 => {
                let offset = 4 * C::QUADS * run + 16 * half;
                if offset == 0 || (first_k + offset) & (coded.scales.layout.group - 1) == 0 {
                    // SAFETY: as the caller promises.
                    factors = unsafe {
                        coded.factors::<S, C>(s, coded.scales.at(panel, first_k + offset))
                    };
                }
                unroll!(on S: index in 4 => {
                    let quad = 4 * half + index;
                    // SAFETY: `lines` has the layout's length.
                    let codes = s.pin(unsafe { C::read(s, lines.as_ptr(), quad, &table) });
                    unroll!(on S: byte in 4 => {
                        out[4 * quad + byte] = s.to_line(C::weights(s, codes, byte, factors));
                    });
                });
            });
        }
    }
}

/// As [`Coded::write_floats`], for dense weights. `ks` starts at a whole line.
pub fn dense_to_floats(
    cpu: Cpu,
    dtype: Dtype,
    span: PanelSpan<'_>,
    ks: Range<usize>,
    out: &mut [Line],
    stride: usize,
) {
    crate::with_dtype!(T = dtype => vectorised!(s = cpu => for panel in 0..span.panels {
        let lines = &span.weights.run(panel)[ks.start / T::PER_LINE..];
        let out = &mut out[panel * stride..][..ks.len().next_multiple_of(T::PER_LINE)];
        for (line, out) in lines.iter().zip(out.chunks_exact_mut(T::PER_LINE)) {
            unroll!(k in 2 below T::PER_LINE => {
                // SAFETY: a line has so many k.
                out[k] = s.line(s.pin(s.as_words(unsafe { T::read(s, line, k) })));
            });
        }
    }));
}

/// Fills `out` from `quads`, which have a code in each byte.
pub fn pack_codes(cpu: Cpu, codes: Codes, quads: &[Line], out: &mut [Line]) {
    let codes = match codes {
        Codes::NarrowBytes => return out.copy_from_slice(&quads[..out.len()]),
        codes => Codes::Bits(codes.bits()),
    };
    with_codes!(C = codes => vectorised!(s = cpu => {
        for (quads, out) in quads.chunks_exact(C::QUADS).zip(out.chunks_exact_mut(C::LINES)) {
            let mut lines = [s.splat_word(0); 8];
            unroll!(quad in 8 below C::QUADS => { C::write(s, &mut lines, quad, s.words(&quads[quad])); });
            unroll!(line in 8 below C::LINES => { out[line] = s.line(lines[line]); });
        }
    }));
}
