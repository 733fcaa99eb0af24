//! How a file was saved, so that rows can be added in the same way.

use std::borrow::Cow;

use anyhow::Result;
use csv::QuoteStyle;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::cell::as_text_cell;
use super::columns;
use super::header::Header;
use super::row::Row;

#[derive(Clone, Copy)]
pub(in crate::cli) struct Dialect {
    /// Without a byte-order mark, bytes pass through as they are.
    pub(super) marked: Option<&'static Encoding>,
    pub(super) separator: u8,
    pub(super) decimal_mark: char,
    pub(super) line_end: &'static str,
}

impl Dialect {
    pub(in crate::cli) const OURS: Self =
        Self { marked: None, separator: b',', decimal_mark: '.', line_end: "\n" };

    /// Without its end.
    pub(in crate::cli) fn line(
        self,
        cells: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<String> {
        let cells = Vec::from_iter(cells);
        // A spreadsheet may part cells at any separator, and what follows one could be a formula.
        let may_part = cells.iter().flat_map(AsRef::as_ref).any(|byte| b";\t".contains(byte));
        let mut writer = csv::WriterBuilder::new()
            .delimiter(self.separator)
            .quote_style(if may_part { QuoteStyle::NonNumeric } else { QuoteStyle::Necessary })
            .from_writer(Vec::new());
        writer.write_record(cells)?;
        let mut line = String::from_utf8(writer.into_inner()?)?;
        line.pop();
        Ok(line)
    }

    /// With its end.
    pub(super) fn row(self, row: &Row, header: &Header) -> Result<String> {
        let cell = |column: &str| match row.text(column) {
            number if columns::numeric().any(|name| name == column) => {
                number.replace('.', &self.decimal_mark.to_string())
            }
            text => as_text_cell(text),
        };
        Ok(self.line(header.cells(cell))? + self.line_end)
    }

    /// A file's contents after its mark, as bytes in which ASCII is itself.
    pub(super) fn decode(bytes: &[u8]) -> (Option<&'static Encoding>, Vec<u8>) {
        match Encoding::for_bom(bytes) {
            None => (None, bytes.into()),
            Some((encoding, mark)) if encoding == UTF_8 => (Some(encoding), bytes[mark..].into()),
            Some((encoding, _)) => (Some(encoding), encoding.decode(bytes).0.into_owned().into()),
        }
    }

    pub(super) fn encode(self, text: &[u8]) -> Cow<'_, [u8]> {
        let unit = match self.marked {
            Some(encoding) if encoding == UTF_16LE => u16::to_le_bytes,
            Some(encoding) if encoding == UTF_16BE => u16::to_be_bytes,
            _ => return text.into(),
        };
        String::from_utf8_lossy(text).encode_utf16().flat_map(unit).collect()
    }

    pub(super) fn byte_order_mark(self) -> &'static [u8] {
        if self.marked.is_some() { "\u{feff}".as_bytes() } else { b"" }
    }
}
