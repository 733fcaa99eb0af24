//! From a batch file's problem to ours. Every option is honoured, or is the reason for an error.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use spinpark_gemm::Activation;
use spinpark_problems::internals::{Epilogue, Layouts, Parameter, Tensor, Values, round};

use super::case::{Case, Shape};
use super::grouped;
use super::tag::Tag;
use super::values::{self, Policy, Quantization};
use crate::cli::memory::Budget;
use crate::{Dtype, Format, Matrix, Problem};

/// The names that benchdnn has for the CPU.
pub(super) const OUR_ENGINE: &str = "cpu cpu:0";
const ANY_THREADS: &str = "auto auto:auto auto:auto:auto";

/// Options with the values that ask for nothing but what the kernels do anyway; `*` is any value.
/// An fpmath or accumulation mode only permits less precision than f32.
const SATISFIED: [(&str, &str); 13] = [
    ("attr-fpmath", "*"),
    ("attr-deterministic", "*"),
    ("check-ref-impl", "*"),
    ("allow-enum-tags-only", "*"),
    ("attr-acc-mode", "strict relaxed any f32"),
    ("attr-scratchpad", "library user"),
    ("attr-dropout", "0"),
    ("attr-rounding-mode", "dst:environment"),
    ("cpu-isa-hints", "none no_hints"),
    ("ctx-init", ANY_THREADS),
    ("ctx-exe", ANY_THREADS),
    ("engine", OUR_ENGINE),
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
    let mut options =
        Pending(case.options.iter().map(|(key, value)| (key.name, &**value)).collect());
    let is_named = |names: &str| {
        // benchdnn drops the quotes that a command line would have needed.
        let names = names.replace(['"', '\''], "");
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
    let (format, values) = weight_format(weights_type, weights.len(), &mut options)?;
    let mut matrix = Matrix::new(format, y[rank - 1], x[rank - 1])
        .experts(product(&weights[..weights.len() - 2]));
    let groups = options
        .take("grouped")
        .map(|text| grouped::rows_by_group(text, &case.shape))
        .transpose()?;
    ensure!(
        groups.is_some() || !case.shape.is_grouped(),
        "operands of different ranks need --grouped"
    );
    let epilogue = epilogue(&mut options)?;
    let layouts = layouts(&case.shape, epilogue.bias.is_some(), &mut options)?;
    options.refuse_the_rest()?;

    matrix.values = values;
    let mut problem = Problem::new(matrix, product(&y[..rank - 1]));
    (problem.x_dtype, problem.y_dtype) = (x_dtype, y_dtype);
    (problem.epilogue, problem.layouts) = (epilogue, layouts);
    budget.admit(&problem, problem.m)?;
    if let Some(groups) = groups {
        problem.ids = (matrix.experts > 1).then(|| grouped::ids(&groups));
    } else if matrix.experts > 1 {
        // A batch is a stack of experts, and each row's id is its place in a tensor of them.
        let stack =
            Tensor::row_major(&[&weights[..rank - 2], &[1, 1]].concat()).broadcast(&y[..rank - 1]);
        problem.ids = Some(stack.rows().starts.into_iter().map(u32::try_from).try_collect()?);
    }
    Ok(problem)
}

fn weight_format(name: &str, rank: usize, options: &mut Pending<'_>) -> Result<(Format, Values)> {
    let Some((bits, signed)) = integer_type(name) else {
        return Ok((Format::dense(float_type("weights", name)?), Values::Noise));
    };
    let (scale, scale_group) = parameter(options, "attr-scales", 1.0, rank)?;
    let (zero, zero_group) = parameter(options, "attr-zero-points", 0.0, rank)?;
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
    rank: usize,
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
    let Quantization { policy, dtype, groups, .. } = given.with_context(unsupported)?;
    let is_scale = name == "attr-scales";
    let dtype = if is_scale { float_type("scales", dtype.unwrap_or("f32"))? } else { Dtype::F32 };
    let is_usable = |value: f32| {
        (value == 0.0 || (1e-6..=1e4).contains(&value.abs())) && (is_scale || value.fract() == 0.0)
    };
    // Each matrix of a batch has its own anyway, so only the bits of K and N matter.
    let (along_n, along_k_and_n) = (0b10, 0b11);
    let axes = match policy {
        Policy::Common(value) => {
            let value = value.unwrap_or(default);
            ensure!(is_usable(value) && groups.is_empty(), unsupported());
            return Ok((Parameter::Common(round(dtype, value).to_bits()), None));
        }
        Policy::Mask(mask) => mask >> (rank - 2),
        Policy::Named(name) if ["per_oc", "per_dim_1"].contains(&&*name) => along_n,
        Policy::Named(name) if ["per_ocic", "per_tensor"].contains(&&*name) => along_k_and_n,
        Policy::Named(_) => bail!(unsupported()),
    };
    match groups[..] {
        [] if axes == along_n => Ok((Parameter::PerOutput, None)),
        [group @ (32 | 64 | 128), 1] if axes == along_k_and_n => {
            Ok((Parameter::PerGroup, Some(group)))
        }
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
    // Groups have a bias for each matrix, as the kernels do.
    ensure!(!has_bias || !shape.is_grouped() || mask == 2, "--grouped needs --bia_mask=2");
    let bias_dims =
        shape.y.iter().enumerate().map(|(axis, &dim)| if mask >> axis & 1 == 1 { dim } else { 1 });
    Ok(Layouts {
        x: Some(x.broadcast(&shape.y[..rank - 2])),
        y: y?,
        weights: weights.map(Tensor::transposed),
        bias: (has_bias && !shape.is_grouped())
            .then(|| Tensor::row_major(&bias_dims.collect_vec()).broadcast(&shape.y)),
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
        (Tag::Other, None) => bail!("the tag {tag} is not supported"),
        (plain, None) => {
            let order = plain
                .order(rank)
                .with_context(|| format!("the tag {tag} does not fit {rank} axes"))?;
            Some(Tensor::ordered(dims, order.into_iter()))
        }
    })
}

#[cfg(test)]
mod tests {
    use spinpark_gemm::Packer;
    use spinpark_pool::Serial;
    use spinpark_problems::internals::Operands;

    use super::*;
    use crate::Trial;
    use crate::cli::benchdnn::batch::Batch;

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
        let Operands { x, bias, .. } = Operands::new(&problem);
        let (x, bias) = (x.get::<f32>(), bias.as_ref().unwrap().get::<f32>());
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
    fn a_numeric_mask_is_the_policy_of_its_axes() {
        for (mask, policy, shape) in [
            ("0:2", "common:2", "2x64:64x4"),
            ("0", "common:1", "2x64:64x4"),
            ("2", "per_oc", "2x64:64x4"),
            ("3:f16:32x1", "per_ocic:f16:32x1", "2x64:64x4"),
            ("4", "per_oc", "3x2x64:3x64x4"),
            ("7:f16:64x1", "per_tensor:f16:64x1", "3x2x64:3x64x4"),
        ] {
            let [by_mask, by_name] = [mask, policy].map(|policy| {
                problem(&format!("--dt=f16:s4:f16 --attr-scales=wei:{policy} {shape}"))
                    .unwrap()
                    .matrix
            });
            assert_eq!(by_mask, by_name, "{mask}");
        }
    }

    #[test]
    fn each_group_of_rows_meets_its_own_matrix() {
        let problem = problem("--grouped=0:3:1+0+2:2 --wtag=acb 3x5:3x5x4").unwrap();
        assert_eq!((problem.matrix.experts, problem.ids), (3, Some(vec![0, 2, 2])));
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
            ("--dt=f32:s8:f32 --attr-scales=wei:1", "--attr-scales"),
            ("--dt=f32:s8:f32 --attr-scales=wei:6", "--attr-scales"),
            ("--dt=f16:u2:f16", "u2 is not supported for the weights"),
            ("--attr-post-ops=mul_inplace:f32", "mul_inplace"),
            ("--engine=gpu --reset", "--engine=gpu"),
            ("--engine=cpu:1", "--engine=cpu:1"),
            ("--ctx-exe=4", "--ctx-exe=4"),
            ("--skip-impl=\"ref\",'spinpark'", "--skip-impl"),
            ("--grouped=1:2:1+2", "only along M"),
            ("--grouped=0:2:1+1", "needs a shape MxK:GxKxN"),
            ("--grouped=0:2:1+2 2x3:2x3x4", "the groups have 3 rows"),
            ("2x3:2x3x4", "need --grouped"),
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
