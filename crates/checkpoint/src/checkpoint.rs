//! A model's files, seen as layers and tensors.

use std::fmt;
use std::path::Path;

use spinpark_gemm::Weights;
use spinpark_pool::Executor;

use crate::config::Config;
use crate::layer::{Ggml, Parts, Rules, bias_of_non_layer, layer_names};
use crate::storage::{Buffers, Store};
use crate::{Architecture, Error, Layer, Order, Tensor, Value, WholeLayer, gguf, safetensors};

/// A model's open files. A layer is named by its tensors' common prefix, as in
/// `model.layers.0.mlp.up_proj` or `blk.0.ffn_up`.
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
    settings: Settings,
    buffers: Buffers,
}

/// What gives the tensors their meaning.
enum Settings {
    Safetensors(Box<Rules>),
    Gguf(Ggml),
}

impl Checkpoint {
    /// Opens a GGUF file, or the first of a split set; or a safetensors file, an index of shards
    /// or a model's folder, with the `config.json` that is there. It reads only the headers.
    ///
    /// Reading from a file that has changed since then is an error. Packed weights do not depend
    /// on the files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (store, settings) = if gguf::is_meant(path) {
            let (store, metadata) = gguf::open(path)?;
            let ggml = Ggml::new(metadata, &store);
            (store, Settings::Gguf(ggml))
        } else {
            let (store, config) = safetensors::open(path)?;
            (store, Settings::Safetensors(Box::new(Rules::new(config, None))))
        };
        Ok(Self { store, settings, buffers: Buffers::default() })
    }

    /// Takes `json` for the model's `config.json`, in place of any that is there. A GGUF file
    /// takes none.
    ///
    /// ```
    /// # let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
    /// let checkpoint = spinpark_checkpoint::Checkpoint::open(file)?
    ///     .with_config(r#"{"quantization": {"bits": 4, "group_size": 64}}"#)?;
    /// assert_eq!(checkpoint.layer("model.embed_tokens")?.k, 128);
    /// # Ok::<(), spinpark_checkpoint::Error>(())
    /// ```
    pub fn with_config(mut self, json: &str) -> Result<Self, Error> {
        let Settings::Safetensors(rules) = &self.settings else {
            return Err(Error::in_file(&self.store.path, "a GGUF file has its own settings"));
        };
        let config = Config::parse(json.into()).map_err(|cause| {
            Error::in_file(&self.store.path, format_args!("the config given for it: {cause}"))
        })?;
        let names_other_file =
            config.weights_file().is_some_and(|name| Some(name) != rules.config.weights_file());
        if names_other_file && self.store.path.is_dir() {
            self.store = safetensors::open_folder(&self.store.path, &config)?;
        }
        let rules = Box::new(Rules::new(config, rules.assumed_order));
        Ok(Self { settings: Settings::Safetensors(rules), ..self })
    }

    /// Gives the order of axes of those layers whose order the files do not settle.
    #[must_use]
    pub fn with_order(mut self, order: Order) -> Self {
        if let Settings::Safetensors(rules) = &mut self.settings {
            rules.assumed_order = Some(order);
        }
        self
    }

    /// The text of `config.json`, if there is one.
    pub fn config(&self) -> Option<&str> {
        let Settings::Safetensors(rules) = &self.settings else { return None };
        rules.config.text.as_deref()
    }

    /// A GGUF file's value for `key`, such as `llama.block_count`.
    pub fn metadata(&self, key: &str) -> Option<Value<'_>> {
        self.ggml()?.metadata.get(key)
    }

    /// The keys of a GGUF file's metadata, in order of name.
    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        self.ggml().into_iter().flat_map(|ggml| ggml.metadata.keys())
    }

    /// What the settings say about the model's structure.
    pub fn architecture(&self) -> Architecture {
        match &self.settings {
            Settings::Safetensors(rules) => Architecture::from_config(&rules.config),
            Settings::Gguf(ggml) => Architecture::from_gguf(&ggml.metadata, &self.store),
        }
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
    /// A layer with its own norm or a separate scale is an error: see
    /// [`whole_layer`](Self::whole_layer).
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

    /// All that a layer computes: its weights, its bias, and any norm or scale of its own.
    pub fn whole_layer(&self, executor: &dyn Executor, name: &str) -> Result<WholeLayer, Error> {
        let parts = self.parts(name)?;
        Ok(WholeLayer {
            norm: parts.read_norm()?,
            scale: parts.read_scale()?,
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
        match &self.settings {
            Settings::Safetensors(rules) => rules.recognize(&self.store, name),
            Settings::Gguf(ggml) => ggml.recognize(&self.store, name),
        }
    }

    fn ggml(&self) -> Option<&Ggml> {
        if let Settings::Gguf(ggml) = &self.settings { Some(ggml) } else { None }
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
