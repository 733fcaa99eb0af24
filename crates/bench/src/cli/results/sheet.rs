//! Reading a result file, with all that it takes to add to it and leave the user's bytes alone.

use anyhow::{Result, bail, ensure};

use super::columns::{CALLS, MEAN, NAME, SPEC};
use super::dialect::Dialect;
use super::header::Header;
use super::numbers;
use super::records::{Record, is_line_break, records};
use super::row::Row;
use crate::cli::files::MAX_MIB;

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The header may follow a title, but not more lines than this.
const MAX_TITLE_LINES: usize = 20;

pub(super) struct Sheet {
    pub(super) dialect: Dialect,
    pub(super) header: Header,
    pub(super) rows: Vec<Row>,
    /// The lines of rows that are no results.
    pub(super) users_rows: Vec<u64>,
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

/// The separator is the one that makes a header of one of the first lines.
fn find_header(text: &[u8]) -> Result<(u8, Header, Record)> {
    let starts = SEPARATORS.into_iter().flat_map(|separator| {
        let start = records(text, separator).take(MAX_TITLE_LINES + 1);
        start.map(move |record| (separator, Header::parse(&record), record))
    });
    let mut incomplete = None;
    for (separator, header, record) in starts.filter(|(_, header, _)| header.is_plausible()) {
        let missing = header.missing().join(" or ");
        if missing.is_empty() {
            return Ok((separator, header, record));
        }
        incomplete.get_or_insert((record.line, missing));
    }
    match incomplete {
        Some((line, missing)) => bail!("the header in line {line} has no {missing} column"),
        None => bail!("there is no header, expected the columns {NAME},{MEAN},{CALLS},{SPEC}"),
    }
}

fn fault(record: &Record, header: &Header) -> Option<String> {
    let (line, cells) = (record.line, record.len());
    if record.quote_is_open {
        return Some(format!("line {line} has a quote that is never closed"));
    }
    let misfits = header.is_too_short(record) || header.is_too_long(record);
    misfits.then(|| format!("line {line} has {cells} cells, expected {}", header.width))
}

impl Sheet {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let (marked, mut text) = Dialect::decode(bytes);
        ensure!(!text.trim_ascii().is_empty(), "the file is empty");
        let (separator, header, names) = find_header(&text)?;
        let line_end = ["\r\n", "\r"]
            .into_iter()
            .find(|end| text[names.bytes.end..].starts_with(end.as_bytes()));

        let (mut rows, mut users_rows, mut lines, mut cut) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for record in records(&text, separator) {
            let (line, row) = (record.line, header.row(&record));
            if line < names.line {
                let is_result = !header.is_too_short(&record) && row.seconds().is_some();
                ensure!(!is_result, "line {line} is a result, but comes before the header");
                continue;
            }
            if let Some(fault) = fault(&record, &header) {
                let is_unended = !text[record.bytes.start..].iter().copied().any(is_line_break);
                ensure!(is_unended && line > names.line && !header.is_too_long(&record), fault);
                cut = Some((record.bytes.start, fault));
                break;
            }
            let is_header = header.is(&record);
            lines.push(Line { end: record.bytes.end, cells: record.len(), is_header });
            if header.is_users(&row) {
                users_rows.push(line);
            } else if !is_header {
                rows.push((line, row));
            }
        }

        let decimal_mark = numbers::decimal_mark(&rows)?;
        let rows =
            rows.into_iter().map(|(_, row)| numbers::made_plain(row, decimal_mark)).collect();
        let (end, cut_short) = cut.unzip();
        text.truncate(end.unwrap_or(text.len()));
        let dialect =
            Dialect { marked, separator, decimal_mark, line_end: line_end.unwrap_or("\n") };
        Ok(Self { dialect, header, rows, users_rows, cut_short, text, lines })
    }

    /// A last line that was cut short is an error.
    pub(super) fn whole(self) -> Result<Self> {
        match self.cut_short {
            Some(fault) => bail!(fault),
            None => Ok(self),
        }
    }

    /// What must follow the text before another row can.
    pub(super) fn missing_line_end(&self) -> &'static str {
        if self.text.last().copied().is_some_and(is_line_break) {
            ""
        } else {
            self.dialect.line_end
        }
    }

    /// The text, with `added` columns at the end of its lines.
    pub(super) fn widened(&self, added: &[&str]) -> Result<Vec<u8>> {
        let (mut text, mut copied) = (self.dialect.byte_order_mark().to_vec(), 0);
        for line in self.lines.iter().filter(|_| !added.is_empty()) {
            text.extend(&self.text[copied..line.end]);
            copied = line.end;
            for position in line.cells..self.header.width + added.len() {
                text.push(self.dialect.separator);
                if line.is_header && position >= self.header.width {
                    text.extend(added[position - self.header.width].as_bytes());
                }
            }
            ensure!(
                text.len() as u64 <= MAX_MIB << 20,
                "with every cell, it would be over the limit of {MAX_MIB} MiB"
            );
        }
        text.extend(&self.text[copied..]);
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;
    use crate::cli::results::columns::CPU;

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
            let wider = Sheet::parse(&sheet.widened(&[CPU]).unwrap())
                .and_then(Sheet::whole)
                .map(|sheet| sheet.rows);
            let expected = sheet.rows.into_iter().map(|row| row.with_text(CPU, ""));
            assert_eq!(wider.ok(), Some(expected.collect()), "{text:?}");
        }
    }
}
