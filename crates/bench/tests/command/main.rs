//! The `spinpark` binary, run as a user runs it.

mod attention;
mod bench;
mod benchdnn;
mod manual;
mod memory;
mod model;
mod outputs;
mod ranks;
mod results;
mod resume;
mod sweep;

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const SPINPARK: &str = env!("CARGO_BIN_EXE_spinpark");

/// A working directory.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn column(&self, name: &str, column: &str) -> Vec<String> {
        let mut reader = csv::Reader::from_path(self.path(name)).unwrap();
        let index = reader.headers().unwrap().iter().position(|name| name == column).unwrap();
        reader.records().map(|record| record.unwrap()[index].into()).collect()
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }

    /// Returns stdout.
    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        exits(&mut self.command(SPINPARK, arguments), 0).0
    }

    #[track_caller]
    fn refuses(&self, arguments: &str, cause: &str) {
        let error = exits(&mut self.command(SPINPARK, arguments), 2).1;
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}

/// Returns stdout and stderr.
#[track_caller]
fn exits(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    let [out, error] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{out}\n{error}");
    (out, error)
}

/// As Windows programs save text: with CRLF and blank lines, after either byte-order mark.
fn windows_forms(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into()]
}
