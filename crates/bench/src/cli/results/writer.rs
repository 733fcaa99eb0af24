//! Adding rows to a result file as they come, so that none is lost, old or new.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use same_file::Handle;

use super::columns::{CALLS, MEAN, NAME, SPEC};
use super::dialect::Dialect;
use super::header::Header;
use super::row::Row;
use super::sheet::Sheet;
use crate::cli::console::note;
use crate::cli::files;
use crate::cli::output::{self, cannot_write};
use crate::cli::ranks::Ranks;

/// The file stays as it is until the first row.
pub(in crate::cli) struct Writer {
    path: PathBuf,
    /// A regular file is locked from the moment that it exists.
    file: Option<File>,
    is_stream: bool,
    /// Whether rows go after those in the file, and not in their place.
    continues: bool,
    started: Option<Started>,
}

struct Started {
    dialect: Dialect,
    header: Header,
    /// Of the file, after our last row.
    length: u64,
}

/// What is about to be written.
struct Edit {
    dialect: Dialect,
    header: Header,
    text: Vec<u8>,
    /// Whether the text takes the place of the file's, and does not follow it.
    replaces: bool,
}

impl Writer {
    /// A writer for this rank's own file, if one is wanted.
    /// It fails now, and not after a long measurement, if the file cannot be written.
    pub(in crate::cli) fn for_rank(path: Option<&Path>, ranks: Ranks) -> Result<Option<Self>> {
        path.map(|path| Self::new(&Self::path_for_rank(path, ranks))).transpose()
    }

    /// Ranks share a stream.
    pub(in crate::cli) fn path_for_rank(path: &Path, ranks: Ranks) -> PathBuf {
        if output::names_stream(path) { path.into() } else { ranks.own_file(path) }
    }

    fn new(path: &Path) -> Result<Self> {
        output::check_writable(path)?;
        let stream = output::open_stream(path).with_context(|| cannot_write(path))?;
        let is_stream = stream.is_some();
        let file = if !is_stream && path.exists() { Some(lock(path)?) } else { stream };
        Ok(Self { path: path.into(), file, is_stream, continues: false, started: None })
    }

    /// Returns the file's rows, and will add to them.
    pub(in crate::cli) fn resume(&mut self) -> Result<Vec<Row>> {
        ensure!(!self.is_stream, "cannot resume {}, which is a stream", self.path.display());
        self.continues = true;
        let sheet = self.file.as_ref().map(|file| self.sheet(file)).transpose()?;
        Ok(sheet.flatten().map(|sheet| sheet.rows).unwrap_or_default())
    }

    /// Every row has the first one's columns. After an error, the file is as it was.
    pub(in crate::cli) fn write(&mut self, row: &Row) -> Result<()> {
        self.add(&row.columns().collect_vec(), Some(row))
    }

    /// A run without rows must not leave an earlier run's in place.
    pub(in crate::cli) fn finish(mut self) -> Result<()> {
        if self.started.is_some() { Ok(()) } else { self.add(&[NAME, MEAN, CALLS, SPEC], None) }
    }

