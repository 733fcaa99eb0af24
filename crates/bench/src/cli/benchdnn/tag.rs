//! benchdnn's names for the order of a tensor's axes in memory.

use anyhow::{Result, bail};
use itertools::Itertools;

/// Other letters for the axes, in order, each with those that a tag must have.
const NAMED_AXES: [(&str, &str); 6] = [
    ("goidhw", "goi"),
    ("oidhw", "oi"),
    ("ncdhw", "nc"),
    ("tnc", "tn"),
    ("ldnc", "ldnc"),
    ("ldigo", "ldo"),
];

#[derive(Debug, PartialEq)]
pub(super) enum Tag {
    Any,
    /// The axes, from the outermost to the innermost.
    Order(Vec<usize>),
    /// For any rank: further axes go in at `gap`, where the tag has an `x`.
    /// A `y` in its place also swaps the two innermost.
    Open {
        order: Vec<usize>,
        gap: usize,
        swapped: bool,
    },
    /// Blocked, or otherwise not a plain order.
    Other,
}

impl Tag {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let (letters, blocks) = lower
            .split_at(lower.find(|letter: char| letter.is_ascii_digit()).unwrap_or(lower.len()));
        let gap = letters.find('x').or(letters.strip_suffix('y').map(str::len));
        let mut axes = letters.to_owned();
        let swapped = gap.is_some_and(|gap| axes.remove(gap) == 'y');
        let is_word = lower.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Ok(match (order(&axes), gap) {
            _ if lower == "any" => Self::Any,
            (Some(order), None) if blocks.is_empty() => Self::Order(order),
            (Some(order), Some(gap)) if blocks.is_empty() && order.len() > 1 => {
                Self::Open { order, gap, swapped }
            }
            (order, gap) if is_word && (order.is_some() || gap.is_some() || lower == "undef") => {
                Self::Other
            }
            _ => bail!("{text:?} is no tag, expected any, abx or an order of axes such as acb"),
        })
    }

    /// From the outermost axis to the innermost, if the tag is a plain order of `rank` axes.
    pub(super) fn order(self, rank: usize) -> Option<Vec<usize>> {
        match self {
            Self::Order(order) => (order.len() == rank).then_some(order),
            Self::Open { mut order, gap, swapped } => {
                order.splice(gap..gap, order.len()..rank);
                order.retain(|&axis| axis < rank);
                if swapped {
                    order.swap(rank - 2, rank - 1);
                }
                Some(order)
            }
            Self::Any | Self::Other => None,
        }
    }
}

/// Each letter's axis, if the letters name different axes and leave none out.
fn order(letters: &str) -> Option<Vec<usize>> {
    let alphabet = "abcdefghijklmnopqrstuvwxyz".get(..letters.len().max(1))?;
    let (axes, _) =
        [(alphabet, alphabet)].into_iter().chain(NAMED_AXES).find(|(axes, needed)| {
            letters.chars().all(|letter| axes.contains(letter))
                && needed.chars().all(|letter| letters.contains(letter))
        })?;
    let axis = |letter| {
        axes.chars().filter(|&axis| letters.contains(axis)).position(|axis| axis == letter)
    };
    letters.chars().all_unique().then(|| letters.chars().map(axis).collect())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    #[test]
    fn open_and_named_tags_are_plain_orders() {
        for (tag, plain) in [
            ("abx", "abcd"),
            ("xab", "cdab"),
            ("axb", "acdb"),
            ("bax", "ba"),
            ("xba", "cba"),
            ("acbx", "ab"),
            ("aby", "abdc"),
            ("aby", "ba"),
            ("nc", "ab"),
            ("io", "ba"),
            ("ntc", "bac"),
            ("nhwc", "acdb"),
        ] {
            let order = |text| Tag::parse(text).unwrap().order(plain.len()).unwrap();
            assert_eq!(order(tag), order(plain), "{tag}");
        }
        for blocked in ["nChw16c", "aBx16b", "BA16a64b", "xBA8a8b"] {
            assert_eq!(Tag::parse(blocked).unwrap(), Tag::Other);
        }
    }

    #[test]
    fn a_fuzzed_tag_is_refused_or_has_each_axis_once() {
        for (text, rank) in mutations(&["axb", "acby", "nhwc", "xBA8a"]).cartesian_product(2..5) {
            if let Some(order) = Tag::parse(&text).ok().and_then(|tag| tag.order(rank)) {
                assert!(order.into_iter().sorted().eq(0..rank), "{text:?}");
            }
        }
    }
}
