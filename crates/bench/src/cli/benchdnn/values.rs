//! The grammar of the options' values. Whether we can run them is for `lower` to say.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

const TYPES: &str =
    "f64 f32 f16 bf16 f8_e5m2 f8_e4m3 f4_e2m1 f4_e3m0 e8m0 s64 s32 s8 u8 s4 u4 u3 s2 u2";
const ELEMENTWISE: &str = "abs clip clip_v2 elu exp gelu_erf gelu_tanh hardsigmoid hardswish linear log logistic mish pow relu \
    round soft_relu sqrt square swish tanh";
const BINARY: &str = "add div eq ge gt le lt max min mul ne sub";

fn one_of(names: &'static str, what: &str, text: &str) -> Result<&'static str> {
    let name = names.split_whitespace().find(|name| name.eq_ignore_ascii_case(text));
    name.with_context(|| format!("{text:?} is no {what}, expected one of {names}"))
}

fn float(text: &str) -> Result<f32> {
    text.parse().with_context(|| format!("{text:?} is no number"))
}

pub(super) fn whole(text: &str) -> Result<usize> {
    text.parse().with_context(|| format!("{text:?} is no whole number"))
}

/// `2x3x4`.
pub(super) fn sizes(text: &str) -> Result<Vec<usize>> {
    text.split(['x', 'X']).map(whole).collect()
}

/// One type for all, or `src:wei:dst`.
pub(super) fn types(text: &str) -> Result<[&'static str; 3]> {
    match text.split(':').map(|name| one_of(TYPES, "type", name)).collect::<Result<Vec<_>>>()?[..] {
        [all] => Ok([all; 3]),
        [x, weights, y] => Ok([x, weights, y]),
        _ => bail!("expected one type, or src:wei:dst"),
    }
}

pub(super) fn bias_type(text: &str) -> Result<Option<&'static str>> {
    (!text.eq_ignore_ascii_case("undef")).then(|| one_of(TYPES, "type", text)).transpose()
}

pub(super) fn flag(text: &str) -> Result<()> {
    one_of("true false 1 0", "truth value", text).map(drop)
}

pub(super) fn mode(text: &str) -> Result<()> {
    let is_mode = |letter: char| "CPFSBRIL".contains(letter.to_ascii_uppercase());
    ensure!(text.chars().all(is_mode), "{text:?} is no mode, expected letters such as C or P");
    Ok(())
}

pub(super) fn fpmath(text: &str) -> Result<()> {
    let (mode, on_integers) = text.split_once(':').unwrap_or((text, "false"));
    one_of("strict tf32 bf16 f16 any", "fpmath mode", mode).and(flag(on_integers))
}

/// For the source and the weights; a single 0 means neither.
pub(super) fn runtime_masks(text: &str) -> Result<[usize; 2]> {
    let (x, weights) = text.split_once(':').unwrap_or((text, text));
    Ok([whole(x)?, whole(weights)?])
}

/// `src:wei:dst`, each empty or a list of strides.
pub(super) fn strides(text: &str) -> Result<[Option<Vec<usize>>; 3]> {
    let parts: Vec<_> = text
        .split(':')
        .map(|part| (!part.is_empty()).then(|| sizes(part)).transpose())
        .try_collect()?;
    parts.try_into().ok().context("expected src:wei:dst, each empty or strides such as 64x1")
}

#[derive(Debug)]
pub(super) struct PostOp<'a> {
    pub(super) text: &'a str,
    pub(super) name: &'static str,
    /// Its leading arguments, as far as they are numbers.
    pub(super) numbers: Vec<f32>,
}

pub(super) fn post_ops(text: &str) -> Result<Vec<PostOp<'_>>> {
    text.split('+').map(post_op).collect()
}

fn post_op(text: &str) -> Result<PostOp<'_>> {
    let lower = text.to_ascii_lowercase();
    let (name, arguments) = lower
        .split_once(':')
        .map_or((&*lower, Vec::new()), |(name, rest)| (name, rest.split(':').collect()));
    let name = name
        .trim_start_matches("eltwise_")
        .trim_start_matches("binary_")
        .trim_end_matches("_dst")
        .trim_end_matches("_inplace");
    let known =
        [ELEMENTWISE, BINARY, "sum prelu select dw"].map(|names| one_of(names, "", name).ok());
    let (name, numbers) = match known {
        [Some(name), ..] => (name, &arguments[..]),
        [_, Some(name), _] => {
            one_of(
                TYPES,
                "type",
                arguments.first().and_then(|first| first.split('.').next()).unwrap_or(""),
            )?;
            (name, &[][..])
        }
        [.., Some("sum")] => {
            arguments.get(2).map(|name| one_of(TYPES, "type", name)).transpose()?;
            ("sum", &arguments[..arguments.len().min(2)])
        }
        [.., Some(name)] => (name, &[][..]),
        _ => bail!("{name:?} is no post-op, expected one of sum prelu {ELEMENTWISE} {BINARY}"),
    };
    Ok(PostOp { text, name, numbers: numbers.iter().map(|number| float(number)).try_collect()? })
}

/// Along which axes scales or zero points change.
#[derive(Debug, PartialEq)]
pub(super) enum Policy {
    /// One value, which may be given.
    Common(Option<f32>),
    /// Bit d stands for axis d.
    Mask(usize),
    Named(String),
}

/// One operand's scales or zero points.
#[derive(Debug)]
pub(super) struct Quantization {
    pub(super) operand: String,
    pub(super) policy: Policy,
    pub(super) dtype: Option<&'static str>,
    pub(super) groups: Vec<usize>,
}

/// `operand:policy[:value][:type[:groups]]`, joined by `+`.
pub(super) fn quantizations(text: &str) -> Result<Vec<Quantization>> {
    let quantization = |text: &str| {
        let mut parts = text.split(':');
        let (operand, policy) =
            parts.next_tuple().context("expected operand:policy, as in wei:per_oc")?;
        let policy = match (policy, whole(policy)) {
            ("common" | "host_scalar", _) | (_, Ok(0)) => {
                Policy::Common(parts.next().map(float).transpose()?)
            }
            (_, Ok(mask)) => Policy::Mask(mask),
            _ if policy.starts_with("per_") || ["mx", "dynamic_fp"].contains(&policy) => {
                Policy::Named(policy.into())
            }
            _ => bail!(
                "{policy:?} is no policy, expected a mask, or one such as common, per_oc or per_ocic"
            ),
        };
        Ok(Quantization {
            operand: operand.into(),
            policy,
            dtype: parts.next().map(|name| one_of(TYPES, "type", name)).transpose()?,
            groups: parts.next().map(sizes).transpose()?.unwrap_or_default(),
        })
    };
    text.to_ascii_lowercase().split('+').map(quantization).collect()
}
