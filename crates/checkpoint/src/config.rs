//! What `config.json` says about quantization.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
pub(crate) struct Config {
    /// MLX's.
    quantization: Option<Quantization>,
    /// Hugging Face's, which has another form for each method. MLX repeats its own here.
    #[serde(default)]
    quantization_config: Value,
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

impl Config {
    pub(crate) fn parse(text: &str) -> serde_json::Result<Self> {
        // Python writes these, though JSON has no such numbers. Nothing here needs their values.
        let mut config: Self =
            serde_json::from_str(&text.replace("Infinity", "0").replace("NaN", "0"))?;
        if config.quantization.is_none() && config.setting("quant_method").is_none() {
            config.quantization = Option::deserialize(&config.quantization_config)?;
        }
        Ok(config)
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.quantization_config[name].as_str().map(str::to_lowercase)
    }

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
        match self.setting("quant_method") {
            Some(method) if method != "bitnet" => {
                Err(format!("its quant_method is {method:?}, expected \"bitnet\""))
            }
            _ => Ok(self.setting("linear_class").is_some_and(|class| class == "autobitlinear")),
        }
    }

    /// Whether the model rounds this layer's floats to ternary weights as it runs.
    pub(crate) fn rounds_online(&self, layer: &str) -> bool {
        let stays_dense = layer.contains("embed") || layer.contains("lm_head");
        !stays_dense && self.setting("quantization_mode").is_some_and(|mode| mode == "online")
    }
}
