//! A model's files, seen as layers and tensors.

use std::fmt;
use std::path::Path;

use spinpark_gemm::Weights;
use spinpark_pool::Executor;

use crate::config::Config;
use crate::layer::{Parts, Rules, bias_of_non_layer, layer_names};
use crate::storage::{Buffers, Store, read_text};
use crate::{Architecture, Error, Layer, Order, Tensor, WholeLayer, safetensors};

/// A model's open files. A layer is named by its tensors' common prefix, as in
/// `model.layers.0.mlp.up_proj`.
///
/// A layer is read only if the files settle its format, scale and order of axes. Otherwise asking
/// for it is an error that says what is missing, and the other layers still load.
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
    store: Store,
    rules: Rules,
    buffers: Buffers,
}

impl Checkpoint {
    /// Opens a safetensors file or a model's folder, with the `config.json` that is there.
    /// It reads only the headers.
    ///
    /// Reading from a file that has changed since then is an error. Packed weights do not depend
    /// on the files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let store = safetensors::open(path)?;
        let config_path = if path.is_dir() {
            path.join("config.json")
        } else {
            path.with_file_name("config.json")
        };
        let config = read_text(&config_path)?.map(Config::parse).transpose();
        let config = config.map_err(|cause| Error::in_file(&config_path, cause))?;
        let rules = Rules::new(config.unwrap_or_default(), None);
        Ok(Self { store, rules, buffers: Buffers::default() })
    }

    /// Takes `json` for the model's `config.json`, in place of any that is there.
    ///
    /// ```
    /// # let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
    /// let checkpoint = spinpark_checkpoint::Checkpoint::open(file)?
    ///     .with_config(r#"{"quantization": {"bits": 4, "group_size": 64}}"#)?;
    /// assert_eq!(checkpoint.layer("model.embed_tokens")?.k, 128);
    /// # Ok::<(), spinpark_checkpoint::Error>(())
    /// ```
    pub fn with_config(self, json: &str) -> Result<Self, Error> {
        let config = Config::parse(json.into()).map_err(|cause| {
            Error::in_file(&self.store.path, format_args!("the config given for it: {cause}"))
        })?;
        Ok(Self { rules: Rules::new(config, self.rules.assumed_order), ..self })
    }

    /// Gives the order of axes of those layers whose order the files do not settle.
    #[must_use]
    pub fn with_order(mut self, order: Order) -> Self {
        self.rules.assumed_order = Some(order);
        self
    }

    /// The text of `config.json`, if there is one.
    pub fn config(&self) -> Option<&str> {
        self.rules.config.text.as_deref()
    }

    /// What the settings say about the model's structure.
    pub fn architecture(&self) -> Architecture {
        Architecture::new(&self.rules.config)
    }

    /// The names of the layers, in their tensors' order of name: matrices and stacks of them, but
    /// no convolutions. Those that cannot be packed are listed too, and give an error when asked for.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        layer_names(&self.store)
    }

    /// A layer's format and sizes, without reading its weights.
    pub fn layer(&self, name: &str) -> Result<Layer, Error> {
        Ok(self.parts(name)?.layer)
    }

    /// Reads a layer and packs it in its own format, both in parallel on `executor`. The checkpoint
    /// keeps the buffer that it read into, for the next layer.
    ///
    /// A layer that normalizes its own input is an error: see [`whole_layer`](Self::whole_layer).
    pub fn weights(&self, executor: &dyn Executor, name: &str) -> Result<Weights, Error> {
        let parts = self.parts(name)?;
        parts.expect_plain()?;
        parts.pack(executor, &self.buffers)
    }

    /// What to add to a layer's product, `[n]` or `[experts, n]`, if it has a bias. For a norm or
    /// a convolution, its bias as it is stored.
    pub fn bias(&self, name: &str) -> Result<Option<Vec<f32>>, Error> {
        match bias_of_non_layer(&self.store, name) {
            Some(bias) => bias?.map(|bias| bias.to_f32()).transpose(),
            None => self.parts(name)?.read_bias(),
        }
    }

    /// All that a layer computes: its weights, its bias, and any norm of its own.
    pub fn whole_layer(&self, executor: &dyn Executor, name: &str) -> Result<WholeLayer, Error> {
        let parts = self.parts(name)?;
        Ok(WholeLayer {
            norm: parts.read_norm()?,
            bias: parts.read_bias()?,
            weights: parts.pack(executor, &self.buffers)?,
        })
    }

    /// The names of all tensors, in order of name.
    pub fn tensors(&self) -> impl Iterator<Item = &str> {
        self.store.all().map(|tensor| tensor.name)
    }

    /// Any tensor, by its whole name.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'_>, Error> {
        self.store.require(name)
    }

    fn parts(&self, name: &str) -> Result<Parts<'_>, Error> {
        self.rules.recognize(&self.store, name)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("path", &self.store.path)
            .field("tensors", &self.tensors().count())
            .finish_non_exhaustive()
    }
}
