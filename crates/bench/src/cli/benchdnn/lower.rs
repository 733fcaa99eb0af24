//! From a batch file's problem to ours. Every option is honoured, or is the reason for an error.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use spinpark_gemm::Activation;

use super::case::{Case, Shape};
use super::values::{self, Quantization, Tag};
use crate::cli::memory::Budget;
use crate::layout::Tensor;
use crate::matrix::{Parameter, Values};
use crate::problem::{Epilogue, Layouts};
use crate::{Dtype, Format, Matrix, Problem};

/// Options with the values that ask for nothing but what the kernels do anyway; `*` is any value.
/// An fpmath or accumulation mode only permits less precision than f32.
const SATISFIED: [(&str, &str); 9] = [
    ("attr-fpmath", "*"),
    ("attr-deterministic", "*"),
    ("check-ref-impl", "*"),
    ("allow-enum-tags-only", "*"),
    ("attr-acc-mode", "strict relaxed any f32"),
    ("attr-scratchpad", "library"),
    ("cpu-isa-hints", "none"),
    ("engine", "cpu"),
    ("encoding", "::"),
];

/// The options that nothing has dealt with yet.
struct Pending<'a>(Vec<(&'static str, &'a str)>);

impl<'a> Pending<'a> {
    fn take(&mut self, name: &str) -> Option<&'a str> {
        let position = self.0.iter().position(|&(key, _)| key == name)?;
        Some(self.0.remove(position).1)
    }

    fn parse<T>(&mut self, name: &str, parser: fn(&'a str) -> Result<T>) -> Result<Option<T>> {
        self.take(name).map(parser).transpose()
    }

    fn refuse_the_rest(self) -> Result<()> {
        for (name, value) in self.0 {
            let mut allowed = SATISFIED
                .iter()
                .filter(|(key, _)| *key == name)
                .flat_map(|(_, values)| values.split(' '));
            ensure!(
                allowed.any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(value)),
                "--{name}={value} is not supported"
            );
        }
        Ok(())
    }
}

fn float_type(role: &str, name: &str) -> Result<Dtype> {
    match name {
        "f32" => Ok(Dtype::F32),
        "f16" => Ok(Dtype::F16),
        "bf16" => Ok(Dtype::Bf16),
        _ => bail!("{name} is not supported for the {role}"),
    }
}

/// The width, and whether they are signed.
fn integer_type(name: &str) -> Option<(u32, bool)> {
    ["u4", "s4", "u8", "s8"]
        .contains(&name)
        .then(|| (if name.ends_with('4') { 4 } else { 8 }, name.starts_with('s')))
}

pub(super) fn runs_types([x, weights, y]: [&str; 3]) -> bool {
    let is_float = |name| float_type("", name).is_ok();
    is_float(x) && is_float(y) && (is_float(weights) || integer_type(weights).is_some())
}

/// `implementation` is our name for `--impl` and `--skip-impl`.
pub(super) fn lower(case: &Case, implementation: &str, budget: Budget) -> Result<Problem> {
    let mut options = Pending(case.options.iter().map(|(name, value)| (*name, &**value)).collect());
    let is_named = |names: &str| {
        names.split(',').any(|name| !name.is_empty() && implementation.contains(name))
    };
    ensure!(options.take("impl").is_none_or(is_named), "--impl does not name {implementation}");
    ensure!(!options.take("skip-impl").is_some_and(is_named), "--skip-impl names {implementation}");

    let Shape { x, weights, y, .. } = &*case.shape;
    let (rank, product) =
        (y.len(), |sizes: &[usize]| sizes.iter().copied().fold(1, usize::saturating_mul));
    ensure!(!y.contains(&0), "the destination is empty");
    let [x_type, weights_type, y_type] = options.parse("dt", values::types)?.unwrap_or(["f32"; 3]);
    let (x_dtype, y_dtype) = (float_type("source", x_type)?, float_type("destination", y_type)?);
    let (format, values) = weight_format(weights_type, &mut options)?;
    let matrix =
        Matrix::new(format, y[rank - 1], x[rank - 1]).experts(product(&weights[..rank - 2]));
    let epilogue = epilogue(&mut options)?;
    let layouts = layouts(&case.shape, epilogue.bias.is_some(), &mut options)?;
    options.refuse_the_rest()?;

    let plain = Problem::new(Matrix { values, ..matrix }, product(&y[..rank - 1]));
    let mut problem = Problem { x_dtype, y_dtype, epilogue, layouts, ..plain };
    budget.admit(&problem, problem.m)?;
    if matrix.experts > 1 {
        // A batch is a stack of experts, and each row's id is its place in a tensor of them.
        let stack =
            Tensor::row_major(&[&weights[..rank - 2], &[1, 1]].concat()).broadcast(&y[..rank - 1]);
        problem.ids = Some(stack.rows().starts.into_iter().map(u32::try_from).try_collect()?);
    }
    Ok(problem)
}

