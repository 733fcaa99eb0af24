//! The layouts and the types that the sampler cycles through, each as a batch file's options.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use itertools::{Itertools, iproduct};
use regex::Regex;

use super::MAX_PROBLEMS;
use super::lower::runs_types;
use super::tag::Tag;
use super::values;

/// As in synthdnn. `all` has over seven million layouts at this rank.
const MAX_RANK_OF_ALL: usize = 6;

/// `src:wei:dst`, and an fpmath mode or "".
type Types<'a> = ([&'static str; 3], &'a str);

/// Lists of options. A kind takes one of each list, and there can be too many kinds to store.
pub(super) struct Kinds(Vec<Vec<String>>);

impl Kinds {
    pub(super) fn new(layout_list: &str, rank: usize, type_list: &str) -> Result<Self> {
        let mut lists = if layout_list.eq_ignore_ascii_case("all") {
            all_tags(rank)?
        } else {
            vec![layouts(layout_list, rank)?]
        };
        lists.push(types(type_list)?);
        Ok(Self(lists))
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(Vec::len).fold(1, usize::saturating_mul)
    }

    /// `lines` kinds, at most `MAX_PROBLEMS`. None comes again before all have come.
    pub(super) fn shuffled(
        &self,
        lines: usize,
        rng: &mut Rng,
    ) -> impl Iterator<Item = String> + use<'_> {
        let count = self.count();
        let order = if count <= MAX_PROBLEMS {
            let mut all = (0..count).collect_vec();
            rng.shuffle(&mut all);
            all
        } else {
            std::iter::repeat_with(|| rng.usize(..count)).unique().take(lines).collect()
        };
        (0..lines).map(move |line| self.options(order[line % order.len()]))
    }

    /// The last list changes fastest with `index`.
    fn options(&self, mut index: usize) -> String {
        let mut options = Vec::new();
        for list in self.0.iter().rev() {
            options.push(&list[index % list.len()]);
            index /= list.len();
        }
        options.iter().rev().join(" ")
    }
}

/// A list for each operand.
fn all_tags(rank: usize) -> Result<Vec<Vec<String>>> {
    ensure!(
        rank <= MAX_RANK_OF_ALL,
        "`all` layouts are for up to {MAX_RANK_OF_ALL} axes, and the region has {rank}: list some with -l"
    );
    let axes = &"abcdef"[..rank];
    let tags = |option: &str, innermost: &str| {
        let orders =
            axes.chars().permutations(rank).filter(|order| innermost.contains(order[rank - 1]));
        let tags = ["any".into()].into_iter().chain(orders.map(String::from_iter));
        tags.map(|tag| format!("--{option}={tag}")).collect()
    };
    let (last_two, last) = (&axes[rank - 2..], &axes[rank - 1..]);
    Ok(vec![tags("stag", last_two), tags("wtag", last_two), tags("dtag", last)])
}

fn layouts(list: &str, rank: usize) -> Result<Vec<String>> {
    let layout = |text: &str| {
        let tags: [_; 3] =
            text.split(':').map(str::trim).collect_array().context("expected stag:wtag:dtag")?;
        for tag in tags {
            let fits = !matches!(Tag::parse(tag)?, Tag::Order(order) if order.len() != rank);
            ensure!(fits, "{tag} does not have the region's {rank} axes");
        }
        let [x, weights, y] = tags;
        Ok(format!("--stag={x} --wtag={weights} --dtag={y}"))
    };
    list.split(',')
        .map(|text| layout(text).with_context(|| format!("the layout {text:?}")))
        .collect()
}

fn types(list: &str) -> Result<Vec<String>> {
    let list = list.to_lowercase();
    let mut chosen = Vec::new();
    if list == "all" || list == "native" {
        let is_wanted = |types| is_in_all(types) && (list == "all" || runs_types(types));
        chosen = known_types().filter(|&(types, _)| is_wanted(types)).collect_vec();
    } else {
        for text in list.split(',') {
            choose(text.trim(), &mut chosen).with_context(|| format!("the types {text:?}"))?;
        }
    }
    let options = |(types, mode): Types<'_>| {
        let mode = if mode.is_empty() { String::new() } else { format!(" --attr-fpmath={mode}") };
        format!("--dt={}{mode}", types.join(":"))
    };
    Ok(chosen.into_iter().map(options).collect())
}

/// Adds the types that `text` names, or those that it matches and `chosen` lacks.
fn choose<'a>(text: &'a str, chosen: &mut Vec<Types<'a>>) -> Result<()> {
    let (names, mode) =
        text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    if !mode.is_empty() {
        values::fpmath(mode)?;
    }
    let parts = names.split(':').collect_vec();
    // Alone, a `*` after the source is no wildcard: it stands for the source's type.
    let is_pattern = (0..)
        .zip(&parts)
        .any(|(at, &part)| part.contains(['*', '?', '[']) && (at == 0 || part != "*"));
    if !is_pattern {
        let resolve = |&part| {
            let operand = if part == "*" { Some(0) } else { reference(part) };
            operand.and_then(|operand| parts.get(operand).copied()).unwrap_or(part)
        };
        chosen.push((values::types(&parts.iter().map(resolve).join(":"))?, mode));
        return Ok(());
    }
    let matches = matching(&parts)?;
    ensure!(!matches.is_empty(), "no type matches");
    for (types, usual_mode) in matches {
        let entry = (types, if mode.is_empty() { usual_mode } else { mode });
        if !chosen.contains(&entry) {
            chosen.push(entry);
        }
    }
    Ok(())
}

/// The operand that `%0`, `%1` or `%2` stands for.
fn reference(part: &str) -> Option<usize> {
    ["%0", "%1", "%2"].iter().position(|&name| name == part)
}

