//! Result files: CSV that begins with kbench's four columns.
//!
//! Cells are found by their column's name. Columns may be added, but never renamed or redefined.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::console::significant;
use super::files;
use super::ranks::Ranks;

pub(super) const NAME: &str = "name";
pub(super) const MEAN: &str = "met (ms)";
pub(super) const CALLS: &str = "iters";
pub(super) const SPEC: &str = "spec";
pub(super) const STATUS: &str = "status";
pub(super) const REASON: &str = "reason";
pub(super) const BEST: &str = "best (ms)";
pub(super) const MEDIAN: &str = "median (ms)";
pub(super) const SPREAD: &str = "spread (%)";
pub(super) const GFLOPS: &str = "GFLOP/s";
pub(super) const GBS: &str = "GB/s";
pub(super) const SHARE: &str = "of limit (%)";
pub(super) const PEAK: &str = "peak (GFLOP/s)";
pub(super) const BANDWIDTH: &str = "bandwidth (GB/s)";
pub(super) const THREADS: &str = "threads";
pub(super) const KERNELS: &str = "kernels";
pub(super) const CPU: &str = "cpu";
pub(super) const RANK: &str = "rank";
pub(super) const VERSION: &str = "version";
pub(super) const PERCENTILES: [(&str, f64); 6] = [
    ("p50 (us)", 50.0),
    ("p90 (us)", 90.0),
    ("p99 (us)", 99.0),
    ("p99.9 (us)", 99.9),
    ("p99.99 (us)", 99.99),
    ("max (us)", 100.0),
];

/// The numbers that are read back, and so are checked on reading.
const NUMBERS: [&str; 8] = [MEAN, MEDIAN, SPREAD, GFLOPS, GBS, SHARE, PEAK, BANDWIDTH];

/// A spreadsheet would run a cell that starts with one of these, so it is written after a `'`.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];

pub(super) fn as_text_cell(text: &str) -> String {
    format!("{}{text}", if text.starts_with(FORMULA_STARTS) { "'" } else { "" })
}

/// Each cell with its column's name, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Row(Vec<(String, String)>);

impl Row {
    pub(super) fn with_text(mut self, column: &str, text: impl Display) -> Self {
        self.0.push((column.into(), text.to_string()));
        self
    }

    pub(super) fn with_number(self, column: &str, number: impl Into<Option<f64>>) -> Self {
        let number = number.into().filter(|number| number.is_finite());
        self.with_text(column, number.map(|number| significant(number, 6)).unwrap_or_default())
    }

    /// Empty if there is no such column.
    pub(super) fn text(&self, column: &str) -> &str {
        self.0
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(column))
            .map_or("", |(_, text)| text)
    }

    pub(super) fn number(&self, column: &str) -> Option<f64> {
        self.text(column).parse().ok().filter(|number| (0.0..=1e30).contains(number))
    }

    /// The median, or in kbench's own files the mean.
    pub(super) fn seconds(&self) -> Option<f64> {
        Some(self.number(MEDIAN).or(self.number(MEAN))? / 1e3)
    }

    pub(super) fn failed(&self) -> bool {
        self.has_status("FAILED")
    }

    pub(super) fn has_status(&self, status: &str) -> bool {
        self.text(STATUS).eq_ignore_ascii_case(status)
    }

    fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(column, _)| column.as_str())
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<Row>> {
    parse(&files::read_text(path)?).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let mut records = reader
        .records()
        .filter(|record| !record.as_ref().is_ok_and(|record| record.iter().all(str::is_empty)));
    let header = records.next().context("the file is empty")??;
    for column in [NAME, MEAN, SPEC] {
        let present = header.iter().any(|name| name.eq_ignore_ascii_case(column));
        ensure!(
            present,
            "the first line has no column {column:?}, expected the comma-separated {NAME},{MEAN},{CALLS},{SPEC}"
        );
    }
    let row = |record: csv::StringRecord| {
        let line = record.position().map_or(0, csv::Position::line);
        ensure!(
            record.len() == header.len(),
            "line {line} has {} cells, expected {}",
            record.len(),
            header.len()
        );
        let row = header.iter().zip(&record).fold(Row::default(), |row, (column, cell)| {
            row.with_text(
                column,
                cell.strip_prefix('\'')
                    .filter(|rest| rest.starts_with(FORMULA_STARTS))
                    .unwrap_or(cell),
            )
        });
        for column in NUMBERS.into_iter().chain(PERCENTILES.map(|(column, _)| column)) {
            let cell = row.text(column);
            ensure!(
                cell.is_empty() || row.number(column).is_some(),
                "line {line}: {column} is {cell:?}, expected a number such as 1.25"
            );
        }
        Ok(row)
    };
    records.map(|record| row(record?)).collect()
}

