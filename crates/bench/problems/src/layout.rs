//! Batches of matrices with any strides, seen as lists of rows.

use spinpark_pool::{Executor, run_chunks};

/// Rows are copied this many at a time, so that a transposition uses whole cache lines.
const BAND: usize = 32;

/// Sizes and strides. The last two axes are a matrix, and the others a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Tensor {
    pub dims: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Tensor {
    /// Without gaps; `order` lists the axes from the outermost to the innermost.
    pub fn ordered(dims: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (mut strides, mut stride) = (vec![0; dims.len()], 1);
        for axis in order.rev() {
            strides[axis] = stride;
            stride = dims[axis].max(1).saturating_mul(stride);
        }
        Self { dims: dims.into(), strides }
    }

    /// Without gaps, and with the last axis innermost.
    pub fn row_major(dims: &[usize]) -> Self {
        Self::ordered(dims, 0..dims.len())
    }

    /// The elements that memory must hold, gaps included.
    pub fn span(&self) -> usize {
        if self.dims.contains(&0) {
            return 0;
        }
        let reach = |(dim, stride): (&usize, &usize)| (dim - 1).saturating_mul(*stride);
        self.dims.iter().zip(&self.strides).map(reach).fold(1, usize::saturating_add)
    }

    /// Swaps the matrix's axes.
    pub fn transposed(mut self) -> Self {
        let last = self.dims.len() - 1;
        self.dims.swap(last - 1, last);
        self.strides.swap(last - 1, last);
        self
    }

    /// Repeats each of the leading axes that has one element, up to the size in `dims`.
    pub fn broadcast(mut self, dims: &[usize]) -> Self {
        for (axis, &dim) in dims.iter().enumerate() {
            if self.dims[axis] == 1 {
                (self.dims[axis], self.strides[axis]) = (dim, 0);
            }
        }
        self
    }

    /// The rows of all the matrices, in order.
    pub fn rows(&self) -> Rows {
        let last = self.dims.len() - 1;
        let mut starts = vec![0];
        for (&dim, &stride) in self.dims[..last].iter().zip(&self.strides) {
            starts =
                starts.iter().flat_map(|start| (0..dim).map(move |i| start + i * stride)).collect();
        }
        Rows { starts, columns: self.dims[last], step: self.strides[last] }
    }
}

/// Column `c` of row `r` is at `starts[r] + c · step`.
#[doc(hidden)]
pub struct Rows {
    pub starts: Vec<usize>,
    pub(crate) columns: usize,
    pub(crate) step: usize,
}

impl Rows {
    pub(crate) fn elements(&self) -> usize {
        self.starts.len() * self.columns
    }

    /// The distance between rows, if the kernels can take them where they are.
    pub(crate) fn stride(&self) -> Option<usize> {
        if self.elements() == 0 {
            return Some(self.columns);
        }
        let stride = self.starts.get(1).copied().unwrap_or(self.columns);
        let even = self.starts.iter().enumerate().all(|(row, &start)| start == row * stride);
        (even && stride >= self.columns && (self.step == 1 || self.columns == 1)).then_some(stride)
    }

    /// Fills the row-major `out` from `element(offset)`.
    pub(crate) fn gather<T: Send>(
        &self,
        executor: &dyn Executor,
        out: &mut [T],
        element: impl Fn(usize) -> T + Sync,
    ) {
        run_chunks(executor, out, BAND * self.columns.max(1), |band, out| {
            self.visit_band(band, |index, offset| out[index] = element(offset));
        });
    }

    /// The reverse: calls `put(offset, value)` for each value of the row-major `values`.
    pub(crate) fn scatter<T: Copy>(&self, values: &[T], mut put: impl FnMut(usize, T)) {
        for (band, values) in values.chunks(BAND * self.columns.max(1)).enumerate() {
            self.visit_band(band, |index, offset| put(offset, values[index]));
        }
    }

    /// Gives each element's row-major index within the band, and its offset.
    #[inline(always)]
    fn visit_band(&self, band: usize, mut visit: impl FnMut(usize, usize)) {
        let Self { ref starts, columns, step } = *self;
        let starts = &starts[band * BAND..starts.len().min((band + 1) * BAND)];
        if step == 1 {
            for (row, start) in starts.iter().enumerate() {
                (0..columns).for_each(|column| visit(row * columns + column, start + column));
            }
            return;
        }
        for first in (0..columns).step_by(8) {
            for (row, start) in starts.iter().enumerate() {
                for column in first..columns.min(first + 8) {
                    visit(row * columns + column, start + column * step);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use spinpark_pool::Serial;

    use super::*;

    #[test]
    fn every_order_of_axes_gathers_and_scatters_by_its_definition() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let dims = [rng.usize(1..4), rng.usize(1..40), rng.usize(1..20)];
            let mut order = [0, 1, 2];
            rng.shuffle(&mut order);
            let mut stored = Vec::new();
            for outer in 0..dims[order[0]] {
                for middle in 0..dims[order[1]] {
                    for inner in 0..dims[order[2]] {
                        let mut at = [0; 3];
                        [at[order[0]], at[order[1]], at[order[2]]] = [outer, middle, inner];
                        stored.push((at[0] * dims[1] + at[1]) * dims[2] + at[2]);
                    }
                }
            }
            let rows = Tensor::ordered(&dims, order.into_iter()).rows();
            let (mut logical, mut again) = (vec![0; stored.len()], vec![0; stored.len()]);
            rows.gather(&Serial, &mut logical, |offset| stored[offset]);
            assert!(logical.iter().copied().eq(0..stored.len()));
            rows.scatter(&logical, |offset, value| again[offset] = value);
            assert_eq!(again, stored);
        }
    }

    #[test]
    fn broadcast_rows_repeat_and_have_no_stride() {
        let rows = Tensor::row_major(&[1, 2, 5]).broadcast(&[3]).rows();
        assert_eq!((rows.stride(), rows.starts), (None, vec![0, 5, 0, 5, 0, 5]));
        assert_eq!(Tensor::row_major(&[3, 2, 5]).rows().stride(), Some(5));
    }
}
