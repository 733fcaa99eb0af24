//! Group-affine weights, as MLX's arrays or as plain codes.

use super::bits::{eight_bytes, spread};
use super::{Pack, Panel, check_finite};
use crate::Error;
use crate::element::{Element, Float, Floats, FloatsMut, typed};
use crate::format::{AffineFormat, Format, Layout, Packed, pack_column};
use crate::lines::Line;
use crate::shape::Shape;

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
/// Codes of 2 or 3 bits are packed in 4, and those of 5 or 6 in 8.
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
        self.check()?;
        self.shape.check("out", out.len(), self.shape.n, self.shape.k)?;
        self.write_floats(T::erase_mut(out));
        Ok(())
    }

    fn write_floats(&self, out: FloatsMut<'_>) {
        let (k, group) = (self.shape.k, self.scheme.group);
        typed!(FloatsMut(out) = out => for (row, out) in out.chunks_mut(k.max(1)).enumerate() {
            for (index, eight) in out.chunks_mut(8).enumerate() {
                let at = row * k.div_ceil(group) + 8 * index / group;
                let (scale, bias) = (self.scales.get(at), self.biases.get(at));
                for (weight, code) in eight.iter_mut().zip(self.eight_codes(row, index).to_le_bytes()) {
                    *weight = Float::narrow(scale.mul_add(code.into(), bias));
                }
            }
        });
    }

    /// A row's codes from `8 * index` on, one in each byte, and zeros past its end.
    #[inline(always)]
    fn eight_codes(&self, row: usize, index: usize) -> u64 {
        let (k, bits) = (self.shape.k, self.scheme.bits);
        match self.codes {
            Codes::Bytes(codes) => eight_bytes(&codes[row * k..][..k], 8 * index),
            Codes::Stream(words) => {
                let row_words = self.scheme.row_words(k);
                let words = &words[row * row_words..][..row_words];
                // Eight codes are `bits` bytes, which never reach into a third word.
                let byte = index * bits as usize;
                let word = |at: usize| words.get(at).map_or(0, |&word| u64::from(word));
                let codes =
                    spread((word(byte / 4) | word(byte / 4 + 1) << 32) >> (byte % 4 * 8), bits);
                match k.saturating_sub(8 * index) {
                    left @ 0..8 => codes & ((1 << (8 * left)) - 1),
                    _ => codes,
                }
            }
        }
    }

    /// A whole group's words, if its codes already have `BITS` bits: the common, fast case.
    #[inline(always)]
    fn whole_words<const BITS: u32>(&self, row: usize, group: usize) -> Option<&[u32]> {
        let (k, scheme) = (self.shape.k, self.scheme);
        let Codes::Stream(words) = self.codes else { return None };
        let len = scheme.group * BITS as usize / 32;
        (scheme.bits == BITS && (group + 1) * scheme.group <= k)
            .then(|| &words[row * scheme.row_words(k) + group * len..][..len])
    }

    fn format<const BITS: u32>(&self) -> AffineFormat<BITS> {
        let Scheme { bits, group } = self.scheme;
        AffineFormat { group, scales: self.scales.dtype(), zero: 1 << (bits - 1) }
    }

    fn pack_as<const BITS: u32>(&self, panel: Panel<'_>) {
        let (format, Shape { n, k, .. }) = (self.format::<BITS>(), self.shape);
        let groups = k.div_ceil(format.group);
        for (group, lines) in panel.lines.chunks_mut(format.lines(format.group)).enumerate() {
            let (header, codes) = lines.split_at_mut(format.header_lines());
            for (column, output) in panel.columns.clone().enumerate() {
                let row = panel.expert * n + output;
                for (place, values) in [self.scales, self.biases].into_iter().enumerate() {
                    typed!(Floats(values) = values => put(header, place, column, values[row * groups + group]));
                }
                let first = group * format.group / 8;
                match self.whole_words::<BITS>(row, group) {
                    Some(words) if BITS == 4 => {
                        pack_column::<4>(codes, column, |i| spread(words[i].into(), 4))
                    }
                    Some(words) => {
                        codes.iter_mut().zip(words).for_each(|(line, &word)| line.0[column] = word)
                    }
                    None => {
                        pack_column::<BITS>(codes, column, |i| self.eight_codes(row, first + i))
                    }
                }
            }
        }
    }
}

fn put<T: Packed>(header: &mut [Line], place: usize, column: usize, value: T) {
    Line::elements_mut(header)[T::position(place, column)] = value;
}

impl Pack for Affine<'_> {
    fn check(&self) -> Result<(Shape, Layout), Error> {
        self.scheme.check()?;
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
        let layout =
            if bits <= 4 { Layout::Affine4(self.format()) } else { Layout::Affine8(self.format()) };
        Ok((self.shape, layout))
    }

    fn pack(&self, panel: Panel<'_>) {
        if self.scheme.bits <= 4 { self.pack_as::<4>(panel) } else { self.pack_as::<8>(panel) }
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
