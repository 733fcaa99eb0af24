//! Group-affine weights, as MLX's arrays or as plain codes.

use std::ops::Range;

use spinpark_kernels::element::{Element, Float, Floats, FloatsMut, typed};
use spinpark_kernels::encoding::{Coding, Encoding, Scaling};
use spinpark_kernels::layout::{self, ScaleLayout};
use spinpark_kernels::line::SPAN;
use spinpark_kernels::ranges::ranges;

use super::bits::stream;
use super::{Format, Pack, Panel, check_finite};
use crate::error::Error;
use crate::shape::Shape;

/// The most activations that share a step in `Int8`.
const MAX_BLOCK: usize = 64;

/// The width of the codes, and how many share a scale and a bias.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scheme {
    pub(crate) bits: u32,
    pub(crate) group: usize,
}

impl Default for Scheme {
    fn default() -> Self {
        Self { bits: 4, group: 64 }
    }
}

impl Scheme {
    pub(crate) fn check(self) -> Result<(), Error> {
        if !matches!(self.bits, 2..=6 | 8) {
            return Err(Error::invalid("bits", self.bits, "2, 3, 4, 5, 6 or 8"));
        }
        if !matches!(self.group, 32 | 64 | 128) {
            return Err(Error::invalid("group", self.group, "32, 64 or 128"));
        }
        Ok(())
    }

    /// The `u32`s that hold a row of `k` codes.
    pub(crate) fn row_words(self, k: usize) -> usize {
        let bits = self.bits as usize;
        k / 32 * bits + (k % 32 * bits).div_ceil(32)
    }
}

#[derive(Clone, Copy)]
enum Codes<'a> {
    Stream(&'a [u32]),
    Bytes(&'a [u8]),
}

/// Quantized weights `scale · code + bias`, with a scale and a bias for each group along k.
///
/// Scales and biases are `[n, ⌈k / group⌉]`, and must be finite; the last group may be short.
///
/// ```
/// use spinpark_gemm::Affine;
///
/// let source = Affine::codes(&[0, 1, 15], &[0.5], &[-1.0], 1, 3).bits(4).group(32);
/// let mut floats = [0.0; 3];
/// source.dequantize(&mut floats)?;
/// assert_eq!(floats, [-1.0, -0.5, 6.5]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Affine<'a> {
    codes: Codes<'a>,
    scales: Floats<'a>,
    biases: Floats<'a>,
    shape: Shape,
    scheme: Scheme,
}

impl<'a> Affine<'a> {
    /// MLX's arrays. `codes` is `[n, ⌈k · bits / 32⌉]`, each row a bit stream, first code lowest.
    ///
    /// ```
    /// # use spinpark_gemm::{Affine, Weights};
    /// let source = Affine::mlx(&[0x321], &[2.0], &[0.5], 1, 3);
    /// let mut row = [0.0; 3];
    /// Weights::pack(&spinpark_pool::Serial, source)?.read_row(0, &mut row)?;
    /// assert_eq!(row, [2.5, 4.5, 6.5]);
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn mlx<T: Element>(
        codes: &'a [u32],
        scales: &'a [T],
        biases: &'a [T],
        n: usize,
        k: usize,
    ) -> Self {
        Self::new(Codes::Stream(codes), scales, biases, Shape::new(n, k))
    }

    /// `codes` is `[n, k]`, one in each byte.
    pub fn codes<T: Element>(
        codes: &'a [u8],
        scales: &'a [T],
        biases: &'a [T],
        n: usize,
        k: usize,
    ) -> Self {
        Self::new(Codes::Bytes(codes), scales, biases, Shape::new(n, k))
    }

    fn new<T: Element>(codes: Codes<'a>, scales: &'a [T], biases: &'a [T], shape: Shape) -> Self {
        let (scales, biases) = (T::erase(scales), T::erase(biases));
        Self { codes, scales, biases, shape, scheme: Scheme::default() }
    }

    /// The width of a code: 2, 3, 4 (the default), 5, 6 or 8.
    pub fn bits(self, bits: u32) -> Self {
        Self { scheme: Scheme { bits, ..self.scheme }, ..self }
    }

    /// The length of a group: 32, 64 (the default) or 128.
    pub fn group(self, group: usize) -> Self {
        Self { scheme: Scheme { group, ..self.scheme }, ..self }
    }

    /// Each array is `experts` such matrices, one after another.
    pub fn experts(self, experts: usize) -> Self {
        Self { shape: Shape { experts, ..self.shape }, ..self }
    }

