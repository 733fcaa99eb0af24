//! Which tiles a product uses, and what must happen to its weights before they can read them.

use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::Quantizing;
use spinpark_kernels::line::LANES;
use spinpark_kernels::tile::TileSet;

use super::tuning::MIN_TRIMMED_ROWS;
use crate::weights::panels::Geometry;

/// How a precision is carried out on some weights.
#[derive(Clone, Copy)]
pub(crate) enum Method {
    Float,
    /// As `Float`, on `x` rounded to bf16.
    Rounded,
    /// As `Rounded`, by the bf16 dot product, which takes a pair of k at once.
    Pairs,
    Integer(Quantizing),
}

/// The form in which tiles read the weights: as packed, or unpacked into scratch. Unpacking there
/// costs one pass, and saves every row of tiles from doing it in registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Packed,
    Bytes,
    Floats,
}

impl Method {
    /// `None` if the weights are not in bf16.
    pub(crate) fn bf16(weights: &Geometry) -> Option<Self> {
        let method = if weights.cpu.pair_tiles().is_some() { Self::Pairs } else { Self::Rounded };
        matches!(weights.encoding, Encoding::Dense(Dtype::Bf16)).then_some(method)
    }

    /// `None` if the weights have no codes.
    #[inline]
    pub(crate) fn integer(weights: &Geometry) -> Option<Self> {
        let Encoding::Coded(coding) = &weights.encoding else { return None };
        Some(Self::Integer(Quantizing::new(weights.cpu, coding)))
    }

    #[inline(always)]
    pub(super) fn quantizing(&self) -> Option<&Quantizing> {
        if let Self::Integer(quantizing) = self { Some(quantizing) } else { None }
    }

    /// The words that the first `depth` values take in a row of `x`, as tiles read it.
    #[inline(always)]
    pub(super) fn x_words(&self, depth: usize) -> usize {
        match self {
            Self::Float | Self::Rounded => depth,
            Self::Pairs => depth.div_ceil(2),
            Self::Integer(quantizing) => quantizing.words(depth),
        }
    }

    /// The lines to reserve for a row of `x`. `Pairs` gets enough to fall back to `Rounded`.
    #[inline(always)]
    pub(super) fn x_lines(&self, weights: &Geometry) -> usize {
        self.quantizing()
            .map_or(weights.depth, |quantizing| quantizing.words(weights.depth))
            .div_ceil(LANES)
    }

    /// The best tiles for a task of `rows` by `panels`, and the form in which they read the
    /// weights.
    #[inline(always)]
    pub(super) fn tiles_suiting(
        &self,
        weights: &Geometry,
        rows: usize,
        panels: usize,
    ) -> (TileSet, Reading) {
        let (tiles, reading) = self.tiles(weights, rows);
        let widens =
            reading == Reading::Packed && !matches!(weights.encoding, Encoding::Dense(Dtype::F32));
        (tiles.suiting(rows, panels, widens), reading)
    }

    #[inline(always)]
    pub(super) fn tiles(&self, weights: &Geometry, rows: usize) -> (TileSet, Reading) {
        let cpu = weights.cpu;
        if let (Self::Pairs, Some(tiles)) = (self, cpu.pair_tiles()) {
            return (tiles, Reading::Packed);
        }
        match (&weights.encoding, self.quantizing()) {
            (&Encoding::Dense(dtype), _)
                if dtype == Dtype::F32 || rows <= cpu.tuning().max_widening_rows =>
            {
                (cpu.float_tiles(dtype), Reading::Packed)
            }
            (Encoding::Coded(coding), Some(quantizing)) => {
                match cpu.code_tiles(coding, quantizing, rows) {
                    Some(tiles) => (tiles, Reading::Packed),
                    None => (cpu.byte_tiles(coding.codes, quantizing), Reading::Bytes),
                }
            }
            // Decoding tiles read `x` to the padded depth, so they need a k without padding.
            (Encoding::Coded(coding), None) if weights.depth == weights.shape.k => {
                match cpu.decoding_tiles(coding.codes, rows) {
                    Some(tiles) => (tiles, Reading::Packed),
                    None => (cpu.float_tiles(Dtype::F32), Reading::Floats),
                }
            }
            _ => (cpu.float_tiles(Dtype::F32), Reading::Floats),
        }
    }
}

/// The tiles for the last two panels of dense weights, if those are better taken as one and a half.
#[inline(always)]
pub(super) fn trimmed_tiles(weights: &Geometry, rows: usize) -> Option<TileSet> {
    let Encoding::Dense(dtype) = weights.encoding else { return None };
    let pays = weights.panels * LANES >= weights.shape.n + LANES / 2 && rows >= MIN_TRIMMED_ROWS;
    pays.then(|| weights.cpu.trimmed_tiles(dtype)).filter(|tiles| tiles.max_rows() > 0)
}
