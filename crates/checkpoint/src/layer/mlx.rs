//! MLX's group-affine layers. Their shapes fix only `bits · group`, so the settings must do the rest.

use std::collections::HashMap;
use std::fmt;

use serde_json::Value;
use spinpark_gemm::Format;

use super::parts::{Encoding, Parts};
use super::stored::Stored;
use crate::Error;
use crate::config::{Config, count, lowercase};
use crate::storage::{ElementType, Store};

/// Some files have 1 bit. We cannot pack those, and must not take them for others.
const BITS: [usize; 7] = [1, 2, 3, 4, 5, 6, 8];
const GROUPS: [usize; 3] = [32, 64, 128];

/// What a layer's own entry leaves out is this, whatever the common settings are.
const DEFAULT: Scheme = Scheme { bits: 4, group: 64 };

/// What loaders put before a language model's names, longest first.
const WRAPPERS: [&str; 5] =
    ["language_model.model.", "model.language_model.", "language_model.", "model.", ""];

/// Layers that have `hidden_size` inputs.
const FROM_HIDDEN: [&str; 9] = [
    "embed_tokens",
    "lm_head",
    "q_proj",
    "k_proj",
    "v_proj",
    "gate",
    "router",
    "gate_proj",
    "up_proj",
];

#[derive(Clone, Copy, PartialEq)]
struct Scheme {
    bits: usize,
    group: usize,
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bits in groups of {}", self.bits, self.group)
    }
}

/// The `quantization` settings.
pub(super) struct Mlx {
    /// The common ones, and entries by layer.
    settings: Value,
    /// The entries' keys, by their [`tail`].
    keys: HashMap<String, Vec<String>>,
    hidden_size: Option<usize>,
}

impl Mlx {
    pub(super) fn new(config: &Config) -> Self {
        // MLX repeats its settings under Hugging Face's key, without a method.
        let settings = match (config.get("quantization"), config.get("quantization_config")) {
            (Value::Null, copy) if copy["quant_method"].is_null() => copy,
            (own, _) => own,
        };
        let mut keys = HashMap::<_, Vec<_>>::new();
        for (key, entry) in settings.as_object().into_iter().flatten() {
            if entry.is_object() || entry.is_boolean() {
                keys.entry(tail(key)).or_default().push(key.clone());
            }
        }
        Self { settings: settings.clone(), keys, hidden_size: count(config.of_text("hidden_size")) }
    }

