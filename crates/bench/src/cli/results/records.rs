//! The CSV records of a text, each with its place in it.

use std::io::Read;
use std::ops::Range;

use csv::ByteRecord;

/// Read after the text. It is a line of its own unless a quote is still open.
const SENTINEL: &[u8] = b"\n\0";

pub(super) struct Record {
    cells: ByteRecord,
    /// On which it starts, as an editor counts.
    pub(super) line: u64,
    /// Without line breaks at either end.
    pub(super) bytes: Range<usize>,
    pub(super) quote_is_open: bool,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    /// Empty past the last cell. Files that were joined end to end have byte-order marks within.
    pub(super) fn text(&self, position: usize) -> String {
        let cell = String::from_utf8_lossy(self.cells.get(position).unwrap_or_default());
        cell.trim_start_matches('\u{feff}').trim().into()
    }
}

pub(super) fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Those that are not blank.
pub(super) fn records(text: &[u8], separator: u8) -> impl Iterator<Item = Record> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.chain(SENTINEL));
    let ends_line = |&at: &usize| is_line_break(text[at]) && !text[at..].starts_with(b"\r\n");
    let (mut line, mut counted) = (1, 0);
    let records = std::iter::from_fn(move || {
        let (mut cells, start) = (ByteRecord::new(), reader.position().byte() as usize);
        reader.read_byte_record(&mut cells).expect("any bytes are CSV").then_some(())?;
        let end = reader.position().byte() as usize;
        let mut content = (start..end.min(text.len())).filter(|&at| !is_line_break(text[at]));
        let first = content.next()?;
        let bytes = first..content.next_back().unwrap_or(first) + 1;
        line += (counted..first).filter(ends_line).count() as u64;
        counted = first;
        Some(Record { cells, line, bytes, quote_is_open: end == text.len() + SENTINEL.len() })
    });
    records.filter(|record| record.cells.iter().any(|cell| !cell.trim_ascii().is_empty()))
}