fn weight_format(name: &str, options: &mut Pending<'_>) -> Result<(Format, Values)> {
    let Some((bits, signed)) = integer_type(name) else {
        return Ok((Format::dense(float_type("weights", name)?), Values::Noise));
    };
    let (scale, scale_group) = parameter(options, "attr-scales", 1.0)?;
    let (zero, zero_group) = parameter(options, "attr-zero-points", 0.0)?;
    let groups = scale_group.into_iter().chain(zero_group).dedup().at_most_one();
    let group =
        groups.ok().context("scales and zero points in different groups are not supported")?;
    Ok((
        Format::Affine { bits, group: group.unwrap_or(128) },
        Values::Integers { signed, scale, zero },
    ))
}

/// The weights' scales or zero points, with the length of a group if they change along K.
fn parameter(
    options: &mut Pending<'_>,
    name: &str,
    default: f32,
) -> Result<(Parameter, Option<usize>)> {
    let Some(text) = options.take(name) else {
        return Ok((Parameter::Common(default.to_bits()), None));
    };
    let unsupported = || format!("--{name}={text} is not supported");
    let given = values::quantizations(text)?
        .into_iter()
        .exactly_one()
        .ok()
        .filter(|given| given.operand == "wei");
    let Quantization { policy, value, dtype, groups, .. } = given.with_context(unsupported)?;
    let is_scale = name == "attr-scales";
    let dtype = if is_scale { float_type("scales", dtype.unwrap_or("f32"))? } else { Dtype::F32 };
    let is_usable = |value: f32| {
        (value == 0.0 || (1e-6..=1e4).contains(&value.abs())) && (is_scale || value.fract() == 0.0)
    };
    match (&*policy, value, &groups[..]) {
        ("common", Some(value), []) if is_usable(value) => {
            Ok((Parameter::Common(dtype.round(value).to_bits()), None))
        }
        ("per_oc", _, []) => Ok((Parameter::PerOutput, None)),
        ("per_ocic", _, &[group @ (32 | 64 | 128), 1]) => Ok((Parameter::PerGroup, Some(group))),
        _ => bail!(unsupported()),
    }
}

fn epilogue(options: &mut Pending<'_>) -> Result<Epilogue> {
    let bias =
        options.parse("bia-dt", values::bias_type)?.flatten().map(|name| float_type("bias", name));
    let mut epilogue = Epilogue { bias: bias.transpose()?, ..Epilogue::default() };
    for op in options.parse("attr-post-ops", values::post_ops)?.unwrap_or_default() {
        ensure!(!epilogue.accumulate, "the post-op {} is not supported after sum", op.text);
        let activation = match (op.name, &op.numbers[..]) {
            ("sum", [] | [1.0] | [1.0, 0.0]) if op.text.split(':').count() < 4 => {
                epilogue.accumulate = true;
                continue;
            }
            ("relu", [] | [0.0] | [0.0, 0.0]) => Activation::Relu,
            ("gelu_erf", [] | [_] | [_, _]) => Activation::Gelu,
            ("gelu_tanh", [] | [_] | [_, _]) => Activation::GeluTanh,
            ("swish", [1.0] | [1.0, _]) => Activation::Silu,
            _ => bail!("the post-op {} is not supported", op.text),
        };
        ensure!(
            epilogue.activation == Activation::Identity,
            "a second activation is not supported"
        );
        epilogue.activation = activation;
    }
    Ok(epilogue)
}

fn layouts(shape: &Shape, has_bias: bool, options: &mut Pending<'_>) -> Result<Layouts> {
    let (rank, strides) =
        (shape.y.len(), options.parse("strides", values::strides)?.unwrap_or_default());
    let operands =
        [("stag", &shape.x), ("wtag", &shape.weights), ("dtag", &shape.y)].into_iter().zip(strides);
    let tensors = operands
        .map(|((tag, dims), strides)| tensor(dims, options.take(tag).unwrap_or("any"), strides));
    let [x, weights, y] = tensors.collect_array().expect("three operands");
    let (x, weights) = (x?.unwrap_or_else(|| Tensor::row_major(&shape.x)), weights?);

    // The kernels learn every size in the call, but for those of weights packed beforehand.
    let [_, runtime_weights] =
        options.parse("runtime_dims_masks", values::runtime_masks)?.unwrap_or_default();
    ensure!(
        runtime_weights == 0 || weights.is_some(),
        "weights with sizes given at run time need a tag"
    );

    let mask = options.parse("bia_mask", values::whole)?.unwrap_or(2);
    ensure!(!has_bias || mask >> rank == 0, "--bia_mask={mask} does not fit {rank} axes");
    let bias_dims =
        shape.y.iter().enumerate().map(|(axis, &dim)| if mask >> axis & 1 == 1 { dim } else { 1 });
    Ok(Layouts {
        x: Some(x.broadcast(&shape.y[..rank - 2])),
        y: y?,
        weights: weights.map(Tensor::transposed),
        bias: has_bias.then(|| Tensor::row_major(&bias_dims.collect_vec()).broadcast(&shape.y)),
    })
}

