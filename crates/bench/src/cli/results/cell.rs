//! Keeping text from being taken for a formula.

/// A spreadsheet would run a cell that starts with one of these, so it is written after a `'`.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r', '\''];

/// Some spreadsheets trim a cell first.
fn needs_mark(text: &str) -> bool {
    text.starts_with(FORMULA_STARTS) || text.trim_start().starts_with(FORMULA_STARTS)
}

pub(in crate::cli) fn as_text_cell(text: &str) -> String {
    format!("{}{text}", if needs_mark(text) { "'" } else { "" })
}

pub(super) fn from_text_cell(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| needs_mark(rest)).unwrap_or(cell)
}
