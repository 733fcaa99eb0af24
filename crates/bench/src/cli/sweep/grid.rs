//! A sweep file, and the settings that it multiplies out to.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Command, FromArgMatches};
use itertools::Itertools;
use serde::de::{self, Deserialize, Deserializer, IgnoredAny};

use crate::cli::settings::Settings;

const MAX_COMBINATIONS: usize = 100_000;

/// Keys, values, lists and maps: enough to write every combination as an entry of its own.
const MAX_NODES: usize = 30 * MAX_COMBINATIONS;

/// These may stand in for `shape`.
const SIZES: [&str; 3] = ["m", "n", "k"];

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Grid {
    #[serde(alias = "Name", alias = "NAME", deserialize_with = "name")]
    pub(super) name: String,
    #[serde(alias = "Params", alias = "PARAMS", deserialize_with = "params")]
    params: Vec<BTreeMap<String, Values>>,
    /// kbench's source file, which has no meaning here.
    #[serde(default, rename = "file")]
    _file: IgnoredAny,
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = Option::deserialize(deserializer)?;
    name.ok_or_else(|| de::Error::custom("name has no value, expected one such as `name: formats`"))
}

fn params<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// One scalar or a list of them, as text.
struct Values(Vec<String>);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Values(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Values {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a list of values")
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self, E> {
        Ok(Self(vec![value.into()]))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, values: A) -> Result<Self, A::Error> {
        let values = Vec::<Option<_>>::deserialize(de::value::SeqAccessDeserializer::new(values))?;
        let values = values.into_iter().collect::<Option<_>>();
        values.map(Self).ok_or_else(|| de::Error::custom("an item of the list has no value"))
    }
}

/// `option=a,b` on the command line.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    option: String,
    values: Vec<String>,
}

impl FromStr for Assignment {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (option, values) =
            text.split_once(['=', ':']).context("expected OPTION=VALUE, as in dtype=f16,bf16")?;
        let values =
            values.trim_matches(['[', ']']).split(',').map(|value| value.trim().into()).collect();
        Ok(Self { option: option_name(option), values })
    }
}

/// kbench marks some names with `$`.
fn option_name(key: &str) -> String {
    key.trim().trim_start_matches('$').to_lowercase().replace('_', "-")
}

impl Grid {
    pub(super) fn parse(text: &str) -> Result<Self> {
        // The library's defaults would refuse a sweep well within our limit.
        let mut options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                enforce_alias_anchor_ratio: false,
                max_nodes: MAX_NODES,
                max_events: 2 * MAX_NODES,
                max_aliases: MAX_NODES,
                max_anchors: MAX_COMBINATIONS,
                max_merge_keys: MAX_NODES,
            },
        };
        options.alias_limits.max_total_replayed_events = MAX_NODES;
        // Text that was copied from a web page has no-break spaces, which YAML takes for letters.
        let text = text.replace('\u{a0}', " ");
        ensure!(!text.trim().is_empty(), "the file is empty");
        Ok(serde_saphyr::from_str_with_options(&text, options)?)
    }

    /// Combinations with the same spec count once, with all of their modes.
    pub(super) fn expand(
        &self,
        overrides: &[Assignment],
        filters: &[Assignment],
    ) -> Result<Vec<Settings>> {
        let overrides = merged(overrides);
        let maps: Vec<_> =
            self.params.iter().map(|map| with_overrides(map, &overrides)).try_collect()?;
        let size =
            |map: &Lists<'_>| map.values().map(|values| values.len() as f64).product::<f64>();
        let count: f64 = maps.iter().map(size).sum();
        ensure!(
            count <= MAX_COMBINATIONS as f64,
            "the lists make {count} combinations, over the limit of {MAX_COMBINATIONS}"
        );

        let (mut parser, mut places, mut all) =
            (Parser::new(), HashMap::<_, usize>::new(), Vec::new());
        for (number, map) in (1..).zip(&maps) {
            for values in map.values().map(|values| values.iter()).multi_cartesian_product() {
                let options: Options<'_> = map
                    .keys()
                    .map(String::as_str)
                    .zip(values.into_iter().map(String::as_str))
                    .collect();
                let settings =
                    parser.parse(&options).with_context(|| format!("entry {number} of params"))?;
                if parser.passes(&options, &settings, filters)? {
                    match places.entry(settings.spec()) {
                        Entry::Occupied(place) => {
                            Settings::absorb(&mut all[*place.get()], &settings)
                        }
                        Entry::Vacant(place) => {
                            place.insert(all.len());
                            all.push(settings);
                        }
                    }
                }
            }
        }
        ensure!(
            !all.is_empty(),
            if self.params.is_empty() {
                "params is empty"
            } else {
                "no combination passes the filters"
            }
        );
        Ok(all
            .into_iter()
            .sorted_by_key(|settings| (settings.shape.n, settings.shape.k, settings.shape.m))
            .collect())
    }
}

type Lists<'a> = BTreeMap<String, &'a [String]>;

/// Each option with one value. A later one replaces an earlier.
type Options<'a> = Vec<(&'a str, &'a str)>;

/// An option that is given twice has the values of both.
fn merged(overrides: &[Assignment]) -> BTreeMap<&str, Vec<String>> {
    let mut merged = BTreeMap::<_, Vec<_>>::new();
    for Assignment { option, values } in overrides {
        merged.entry(&**option).or_default().extend_from_slice(values);
    }
    merged
}

