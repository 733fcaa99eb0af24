//! Which tensors make up a layer, going by their names.

use std::collections::HashSet;

use crate::storage::Store;
use crate::{Error, Tensor};

/// What GPTQ and AWQ, compressed-tensors, HQQ, AQLM, quanto and gpt-oss have in place of `.weight`.
const FOREIGN_WEIGHTS: [&str; 6] =
    [".qweight", ".weight_packed", ".W_q", ".codes", ".weight._data", "_blocks"];

/// The last parts of llama.cpp's names for matrices that can have one row, such as a reranker's head.
const ONE_ROW_LAYERS: [&str; 8] = [
    "cls",
    "output",
    "cont_output",
    "scorer_out",
    "ffn_gate_inp_shexp",
    "attn_res_query",
    "ffn_res_query",
    "output_res_query",
];

/// They are stored with the projections of keys and values, but scale an FP8 cache, not the product.
pub(super) const CACHE_SCALES: [&str; 2] = ["k_scale", "v_scale"];

/// A layer's tensors, before anything is known of their meaning.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub(super) store: &'a Store,
    pub(super) name: &'a str,
    pub(super) weight: Tensor<'a>,
    /// The weight's sizes.
    pub(super) experts: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl<'a> Stored<'a> {
    pub(super) fn find(store: &'a Store, name: &str) -> Result<Self, Error> {
        let foreign = FOREIGN_WEIGHTS.iter().find_map(|end| store.get(&format!("{name}{end}")));
        if let Some(foreign) = foreign {
            let cause = "its quantization is not supported, expected MLX affine or BitNet";
            return Err(foreign.error(cause));
        }
        let weight = match store.get(name).filter(is_fused_experts) {
            Some(fused) => fused,
            None => store.require(&format!("{name}.weight"))?,
        };
        weight.expect_sound()?;
        if is_convolution(&weight) {
            return Err(weight.error("it is a convolution's, expected a linear layer's"));
        }
        let (experts, rows, columns) = match *weight.shape() {
            [columns] if may_be_one_row(store, name) => (1, 1, columns),
            [rows, columns] => (1, rows, columns),
            [experts, rows, columns] => (experts, rows, columns),
            _ => return Err(weight.wrong_shape("[n, k] or [experts, n, k]")),
        };
        // With a size of 0, the file's length no longer bounds the others.
        if weight.shape().contains(&0) {
            return Err(weight.wrong_shape("one without a 0"));
        }
        Ok(Self { store, name: &weight.name[..name.len()], weight, experts, rows, columns })
    }

    /// Whether the weight is named like the layer itself, with no `.weight`.
    pub(super) fn is_fused(&self) -> bool {
        self.name == self.weight.name
    }

    pub(super) fn is_stack(&self) -> bool {
        self.weight.shape().len() == 3
    }

    /// The last part of the layer's name.
    pub(super) fn leaf(&self) -> &'a str {
        leaf(self.name)
    }

    fn prefix(&self) -> String {
        format!("{}{}", self.name, if self.is_fused() { '_' } else { '.' })
    }

    pub(super) fn part(&self, part: &str) -> Option<Tensor<'a>> {
        self.store.get(&(self.prefix() + part))
    }

    pub(super) fn require(&self, part: &str) -> Result<Tensor<'a>, Error> {
        let tensor = self.store.require(&(self.prefix() + part))?;
        tensor.expect_sound().map(|()| tensor)
    }

    pub(super) fn bias(&self) -> Result<Option<Tensor<'a>>, Error> {
        bias(self.store, &(self.prefix() + "bias"))
    }

    /// The tensors under the layer's name, each with the rest of its own.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&'a str, Tensor<'a>)> {
        let start = self.name.len() + 1;
        self.store.starting_with(self.prefix()).map(move |tensor| (&tensor.name[start..], tensor))
    }
}

pub(crate) fn layer_names(store: &Store) -> impl Iterator<Item = &str> {
    let mut seen = HashSet::new();
    store
        .all()
        .filter_map(|tensor| layer_name(store, tensor))
        .filter(move |&name| seen.insert(name))
}

/// The layer that this tensor is the weight of.
fn layer_name<'a>(store: &Store, tensor: Tensor<'a>) -> Option<&'a str> {
    if is_fused_experts(&tensor) {
        return Some(tensor.name);
    }
    match tensor.name.strip_suffix(".weight") {
        Some(layer) => is_linear(store, layer, &tensor).then_some(layer),
        None if tensor.shape().len() < 2 => None,
        None => FOREIGN_WEIGHTS.iter().find_map(|end| tensor.name.strip_suffix(end)),
    }
}

/// `None` unless `name` has a `.weight` that is no linear layer's, as a norm has.
pub(crate) fn bias_of_non_layer<'a>(
    store: &'a Store,
    name: &str,
) -> Option<Result<Option<Tensor<'a>>, Error>> {
    let weight = store.get(&format!("{name}.weight"))?;
    (!is_linear(store, name, &weight)).then(|| bias(store, &format!("{name}.bias")))
}

fn bias<'a>(store: &'a Store, name: &str) -> Result<Option<Tensor<'a>>, Error> {
    if store.absent.contains(name) {
        let cause = "the index lists it, but the files that were opened lack it";
        return Err(Error::in_tensor(&store.path, name, cause));
    }
    Ok(store.get(name))
}

fn is_linear(store: &Store, layer: &str, weight: &Tensor<'_>) -> bool {
    let is_matrix = match *weight.shape() {
        [columns] => may_be_one_row(store, layer) && shows_one_row(store, layer, columns),
        [_, _] | [_, _, _] => true,
        _ => false,
    };
    is_matrix && !is_convolution(weight)
}

/// Whether a weight of one axis is taken for `[1, k]` when it is asked for as a layer.
fn may_be_one_row(store: &Store, layer: &str) -> bool {
    store.drops_unit_axes && !layer.contains("norm")
}

/// Most weights of one axis multiply element by element, so it takes a name or a bias of one
/// element to list one as a layer.
fn shows_one_row(store: &Store, layer: &str, columns: usize) -> bool {
    let bias = store.get(&format!("{layer}.bias"));
    ONE_ROW_LAYERS.contains(&leaf(layer)) || columns > 1 && bias.is_some_and(|it| it.shape() == [1])
}

fn leaf(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, leaf)| leaf)
}

/// One along a single axis has three, like a stack of experts. GGUF's depthwise ones have two.
fn is_convolution(weight: &Tensor<'_>) -> bool {
    let name = weight.name.to_lowercase();
    let is_depthwise = name.ends_with("conv.weight") || name.contains("_conv1d");
    weight.shape().len() == 3 && name.contains("conv") || name.starts_with("blk.") && is_depthwise
}

fn is_fused_experts(tensor: &Tensor<'_>) -> bool {
    let (parent, name) = tensor.name.rsplit_once('.').unwrap_or(("", tensor.name));
    let is_weight = !["scale", "bias", "zero"].iter().any(|word| name.contains(word));
    let is_expert = parent.ends_with("experts") && name != "weight" || name.ends_with("_proj");
    tensor.shape().len() == 3 && is_expert && is_weight
}
