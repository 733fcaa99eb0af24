//! The options that a batch file may have.

use anyhow::Result;
use itertools::Itertools;

use super::tag::Tag;
use super::values;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// Part of a problem, until `--reset`.
    Local,
    /// Part of every later problem.
    Global,
    /// How benchdnn goes about its work, and no part of a problem. It outlives `--reset`.
    Driver,
}

pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) scope: Scope,
    /// Whether commas part values that are run in turn.
    is_list: bool,
    pub(super) check: fn(&str) -> Result<()>,
}

const fn list(name: &'static str, check: fn(&str) -> Result<()>) -> Key {
    Key { name, scope: Scope::Local, is_list: true, check }
}

const fn opaque_list(name: &'static str) -> Key {
    list(name, |_| Ok(()))
}

const fn single(name: &'static str, scope: Scope) -> Key {
    Key { scope, is_list: false, ..opaque_list(name) }
}

/// In the order in which a problem is written.
pub(super) static KEYS: &[Key] = &[
    single("impl", Scope::Local),
    single("skip-impl", Scope::Local),
    single("check-ref-impl", Scope::Global),
    Key { scope: Scope::Global, ..list("allow-enum-tags-only", values::flag) },
    list("stag", |text| Tag::parse(text).map(drop)),
    list("wtag", |text| Tag::parse(text).map(drop)),
    list("dtag", |text| Tag::parse(text).map(drop)),
    list("strides", |text| values::strides(text).map(drop)),
    list("runtime_dims_masks", |text| values::runtime_masks(text).map(drop)),
    list("dt", |text| values::types(text).map(drop)),
    list("bia-dt", |text| values::bias_type(text).map(drop)),
    list("bia_mask", |text| values::whole(text).map(drop)),
    list("attr-fpmath", values::fpmath),
    list("attr-scales", |text| values::quantizations(text).map(drop)),
    list("attr-zero-points", |text| values::quantizations(text).map(drop)),
    list("attr-post-ops", |text| values::post_ops(text).map(drop)),
    list("attr-deterministic", values::flag),
    opaque_list("attr-acc-mode"),
    opaque_list("attr-scratchpad"),
    opaque_list("attr-dropout"),
    opaque_list("attr-rounding-mode"),
    opaque_list("attr-precomputed-reductions"),
    opaque_list("encoding"),
    opaque_list("grouped"),
    single("cpu-isa-hints", Scope::Global),
    single("engine", Scope::Global),
    opaque_list("ctx-init"),
    opaque_list("ctx-exe"),
    single("global-impl", Scope::Driver),
    single("global-skip-impl", Scope::Driver),
    Key { check: values::mode, ..single("mode", Scope::Driver) },
    Key { check: |text| values::whole(text).map(drop), ..single("start", Scope::Driver) },
    single("attr-same-pd-check", Scope::Driver),
    single("buffer-prefix", Scope::Driver),
    single("canonical", Scope::Driver),
    single("cold-cache", Scope::Driver),
    single("execution-mode", Scope::Driver),
    single("fast-ref", Scope::Driver),
    single("fix-times-per-prb", Scope::Driver),
    single("max-ms-per-prb", Scope::Driver),
    single("mem-check", Scope::Driver),
    single("memory-kind", Scope::Driver),
    single("mode-modifier", Scope::Driver),
    single("num-streams", Scope::Driver),
    single("perf-template", Scope::Driver),
    single("repeats-per-prb", Scope::Driver),
    single("stream-kind", Scope::Driver),
    single("summary", Scope::Driver),
    single("verbose", Scope::Driver),
];

/// In `KEYS`, whatever the name's letter case, and with `-` or `_`.
pub(super) fn position(name: &str) -> Option<usize> {
    let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let same = |key: &&Key| key.name.bytes().map(plain).eq(name.bytes().map(plain));
    KEYS.iter().find_position(same).map(|(position, _)| position)
}

impl Key {
    /// `--impl` and `--skip-impl` are one setting, and so are their global forms.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        self.name == other.name
            || self.is_filter() && other.is_filter() && self.scope == other.scope
    }

    pub(super) fn is_filter(&self) -> bool {
        ["impl", "skip-impl", "global-impl", "global-skip-impl"].contains(&self.name)
    }

    /// An empty one is the default.
    pub(super) fn values<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_list = self.is_list;
        text.split(move |letter| is_list && letter == ',')
    }
}
