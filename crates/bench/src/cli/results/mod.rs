//! Result files: CSV that begins with kbench's four columns.

mod cell;
pub(super) mod columns;
mod dialect;
mod numbers;
mod row;
mod sheet;
mod writer;

use std::path::Path;

use anyhow::{Context, Result};

use super::files;
pub(super) use cell::as_text_cell;
pub(super) use dialect::Dialect;
pub(super) use row::Row;
use sheet::Sheet;
pub(super) use writer::Writer;

pub(super) fn read(path: &Path) -> Result<Vec<Row>> {
    let sheet = Sheet::parse(&files::read(path)?).and_then(Sheet::into_rows);
    sheet.with_context(|| path.display().to_string())
}
