//! Ternary (BitLinear) weights: from floats, from cortex_rust's bytes and from Hugging Face's.

use spinpark_kernels::element::{Element, Float, Floats, typed};
use spinpark_kernels::encoding::{Coding, Encoding, Scaling};
use spinpark_kernels::layout::Codes;
use spinpark_kernels::line::LANES;

use super::bits::{BYTES, eight_bytes, spread};
use super::{Format, Pack, Panel, check_finite};
use crate::error::Error;
use crate::shape::{Shape, product};

/// `scale · (code − 1)`. A row of `x` has one step, so blocks are as long as 16-bit sums allow.
const CODING: Coding = Coding::new(Codes::Signs, 1, Scaling::Matrix, 256);

/// BitNet b1.58 lets no scale fall below this.
const SMALLEST_SCALE: f32 = 1e-5;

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

impl Pack for Ternary<'_> {
    fn describe(&self) -> Result<(Shape, Format, Encoding), Error> {
        Ok((self.shape, Format::Ternary, Encoding::Coded(CODING)))
    }

    fn check(&self) -> Result<(), Error> {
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
        Ok(())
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

    fn pack(&self, panel: Panel<'_>) {
        let (Shape { n, k, .. }, expert, scale) = (self.shape, panel.expert, panel.scale);
        panel.pack_codes(&|output, ks, column| match self.origin {
            Origin::Floats(weights) => typed!(Floats(all) = weights => {
                for (code, weight) in column.codes.iter_mut().zip(&all[(expert * n + output) * k..][ks]) {
                    let scaled = weight.widen() / scale;
                    *code = u8::from(scaled >= -0.5) + u8::from(scaled > 0.5);
                }
            }),
            Origin::Cortex { bytes, .. } => {
                let first = output * k + ks.start;
                let bytes = &bytes[expert * (n * k).div_ceil(4) + first / 4..];
                let eights = &mut column.codes.as_chunks_mut().0[..ks.len().div_ceil(8)];
                for (index, eight) in eights.iter_mut().enumerate() {
                    let codes = spread(eight_bytes(bytes, 2 * index) >> (first % 4 * 2), 2);
                    *eight = (BYTES + (codes & BYTES) - (codes >> 1 & BYTES)).to_le_bytes();
                }
            }
            Origin::HuggingFace { bytes, .. } => {
                let rows = n.div_ceil(4);
                let (row, shift) = (&bytes[(expert * rows + output % rows) * k..][ks], output / rows * 2);
                column.codes.iter_mut().zip(row).for_each(|(code, byte)| *code = byte >> shift & 3);
            }
        });
    }
}

impl std::fmt::Debug for Ternary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ternary").field("shape", &self.shape).finish_non_exhaustive()
    }
}