    /// Gives the file a header that has `columns`, and `row` at its end, in one step.
    fn add(&mut self, columns: &[&'static str], row: Option<&Row>) -> Result<()> {
        // The user may have moved it, or saved it from an editor, since the last row.
        let file = self.file.take().filter(|file| self.is_stream || is_at(file, &self.path));
        let started = self.started.take().filter(|_| file.is_some());
        let file = file.map_or_else(|| lock(&self.path), Ok)?;
        let length = file.metadata()?.len();
        let mut edit = match started.filter(|started| self.is_stream || started.length == length) {
            Some(Started { dialect, header, .. }) => {
                Edit { dialect, header, text: Vec::new(), replaces: false }
            }
            None => match self.continues.then(|| self.sheet(&file)).transpose()?.flatten() {
                Some(sheet) => self.start_after(sheet, columns)?,
                None => start_afresh(columns, !self.is_stream && length > 0)?,
            },
        };
        if let Some(row) = row {
            edit.text.extend(edit.dialect.row(row, &edit.header)?.as_bytes());
        }
        let Edit { dialect, header, text, replaces } = edit;
        let write = if replaces { Self::replace } else { Self::append };
        let (file, length) =
            write(self, file, &dialect.encode(&text)).with_context(|| cannot_write(&self.path))?;
        (self.file, self.started) = (Some(file), Some(Started { dialect, header, length }));
        self.continues = true;
        Ok(())
    }

    fn start_after(&self, sheet: Sheet, columns: &[&'static str]) -> Result<Edit> {
        let mut added = columns.to_vec();
        added.retain(|column| !sheet.header.has(column));
        if let Some(fault) = &sheet.cut_short {
            note(format_args!("{}: {fault}, and is left out", self.path.display()));
        }
        let replaces = !added.is_empty() || sheet.cut_short.is_some();
        let text = replaces.then(|| sheet.widened(&added)).transpose();
        let mut text = text.with_context(|| cannot_write(&self.path))?.unwrap_or_default();
        text.extend(sheet.missing_line_end().as_bytes());
        let Sheet { dialect, mut header, .. } = sheet;
        header.extend(&added);
        Ok(Edit { dialect, header, text, replaces })
    }

    /// `None` if the file is blank.
    fn sheet(&self, mut file: &File) -> Result<Option<Sheet>> {
        file.rewind()?;
        let bytes = files::read_rest(file, &self.path)?;
        let is_blank = Dialect::decode(&bytes).1.trim_ascii().is_empty();
        let sheet = (!is_blank).then(|| Sheet::parse(&bytes)).transpose();
        sheet.with_context(|| self.path.display().to_string())
    }

    /// Keeps a copy of `old`. Returns the file that takes its place, and that file's length.
    fn replace(&self, old: File, bytes: &[u8]) -> io::Result<(File, u64)> {
        let draft = output::draft(&self.path, bytes)?;
        let new = draft.as_file().try_clone()?;
        // Before it has the name, so that no other run finds it unlocked.
        try_lock(&new)?;
        output::keep_copy(&self.path, &old)?;
        draft.commit()?;
        Ok((new, bytes.len() as u64))
    }

    /// All of `bytes` or, on a full disk, none. Also returns a regular file's new length.
    fn append(&self, mut file: File, bytes: &[u8]) -> io::Result<(File, u64)> {
        let end = (!self.is_stream).then(|| file.seek(SeekFrom::End(0))).transpose()?;
        file.write_all(bytes).inspect_err(|_| _ = end.map(|end| file.set_len(end)))?;
        Ok((file, end.unwrap_or(0) + bytes.len() as u64))
    }
}

fn start_afresh(columns: &[&'static str], replaces: bool) -> Result<Edit> {
    let dialect = Dialect::OURS;
    let text = (dialect.line(columns)? + dialect.line_end).into();
    Ok(Edit { dialect, header: Header::of(columns), text, replaces })
}

fn lock(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
    file.and_then(|file| try_lock(&file).map(|()| file)).with_context(|| cannot_write(path))
}

fn try_lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another run is writing to it")),
        // Any other error is from a file system without locks, as some clusters have.
        _ => Ok(()),
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    let handles = [file.try_clone().and_then(Handle::from_file), Handle::from_path(path)];
    matches!(handles, [Ok(ours), Ok(there)] if ours == there)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;
    use crate::cli::results::read;

    fn row(name: &str) -> Row {
        Row::default().with_text(NAME, name.trim()).with_number(MEAN, 1.5).with_text(SPEC, "s")
    }

    #[test]
    fn any_text_comes_back_from_a_file_and_is_never_a_formula() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        let rows: Vec<_> =
            mutations(&["=1+1", "'@a,\"b\"\n-c", "+é"]).take(2000).map(|name| row(&name)).collect();
        let mut writer = Writer::new(&path).unwrap();
        rows.iter().for_each(|row| writer.write(row).unwrap());
        drop(writer);
        assert_eq!(read(&path).unwrap(), rows);
        for record in csv::Reader::from_path(&path).unwrap().records() {
            assert!(!record.unwrap()[0].starts_with(['=', '+', '-', '@']));
        }
    }

    #[test]
    fn a_file_that_was_replaced_is_still_locked() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        std::fs::write(&path, "old").unwrap();
        let mut writer = Writer::new(&path).unwrap();
        writer.write(&row("a")).unwrap();
        assert!(
            format!("{:#}", lock(&path).unwrap_err()).ends_with("another run is writing to it")
        );
    }

    #[test]
    fn no_separator_or_space_uncovers_a_formula() {
        let header = Header::of(&[NAME, MEAN]);
        for (name, cell) in
            [(" =1", "' =1"), ("＝1", "'＝1"), ("a;=1", "\"a;=1\""), ("a\t=1", "\"a\t=1\"")]
        {
            let row = Row::default().with_text(NAME, name).with_text(MEAN, 2);
            let line = Dialect::OURS.row(&row, &header).unwrap();
            assert_eq!(line, format!("{cell},2\n"));
            let sheet = Sheet::parse(format!("name,met (ms),spec\n{cell},2,s").as_bytes()).unwrap();
            assert_eq!(sheet.rows[0].text(NAME), name);
        }
    }

    #[cfg(unix)]
    #[test]
    fn rows_follow_a_file_that_is_saved_or_removed_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let [path, saved] = ["out.csv", "saved"].map(|name| folder.path().join(name));
        let mut writer = Writer::new(&path).unwrap();
        let mut after_writing = |name| {
            writer.write(&row(name)).unwrap();
            std::fs::read_to_string(&path).unwrap()
        };
        after_writing("a");
        std::fs::write(&path, "spec;name;met (ms)\r\ns;a;1,5").unwrap();
        assert_eq!(after_writing("b"), "spec;name;met (ms)\r\ns;a;1,5\r\ns;b;1,50000\r\n");
        std::fs::write(&saved, "mine,name,met (ms),spec\n").unwrap();
        std::fs::rename(&saved, &path).unwrap();
        assert_eq!(after_writing("c"), "mine,name,met (ms),spec\n,c,1.50000,s\n");
        std::fs::remove_file(&path).unwrap();
        assert_eq!(after_writing("d"), "name,met (ms),spec\nd,1.50000,s\n");
    }
}
