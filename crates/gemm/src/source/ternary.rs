//! Ternary (BitLinear) weights: from floats, from cortex_rust's bytes and from Hugging Face's.

use super::bits::{BYTES, eight_bytes, spread};
use super::{Pack, Panel, check_finite};
use crate::Error;
use crate::element::{Element, Float, Floats, typed};
use crate::format::{Layout, pack_column};
use crate::isa::LANES;
use crate::shape::{Shape, product};

/// BitNet b1.58 lets no scale fall below this.
const SMALLEST_SCALE: f32 = 1e-5;

/// A panel is packed this many lines at a time, so that they stay in L1 for all 16 columns.
const LINES_PER_PASS: usize = 64;

#[derive(Clone, Copy)]
enum Origin<'a> {
    Floats(Floats<'a>),
    Cortex { bytes: &'a [u8], scales: Floats<'a> },
    HuggingFace { bytes: &'a [u8], scales: Floats<'a>, divides: bool },
}

/// Weights of −1, 0 or +1 times one scale for each matrix, packed in 2 bits.
///
/// ```
/// use spinpark_gemm::{Gemm, Ternary, Weights};
/// use spinpark_pool::Serial;
///
/// // The mean magnitude is 2, so these become 2, 0, −2 and 2.
/// let weights = Weights::pack(&Serial, Ternary::from_floats(&[3.0, 0.5, -2.5, 2.0], 1, 4))?;
/// let mut y = [0.0];
/// Gemm::new(&[1.0, 10.0, 100.0, 1000.0], 1, &weights).run(&Serial, &mut y)?;
/// assert_eq!(y, [1802.0]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Ternary<'a> {
    origin: Origin<'a>,
    shape: Shape,
}

impl<'a> Ternary<'a> {
    /// Quantizes a finite `[n, k]` matrix as BitNet b1.58 does: the scale is
    /// `max(mean |w|, 1e-5)`, and a weight is `w / scale` rounded and clamped to ±1.
    pub fn from_floats<T: Element>(weights: &'a [T], n: usize, k: usize) -> Self {
        Self { origin: Origin::Floats(T::erase(weights)), shape: Shape::new(n, k) }
    }

    /// cortex_rust's `⌈n · k / 4⌉` bytes: four consecutive weights in each, lowest first, with 1
    /// for +1, 2 for −1, and 0 or 3 for 0. `scales` has one multiplier for each expert.
    ///
    /// ```
    /// # use spinpark_gemm::{Ternary, Weights};
    /// let source = Ternary::cortex(&[0b01_00_10_01], &[0.5], 1, 4);
    /// let mut row = [0.0; 4];
    /// Weights::pack(&spinpark_pool::Serial, source)?.read_row(0, &mut row)?;
    /// assert_eq!(row, [0.5, -0.5, 0.0, 0.5]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn cortex<T: Element>(bytes: &'a [u8], scales: &'a [T], n: usize, k: usize) -> Self {
        Self { origin: Origin::Cortex { bytes, scales: T::erase(scales) }, shape: Shape::new(n, k) }
    }

    /// The `[⌈n / 4⌉, k]` bytes of a Hugging Face `BitLinear` layer. Bits `2i` and `2i + 1` of row
    /// `r` are one more than the weight of row `r + i · ⌈n / 4⌉`. `scales` is the layer's
    /// `weight_scale`: one **divisor** for each expert.
    ///
    /// ```
    /// # use spinpark_gemm::{Ternary, Weights};
    /// let source = Ternary::hugging_face(&[0b01_01_10_01, 0b01_01_00_01], &[4.0], 4, 2);
    /// let mut row = [0.0; 2];
    /// Weights::pack(&spinpark_pool::Serial, source)?.read_row(1, &mut row)?;
    /// assert_eq!(row, [0.25, -0.25]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn hugging_face<T: Element>(bytes: &'a [u8], scales: &'a [T], n: usize, k: usize) -> Self {
        let origin = Origin::HuggingFace { bytes, scales: T::erase(scales), divides: true };
        Self { origin, shape: Shape::new(n, k) }
    }

    /// As [`hugging_face`](Self::hugging_face), for a model whose `linear_class` is
    /// `autobitlinear`: there the scales **multiply**.
    ///
    /// ```
    /// # use spinpark_gemm::{Ternary, Weights};
    /// let source = Ternary::hugging_face_auto(&[0b01_01_10_01, 0b01_01_00_01], &[4.0], 4, 2);
    /// let mut row = [0.0; 2];
    /// Weights::pack(&spinpark_pool::Serial, source)?.read_row(1, &mut row)?;
    /// assert_eq!(row, [4.0, -4.0]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn hugging_face_auto<T: Element>(
        bytes: &'a [u8],
        scales: &'a [T],
        n: usize,
        k: usize,
    ) -> Self {
        let origin = Origin::HuggingFace { bytes, scales: T::erase(scales), divides: false };
        Self { origin, shape: Shape::new(n, k) }
    }

    /// The data is `experts` such matrices, one after another, each with its own scale.
    pub fn experts(self, experts: usize) -> Self {
        Self { shape: Shape { experts, ..self.shape }, ..self }
    }

    fn scale(&self, expert: usize) -> f32 {
        match self.origin {
            Origin::Floats(weights) => {
                let len = self.shape.n * self.shape.k;
                let mean =
                    typed!(Floats(all) = weights => mean_magnitude(&all[expert * len..][..len]));
                mean.max(SMALLEST_SCALE)
            }
            Origin::HuggingFace { scales, divides: true, .. } => scales.get(expert).recip(),
            Origin::HuggingFace { scales, .. } | Origin::Cortex { scales, .. } => {
                scales.get(expert)
            }
        }
    }

    fn check_scales(&self, scales: Floats<'_>) -> Result<(), Error> {
        self.shape.check("scales", scales.len(), 1, 1)?;
        check_finite("scales", scales)?;
        match (0..scales.len()).find(|&expert| !self.scale(expert).is_finite()) {
            Some(at) => Err(Error::invalid(format!("scales[{at}]"), scales.get(at), "a divisor")),
            None => Ok(()),
        }
    }
}

