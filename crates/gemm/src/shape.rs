//! Shapes, and checking slices against them.

use crate::error::Error;

/// A stack of `experts` matrices, each with `n` outputs and `k` inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) experts: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
}

impl Shape {
    pub(crate) fn new(n: usize, k: usize) -> Self {
        Self { experts: 1, n, k }
    }

    /// Checks that the slice `name` has `rows` rows of `columns` for each expert.
    pub(crate) fn check(
        self,
        name: &'static str,
        len: usize,
        rows: usize,
        columns: usize,
    ) -> Result<(), Error> {
        Matrix { name, rows: product(name, self.experts, rows)?, columns }.check(len, None)?;
        Ok(())
    }
}

/// What a row-major argument must hold.
pub(crate) struct Matrix {
    pub(crate) name: &'static str,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Matrix {
    /// Returns the row stride. Without a stride the length must be exact; with one, the slice may
    /// be part of a larger matrix.
    #[inline(always)]
    pub(crate) fn check(self, len: usize, stride: Option<usize>) -> Result<usize, Error> {
        let Self { name, rows, columns } = self;
        let step = stride.unwrap_or(columns);
        if step < columns {
            return Err(Error::Stride { name, actual: step, expected: columns });
        }
        let expected = if rows == 0 || columns == 0 {
            0
        } else {
            let last_row = (rows - 1).checked_mul(step);
            let Some(end) = last_row.and_then(|start| start.checked_add(columns)) else {
                return Err(Error::Overflow { name });
            };
            end
        };
        if len < expected || (len > expected && stride.is_none()) {
            return Err(Error::Length { name, actual: len, expected });
        }
        // Empty rows may lie past the slice's end, so they all start at 0.
        Ok(if expected == 0 { 0 } else { step })
    }
}

pub(crate) fn product(name: &'static str, a: usize, b: usize) -> Result<usize, Error> {
    a.checked_mul(b).ok_or(Error::Overflow { name })
}
