//! Each layer gives the weights that its own loader would, or an error that says why not.

mod bitnet;
#[path = "../common/mod.rs"]
mod common;
mod dense;
mod files;
mod folders;
mod mlx;

use serde_json::Value;
use spinpark_checkpoint::{Checkpoint, Error};
use spinpark_pool::Serial;
use tempfile::TempDir;

use common::{assert_error, row};

/// A checkpoint in the making.
#[derive(Clone, Default)]
struct Model(Vec<(String, &'static str, Vec<usize>, Vec<u8>)>);

/// A checkpoint with the folder that it lives in.
struct Opened {
    checkpoint: Checkpoint,
    _folder: TempDir,
}

impl Model {
    fn with(mut self, name: &str, dtype: &'static str, shape: &[usize], bytes: &[u8]) -> Self {
        self.0.retain(|tensor| tensor.0 != name);
        self.0.push((name.into(), dtype, shape.into(), bytes.into()));
        self
    }

    fn floats(self, name: &str, shape: &[usize], values: &[f32]) -> Self {
        self.with(name, "F32", shape, bytemuck::cast_slice(values))
    }

    /// With the elements 1, 2, 3 and so on.
    fn counting(self, name: &str, shape: &[usize]) -> Self {
        let values = (1..=shape.iter().product()).map(|value: usize| value as f32);
        self.floats(name, shape, &Vec::from_iter(values))
    }

    /// A null `config` writes no `config.json`.
    fn open(&self, config: &Value) -> Opened {
        let folder = tempfile::tempdir().unwrap();
        let tensors =
            self.0.iter().map(|(name, dtype, shape, bytes)| (&**name, *dtype, &**shape, &**bytes));
        common::write(&folder.path().join("model.safetensors"), 0, &Vec::from_iter(tensors));
        if !config.is_null() {
            std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        }
        Opened { checkpoint: Checkpoint::open(&folder).unwrap(), _folder: folder }
    }

    fn first_row(&self, config: &Value, layer: &str) -> Result<Vec<f32>, Error> {
        Ok(row(&self.open(config).checkpoint.weights(&Serial, layer)?, 0))
    }
}
