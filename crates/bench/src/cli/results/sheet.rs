//! Reading a result file, with all that it takes to add to it and leave the user's bytes alone.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;
use itertools::Itertools;

use super::cell::from_text_cell;
use super::columns::{self, CALLS, MEAN, NAME, SPEC};
use super::dialect::Dialect;
use super::numbers;
use super::row::Row;

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The header may follow a title, but not more lines than this.
const MAX_TITLE_LINES: usize = 20;

/// Read after the text. It is a line of its own unless a quote is still open.
const SENTINEL: &[u8] = b"\n\0";

pub(super) struct Sheet {
    pub(super) dialect: Dialect,
    /// Each column that is ours.
    pub(super) header: Vec<Option<&'static str>>,
    pub(super) rows: Vec<Row>,
    /// What is wrong with a last line that was cut short, which is in none of the other fields.
    pub(super) cut_short: Option<String>,
    text: Vec<u8>,
    lines: Vec<Line>,
}

/// The header or a row, within the text.
struct Line {
    /// Before the line break.
    end: usize,
    cells: usize,
    is_header: bool,
}

/// The cells of a line that is not blank.
struct Record {
    cells: ByteRecord,
    /// Without line breaks at either end.
    bytes: Range<usize>,
    quote_is_open: bool,
}

impl Record {
    fn text(&self, position: usize) -> String {
        String::from_utf8_lossy(self.cells.get(position).unwrap_or_default()).trim().into()
    }

    /// Where a name comes twice, our spelling goes before another, and then the first.
    fn as_header(&self) -> Vec<Option<&'static str>> {
        let mut header = vec![None; self.cells.len()];
        let names = (0..header.len()).map(|position| self.text(position)).collect_vec();
        let letters = |name: &str| name.to_ascii_lowercase().replace([' ', '_'], "");
        let loose_names = names.iter().map(|name| letters(name)).collect_vec();
        for column in columns::all() {
            let (exact, loose) = (names.iter().position(|name| name == column), letters(column));
            if let Some(position) = exact.or(loose_names.iter().position(|name| *name == loose)) {
                header[position] = Some(column);
            }
        }
        header
    }

    fn is_header(&self) -> bool {
        let header = self.as_header();
        [NAME, MEAN, SPEC].into_iter().all(|column| header.contains(&Some(column)))
    }

    /// A line may lack cells of the user's own at its end, and have empty ones beyond.
    fn fault(&self, needed: usize, header: usize) -> Option<String> {
        let cells = self.cells.len();
        if self.quote_is_open {
            return Some("has a quote that is never closed".into());
        }
        let fits = cells >= needed && (header..cells).all(|extra| self.text(extra).is_empty());
        (!fits).then(|| format!("has {cells} cells, expected {header}"))
    }
}

fn records(text: &[u8], separator: u8) -> impl Iterator<Item = Record> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.chain(SENTINEL));
    let records = std::iter::from_fn(move || {
        let (mut cells, start) = (ByteRecord::new(), reader.position().byte() as usize);
        reader.read_byte_record(&mut cells).expect("any bytes are CSV").then_some(())?;
        let end = reader.position().byte() as usize;
        let is_content = |&at: &usize| !b"\r\n".contains(&text[at]);
        let mut content = (start..end.min(text.len())).filter(is_content);
        let first = content.next()?;
        let bytes = first..content.next_back().unwrap_or(first) + 1;
        Some(Record { cells, bytes, quote_is_open: end == text.len() + SENTINEL.len() })
    });
    records.filter(|record| record.cells.iter().any(|cell| !cell.trim_ascii().is_empty()))
}

/// Counts lines as an editor does, whichever way they end. Offsets must come in order.
fn line_counter(text: &[u8], line_end: &str) -> impl FnMut(usize) -> u64 {
    let (last_byte, mut counted, mut line) = (line_end.as_bytes()[line_end.len() - 1], 0, 1);
    move |offset| {
        line += text[counted..offset].iter().filter(|&&byte| byte == last_byte).count() as u64;
        counted = offset;
        line
    }
}

impl Sheet {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let (marked, mut text) = Dialect::decode(bytes);
        ensure!(!text.trim_ascii().is_empty(), "the file is empty");
        let header_with = |separator| {
            let mut start = records(&text, separator).take(MAX_TITLE_LINES + 1);
            Some((separator, start.find(Record::is_header)?))
        };
        let (separator, names) =
            SEPARATORS.into_iter().find_map(header_with).with_context(|| {
                format!("there is no header, expected the columns {NAME},{MEAN},{CALLS},{SPEC}")
            })?;
        let after_header = &text[names.bytes.end..];
        let line_end =
            ["\r\n", "\r"].into_iter().find(|end| after_header.starts_with(end.as_bytes()));
        let (header, line_end) = (names.as_header(), line_end.unwrap_or("\n"));
        let ours =
            (0..).zip(&header).filter_map(|(at, column)| Some((at, (*column)?))).collect_vec();
        let needed = ours.last().map_or(0, |(position, _)| position + 1);