/// Summed in f64 and in a fixed order, so that the scale is the same everywhere.
fn mean_magnitude<T: Float>(weights: &[T]) -> f32 {
    let mut sums = [0.0; LANES];
    for chunk in weights.chunks(LANES) {
        for (sum, weight) in sums.iter_mut().zip(chunk) {
            *sum += f64::from(weight.widen().abs());
        }
    }
    (sums.iter().sum::<f64>() / weights.len().max(1) as f64) as f32
}

/// Fills a panel from `row(output)`, which reads that output's codes eight at a time. Codes past
/// the row's end meet zero activations, so they need only be valid.
fn pack_rows<Row: Fn(usize) -> u64>(panel: Panel<'_>, row: impl Fn(usize) -> Row) {
    for (pass, lines) in panel.lines.chunks_mut(LINES_PER_PASS).enumerate() {
        for (column, output) in panel.columns.clone().enumerate() {
            let eight_codes = row(output);
            pack_column::<2>(lines, column, |i| eight_codes(pass * 2 * LINES_PER_PASS + i));
        }
    }
}

fn pack_floats<T: Float>(matrix: &[T], k: usize, panel: Panel<'_>) {
    let scale = panel.scale;
    pack_rows(panel, |output| {
        let row = &matrix[output * k..][..k];
        move |index| {
            let mut codes = [0; 8];
            for (code, weight) in codes.iter_mut().zip(row.get(8 * index..).unwrap_or_default()) {
                let scaled = weight.widen() / scale;
                *code = u8::from(scaled >= -0.5) + u8::from(scaled > 0.5);
            }
            u64::from_le_bytes(codes)
        }
    });
}

impl Pack for Ternary<'_> {
    fn check(&self) -> Result<(Shape, Layout), Error> {
        let Shape { n, k, .. } = self.shape;
        match self.origin {
            Origin::Floats(weights) => {
                self.shape.check("weights", weights.len(), n, k)?;
                check_finite("weights", weights)?;
            }
            Origin::Cortex { bytes, scales } => {
                self.shape.check("bytes", bytes.len(), 1, product("bytes", n, k)?.div_ceil(4))?;
                self.check_scales(scales)?;
            }
            Origin::HuggingFace { bytes, scales, .. } => {
                self.shape.check("bytes", bytes.len(), n.div_ceil(4), k)?;
                self.check_scales(scales)?;
                let threes = |byte: u8| byte & byte >> 1 & 0x55;
                if bytes.iter().fold(0, |all, &byte| all | threes(byte)) != 0 {
                    let at = bytes.iter().take_while(|&&byte| threes(byte) == 0).count();
                    let (name, byte) = (format!("bytes[{at}]"), format!("{:#010b}", bytes[at]));
                    return Err(Error::invalid(name, byte, "four codes of 0, 1 or 2"));
                }
            }
        }
        Ok((self.shape, Layout::Ternary))
    }

    fn push_scales(&self, scales: &mut Vec<f32>) {
        if self.shape.n > 0 && self.shape.k > 0 {
            scales.extend((0..self.shape.experts).map(|expert| self.scale(expert)));
        }
    }

    fn pack(&self, panel: Panel<'_>) {
        let (Shape { n, k, .. }, expert) = (self.shape, panel.expert);
        match self.origin {
            Origin::Floats(weights) => {
                typed!(Floats(all) = weights => pack_floats(&all[expert * n * k..], k, panel));
            }
            Origin::Cortex { bytes, .. } => {
                let bytes = &bytes[expert * (n * k).div_ceil(4)..];
                pack_rows(panel, |output| {
                    let (row, skipped_bits) = (&bytes[output * k / 4..], output * k % 4 * 2);
                    move |index| {
                        let codes = spread(eight_bytes(row, 2 * index) >> skipped_bits, 2);
                        BYTES + (codes & BYTES) - (codes >> 1 & BYTES)
                    }
                });
            }
            Origin::HuggingFace { bytes, .. } => {
                let rows = n.div_ceil(4);
                pack_rows(panel, |output| {
                    let row = &bytes[(expert * rows + output % rows) * k..][..k];
                    let shift = output / rows * 2;
                    move |index| eight_bytes(row, 8 * index) >> shift & (3 * BYTES)
                });
            }
        }
    }
}

impl std::fmt::Debug for Ternary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ternary").field("shape", &self.shape).finish_non_exhaustive()
    }
}
