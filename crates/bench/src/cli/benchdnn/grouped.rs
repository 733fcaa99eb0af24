//! `--grouped`: runs of the source's rows, each of which has its own matrix of a stack.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::case::Shape;
use super::values;

/// The rows in each group, from `0:groups:rows+rows+…`, and perhaps a hint of the largest.
pub(super) fn rows_by_group(text: &str, shape: &Shape) -> Result<Vec<usize>> {
    let (axis, groups, rows) =
        text.split(':').next_tuple().context("--grouped is not supported in this form")?;
    ensure!(axis == "0", "--grouped is supported only along M");
    let rows: Vec<_> = rows.split('+').map(values::whole).try_collect().context("--grouped")?;
    ensure!(
        shape.is_grouped() && [values::whole(groups)?, rows.len()] == [shape.weights[0]; 2],
        "--grouped needs a shape MxK:GxKxN, and G groups"
    );
    let (total, m) = (rows.iter().copied().fold(0, usize::saturating_add), shape.x[0]);
    ensure!(total == m, "the groups have {total} rows, and the source {m}");
    Ok(rows)
}

/// Each row's group.
pub(super) fn ids(rows_by_group: &[usize]) -> Vec<u32> {
    (0..).zip(rows_by_group).flat_map(|(id, &rows)| std::iter::repeat_n(id, rows)).collect()
}
