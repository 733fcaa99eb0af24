//! Result files: CSV that begins with kbench's four columns.

mod cell;
pub(super) mod columns;
mod dialect;
mod header;
mod numbers;
mod records;
mod row;
mod sheet;
mod writer;

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::console::note;
use super::files;
pub(super) use cell::as_text_cell;
pub(super) use dialect::Dialect;
pub(super) use row::Row;
use sheet::Sheet;
pub(super) use writer::Writer;

pub(super) fn read(path: &Path) -> Result<Vec<Row>> {
    let sheet = Sheet::parse(&files::read(path)?).and_then(Sheet::whole);
    let Sheet { rows, users_rows, .. } = sheet.with_context(|| path.display().to_string())?;
    if !users_rows.is_empty() {
        let lines = users_rows.iter().join(", ");
        note(format_args!(
            "{}: left out as no result, for want of a spec: line {lines}",
            path.display()
        ));
    }
    Ok(rows)
}
