//! A GGUF file's layers, as llama.cpp computes them.

use std::collections::HashSet;

use spinpark_gemm::{BlockType, Format};

use super::description::Scale;
use super::order::Order;
use super::parts::{Encoding, Parts};
use super::stored::{CACHE_SCALES, Stored};
use crate::gguf::Metadata;
use crate::storage::{ElementType, Store};
use crate::{Error, Tensor};

const HEAD: &str = "output";
const TOKEN_TABLE: &str = "token_embd";

/// Lists of weights that have a rotation folded in, which the model must undo as it runs.
const ROTATED: [&str; 2] = ["prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names"];

/// ComfyUI's converter reshapes tensors to suit the blocks, and notes it under this prefix.
const RESHAPED: &str = "comfy.gguf.orig_shape.";

pub(crate) struct Ggml {
    pub(crate) metadata: Metadata,
    rotated: HashSet<String>,
}

impl Ggml {
    pub(crate) fn new(metadata: Metadata, store: &Store) -> Self {
        let listed = ROTATED.iter().filter_map(|key| metadata.get(key)?.as_array()).flatten();
        let rotated = listed.filter_map(|name| Some(store.get(name.as_str()?)?.name.into()));
        Self { rotated: rotated.collect(), metadata }
    }

    pub(crate) fn recognize<'a>(&self, store: &'a Store, name: &str) -> Result<Parts<'a>, Error> {
        let is_tied = name == HEAD && ties_head(store);
        let stored = Stored::find(store, if is_tied { TOKEN_TABLE } else { name })?;
        self.expect_as_stored(stored.weight)?;
        let parts = with_scale(stored, weights(stored)?)?;
        // `input_scale` is for rounding activations to 4 bits, which llama.cpp does not apply either.
        let is_known = |part| {
            ["weight", "bias", "scale", "input_scale"].contains(&part)
                || CACHE_SCALES.contains(&part)
        };
        // A longer name is another layer's, as `cls.output.weight` is beside `cls.weight`.
        let is_own = |part: &str| !part.contains('.') || part.starts_with("weight.");
        if let Some((_, other)) = stored.parts().find(|&(part, _)| is_own(part) && !is_known(part))
        {
            return Err(other.error("it changes its layer in a way that is not supported"));
        }
        parts.with_bias(store.get(&format!("{name}.bias")))
    }

    fn expect_as_stored(&self, weight: Tensor<'_>) -> Result<(), Error> {
        let change = if self.rotated.contains(weight.name) {
            "a Hadamard transform is folded into it"
        } else if self.metadata.get(&format!("{RESHAPED}{}", weight.name)).is_some() {
            "it stands for a tensor of another shape"
        } else {
            return Ok(());
        };
        Err(weight.error(format_args!("{change}, which is not supported")))
    }
}

/// Whether the tokens' embedding stands in for a head that has no weights of its own.
pub(crate) fn ties_head(store: &Store) -> bool {
    let mut own = store.starting_with(format!("{HEAD}."));
    store.get(&format!("{TOKEN_TABLE}.weight")).is_some()
        && own.all(|tensor| tensor.name.ends_with(".bias"))
}

/// Converters turn every matrix to `[n, k]`.
fn weights(stored: Stored<'_>) -> Result<Parts<'_>, Error> {
    let dense = Encoding::Dense(Order::OutputsFirst);
    let dtype = &stored.weight.entry.dtype;
    let known = match *dtype {
        ElementType::Float(dtype) => Some((Format::dense(dtype), dense)),
        ElementType::Ggml { id, .. } => {
            BlockType::from_id(id).map(|kind| (Format::Blocks(kind), Encoding::Blocks(kind)))
        }
        _ => None,
    };
    let (format, encoding) = known.ok_or_else(|| {
        stored.weight.error(format_args!("its type is {dtype}, which is not supported"))
    })?;
    Ok(Parts::new(stored, format, (stored.rows, stored.columns), encoding))
}

fn with_scale<'a>(stored: Stored<'a>, parts: Parts<'a>) -> Result<Parts<'a>, Error> {
    match stored.part("scale") {
        None => Ok(parts),
        Some(scale) if stored.leaf().ends_with("_embd") => {
            Err(scale.error("it scales a table, which is not supported"))
        }
        // Gemma 4's router.
        Some(scale) if stored.leaf() == "ffn_gate_inp" && scale.shape() == [stored.columns] => {
            Ok(parts.with_scale(scale, Scale::ByInput))
        }
        Some(scale) => {
            // To ggml, a tensor without axes is one of `[1]`.
            if stored.experts > 1 || !scale.shape().is_empty() {
                scale.expect_shape(&[stored.experts])?;
            }
            Ok(parts.with_scale(scale, Scale::ByExpert))
        }
    }
}
