//! One problem of a batch file: its options and its shape.

use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::options::Key;
use super::values;

pub(super) const MAX_RANK: usize = 12;

/// `[b…x]MxK:[b…x]KxN`, or for groups of rows `MxK:GxKxN`, with its name if it has one.
#[derive(Debug)]
pub(super) struct Shape {
    pub(super) text: String,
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
            (rank == weights.len() || (rank, weights.len()) == (2, 3))
                && (2..=MAX_RANK).contains(&rank),
            "expected the same number of sizes on both sides, from 2 to {MAX_RANK}, or MxK:GxKxN"
        );
        let (k, &[weights_k, n]) = (x[rank - 1], weights.last_chunk().expect("two axes or more"));
        ensure!(k == weights_k, "K is {k} in the source and {weights_k} in the weights");
        let broadcast = |(&a, &b): (&usize, &usize)| {
            ensure!(
                a == b || a == 1 || b == 1,
                "the batch sizes {a} and {b} differ, and neither is 1"
            );
            Ok(if a == 1 { b } else { a })
        };
        let mut y: Vec<_> = x.iter().zip(&weights).take(rank - 2).map(broadcast).try_collect()?;
        y.extend([x[rank - 2], n]);
        let given: Vec<_> = tensors.try_collect()?;
        ensure!(
            given.is_empty() || given == [&*y],
            "the destination should be {}",
            y.iter().join("x")
        );
        Ok(Self { text: text.into(), x, weights, y })
    }

    pub(super) fn is_grouped(&self) -> bool {
        self.x.len() != self.weights.len()
    }
}

pub(super) struct Case {
    /// Those that are not at their default, each with one value that has passed its check.
    pub(super) options: Vec<(&'static Key, Rc<str>)>,
    /// The file's `--mode`, or empty.
    pub(super) mode: Rc<str>,
    /// The file's `--start`: the problem is skipped if its number is lower.
    pub(super) start: usize,
    /// How many bytes of `Batch::changes` come before the problem.
    pub(super) changes: usize,
    pub(super) shape: Rc<Shape>,
}

/// As arguments that would make the same problem again.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("--matmul")?;
        self.options.iter().try_for_each(|(key, value)| write!(f, " --{}={value}", key.name))?;
        write!(f, " {}", self.shape.text)
    }
}