/// `None` leaves the choice to us.
fn tensor(dims: &[usize], tag: &str, strides: Option<Vec<usize>>) -> Result<Option<Tensor>> {
    let rank = dims.len();
    Ok(match (Tag::parse(tag)?, strides) {
        (Tag::Any, None) => None,
        (Tag::Any, Some(strides)) => {
            ensure!(strides.len() == rank, "{} strides do not fit {rank} axes", strides.len());
            let axes = strides.iter().zip(dims).filter(|(_, dim)| **dim > 1).sorted();
            let apart = axes.into_iter().try_fold(1, |least, (&stride, &dim)| {
                (stride >= least).then(|| stride.checked_mul(dim))?
            });
            ensure!(apart.is_some(), "strides that overlap are not supported");
            Some(Tensor { dims: dims.into(), strides })
        }
        (_, Some(_)) => bail!("the tag {tag} and strides exclude each other"),
        (Tag::RowMajor, None) => Some(Tensor::row_major(dims)),
        (Tag::Order(order), None) => {
            ensure!(order.len() == rank, "the tag {tag} does not fit {rank} axes");
            Some(Tensor::ordered(dims, order.into_iter()))
        }
        (Tag::Other, None) => bail!("the tag {tag} is not supported"),
    })
}

#[cfg(test)]
mod tests {
    use spinpark_gemm::Packer;
    use spinpark_pool::Serial;

    use super::*;
    use crate::Trial;
    use crate::call::Operands;
    use crate::cli::benchdnn::batch::Batch;
    use crate::data::Array;

    fn problem(line: &str) -> Result<Problem> {
        let mut batch = Batch::default();
        batch.read_text("", line).unwrap();
        lower(&batch.cases().next().unwrap(), "spinpark:portable", Budget::of(1e9))
    }

    /// The definition, written out with the offsets of these very tags.
    #[test]
    fn broadcasting_tags_and_masks_mean_what_benchdnn_says() {
        let problem = problem(
            "--stag=adbc --wtag=bacd --dtag=acbd --bia-dt=f32 --bia_mask=9 2x1x4x5:1x3x5x6",
        )
        .unwrap();
        let Operands { x: Array::F32(x), bias: Some(Array::F32(bias)), .. } =
            Operands::new(&problem)
        else {
            panic!()
        };
        let mut trial = Trial::new(&Serial, &problem, &Packer::new(), 0).unwrap();
        trial.run(&Serial);
        for ((a, b, m, n), actual) in itertools::iproduct!(0..2, 0..3, 0..4, 0..6).zip_eq(trial.y())
        {
            let sum: f32 =
                (0..5).map(|k| x[a * 20 + k * 4 + m] * problem.matrix.weight(b * 6 + n, k)).sum();
            assert!((actual - sum - bias[a * 6 + n]).abs() < 1e-5);
        }
    }

    #[test]
    fn what_cannot_be_run_gives_its_reason() {
        let reasons = [
            ("--dt=u8:s8:f32", "u8 is not supported for the source"),
            ("--wtag=BA16a64b", "the tag BA16a64b"),
            ("--stag=abc", "does not fit 2 axes"),
            ("--strides=2x1::", "overlap"),
            ("--attr-post-ops=relu:0.5", "relu:0.5"),
            ("--attr-post-ops=sum:2", "sum:2"),
            ("--attr-post-ops=sum+relu", "after sum"),
            ("--attr-post-ops=relu+gelu_erf", "second activation"),
            ("--attr-scales=wei:per_oc", "--attr-scales"),
            ("--dt=f32:s8:f32 --attr-zero-points=src:common:1", "--attr-zero-points"),
            ("--bia-dt=f32 --bia_mask=4", "--bia_mask"),
            ("--attr-dropout=0.5", "--attr-dropout"),
            ("--runtime_dims_masks=3:3", "need a tag"),
            ("--skip-impl=ref,spinpark", "--skip-impl"),
            ("--impl=brg", "--impl"),
            ("99999999999x3:3x99999999999", "over the limit"),
        ];
        for (options, reason) in reasons {
            let error = problem(&format!("{options} 2x3:3x4")).unwrap_err().to_string();
            assert!(error.contains(reason), "{options}: {error}");
        }
    }
}
