//! One problem of a batch file: its options and its shape.

use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::values::{self, Tag};

const MAX_RANK: usize = 12;

/// An option that batch files may have.
#[derive(Debug)]
pub(super) struct Key {
    pub(super) name: &'static str,
    /// Whether commas part values that are run in turn.
    pub(super) is_list: bool,
    pub(super) check: fn(&str) -> Result<()>,
}

const fn list(name: &'static str, check: fn(&str) -> Result<()>) -> Key {
    Key { name, is_list: true, check }
}

const fn opaque(name: &'static str, is_list: bool) -> Key {
    Key { name, is_list, check: |_| Ok(()) }
}

/// In the order in which a problem is written.
pub(super) static KEYS: &[Key] = &[
    opaque("impl", false),
    opaque("skip-impl", false),
    list("check-ref-impl", values::flag),
    list("allow-enum-tags-only", values::flag),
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
    opaque("attr-acc-mode", true),
    opaque("attr-scratchpad", true),
    opaque("attr-dropout", true),
    opaque("attr-rounding-mode", true),
    opaque("attr-precomputed-reductions", true),
    opaque("encoding", true),
    opaque("grouped", true),
    opaque("cpu-isa-hints", false),
    opaque("engine", false),
    opaque("ctx-init", true),
    opaque("ctx-exe", true),
];

/// `[b…x]MxK:[b…x]KxN`, with its name if it has one.
#[derive(Debug)]
pub(super) struct Shape {
    text: String,
    pub(super) x: Vec<usize>,
    pub(super) weights: Vec<usize>,
    pub(super) y: Vec<usize>,
}

impl Shape {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let sizes = text
            .split_once(['n', 'N'])
            .map_or(text, |(sizes, _)| sizes.strip_suffix('_').unwrap_or(sizes));
        let name = text[sizes.len()..].trim_start_matches('_').get(1..).unwrap_or_default();
        ensure!(
            !name.starts_with('"') || name[1..].ends_with('"'),
            "the name has no closing quote"
        );
        let mut tensors = sizes.split(':').map(values::sizes);
        let (x, weights) =
            tensors.next_tuple().context("expected an option, or a shape such as 16x64:64x32")?;
        let (x, weights) = (x?, weights?);
        let rank = x.len();
        ensure!(
            rank == weights.len() && (2..=MAX_RANK).contains(&rank),
            "expected the same number of sizes on both sides, from 2 to {MAX_RANK}"
        );
        let (k, weights_k) = (x[rank - 1], weights[rank - 2]);
        ensure!(k == weights_k, "K is {k} in the source and {weights_k} in the weights");
        let broadcast = |(&a, &b): (&usize, &usize)| {
            ensure!(
                a == b || a == 1 || b == 1,
                "the batch sizes {a} and {b} differ, and neither is 1"
            );
            Ok(if a == 1 { b } else { a })
        };
        let mut y: Vec<_> = x.iter().zip(&weights).take(rank - 2).map(broadcast).try_collect()?;
        y.extend([x[rank - 2], weights[rank - 1]]);
        let given: Vec<_> = tensors.try_collect()?;
        ensure!(
            given.is_empty() || given == [&*y],
            "the destination should be {}",
            y.iter().join("x")
        );
        Ok(Self { text: text.into(), x, weights, y })
    }
}

#[derive(Debug)]
pub(super) struct Case {
    /// Those that are not at their default, each with one value that has passed its check.
    pub(super) options: Vec<(&'static str, Rc<str>)>,
    pub(super) shape: Rc<Shape>,
}

/// As arguments that would make the same problem again.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("--matmul")?;
        self.options.iter().try_for_each(|(name, value)| write!(f, " --{name}={value}"))?;
        write!(f, " {}", self.shape.text)
    }
}
