//! The layouts and the types that the sampler cycles through, each as a batch file's options.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};

use super::lower::runs_types;
use super::tag::Tag;
use super::values;

pub(super) fn layouts(list: &str, rank: usize) -> Result<Vec<String>> {
    let options = |[x, weights, y]: [&str; 3]| format!("--stag={x} --wtag={weights} --dtag={y}");
    if list.eq_ignore_ascii_case("all") {
        let axes = &"abc"[..rank];
        let tags = |innermost: &str| {
            let orders =
                axes.chars().permutations(rank).filter(|order| innermost.contains(order[rank - 1]));
            ["any".into()].into_iter().chain(orders.map(String::from_iter)).collect_vec()
        };
        let (inputs, outputs) = (tags(&axes[rank - 2..]), tags(&axes[rank - 1..]));
        return Ok(iproduct!(&inputs, &inputs, &outputs)
            .map(|(x, weights, y)| options([x, weights, y]))
            .collect());
    }
    let layout = |text: &str| {
        let tags: [_; 3] =
            text.split(':').map(str::trim).collect_array().context("expected stag:wtag:dtag")?;
        for tag in tags {
            let fits = !matches!(Tag::parse(tag)?, Tag::Order(order) if order.len() != rank);
            ensure!(fits, "{tag} does not have the region's {rank} axes");
        }
        Ok(options(tags))
    };
    list.split(',')
        .map(|text| layout(text).with_context(|| format!("the layout {text:?}")))
        .collect()
}

pub(super) fn types(list: &str) -> Result<Vec<String>> {
    let options = |(types, mode): ([&str; 3], &str)| {
        let mode = if mode.is_empty() { String::new() } else { format!(" --attr-fpmath={mode}") };
        format!("--dt={}{mode}", types.join(":"))
    };
    let list = list.to_lowercase();
    if list == "all" || list == "native" {
        let wanted =
            all_types().into_iter().filter(|&(types, _)| list == "all" || runs_types(types));
        return Ok(wanted.map(options).collect());
    }
    let entry = |text: &str| -> Result<_> {
        let (types, mode) = text
            .trim()
            .strip_suffix(')')
            .and_then(|text| text.split_once('('))
            .unwrap_or((text.trim(), ""));
        let source = types.split(':').next().unwrap_or_default();
        if !mode.is_empty() {
            values::fpmath(mode)?;
        }
        Ok(options((values::types(&types.replace('*', source).replace("%0", source))?, mode)))
    };
    list.split(',').map(|text| entry(text).with_context(|| format!("the types {text:?}"))).collect()
}

/// synthdnn's `src:wei:dst`, each with its fpmath mode or none.
fn all_types() -> Vec<([&'static str; 3], &'static str)> {
    const FLOATS: [&str; 3] = ["f32", "f16", "bf16"];
    const BYTES: [&str; 2] = ["u8", "s8"];
    const F8: [&str; 2] = ["f8_e5m2", "f8_e4m3"];
    let mut triples = vec![("f64", "f64", "f64"), ("f32", "f32", "f32")];
    triples.extend(iproduct!(["f32"], BYTES, FLOATS));
    for half in ["f16", "bf16"] {
        triples.extend(iproduct!(
            [half],
            [half, "u8", "s8", "u4", "s4"],
            ["f32", half, "u8", "s8"]
        ));
    }
    triples.extend(iproduct!(BYTES, ["u8"], FLOATS.into_iter().chain(["s32"]).chain(BYTES)));
    triples.extend(iproduct!(F8, F8, FLOATS.into_iter().chain(F8)));

    let with_modes = |(x, weights, y)| {
        let decompresses = FLOATS.contains(&x) && !FLOATS.contains(&weights) && FLOATS.contains(&y);
        let modes: &[&str] = match x {
            "f32" if decompresses => &["bf16:true", "f16:true", "strict:true", "tf32:true"],
            "f16" if decompresses => &["f16:true"],
            "bf16" if decompresses => &["bf16:true"],
            "f32" => &["", "tf32", "bf16", "f16"],
            _ => &[""],
        };
        modes.iter().map(move |&mode| ([x, weights, y], mode))
    };
    triples.into_iter().flat_map(with_modes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    #[test]
    fn all_has_synthdnns_counts() {
        let distinct = |options: Result<Vec<String>>| options.unwrap().iter().unique().count();
        assert_eq!(
            [layouts("all", 2), layouts("all", 3), types("all"), types("native")].map(distinct),
            [18, 75, 101, 48]
        );
    }

    #[test]
    fn a_star_or_percent_0_is_the_source() {
        assert_eq!(
            types("F16:s4:*(f16:true), f32, bf16:%0:%0").unwrap(),
            ["--dt=f16:s4:f16 --attr-fpmath=f16:true", "--dt=f32:f32:f32", "--dt=bf16:bf16:bf16"]
        );
    }

    #[test]
    fn fuzzed_lists_are_refused_or_make_only_options() {
        for text in mutations(&["f16:s4:*(f16:true),f32:f32:f32", "ab:ba:any,abx:BA16a64b:ab"]) {
            for options in types(&text).into_iter().chain(layouts(&text, 2)).flatten() {
                assert!(
                    options
                        .split_whitespace()
                        .all(|token| token.starts_with("--") && !token.ends_with('\\')),
                    "{text:?}"
                );
            }
        }
    }
}