    pub(super) fn recognize<'a>(&self, stored: Stored<'a>) -> Result<Parts<'a>, Error> {
        let (weight, scales) = (stored.weight, stored.require("scales")?);
        let groups = scales.shape().last().copied().unwrap_or(0);
        let fitting = fitting(stored.columns, groups);
        let scheme = self.scheme(stored, &fitting).map_err(|cause| weight.error(cause))?;
        let (biases, Scheme { bits, group }) = (stored.require("biases")?, scheme);
        weight.expect_type(&ElementType::U32)?;
        let group_words = group * bits / 32;
        if !stored.columns.is_multiple_of(group_words) {
            let expected = format!("whole groups of {group_words} words, for {scheme}");
            return Err(weight.wrong_shape(expected));
        }
        let groups = stored.columns / group_words;
        let shape = [&weight.shape()[..weight.shape().len() - 1], &[groups]].concat();
        if let Some(wrong) = [scales, biases].iter().find(|tensor| tensor.shape() != shape) {
            return Err(wrong.wrong_shape(format_args!("{shape:?}, for {scheme}")));
        }
        scales.float_type()?;
        biases.expect_type(&scales.entry.dtype)?;
        let format = Format::Affine { bits: bits as u32, group };
        let encoding = Encoding::Affine { scales, biases, bits: bits as u32, group };
        Ok(Parts::new(stored, format, (stored.rows, groups * group), encoding))
    }

    fn scheme(&self, stored: Stored<'_>, fitting: &[Scheme]) -> Result<Scheme, String> {
        let scheme = match self.entry(stored)? {
            Some(Value::Bool(true)) => self.common(fitting)?,
            Some(Value::Bool(false)) => {
                return Err("it has .scales, but its entry in config.json is false".into());
            }
            Some(entry) => of_entry(entry)?,
            None => {
                let common = self.common(fitting)?;
                self.refuse_doubt(stored, common, fitting)?;
                common
            }
        };
        if !(BITS[1..].contains(&scheme.bits) && GROUPS.contains(&scheme.group)) {
            return Err(format!(
                "it has {scheme}, expected 2 to 6 or 8, in groups of 32, 64 or 128"
            ));
        }
        Ok(scheme)
    }

    /// The layer's own entry: under its name, or else under that with another wrapper.
    fn entry(&self, stored: Stored<'_>) -> Result<Option<&Value>, String> {
        if let Some(entry) = self.settings.get(stored.name) {
            return Ok(Some(entry));
        }
        let mut aliases = self.spare_keys(stored).filter(|key| stem(key) == stem(stored.name));
        let Some(first) = aliases.next() else { return Ok(None) };
        match aliases.find(|other| self.settings[other] != self.settings[first]) {
            Some(other) => {
                Err(format!("the entries {first:?} and {other:?} in config.json disagree"))
            }
            None => Ok(Some(&self.settings[first])),
        }
    }

    /// Keys that end like the layer's name, and are not exactly another layer's.
    fn spare_keys(&self, stored: Stored<'_>) -> impl Iterator<Item = &str> {
        let keys = self.keys.get(&tail(stored.name)).into_iter().flatten();
        keys.map(String::as_str).filter(move |key| !has_layer(stored.store, key))
    }

    /// The shapes can stand in for what the settings lack, if they leave only one choice.
    fn common(&self, fitting: &[Scheme]) -> Result<Scheme, String> {
        let (bits, group) = stated(&self.settings)?;
        if let (Some(bits), Some(group)) = (bits, group) {
            return Ok(Scheme { bits, group });
        }
        let agrees = |scheme: &&Scheme| {
            bits.is_none_or(|bits| bits == scheme.bits)
                && group.is_none_or(|group| group == scheme.group)
        };
        match Vec::from_iter(fitting.iter().filter(agrees))[..] {
            [] => Err("its shape and that of its .scales suit no bits and group size".into()),
            [only] => Ok(*only),
            ref several => Err(format!(
                "it may have {}, and no quantization setting says which: supply the model's config.json",
                Vec::from_iter(several.iter().map(ToString::to_string)).join(" or ")
            )),
        }
    }

    /// A layer without an entry has the common scheme, unless something points to another that fits.
    fn refuse_doubt(
        &self,
        stored: Stored<'_>,
        common: Scheme,
        fitting: &[Scheme],
    ) -> Result<(), String> {
        let is_claimed = |key: &str| {
            WRAPPERS
                .iter()
                .any(|wrapper| has_layer(stored.store, &format!("{wrapper}{}", stem(key))))
        };
        // mlx-lm works the scheme out from the model's own sizes.
        let is_language =
            stem(stored.name).starts_with("layers.") || stem(stored.name) == stored.leaf();
        let inputs =
            self.hidden_size.filter(|_| is_language && FROM_HIDDEN.contains(&stored.leaf()));
        for &other in fitting.iter().filter(|&&other| other != common) {
            let suggests = |key: &&str| {
                self.settings[key].is_object()
                    && of_entry(&self.settings[key]) == Ok(other)
                    && !is_claimed(key)
            };
            let hint = match self.spare_keys(stored).find(suggests) {
                Some(key) => format!("the entry {key:?}"),
                None if inputs == Some(stored.columns.saturating_mul(32) / other.bits) => {
                    "hidden_size".into()
                }
                None => continue,
            };
            return Err(format!(
                "the common settings say {common}, but {hint} suggests {other}: give it its own entry in config.json"
            ));
        }
        Ok(())
    }
}

/// The schemes under which `words` of codes make `groups` groups.
fn fitting(words: usize, groups: usize) -> Vec<Scheme> {
    let all = BITS.into_iter().flat_map(|bits| GROUPS.map(|group| Scheme { bits, group }));
    all.filter(|scheme| groups.checked_mul(scheme.bits * scheme.group / 32) == Some(words))
        .collect()
}

fn of_entry(entry: &Value) -> Result<Scheme, String> {
    let (bits, group) = stated(entry)?;
    Ok(Scheme { bits: bits.unwrap_or(DEFAULT.bits), group: group.unwrap_or(DEFAULT.group) })
}

/// The bits and the group size. An entry without a mode is affine, whatever the common one is.
fn stated(settings: &Value) -> Result<(Option<usize>, Option<usize>), String> {
    if !(settings.is_object() || settings.is_null()) {
        return Err(format!("its quantization in config.json is {settings}, expected an object"));
    }
    let mode = &settings["mode"];
    if !mode.is_null() && lowercase(mode).is_none_or(|mode| mode != "affine") {
        return Err(format!("its quantization mode is {mode}, expected \"affine\""));
    }
    let number = |key| match &settings[key] {
        Value::Null => Ok(None),
        value => count(value)
            .map(Some)
            .ok_or_else(|| format!("its {key} in config.json is {value}, expected a count")),
    };
    Ok((number("bits")?, number("group_size")?))
}

fn has_layer(store: &Store, name: &str) -> bool {
    store.get(&format!("{name}.weight")).is_some()
}

/// A name without its wrapper.
fn stem(name: &str) -> &str {
    WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)).unwrap_or(name)
}

/// What no converter renames: from the block's number on, or else the last part.
fn tail(name: &str) -> String {
    let parts = Vec::from_iter(name.split('.'));
    let block = parts.iter().position(|part| part.parse::<usize>().is_ok());
    parts[block.unwrap_or(parts.len() - 1)..].join(".").replace("switch_mlp", "experts")
}
