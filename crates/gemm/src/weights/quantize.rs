//! Making group-affine weights from floats, code for code as MLX does.

use std::fmt;

use spinpark_kernels::element::{Element, Float, Floats, FloatsMut, typed};
use spinpark_pool::{Executor, FloatMode, run_chunks};

use crate::error::Error;
use crate::memory::clear_for;
use crate::shape::Shape;
use crate::weights::format::{Affine, Scheme, check_finite};

/// A task takes about this many weights.
const WEIGHTS_PER_TASK: usize = 1 << 15;

/// The options of quantizing.
///
/// ```
/// use spinpark_gemm::{Quantizer, Weights};
/// use spinpark_pool::Serial;
///
/// let rows: Vec<f32> = (0..128).map(|i| (i as f32).sin()).collect();
/// let quantized = Quantizer::new().bits(8).group(32).quantize(&Serial, &rows, 2, 64)?;
/// let weights = Weights::pack(&Serial, quantized.source())?;
///
/// let mut back = vec![0.0; 128];
/// quantized.source().dequantize(&mut back)?;
/// assert!(rows.iter().zip(&back).all(|(a, b): (_, &f32)| (a - b).abs() < 0.01));
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Quantizer {
    scheme: Scheme,
    experts: usize,
}

impl Default for Quantizer {
    fn default() -> Self {
        Self { scheme: Scheme::default(), experts: 1 }
    }
}

impl Quantizer {
    /// 4 bits in groups of 64.
    pub fn new() -> Self {
        Self::default()
    }

    /// The width of a code: 2, 3, 4, 5, 6 or 8.
    pub fn bits(self, bits: u32) -> Self {
        Self { scheme: Scheme { bits, ..self.scheme }, ..self }
    }

    /// The length of a group: 32, 64 or 128. A row's last group may be shorter.
    pub fn group(self, group: usize) -> Self {
        Self { scheme: Scheme { group, ..self.scheme }, ..self }
    }

    /// The input is `experts` matrices, one after another.
    pub fn experts(self, experts: usize) -> Self {
        Self { experts, ..self }
    }

    /// Quantizes a finite, row-major `[n, k]` matrix. Scales and biases get its element type.
    pub fn quantize<T: Element>(
        &self,
        executor: &dyn Executor,
        weights: &[T],
        n: usize,
        k: usize,
    ) -> Result<Quantized<T>, Error> {
        let (shape, scheme) = (Shape { experts: self.experts, n, k }, self.scheme);
        scheme.check()?;
        shape.check("weights", weights.len(), n, k)?;
        check_finite("weights", T::erase(weights))?;
        let mut codes = zeros(shape.experts * n * scheme.row_words(k))?;
        let mut scales = zeros::<T>(shape.experts * n * k.div_ceil(scheme.group))?;
        let mut biases = zeros::<T>(scales.len())?;
        if !weights.is_empty() {
            let task_rows = WEIGHTS_PER_TASK.div_ceil(k);
            let groups = task_rows * k.div_ceil(scheme.group);
            let mut parts = Vec::new();
            clear_for(&mut parts, weights.len().div_ceil(task_rows * k))?;
            parts.extend(
                (weights.chunks(task_rows * k))
                    .zip(codes.chunks_mut(task_rows * scheme.row_words(k)))
                    .zip(scales.chunks_mut(groups).zip(biases.chunks_mut(groups)))
                    .map(|((weights, codes), (scales, biases))| Part {
                        weights: T::erase(weights),
                        codes,
                        scales: T::erase_mut(scales),
                        biases: T::erase_mut(biases),
                    }),
            );
            let mode = FloatMode::current();
            run_chunks(executor, &mut parts, 1, |_, part| mode.run(|| part[0].quantize(scheme, k)));
        }
        check_finite("scales", T::erase(&scales))?;
        Ok(Quantized { codes, scales, biases, shape, scheme })
    }
}

fn zeros<T: Copy + Default>(len: usize) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    clear_for(&mut values, len)?;
    values.resize(len, T::default());
    Ok(values)
}