fn with_overrides<'a>(
    map: &'a BTreeMap<String, Values>,
    overrides: &'a BTreeMap<&str, Vec<String>>,
) -> Result<Lists<'a>> {
    let mut lists = Lists::new();
    for (key, Values(values)) in map {
        ensure!(!values.is_empty(), "{key} has no values");
        ensure!(
            lists.insert(option_name(key), values).is_none(),
            "{key} is given twice in one entry"
        );
    }
    if overrides.contains_key("shape") {
        lists.retain(|option, _| !SIZES.contains(&option.as_str()));
    }
    lists.extend(overrides.iter().map(|(&option, values)| (option.into(), &**values)));
    Ok(lists)
}

/// `bench`'s own parser, so that the two cannot disagree.
struct Parser(Command);

impl Parser {
    fn new() -> Self {
        Self(Settings::augment_args(
            Command::new("bench").no_binary_name(true).disable_help_flag(true),
        ))
    }

    fn parse(&mut self, options: &[(&str, &str)]) -> Result<Settings> {
        let mut options: BTreeMap<_, _> = options.iter().copied().collect();
        let mut parts = options
            .remove("shape")
            .map(|shape| shape.split(['x', 'X']).collect())
            .unwrap_or(vec![""; 3]);
        for (part, size) in parts.iter_mut().zip(SIZES) {
            *part = options.remove(size).unwrap_or(part);
        }
        let known = || self.0.get_arguments().filter_map(|argument| argument.get_long());
        if let Some(option) = options.keys().find(|&option| !known().contains(option)) {
            bail!("{option:?} is no option, expected one of m, n, k, {}", known().join(", "));
        }
        ensure!(!parts.contains(&""), "expected a shape, or all of m, n and k");
        let arguments = options.iter().map(|(option, value)| format!("--{option}={value}"));
        let matches = self
            .0
            .try_get_matches_from_mut(arguments.chain([format!("--shape={}", parts.join("x"))]));
        let settings =
            matches.and_then(|matches| Settings::from_arg_matches(&matches)).map_err(|error| {
                anyhow!(
                    "{}",
                    error.to_string().trim_start_matches("error: ").split_whitespace().join(" ")
                )
            })?;
        Ok(settings)
    }

    /// A filter's value matches if setting it changes nothing, so defaults and spellings match too.
    fn passes(
        &mut self,
        options: &Options<'_>,
        settings: &Settings,
        filters: &[Assignment],
    ) -> Result<bool> {
        let mut passes = true;
        for Assignment { option, values } in filters {
            let kept =
                options.iter().filter(|(name, _)| option != "shape" || !SIZES.contains(name));
            let mut matched = false;
            for value in values {
                let changed: Options<'_> =
                    kept.clone().copied().chain([(&**option, &**value)]).collect();
                let changed = self.parse(&changed).context("--filter")?;
                matched |=
                    (changed.spec(), changed.method()) == (settings.spec(), settings.method());
            }
            passes &= matched;
        }
        Ok(passes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    const FILE: &str = "name: demo\nparams:\n- $M: [1, 2]\n  N: 32\n  k: 64\n  dtype: [F16, affine4]\n- shape: 1x32x64\n  dtype: f16\n  max_secs: 0.1\n  threads: [0, 1]\n";

    fn specs(overrides: &[&str], filters: &[&str]) -> Vec<String> {
        let parse = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect_vec();
        Grid::parse(FILE)
            .unwrap()
            .expand(&parse(overrides), &parse(filters))
            .unwrap()
            .iter()
            .map(Settings::spec)
            .collect()
    }

    #[test]
    fn lists_multiply_out_under_overrides_and_filters() {
        assert_eq!(specs(&[], &[]).len(), 5);
        assert_eq!(specs(&[], &["m=2", "DTYPE=Affine4,f32"]), ["shape=2x32x64/dtype=affine4"]);
        assert_eq!(
            specs(&[], &["threads=1", "precision=f32"]),
            ["shape=1x32x64/dtype=f16/threads=1"]
        );
        assert_eq!(
            specs(&["shape=3x4x5", "dtype:[bf16]", "threads=0"], &[]),
            ["shape=3x4x5/dtype=bf16"]
        );
        assert_eq!(
            specs(&["shape=3x4x5", "dtype=DType.bfloat16", "threads=0", "DTYPE=f32"], &[]),
            ["shape=3x4x5/dtype=bf16", "shape=3x4x5/dtype=f32"]
        );
        assert_eq!(specs(&["m=7"], &["dtype=affine4"]), ["shape=7x32x64/dtype=affine4"]);
    }

    #[test]
    fn a_fuzzed_file_is_refused_or_its_specs_parse_to_themselves() {
        let mut parser = Parser::new();
        for text in mutations(&[FILE]) {
            for settings in
                Grid::parse(&text).and_then(|grid| grid.expand(&[], &[])).unwrap_or_default()
            {
                let spec = settings.spec();
                let options =
                    spec.split('/').map(|part| part.split_once('=').unwrap()).collect_vec();
                assert_eq!(parser.parse(&options).unwrap().spec(), spec, "{text:?}");
            }
        }
    }
}