    /// Writes `fma(scale, code, bias)`, rounded to `T`, to the `[experts, n, k]` array `out`.
    pub fn dequantize<T: Element>(&self, out: &mut [T]) -> Result<(), Error> {
        self.scheme.check()?;
        self.check()?;
        self.shape.check("out", out.len(), self.shape.n, self.shape.k)?;
        self.write_floats(T::erase_mut(out));
        Ok(())
    }

    fn write_floats(&self, mut out: FloatsMut<'_>) {
        let (Shape { experts, n, k }, group, mut codes) =
            (self.shape, self.scheme.group, [0; SPAN]);
        for row in 0..if k > 0 { experts * n } else { 0 } {
            for span in ranges(0..k, SPAN) {
                self.read_codes(row, span.clone(), &mut codes);
                for (ks, codes) in ranges(span, group).zip(codes.chunks(group)) {
                    let at = row * k.div_ceil(group) + ks.start / group;
                    let (scale, bias) = (self.scales.get(at), self.biases.get(at));
                    typed!(FloatsMut(out) = &mut out => {
                        for (weight, &code) in out[row * k..][ks].iter_mut().zip(codes) {
                            *weight = Float::narrow(scale.mul_add(code.into(), bias));
                        }
                    });
                }
            }
        }
    }

    /// A row's codes over one span, one in each byte.
    fn read_codes(&self, row: usize, ks: Range<usize>, codes: &mut [u8; SPAN]) {
        let (k, scheme) = (self.shape.k, self.scheme);
        match self.codes {
            Codes::Bytes(bytes) => codes[..ks.len()].copy_from_slice(&bytes[row * k..][ks]),
            Codes::Stream(words) => {
                let words = &words[row * scheme.row_words(k)..]
                    [scheme.row_words(ks.start)..scheme.row_words(ks.end)];
                match scheme.bits {
                    2 => stream::<2>(words, codes),
                    3 => stream::<3>(words, codes),
                    4 => stream::<4>(words, codes),
                    5 => stream::<5>(words, codes),
                    6 => stream::<6>(words, codes),
                    _ => stream::<8>(words, codes),
                }
            }
        }
    }
}

impl Pack for Affine<'_> {
    fn describe(&self) -> Result<(Shape, Format, Encoding), Error> {
        self.scheme.check()?;
        let Scheme { bits, group } = self.scheme;
        let scaling =
            Scaling::Floats(ScaleLayout { dtype: self.scales.dtype(), biased: true, group });
        let coding =
            Coding::new(layout::Codes::Bits(bits as usize), 1 << (bits - 1), scaling, MAX_BLOCK);
        Ok((self.shape, Format::Affine { bits, group }, Encoding::Coded(coding)))
    }

    fn check(&self) -> Result<(), Error> {
        let (Shape { n, k, .. }, Scheme { bits, group }) = (self.shape, self.scheme);
        match self.codes {
            Codes::Stream(words) => {
                self.shape.check("codes", words.len(), n, self.scheme.row_words(k))?
            }
            Codes::Bytes(codes) => {
                self.shape.check("codes", codes.len(), n, k)?;
                let too_wide = |code: u8| u32::from(code) >> bits != 0;
                if too_wide(codes.iter().fold(0, |all, code| all | code)) {
                    let at = codes.iter().take_while(|&&code| !too_wide(code)).count();
                    let expected = format!("a code of {bits} bits");
                    return Err(Error::invalid(format!("codes[{at}]"), codes[at], expected));
                }
            }
        }
        for (name, values) in [("scales", self.scales), ("biases", self.biases)] {
            self.shape.check(name, values.len(), n, k.div_ceil(group))?;
            check_finite(name, values)?;
        }
        Ok(())
    }

    fn pack(&self, panel: Panel<'_>) {
        let (first_row, group) = (panel.expert * self.shape.n, self.scheme.group);
        let (row_groups, shift) = (self.shape.k.div_ceil(group), group.trailing_zeros());
        panel.pack_codes(&|output, ks, column| {
            let row = first_row + output;
            let groups = ks.start >> shift..(ks.end + group - 1) >> shift;
            self.read_codes(row, ks, column.codes);
            for (place, values) in [self.scales, self.biases].into_iter().enumerate() {
                let values = values.skip(row * row_groups).slice(groups.clone());
                typed!(Floats(values) = values => for (index, &value) in values.iter().enumerate() {
                    column.set_float(2 * index + place, value);
                });
            }
        });
    }
}

impl std::fmt::Debug for Affine<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Affine")
            .field("shape", &self.shape)
            .field("scheme", &self.scheme)
            .finish_non_exhaustive()
    }
}
