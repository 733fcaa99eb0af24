//! GGUF files give what llama.cpp would read from them, or an error that says why not.

#[path = "../common/mod.rs"]
mod common;
mod damage;
mod layers;
mod metadata;
mod split;
mod writer;

use spinpark_checkpoint::{Checkpoint, Error};
use tempfile::TempDir;

use common::write_old;

/// A folder with a file or a set of them.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn open(&self, name: &str, bytes: &[u8]) -> Result<Checkpoint, Error> {
        let path = self.0.path().join(name);
        // Some file systems flush a file that is overwritten, which is slow.
        let _ = std::fs::remove_file(&path);
        write_old(&path, bytes);
        Checkpoint::open(path)
    }

    fn model(&self, file: &writer::Gguf) -> Checkpoint {
        self.open("model.gguf", &file.bytes()).unwrap()
    }
}
