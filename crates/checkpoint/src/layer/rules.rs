//! Settling what the tensors of a safetensors layer mean, or refusing them.

use spinpark_gemm::Format;

use super::bitnet::BitNet;
use super::mlx::Mlx;
use super::order::{self, Order};
use super::parts::{Encoding, Parts};
use super::stored::{CACHE_SCALES, Stored};
use crate::Error;
use crate::config::{Config, lowercase};
use crate::storage::{ElementType, Store};

/// How the names begin of tensors that change a layer's product, such as bitsandbytes'
/// `weight.absmax` and `SCB`.
const MODIFIERS: [&str; 11] = [
    "weight.",
    "weight_",
    "scale",
    "SCB",
    "qzeros",
    "g_idx",
    "input_scale",
    "global_scale",
    "pre_quant_scale",
    "lora_",
    "rms_norm.",
];

/// All that is known about a model beyond its tensors.
pub(crate) struct Rules {
    pub(crate) config: Config,
    pub(crate) assumed_order: Option<Order>,
    quant_method: Option<String>,
    mlx: Mlx,
    /// Faulty settings fail only the layers that need them.
    bitnet: Option<Result<BitNet, String>>,
}

impl Rules {
    pub(crate) fn new(config: Config, assumed_order: Option<Order>) -> Self {
        let settings = config.get("quantization_config");
        let quant_method = lowercase(&settings["quant_method"]);
        let bitnet = (quant_method.as_deref() == Some("bitnet")).then(|| BitNet::new(settings));
        Self { mlx: Mlx::new(&config), config, assumed_order, quant_method, bitnet }
    }

    pub(crate) fn recognize<'a>(&self, store: &'a Store, name: &str) -> Result<Parts<'a>, Error> {
        let stored = Stored::find(store, name)?;
        let parts = if stored.part("scales").is_some() {
            self.mlx.recognize(stored)?
        } else if let Some(ternary) = self.ternary(stored)? {
            ternary
        } else {
            self.dense(stored)?
        };
        let mut unused = stored.parts().filter(|(_, tensor)| !parts.uses(tensor));
        match unused.find(|(part, _)| self.may_change_product(part)) {
            Some((_, tensor)) => Err(tensor.error(format_args!(
                "it changes its layer in a way that is not supported{}",
                self.method_note()
            ))),
            None => parts.with_bias(stored.bias()?),
        }
    }

    fn ternary<'a>(&self, stored: Stored<'a>) -> Result<Option<Parts<'a>>, Error> {
        match &self.bitnet {
            Some(settings) => BitNet::recognize(settings.as_ref(), stored),
            None if stored.part("weight_scale").is_none() => Ok(None),
            None => Err(stored.weight.error(match &self.quant_method {
                Some(method) => format!("its quant_method is {method:?}, expected \"bitnet\""),
                None => "its weight_scale may multiply or divide, and no quantization_config says \
                         which: supply the model's config.json"
                    .into(),
            })),
        }
    }

    fn dense<'a>(&self, stored: Stored<'a>) -> Result<Parts<'a>, Error> {
        let Stored { weight, rows, columns, .. } = stored;
        let ElementType::Float(dtype) = weight.entry.dtype else {
            return Err(weight.wrong_type(format_args!(
                "F32, F16 or BF16, as it has no .scales or .weight_scale{}",
                self.method_note()
            )));
        };
        let format = Format::dense(dtype);
        let order = order::settle(&self.config, stored).or_else(|cause| {
            let cause = format!("{cause}: supply the model's config.json, or the order");
            self.assumed_order.ok_or_else(|| weight.error(cause))
        })?;
        let (n, k) = if order == Order::OutputsFirst { (rows, columns) } else { (columns, rows) };
        Ok(Parts::new(stored, format, (n, k), Encoding::Dense(order)))
    }

    fn may_change_product(&self, part: &str) -> bool {
        // A router may keep a second matrix, or a bias that only guides its choice.
        let is_harmless = part == "bias"
            || part == "weight_1"
            || part.ends_with("_bias")
            || CACHE_SCALES.contains(&part);
        // There is no telling what a quantizer's own tensors are called.
        let is_suspect = self.quant_method.is_some()
            || MODIFIERS.iter().any(|modifier| part.starts_with(modifier));
        is_suspect && !is_harmless
    }

    fn method_note(&self) -> String {
        let note = |method| format!(" (the model's quant_method is {method:?})");
        self.quant_method.as_ref().map(note).unwrap_or_default()
    }
}
