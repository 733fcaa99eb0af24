//! Naming what is measured, in the words of `bench`'s options.

use itertools::Itertools;
use spinpark_gemm::{Activation, Precision};

use super::runner::Method;
use crate::{Format, Problem};

pub(super) const ACTIVATIONS: [(&str, Activation); 4] = [
    ("relu", Activation::Relu),
    ("gelu", Activation::Gelu),
    ("gelu-tanh", Activation::GeluTanh),
    ("silu", Activation::Silu),
];

/// Options at their defaults are left out, so that a result keeps its spec when options are added.
pub(super) fn spec(problem: &Problem, top_k: usize, method: &Method) -> String {
    let Problem { matrix, m, epilogue, x_dtype, .. } = problem;
    let group = if let Format::Affine { group, .. } = matrix.format { group } else { 64 };
    let activation =
        ACTIVATIONS.into_iter().find(|&(_, activation)| activation == epilogue.activation);
    let steps = [
        epilogue.bias.map(|_| "bias"),
        activation.map(|(name, _)| name),
        epilogue.accumulate.then_some("accumulate"),
    ];
    let steps = steps.into_iter().flatten().join("+");
    let options = [
        ("shape", true, format!("{m}x{}x{}", matrix.n, matrix.k)),
        ("dtype", true, format_name(matrix.format)),
        ("group", group != 64, group.to_string()),
        (
            "io-dtype",
            *x_dtype != matrix.format.dtype().unwrap_or_default(),
            format_name(Format::dense(*x_dtype)),
        ),
        (
            "precision",
            problem.precision != Precision::F32,
            format!("{:?}", problem.precision).to_lowercase(),
        ),
        ("experts", matrix.experts > 1, matrix.experts.to_string()),
        ("top-k", matrix.experts > 1, top_k.to_string()),
        ("epilogue", !steps.is_empty(), steps),
        ("weights", problem.borrowed, "borrowed".into()),
    ];
    join_with_method(&options, method)
}

/// Each option is its name, whether it is shown, and its value.
pub(super) fn join_with_method(options: &[(&str, bool, String)], method: &Method) -> String {
    let shared = [
        ("threads", method.threads > 0, method.threads.to_string()),
        ("isa", method.isa.is_some(), method.isa.iter().join("")),
        ("cache", method.cold, "cold".into()),
    ];
    options
        .iter()
        .chain(&shared)
        .filter(|(_, shown, _)| *shown)
        .map(|(option, _, value)| format!("{option}={value}"))
        .join("/")
}

pub(super) fn format_name(format: Format) -> String {
    match format {
        Format::Affine { bits, .. } => format!("affine{bits}"),
        Format::Blocks(block_type) => block_type.name().to_lowercase(),
        _ => format!("{format:?}").to_lowercase(),
    }
}
