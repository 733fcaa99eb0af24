//! Keeping text from being taken for a formula.

/// A spreadsheet would run a cell that starts with one of these, so it is written after a `'`.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];

pub(in crate::cli) fn as_text_cell(text: &str) -> String {
    format!("{}{text}", if text.starts_with(FORMULA_STARTS) { "'" } else { "" })
}

pub(super) fn from_text_cell(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(cell)
}
