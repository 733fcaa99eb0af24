//! BitNet layers, as transformers' `BitLinear` and `AutoBitLinear` compute them.

use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;
use spinpark_gemm::Format;

use super::parts::{Encoding, Parts};
use super::stored::Stored;
use crate::Error;
use crate::config::lowercase;
use crate::storage::ElementType;

const DEFAULT_EPSILON: f64 = 1e-6;

/// What transformers leaves dense when there is no `modules_to_not_convert`.
const HEADS: [&str; 7] =
    ["lm_head", "embed_out", "output", "head", "score", "classifier", "qa_outputs"];

/// Only some families make these of `Linear`, and only that is converted.
const ROUTERS: [&str; 2] = ["gate", "router"];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// `x · Wᵀ / weight_scale + bias`
    BitLinear,
    /// `(x · Wᵀ + bias) · weight_scale`
    AutoOffline,
    /// The weights are any floats, which the model rounds as it runs.
    AutoOnline,
}

/// The `quantization_config` of a BitNet model.
pub(super) struct BitNet {
    class: Class,
    /// With `use_rms_norm`.
    norm_epsilon: Option<f64>,
    unconverted: Option<Patterns>,
}

impl BitNet {
    pub(super) fn new(settings: &Value) -> Result<Self, String> {
        let is_auto = is_second(settings, "linear_class", ["bitlinear", "autobitlinear"])?;
        let class =
            match (is_auto, is_second(settings, "quantization_mode", ["offline", "online"])?) {
                (false, _) => Class::BitLinear,
                (true, false) => Class::AutoOffline,
                (true, true) => Class::AutoOnline,
            };
        let epsilon = setting(settings, "rms_norm_eps")?.unwrap_or(DEFAULT_EPSILON);
        Ok(Self {
            class,
            norm_epsilon: setting(settings, "use_rms_norm")?.unwrap_or(false).then_some(epsilon),
            unconverted: setting(settings, "modules_to_not_convert")?
                .map(Patterns::new)
                .transpose()?,
        })
    }

    /// `None` for a layer that stays dense.
    pub(super) fn recognize<'a>(
        settings: Result<&Self, &String>,
        stored: Stored<'a>,
    ) -> Result<Option<Parts<'a>>, Error> {
        if stored.part("weight_scale").is_none() && (stored.is_stack() || is_table(stored.leaf())) {
            return Ok(None);
        }
        let settings = settings.map_err(|cause| stored.weight.error(cause))?;
        if !settings.converts(stored).map_err(|cause| stored.weight.error(cause))? {
            return Ok(None);
        }
        let parts = settings.ternary(stored)?;
        match settings.norm_epsilon {
            Some(epsilon) => parts.with_norm(stored.require("rms_norm.weight")?, epsilon).map(Some),
            None => Ok(Some(parts)),
        }
    }

    fn converts(&self, stored: Stored<'_>) -> Result<bool, &'static str> {
        let is_marked =
            ["weight_scale", "rms_norm.weight"].iter().any(|part| stored.part(part).is_some());
        let is_listed = self.unconverted.as_ref().is_some_and(|list| list.matches(stored.name));
        // Otherwise a converted layer looks like a dense one.
        let would_be_marked = self.class != Class::AutoOnline || self.norm_epsilon.is_some();
        match (is_marked, is_listed) {
            (true, true) => {
                Err("it is stored as a BitNet layer, but modules_to_not_convert names it")
            }
            (true, false) => Ok(true),
            (false, true) => Ok(false),
            _ if HEADS.contains(&stored.leaf()) => {
                Ok(!would_be_marked && self.unconverted.is_some())
            }
            _ if !ROUTERS.contains(&stored.leaf()) => Ok(true),
            _ if would_be_marked => Ok(false),
            _ => {
                Err("a router may be dense or ternary: name a dense one in modules_to_not_convert")
            }
        }
    }

    fn ternary<'a>(&self, stored: Stored<'a>) -> Result<Parts<'a>, Error> {
        let Stored { weight, experts, rows, columns, .. } = stored;
        let parts = |n, encoding| Ok(Parts::new(stored, Format::Ternary, (n, columns), encoding));
        if self.class == Class::AutoOnline {
            weight.float_type()?;
            return parts(rows, Encoding::Unrounded);
        }
        let scale = stored.require("weight_scale")?;
        scale.float_type()?;
        if scale.shape().iter().product::<usize>() != experts {
            return Err(scale.wrong_shape(format_args!("[{experts}]")));
        }
        let multiplies = self.class == Class::AutoOffline;
        if multiplies && weight.float_type().is_ok() {
            return parts(rows, Encoding::Signs { scale });
        }
        weight.expect_type(&ElementType::U8)?;
        parts(4 * rows, Encoding::TernaryCodes { scale, multiplies })
    }
}

fn is_table(leaf: &str) -> bool {
    let is_embedding = leaf.contains("embed") && !leaf.contains("proj") && leaf != "embed_out";
    is_embedding || ["wte", "wpe", "shared", "relative_attention_bias"].contains(&leaf)
}

fn setting<'a, T: Deserialize<'a>>(settings: &'a Value, key: &str) -> Result<Option<T>, String> {
    Option::deserialize(&settings[key]).map_err(|cause| format!("{key} in config.json: {cause}"))
}

/// The first choice is the default.
fn is_second(settings: &Value, key: &str, [first, second]: [&str; 2]) -> Result<bool, String> {
    match lowercase(&settings[key]) {
        Some(choice) if choice == first || choice == second => Ok(choice == second),
        None if settings[key].is_null() => Ok(false),
        _ => Err(format!("its {key} is {}, expected {first:?} or {second:?}", settings[key])),
    }
}

/// Each is the end of a name, or a regular expression for its start, up to or through a dot.
struct Patterns {
    ends: Vec<String>,
    starts: Regex,
}

impl Patterns {
    fn new(patterns: Vec<String>) -> Result<Self, String> {
        let starts = Regex::new(&format!("^(?:{})$", patterns.join("|")))
            .map_err(|cause| format!("modules_to_not_convert in config.json: {cause}"))?;
        Ok(Self { ends: patterns, starts })
    }

    fn matches(&self, name: &str) -> bool {
        let mut cuts =
            name.match_indices('.').flat_map(|(dot, _)| [dot, dot + 1]).chain([name.len()]);
        self.ends.iter().any(|end| name.ends_with(end))
            || cuts.any(|cut| self.starts.is_match(&name[..cut]))
    }
}
