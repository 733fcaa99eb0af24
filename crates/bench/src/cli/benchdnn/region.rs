//! A box of shapes, and drawing from it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use itertools::{Itertools, izip};

use super::case::MAX_RANK;

#[derive(Clone, Debug)]
pub(super) struct Region {
    /// `[b…,] m, n, k`.
    axes: Vec<Axis>,
}

/// The sizes `align · multiple`.
#[derive(Clone, Debug)]
struct Axis {
    multiples: RangeInclusive<u64>,
    align: u64,
}

impl Axis {
    fn len(&self) -> u64 {
        self.multiples.end() - self.multiples.start() + 1
    }

    fn draw(&self, rng: &mut Rng) -> u64 {
        let (first, last) = self.multiples.clone().into_inner();
        let multiple = first as f64 * ((last + 1) as f64 / first as f64).powf(rng.f64());
        (multiple as u64).clamp(first, last)
    }
}

impl FromStr for Region {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let tuple = |text: &str| -> Option<Vec<u64>> {
            let sizes = text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',');
            sizes
                .map(|size| Some(size.trim().parse::<u32>().ok().filter(|&size| size > 0)?.into()))
                .collect()
        };
        let Some([Some(min), Some(max), Some(align)]) = text.split(':').map(tuple).collect_array()
        else {
            bail!("expected (min):(max):(align), with sizes from 1 to {}", u32::MAX)
        };
        let same_length = min.len() == max.len() && min.len() == align.len();
        ensure!(
            same_length && (3..=MAX_RANK + 1).contains(&min.len()),
            "expected m,n,k in all three parts, after the same number of batch sizes, up to {}",
            MAX_RANK - 2
        );
        let axis = |(name, min, max, align): (_, u64, u64, u64)| {
            let multiples =
                Some(min.div_ceil(align)..=max / align).filter(|range| !range.is_empty());
            let multiples = multiples.with_context(|| {
                format!("no {name} from {min} to {max} is a multiple of {align}")
            })?;
            Ok(Axis { multiples, align })
        };
        let names = std::iter::repeat_n("b", min.len() - 3).chain(["m", "n", "k"]);
        izip!(names, min, max, align).map(axis).try_collect().map(|axes| Self { axes })
    }
}

impl Region {
    /// Of the tensors.
    pub(super) fn rank(&self) -> usize {
        self.axes.len() - 1
    }

    /// `count` different shapes, as a batch file writes them.
    pub(super) fn sample(&self, count: usize, rng: &mut Rng) -> Result<Vec<String>> {
        let shapes = self.axes.iter().map(Axis::len).fold(1, u64::saturating_mul);
        ensure!(
            count as u64 <= shapes,
            "the region holds only {shapes} shapes, too few for {count} problems"
        );
        // Drawing again after a repeat is slow when few shapes are left.
        let drawn = if shapes / 4 <= count as u64 {
            self.race(count, rng)
        } else {
            self.redraw(count, rng)
        };
        Ok(drawn.iter().map(|multiples| self.write(multiples)).collect())
    }

    fn redraw(&self, count: usize, rng: &mut Rng) -> Vec<Vec<u64>> {
        let mut seen = HashSet::new();
        let draws =
            std::iter::repeat_with(|| self.axes.iter().map(|axis| axis.draw(rng)).collect_vec());
        draws.filter(|shape| seen.insert(shape.clone())).take(count).collect()
    }

    /// The same distribution: each shape arrives after an exponential wait, sooner if it is likely.
    fn race(&self, count: usize, rng: &mut Rng) -> Vec<Vec<u64>> {
        let arrive = |shape: Vec<u64>| {
            let likelihood: f64 =
                shape.iter().map(|&multiple| (multiple as f64).recip().ln_1p()).product();
            (-(1.0 - rng.f64()).ln() / likelihood, shape)
        };
        let shapes = self.axes.iter().map(|axis| axis.multiples.clone()).multi_cartesian_product();
        shapes
            .map(arrive)
            .k_smallest_by(count, |a, b| a.0.total_cmp(&b.0))
            .map(|(_, shape)| shape)
            .collect()
    }

    fn write(&self, multiples: &[u64]) -> String {
        let sizes = multiples
            .iter()
            .zip(&self.axes)
            .map(|(multiple, axis)| multiple * axis.align)
            .collect_vec();
        let (batch, [m, n, k]) = sizes.split_last_chunk().expect("at least three axes");
        let batch = batch.iter().map(|size| format!("{size}x")).join("");
        format!("{batch}{m}x{k}:{batch}{k}x{n}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    fn sample(region: &str, count: usize) -> Result<Vec<Vec<u64>>> {
        let shapes = region.parse::<Region>()?.sample(count, &mut Rng::with_seed(1))?;
        assert!(shapes.len() == count && shapes.iter().all_unique());
        Ok(shapes
            .iter()
            .map(|shape| shape.split(['x', ':']).map(|size| size.parse().unwrap()).collect())
            .collect())
    }

    #[test]
    fn a_small_region_is_used_up_exactly() {
        let shapes =
            sample("(3,1,5):(17,2,5):(8,1,1)", 4).unwrap().into_iter().sorted().collect_vec();
        assert_eq!(shapes, [[8, 5, 5, 1], [8, 5, 5, 2], [16, 5, 5, 1], [16, 5, 5, 2]]);
        assert!(
            sample("(3,1,5):(17,2,5):(8,1,1)", 5)
                .unwrap_err()
                .to_string()
                .contains("only 4 shapes")
        );
    }

    #[test]
    fn every_octave_is_equally_likely() {
        let shapes = sample("(1,1,1):(1023,1000000,1000000):(1,1,1)", 10_000).unwrap();
        let counts = shapes.iter().counts_by(|shape| shape[0].ilog2());
        assert!(
            counts.len() == 10 && counts.values().all(|count| (880..1120).contains(count)),
            "{counts:?}"
        );
    }

    #[test]
    fn a_fuzzed_region_is_refused_or_sampled_within_its_bounds() {
        for text in
            mutations(&["(1,1,1,1,1):(2,4,64,64,64):(1,1,2,4,8)", "(3,1,5):(17,2,5):(8,1,1)"])
        {
            for shape in sample(&text, 3).unwrap_or_default() {
                let bounds = text.split(':').map(|part| {
                    part.rsplit([',', ')']).nth(1).unwrap().trim().parse::<u64>().unwrap()
                });
                let ([min, max, align], k) =
                    (bounds.collect_array().unwrap(), shape[shape.len() - 2]);
                assert!((min..=max).contains(&k) && k % align == 0, "{text:?}");
            }
        }
    }
}
