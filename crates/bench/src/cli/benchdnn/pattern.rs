//! The expression of `--match`.

use anyhow::Result;
use regex::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// benchdnn reads it as a POSIX basic expression on Linux, and as an extended one on Windows.
/// A file does not say which it was written for, so a problem that either matches is kept.
pub(super) struct Pattern(Vec<Regex>);

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let compile = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
        match [compile(&from_basic(text)), compile(text)] {
            [Err(error), Err(_)] => Err(error.into()),
            readings => Ok(Self(readings.into_iter().flatten().collect())),
        }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|reading| reading.is_match(text))
    }
}

/// In a basic expression, these are operators after a backslash, and otherwise themselves.
const BACKSLASHED: &str = "|(){}+?";

fn from_basic(basic: &str) -> String {
    let (mut extended, mut rest, mut at_start) = (String::new(), basic, true);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' => bracket_length(rest),
            _ => first.len_utf8(),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        let at_end = rest.is_empty() || rest.starts_with(r"\|") || rest.starts_with(r"\)");
        extended += &match piece {
            _ if first == '\\' && length == 2 && BACKSLASHED.contains(&piece[1..]) => {
                piece[1..].into()
            }
            _ if BACKSLASHED.contains(first) => regex::escape(piece),
            _ if first == '[' => piece.replace('\\', r"\\"),
            "*" if at_start => regex::escape(piece),
            "^" if !at_start => regex::escape(piece),
            "$" if !at_end => regex::escape(piece),
            _ => piece.into(),
        };
        at_start = [r"\|", r"\("].contains(&piece) || at_start && piece == "^";
    }
    extended
}

/// Of the `[…]` that `text` starts with, in which a first `]` and classes such as `[:digit:]` are members.
fn bracket_length(text: &str) -> usize {
    let mut at =
        ["[^]", "[]", "["].into_iter().find(|start| text.starts_with(start)).map_or(0, str::len);
    while let Some(close) = text[at..].find(']') {
        let closes_class = text[at..at + close].contains("[:");
        at += close + 1;
        if !closes_class {
            return at;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::fuzz::mutations;

    #[test]
    fn both_of_benchdnns_dialects_match() {
        for (pattern, kept, dropped) in [
            (r"bert\|gpt", "gpt", "vit"),
            ("bert|gpt", "gpt", "vit"),
            (r"^\(ab\)\{2\}c\?$", "abab", "ab"),
            ("relu+sum", "relu+sum", "relu"),
            ("[0-9]+x3", "12x3", "x3"),
            ("*32", "fc*32", "fc32"),
            ("fc(1", "fc(1)", "fc1"),
            (r"[[:digit:]+]\+(", "1+(", "a("),
            ("a^b$c", "a^b$c", "abc"),
        ] {
            let parsed = Pattern::parse(pattern).unwrap();
            assert!(parsed.matches(kept) && !parsed.matches(dropped), "{pattern}");
        }
    }

    #[test]
    fn a_fuzzed_text_matches_itself_once_it_is_escaped_as_posix_has_it() {
        for text in
            mutations(&[r"^a\(b\|[^]c[:digit:]]\)*\{2\}$", "n\"fc(1)*32+{x}?\""]).step_by(10)
        {
            from_basic(&text);
            let escape = |letter: char| {
                if r".[\*^$".contains(letter) { format!(r"\{letter}") } else { letter.into() }
            };
            let escaped: String = text.chars().map(escape).collect();
            assert!(Pattern::parse(&format!("^{escaped}$")).unwrap().matches(&text), "{text:?}");
        }
    }
}