pub(super) fn csv_line(cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(writer.into_inner()?)
}

/// Writes each row as it comes, in one piece. The file keeps its old contents until the first.
pub(super) struct Writer {
    path: PathBuf,
    earlier: Vec<Row>,
    started: Option<(File, Vec<String>)>,
}

impl Writer {
    /// Fails now, and not after a long measurement, if the file cannot be written.
    pub(super) fn new(path: &Path) -> Result<Self> {
        let probe = match path.parent().filter(|_| !path.exists()) {
            Some(folder) => tempfile::tempfile_in(Path::new(".").join(folder)),
            None => File::options().append(true).open(path),
        };
        probe.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.into(), earlier: Vec::new(), started: None })
    }

    /// A writer for this rank's own file, if one is wanted.
    pub(super) fn for_rank(path: Option<&Path>, ranks: Ranks) -> Result<Option<Self>> {
        path.map(|path| Self::new(&ranks.own_file(path))).transpose()
    }

    /// Keeps the file's rows, with all their columns, but not a last line that was cut short.
    pub(super) fn resume(path: &Path) -> Result<(Self, Vec<Row>)> {
        let text = if path.exists() { files::read_text(path)? } else { String::new() };
        let whole_lines = &text[..text.rfind('\n').map_or(text.len(), |end| end + 1)];
        let earlier = match text.trim() {
            "" => Vec::new(),
            _ => parse(&text)
                .or_else(|_| parse(whole_lines))
                .with_context(|| path.display().to_string())?,
        };
        Ok((Self { earlier: earlier.clone(), ..Self::new(path)? }, earlier))
    }

    /// A run without rows must not leave an earlier run's in place.
    pub(super) fn finish(self) -> Result<()> {
        if self.started.is_some() || !self.earlier.is_empty() {
            return Ok(());
        }
        files::replace(&self.path, &csv_line([NAME, MEAN, CALLS, SPEC])?)
    }

    /// Every row has the first one's columns.
    pub(super) fn write(&mut self, row: &Row) -> Result<()> {
        let line = |row: &Row, columns: &[String]| {
            csv_line(columns.iter().map(|column| as_text_cell(row.text(column))))
        };
        let unwritable = || format!("cannot write {}", self.path.display());
        if let Some((file, columns)) = &mut self.started {
            return file.write_all(&line(row, columns)?).with_context(unwritable);
        }
        let is_extra = |name: &&str| !row.columns().any(|column| column.eq_ignore_ascii_case(name));
        let extra = self.earlier.iter().take(1).flat_map(Row::columns).filter(is_extra);
        let columns: Vec<_> = row.columns().chain(extra).map(String::from).collect();
        let mut text = csv_line(&columns)?;
        for row in self.earlier.iter().chain([row]) {
            text.extend(line(row, &columns)?);
        }
        files::replace(&self.path, &text)?;
        self.started = Some((
            File::options().append(true).open(&self.path).with_context(unwritable)?,
            columns,
        ));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    #[test]
    fn any_text_comes_back_from_a_file_and_is_never_a_formula() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        let row = |name: &str| {
            Row::default().with_text(NAME, name.trim()).with_number(MEAN, 1.5).with_text(SPEC, "s")
        };
        let rows: Vec<_> =
            mutations(&["=1+1", "'@a,\"b\"\n-c", "+é"]).take(2000).map(|name| row(&name)).collect();
        let mut writer = Writer::new(&path).unwrap();
        rows.iter().for_each(|row| writer.write(row).unwrap());
        assert_eq!(read(&path).unwrap(), rows);
        for record in csv::Reader::from_path(&path).unwrap().records() {
            assert!(!record.unwrap()[0].starts_with(['=', '+', '-', '@']));
        }
    }

    #[test]
    fn fuzzed_files_are_refused_or_have_valid_numbers() {
        for text in
            mutations(&["name,met (ms),iters,spec\n\"a,b\",1.5,10,shape=1x2x3\r\n,,,\nc,,,d\n"])
        {
            for row in parse(&text).unwrap_or_default() {
                assert_eq!(row.text(MEAN).is_empty(), row.seconds().is_none(), "{text:?}");
            }
        }
    }
}
