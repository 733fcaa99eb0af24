//! Where our columns are among a file's.

use std::collections::HashMap;

use super::cell::from_text_cell;
use super::columns::{self, MEAN, NAME, SPEC, VERSION};
use super::records::Record;
use super::row::Row;

pub(super) struct Header {
    /// With the user's own columns.
    pub(super) width: usize,
    /// By position.
    ours: Vec<(usize, &'static str)>,
}

/// What stays of a name in any spelling.
fn letters(name: &str) -> String {
    name.to_ascii_lowercase().replace([' ', '_'], "")
}

impl Header {
    pub(super) fn of(columns: &[&'static str]) -> Self {
        Self { width: columns.len(), ours: columns.iter().copied().enumerate().collect() }
    }

    /// Where a name comes twice, our spelling goes before another, and then the first.
    pub(super) fn parse(record: &Record) -> Self {
        let known: HashMap<_, _> = columns::all().map(|column| (letters(column), column)).collect();
        let mut best = HashMap::new();
        for (position, name) in (0..record.len()).map(|position| (position, record.text(position)))
        {
            if let Some(&column) = known.get(&letters(&name)) {
                let candidate = (name != column, position);
                best.entry(column)
                    .and_modify(|best| *best = candidate.min(*best))
                    .or_insert(candidate);
            }
        }
        let mut ours: Vec<_> =
            best.into_iter().map(|(column, (_, position))| (position, column)).collect();
        ours.sort_unstable();
        Self { width: record.len(), ours }
    }

    /// The columns that every result file has, and this lacks.
    pub(super) fn missing(&self) -> Vec<&'static str> {
        [NAME, MEAN, SPEC].into_iter().filter(|column| !self.has(column)).collect()
    }

    /// One of our names could be chance, in a title or a row.
    pub(super) fn is_plausible(&self) -> bool {
        self.ours.len() > 1
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.ours.iter().any(|&(_, ours)| ours == column)
    }

    pub(super) fn extend(&mut self, columns: &[&'static str]) {
        self.ours.extend((self.width..).zip(columns.iter().copied()));
        self.width += columns.len();
    }

    /// One for each column: `cell(name)` for ours, and nothing for the user's.
    pub(super) fn cells(&self, cell: impl Fn(&str) -> String) -> Vec<String> {
        let mut cells = vec![String::new(); self.width];
        self.ours.iter().for_each(|&(position, column)| cells[position] = cell(column));
        cells
    }

    pub(super) fn row(&self, record: &Record) -> Row {
        let cell = |position| from_text_cell(&record.text(position)).into();
        Row(self.ours.iter().map(|&(position, column)| (column, cell(position))).collect())
    }

    /// Whether `record` is this header, as it comes again where files were joined end to end.
    pub(super) fn is(&self, record: &Record) -> bool {
        self.ours
            .iter()
            .all(|&(position, column)| letters(&record.text(position)) == letters(column))
    }

    /// It may lack only cells of the user's own.
    pub(super) fn is_too_short(&self, record: &Record) -> bool {
        self.ours.last().is_some_and(|&(position, _)| record.len() <= position)
    }

    /// It may have only empty cells beyond ours and the user's.
    pub(super) fn is_too_long(&self, record: &Record) -> bool {
        (self.width..record.len()).any(|extra| !record.text(extra).is_empty())
    }

    /// Whether `row` is one of the user's own, such as a total. We give every row a spec and a
    /// version, while kbench has no version and may leave the spec empty.
    pub(super) fn is_users(&self, row: &Row) -> bool {
        self.has(VERSION) && row.text(SPEC).is_empty() && row.text(VERSION).is_empty()
    }
}