/// Those that match a glob for each operand, or that have an operand that matches the only glob.
fn matching(parts: &[&str]) -> Result<Vec<Types<'static>>> {
    ensure!([1, 3].contains(&parts.len()), "expected one pattern, or src:wei:dst");
    let compile = |glob: &&str| {
        let pattern =
            [(r"\*", ".*"), (r"\?", "."), (r"\[!", "[^"), (r"\[", "["), (r"\]", "]"), (r"\-", "-")]
                .into_iter()
                .fold(regex::escape(glob), |pattern, (from, to)| pattern.replace(from, to));
        Regex::new(&format!("^{pattern}$")).ok().with_context(|| format!("{glob:?} is no pattern"))
    };
    let globs: Vec<_> = parts.iter().map(compile).try_collect()?;
    let matches = |(types, _): &Types<'_>| match &globs[..] {
        [glob] => types.iter().any(|name| glob.is_match(name)),
        _ => (0..3).all(|at| match reference(parts[at]) {
            Some(operand) => types[at] == types[operand],
            None => globs[at].is_match(types[at]),
        }),
    };
    Ok(known_types().filter(matches).collect())
}

/// `all` is the list of synthdnn's first versions, so that a seed keeps its problems.
fn is_in_all([x, weights, _]: [&str; 3]) -> bool {
    match x {
        "u8" | "s8" => weights == "u8",
        _ => x.starts_with("f8") == weights.starts_with("f8"),
    }
}

/// Those that synthdnn has.
fn known_types() -> impl Iterator<Item = Types<'static>> {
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
    triples.extend(iproduct!(
        BYTES,
        ["u8", "s8", "u4", "s4"],
        FLOATS.into_iter().chain(["s32"]).chain(BYTES)
    ));
    triples.extend(iproduct!(
        F8.into_iter().chain(["f16", "bf16"]),
        F8,
        FLOATS.into_iter().chain(F8)
    ));

    let with_modes = |(x, weights, y): (_, &'static str, _)| {
        let decompresses =
            FLOATS.contains(&x) && weights.starts_with(['u', 's']) && FLOATS.contains(&y);
        let modes: &[&str] = match x {
            "f32" if decompresses => &["bf16:true", "f16:true", "strict:true", "tf32:true"],
            "f16" if decompresses => &["f16:true"],
            "bf16" if decompresses => &["bf16:true"],
            "f32" => &["", "tf32", "bf16", "f16"],
            _ => &[""],
        };
        modes.iter().map(move |&mode| ([x, weights, y], mode))
    };
    triples.into_iter().flat_map(with_modes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    #[test]
    fn all_has_synthdnns_counts() {
        let distinct = |(layouts, rank, types)| {
            let kinds = Kinds::new(layouts, rank, types).unwrap();
            kinds.shuffled(kinds.count(), &mut Rng::with_seed(1)).unique().count()
        };
        let lists = [
            ("all", 2, "f32"),
            ("all", 3, "f32"),
            ("all", 4, "f32"),
            ("ab:ab:ab", 2, "all"),
            ("ab:ab:ab", 2, "native"),
            ("ab:ab:ab", 2, "*"),
        ];
        assert_eq!(lists.map(distinct), [18, 75, 1183, 101, 48, 157]);
    }

    #[test]
    fn kinds_too_many_to_list_are_drawn_without_repeats() {
        let kinds = Kinds::new("all", 6, "*").unwrap();
        assert_eq!(kinds.count(), 241 * 241 * 121 * 157);
        assert_eq!(kinds.shuffled(5000, &mut Rng::with_seed(1)).unique().count(), 5000);
    }

    /// The counts are those of synthdnn's own `Types`.
    #[test]
    fn patterns_choose_what_they_do_in_synthdnn() {
        for (list, count) in [
            ("*f16", 100),
            ("*:[su]4:*", 40),
            ("*f16:*:%0", 14),
            ("*:*:*", 157),
            ("f16:?*:*", 30),
            ("[!fb]*:%2:*", 4),
            ("f8*,*e5m2", 40),
            ("*:[r-t]8:f32", 8),
        ] {
            assert_eq!(types(list).unwrap().len(), count, "{list}");
        }
        assert_eq!(
            types("*f16:s4:%0, f3?:%0:*(any)").unwrap(),
            [
                "--dt=f16:s4:f16 --attr-fpmath=f16:true",
                "--dt=bf16:s4:bf16 --attr-fpmath=bf16:true",
                "--dt=f32:f32:f32 --attr-fpmath=any"
            ]
        );
        for (list, cause) in [
            ("*f17", "no type matches"),
            ("[su4", "no pattern"),
            ("*:*", "expected one"),
            ("*:%3:*", "no type"),
        ] {
            assert!(format!("{:#}", types(list).unwrap_err()).contains(cause), "{list}");
        }
    }

    #[test]
    fn a_star_or_percent_0_is_the_source() {
        assert_eq!(
            types("F16:s4:*(f16:true), f32, bf16:%0:%0, f32:f16:%1").unwrap(),
            [
                "--dt=f16:s4:f16 --attr-fpmath=f16:true",
                "--dt=f32:f32:f32",
                "--dt=bf16:bf16:bf16",
                "--dt=f32:f16:f16"
            ]
        );
    }

    #[test]
    fn fuzzed_lists_are_refused_or_make_only_options() {
        for text in mutations(&[
            "f16:s4:*(f16:true),f32:f32:f32",
            "*f16,*:[!s-t]?:%0(any)",
            "ab:ba:any,abx:BA16a64b:ab",
        ]) {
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