/// One task's rows.
struct Part<'a> {
    weights: Floats<'a>,
    codes: &'a mut [u32],
    scales: FloatsMut<'a>,
    biases: FloatsMut<'a>,
}

impl Part<'_> {
    fn quantize(&mut self, scheme: Scheme, k: usize) {
        let mut widened = [0.0; 128];
        let mut index = 0;
        for (row, codes) in self.codes.chunks_mut(scheme.row_words(k)).enumerate() {
            let groups = codes.chunks_mut(scheme.row_words(scheme.group));
            for (start, codes) in (0..k).step_by(scheme.group).zip(groups) {
                let group = &mut widened[..scheme.group.min(k - start)];
                typed!(Floats(all) = self.weights => {
                    for (wide, weight) in group.iter_mut().zip(&all[row * k + start..]) {
                        *wide = weight.widen();
                    }
                });
                let (scale, bias) = quantize_group(group, scheme.bits, codes);
                typed!(FloatsMut(scales) = &mut self.scales => scales[index] = Float::narrow(scale));
                typed!(FloatsMut(biases) = &mut self.biases => biases[index] = Float::narrow(bias));
                index += 1;
            }
        }
    }
}

/// Writes the codes into the zeroed bit stream `words`, and returns the scale and the bias. The
/// grid runs from the weight of largest magnitude, and is stretched to pass through zero.
fn quantize_group(weights: &[f32], bits: u32, words: &mut [u32]) -> (f32, f32) {
    let top = ((1 << bits) - 1) as f32;
    let min = weights.iter().copied().fold(f32::INFINITY, f32::min);
    let max = weights.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let step = ((max - min) / top).max(1e-7);
    let (edge, step) = if min.abs() > max.abs() { (min, step) } else { (max, -step) };
    let steps_to_zero = (edge / step).round_ties_even();
    let (scale, bias) =
        if steps_to_zero == 0.0 { (step, 0.0) } else { (edge / steps_to_zero, edge) };
    for (index, weight) in weights.iter().enumerate() {
        // Adding 2²³ rounds to even, and leaves the whole number in the low bits.
        let code = (((weight - bias) / scale).clamp(0.0, top) + 8_388_608.0).to_bits() & 0xff;
        let bit = index * bits as usize;
        let shifted = u64::from(code) << (bit % 32);
        words[bit / 32] |= shifted as u32;
        if shifted >> 32 != 0 {
            words[bit / 32 + 1] |= (shifted >> 32) as u32;
        }
    }
    (scale, bias)
}

/// The arrays that [`Quantizer::quantize`] makes, laid out as [`Affine::mlx`] describes.
///
/// ```
/// let quantizer = spinpark_gemm::Quantizer::new();
/// let quantized = quantizer.quantize(&spinpark_pool::Serial, &[0.5; 256], 2, 128)?;
/// assert_eq!((quantized.codes().len(), quantized.scales().len()), (2 * 16, 2 * 2));
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Quantized<T> {
    codes: Vec<u32>,
    scales: Vec<T>,
    biases: Vec<T>,
    shape: Shape,
    scheme: Scheme,
}

impl<T: Element> Quantized<T> {
    /// A view to pack or to dequantize.
    pub fn source(&self) -> Affine<'_> {
        Affine::mlx(&self.codes, &self.scales, &self.biases, self.shape.n, self.shape.k)
            .bits(self.scheme.bits)
            .group(self.scheme.group)
            .experts(self.shape.experts)
    }

    /// The codes, a bit stream for each row.
    pub fn codes(&self) -> &[u32] {
        &self.codes
    }

    /// Each group's scale.
    pub fn scales(&self) -> &[T] {
        &self.scales
    }

    /// Each group's bias.
    pub fn biases(&self) -> &[T] {
        &self.biases
    }
}

impl<T> fmt::Debug for Quantized<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantized")
            .field("shape", &self.shape)
            .field("scheme", &self.scheme)
            .finish_non_exhaustive()
    }
}
