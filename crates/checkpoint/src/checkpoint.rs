//! A model's files, seen as one set of tensors.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use spinpark_gemm::Weights;
use spinpark_pool::Executor;

use crate::config::Config;
use crate::files::{Shard, open_shards, read_text};
use crate::layer::{FOREIGN_WEIGHTS, Parts};
use crate::{Error, Layer, Tensor};

/// A memory-mapped model. A layer is named by its tensors' common prefix, as in
/// `model.layers.0.mlp.up_proj`.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
/// let checkpoint = spinpark_checkpoint::Checkpoint::open(folder)?;
/// for name in checkpoint.layers() {
///     let layer = checkpoint.layer(name)?;
///     let weights = checkpoint.weights(&spinpark_pool::Serial, name)?;
///     assert_eq!((weights.n(), weights.k()), (layer.n, layer.k));
///     assert!(checkpoint.bias(name)?.is_none_or(|bias| bias.len() == layer.experts * layer.n));
/// }
/// # Ok::<(), spinpark_checkpoint::Error>(())
/// ```
pub struct Checkpoint {
    path: PathBuf,
    shards: Vec<Shard>,
    /// Each tensor's shard.
    homes: BTreeMap<String, usize>,
    config_text: Option<String>,
    pub(crate) config: Config,
}

impl Checkpoint {
    /// Opens a safetensors file or a model's folder, with the `config.json` that is there.
    /// It reads only the headers.
    ///
    /// The files must not be changed or truncated until the checkpoint is dropped. Packed weights
    /// do not depend on them.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let shards = open_shards(path)?;
        let mut homes = BTreeMap::new();
        for (home, shard) in shards.iter().enumerate() {
            for name in shard.metadata.offset_keys() {
                if let Some(other) = homes.insert(name.clone(), home) {
                    let cause = format!("it is also in {}", shards[other].path.display());
                    return Err(Error::in_tensor(&shard.path, &name, cause));
                }
            }
        }
        let config_path = if path.is_dir() {
            path.join("config.json")
        } else {
            path.with_file_name("config.json")
        };
        let config_text = read_text(&config_path)?;
        let config = config_text.as_deref().map(Config::parse).transpose();
        let config =
            config.map_err(|cause| Error::in_file(&config_path, cause))?.unwrap_or_default();
        Ok(Self { path: path.into(), shards, homes, config_text, config })
    }

    /// The text of `config.json`, if there is one.
    pub fn config(&self) -> Option<&str> {
        self.config_text.as_deref()
    }

    /// The names of the layers, in order of name: all whose `.weight` has two or three axes.
    /// Those in a format that cannot be packed are listed too, and give an error when asked for.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        let is_matrix = |name: &&str| {
            self.tensor(name).is_ok_and(|tensor| matches!(tensor.shape().len(), 2 | 3))
        };
        self.tensors().filter(is_matrix).filter_map(|name| {
            let (layer, part) = name.rsplit_once('.')?;
            (part == "weight" || FOREIGN_WEIGHTS.contains(&part)).then_some(layer)
        })
    }

    /// A layer's format and sizes, without reading its weights.
    pub fn layer(&self, name: &str) -> Result<Layer, Error> {
        Ok(Parts::find(self, name)?.layer)
    }

    /// Packs a layer in its own format. Beyond the result, this allocates only a copy of those of
    /// the layer's tensors that are not aligned in the file.
    pub fn weights(&self, executor: &dyn Executor, name: &str) -> Result<Weights, Error> {
        Parts::find(self, name)?.pack(executor)
    }

    /// A layer's bias, `[n]` or `[experts, n]`, if it has one.
    pub fn bias(&self, name: &str) -> Result<Option<Vec<f32>>, Error> {
        let Layer { experts, n, .. } = self.layer(name)?;
        let Ok(bias) = self.tensor(&format!("{name}.bias")) else { return Ok(None) };
        match *bias.shape() {
            [len] if (1, len) == (experts, n) => {}
            [rows, len] if (rows, len) == (experts, n) => {}
            _ if experts == 1 => return Err(bias.wrong_shape(format_args!("[{n}]"))),
            _ => return Err(bias.wrong_shape(format_args!("[{experts}, {n}]"))),
        }
        bias.to_f32().map(Some)
    }

    /// The names of all tensors, in order of name.
    pub fn tensors(&self) -> impl Iterator<Item = &str> {
        self.homes.keys().map(String::as_str)
    }

    /// Any tensor, by its whole name.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'_>, Error> {
        let find = || {
            let (name, &home) = self.homes.get_key_value(name)?;
            let (shard, info) = (&self.shards[home], self.shards[home].metadata.info(name)?);
            Some(Tensor {
                name,
                file: &shard.path,
                info,
                bytes: &shard.data()[info.data_offsets.0..info.data_offsets.1],
            })
        };
        find().ok_or_else(|| Error::in_tensor(&self.path, name, "it is missing"))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("path", &self.path)
            .field("tensors", &self.homes.len())
            .finish_non_exhaustive()
    }
}
