//! What `config.json` says about quantization.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
pub(crate) struct Config {
    /// MLX's.
    quantization: Option<Quantization>,
    /// Hugging Face's.
    quantization_config: Option<BitNet>,
}

#[derive(Deserialize)]
struct Quantization {
    #[serde(flatten)]
    common: Scheme,
    /// By layer: a scheme, or just whether it is quantized.
    #[serde(flatten)]
    overrides: HashMap<String, Value>,
}

#[derive(Clone, Default, Deserialize)]
struct Scheme {
    bits: Option<u32>,
    group_size: Option<usize>,
    mode: Option<String>,
}

#[derive(Deserialize)]
struct BitNet {
    quant_method: Option<String>,
    linear_class: Option<String>,
}

impl Config {
    /// A quantized layer's bits and group size.
    pub(crate) fn affine(&self, layer: &str) -> Result<(u32, usize), String> {
        let common = self
            .quantization
            .as_ref()
            .map(|quantization| quantization.common.clone())
            .unwrap_or_default();
        let own =
            self.quantization.as_ref().and_then(|quantization| quantization.overrides.get(layer));
        let own = match own.filter(|own| !own.is_boolean()) {
            Some(own) => Scheme::deserialize(own)
                .map_err(|cause| format!("its entry in config.json: {cause}"))?,
            None => common.clone(),
        };
        // As in MLX, an override without a mode is affine, whatever the common one is.
        if let Some(mode) = own.mode.filter(|mode| !mode.eq_ignore_ascii_case("affine")) {
            return Err(format!("its quantization mode is {mode:?}, expected \"affine\""));
        }
        match (
            own.bits.or(common.bits).unwrap_or(4),
            own.group_size.or(common.group_size).unwrap_or(64),
        ) {
            scheme @ (2..=6 | 8, 32 | 64 | 128) => Ok(scheme),
            (bits, group) => Err(format!(
                "it has {bits} bits in groups of {group}, expected 2 to 6 or 8, in groups of 32, 64 or 128"
            )),
        }
    }

    /// Whether a ternary layer's `weight_scale` multiplies, and does not divide.
    pub(crate) fn ternary_multiplies(&self) -> Result<bool, String> {
        let Some(BitNet { quant_method, linear_class }) = &self.quantization_config else {
            return Ok(false);
        };
        match quant_method {
            Some(method) if !method.eq_ignore_ascii_case("bitnet") => {
                Err(format!("its quant_method is {method:?}, expected \"bitnet\""))
            }
            _ => Ok(linear_class
                .as_ref()
                .is_some_and(|class| class.eq_ignore_ascii_case("autobitlinear"))),
        }
    }
}