        let (mut rows, mut lines, mut cut) = (Vec::new(), Vec::new(), None);
        let mut line_at = line_counter(&text, line_end);
        for record in records(&text, separator) {
            let line = line_at(record.bytes.start);
            if record.bytes.start < names.bytes.start {
                let is_result = record.cells.len() >= needed
                    && ours.iter().any(|&(at, column)| {
                        column == MEAN && record.text(at).parse::<f64>().is_ok()
                    });
                ensure!(!is_result, "line {line} is a result, but comes before the header");
                continue;
            }
            if let Some(fault) = record.fault(needed, header.len()) {
                let fault = format!("line {line} {fault}");
                let is_unended =
                    !text[record.bytes.start..].iter().any(|byte| b"\r\n".contains(byte));
                if !is_unended || lines.is_empty() {
                    bail!(fault);
                }
                cut = Some((record.bytes.start, fault));
                break;
            }
            // Files that were joined end to end have it again.
            let is_header = ours
                .iter()
                .all(|&(at, _)| record.text(at).trim_start_matches('\u{feff}') == names.text(at));
            lines.push(Line { end: record.bytes.end, cells: record.cells.len(), is_header });
            if !is_header {
                let cells = ours
                    .iter()
                    .map(|&(at, column)| (column, from_text_cell(&record.text(at)).into()));
                rows.push((line, Row(cells.collect())));
            }
        }
        drop(line_at);

        let decimal_mark = numbers::decimal_mark(&rows)?;
        rows.iter_mut().for_each(|(_, row)| numbers::make_plain(row, decimal_mark));
        let (end, cut_short) = cut.unzip();
        text.truncate(end.unwrap_or(text.len()));
        let dialect = Dialect { marked, separator, decimal_mark, line_end };
        let rows = rows.into_iter().map(|(_, row)| row).collect();
        Ok(Self { dialect, header, rows, cut_short, text, lines })
    }

    /// All of them: a last line that was cut short is an error.
    pub(super) fn into_rows(self) -> Result<Vec<Row>> {
        self.cut_short.map_or(Ok(self.rows), |fault| bail!(fault))
    }

    /// What must follow the text before another row can.
    pub(super) fn missing_line_end(&self) -> &'static str {
        if matches!(self.text.last(), Some(b'\n' | b'\r')) { "" } else { self.dialect.line_end }
    }

    /// The text, with `added` columns at the end of its lines.
    pub(super) fn widened(&self, added: &[&str]) -> Vec<u8> {
        let (mut text, mut copied) = (self.dialect.byte_order_mark().to_vec(), 0);
        for line in self.lines.iter().filter(|_| !added.is_empty()) {
            text.extend(&self.text[copied..line.end]);
            copied = line.end;
            let missing = (self.header.len() + added.len()).saturating_sub(line.cells);
            for position in (0..missing).rev() {
                text.push(self.dialect.separator);
                let name = added.iter().rev().nth(position).filter(|_| line.is_header);
                text.extend(name.map_or("", |name| name).as_bytes());
            }
        }
        text.extend(&self.text[copied..]);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    #[test]
    fn a_fuzzed_file_is_refused_or_keeps_its_rows_when_it_is_widened() {
        let seeds = [
            "name,met (ms),iters,spec\n\"a,b\",1.5,10,shape=1x2x3\r\n,,,\nc,,,d\n",
            "\u{feff}sep=;\r\nmine;Name;met (ms);spec;;mine\r\n\"x\ny\";a;1,5;s\r\n;b;1.000,25;t;;;",
        ];
        for text in mutations(&seeds) {
            let Ok(sheet) = Sheet::parse(text.as_bytes()) else { continue };
            for row in &sheet.rows {
                assert_eq!(row.text(MEAN).is_empty(), row.seconds().is_none(), "{text:?}");
            }
            let wider = Sheet::parse(&sheet.widened(&[columns::CPU])).and_then(Sheet::into_rows);
            let expected = sheet.rows.into_iter().map(|row| row.with_text(columns::CPU, ""));
            assert_eq!(wider.ok(), Some(expected.collect()), "{text:?}");
        }
    }
}
