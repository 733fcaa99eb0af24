//! Reading a batch file, and those that it includes, into problems.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use regex::Regex;

use super::MAX_PROBLEMS;
use super::case::{Case, KEYS, Shape};
use crate::cli::files;

const MAX_DEPTH: usize = 64;
const MAX_INCLUDES: usize = 10_000;
const MAX_TOTAL_MIB: usize = 256;

/// The options in force.
#[derive(Clone, Default)]
struct State {
    /// By position in `KEYS`.
    lists: BTreeMap<usize, Rc<[Rc<str>]>>,
    pattern: Option<Rc<Regex>>,
}

/// Shapes with the options that were in force, not yet multiplied out.
#[derive(Default)]
pub(super) struct Batch {
    entries: Vec<(Rc<State>, Rc<Shape>)>,
    state: Rc<State>,
    problems: usize,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    /// Those of all files so far, latest last.
    folders: Vec<PathBuf>,
    pub(super) files: Vec<PathBuf>,
    bytes: usize,
}

/// Each token with the number of the line on which it starts.
fn tokens(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut words = (1..)
        .zip(text.lines())
        .flat_map(|(number, line)| {
            line.split_whitespace()
                .take_while(|word| !word.starts_with('#'))
                .map(move |word| (number, word))
        })
        .peekable();
    std::iter::from_fn(move || {
        let (line, first) = words.next()?;
        let mut token = first.to_owned();
        while token.ends_with('\\') || words.next_if(|&(_, word)| word == "\\").is_some() {
            token.truncate(token.trim_end_matches('\\').len());
            token.extend(words.next().map(|(_, word)| word));
        }
        Some((line, token))
    })
}

impl Batch {
    pub(super) fn read_file(&mut self, path: &Path) -> Result<()> {
        let text = files::read_text(path)?;
        let identity = files::identity(path);
        ensure!(!self.open.contains(&identity), "{} includes itself: a cycle", path.display());
        ensure!(
            self.open.len() < MAX_DEPTH,
            "includes are nested deeper than the limit of {MAX_DEPTH}"
        );
        self.files.push(path.into());
        ensure!(
            self.files.len() <= MAX_INCLUDES,
            "there are more includes than the limit of {MAX_INCLUDES}"
        );
        self.folders.retain(|folder| Some(&**folder) != path.parent());
        self.folders.extend(path.parent().map(PathBuf::from));
        self.open.push(identity);
        self.read_text(&path.to_string_lossy(), &text)?;
        self.open.pop();
        Ok(())
    }

    pub(super) fn read_text(&mut self, origin: &str, text: &str) -> Result<()> {
        self.bytes += text.len();
        ensure!(
            self.bytes <= MAX_TOTAL_MIB << 20,
            "the files are over the limit of {MAX_TOTAL_MIB} MiB in all"
        );
        for (line, token) in tokens(text).filter(|(_, token)| !token.is_empty()) {
            let shown = || token.escape_debug().take(80).collect::<String>().replace("\\\"", "\"");
            self.take(&token).with_context(|| format!("{origin}:{line}: {}", shown()))?;
        }
        Ok(())
    }

    fn take(&mut self, token: &str) -> Result<()> {
        let Some(option) = token.strip_prefix("--") else { return self.add(Shape::parse(token)?) };
        let (name, value) =
            option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
        let spelling = |name: &str| name.to_ascii_lowercase().replace('_', "-");
        match (&*spelling(name), value) {
            ("reset", None) => self.state = Rc::default(),
            ("matmul", None) => {}
            ("batch", Some(file)) => self.read_file(&self.find(file))?,
            ("match", Some(pattern)) => {
                Rc::make_mut(&mut self.state).pattern = Some(Regex::new(pattern)?.into())
            }
            (name, value) => {
                let same = |(a, b): (u8, u8)| a == b || (a, b) == (b'_', b'-');
                let found = KEYS.iter().find_position(|key| {
                    key.name.len() == name.len() && key.name.bytes().zip(name.bytes()).all(same)
                });
                let (Some((position, key)), Some(value)) = (found, value) else {
                    bail!(if found.is_some() {
                        "expected = and a value"
                    } else {
                        "this is no option of matmul batch files"
                    })
                };
                let values = value.split(|letter| key.is_list && letter == ',');
                values.clone().filter(|value| !value.is_empty()).try_for_each(key.check)?;
                Rc::make_mut(&mut self.state)
                    .lists
                    .insert(position, values.map(Rc::from).collect());
            }
        }
        Ok(())
    }

    /// In the working directory, or else beside a file that has been read.
    fn find(&self, file: &str) -> PathBuf {
        let beside = self
            .open
            .last()
            .and_then(|path| path.parent())
            .into_iter()
            .chain(self.folders.iter().rev().map(PathBuf::as_path));
        let places = [Path::new("")].into_iter().chain(beside);
        places
            .map(|folder| folder.join(file))
            .find(|path| path.is_file())
            .unwrap_or_else(|| file.into())
    }

    fn add(&mut self, shape: Shape) -> Result<()> {
        let combinations =
            self.state.lists.values().map(|values| values.len()).fold(1, usize::saturating_mul);
        self.problems = self.problems.saturating_add(combinations);
        ensure!(
            self.problems <= MAX_PROBLEMS,
            "this makes {} problems, over the limit of {MAX_PROBLEMS}",
            self.problems
        );
        self.entries.push((Rc::clone(&self.state), Rc::new(shape)));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn cases(&self) -> impl Iterator<Item = Case> {
        self.entries.iter().flat_map(|(state, shape)| {
            let lists = state.lists.iter().map(|(&position, values)| {
                values.iter().map(move |value| (KEYS[position].name, Rc::clone(value)))
            });
            let cases = lists.multi_cartesian_product().map(|mut options| {
                options.retain(|(_, value)| !value.is_empty());
                Case { options, shape: Rc::clone(shape) }
            });
            cases.filter(|case| {
                state.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&case.to_string()))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use spinpark_gemm::Packer;
    use spinpark_pool::Serial;

    use super::*;
    use crate::cli::benchdnn::lower::lower;
    use crate::cli::fuzz::mutations;
    use crate::cli::memory::Budget;
    use crate::verify::check_every_output;

    fn read(text: &str) -> Result<Batch> {
        let mut batch = Batch::default();
        batch.read_text("f", text).map(|()| batch)
    }

    fn lines(text: &str) -> Vec<String> {
        read(text).unwrap().cases().map(|case| case.to_string().replace("--matmul ", "")).collect()
    }

    #[test]
    fn options_stay_multiply_and_reset() {
        let text =
            "--dt=f16, --BIA_DT=f32 1x2:2x3 # 9x9:9x9\n--dt= 2x2:2x3n\"a*32\" --reset 3x2:2x3";
        assert_eq!(
            lines(text),
            [
                "--dt=f16 --bia-dt=f32 1x2:2x3",
                "--bia-dt=f32 1x2:2x3",
                "--bia-dt=f32 2x2:2x3n\"a*32\"",
                "3x2:2x3"
            ]
        );
        assert_eq!(lines("--match=.*b.* 1x1:1x1_n\"a\" 2x1:1x1_n\"b\""), ["2x1:1x1_n\"b\""]);
    }

    #[test]
    fn a_backslash_glues_attached_or_alone() {
        assert_eq!(
            lines("--dt=f32,\\\r\n  f16 \\ # why\n\n :f16:f32 1x1:1x1 \\"),
            ["--dt=f32 1x1:1x1", "--dt=f16:f16:f32 1x1:1x1"]
        );
    }

    #[test]
    fn malformed_tokens_name_their_line_and_cause() {
        let faults = [
            ("2x3:4x5", "K is 3"),
            ("2x3x4:3x4x5", "batch sizes 2 and 3"),
            ("2x3", "expected an option, or a shape"),
            ("2x3:3x1n\"a", "closing quote"),
            ("--dt=f33", "\"f33\" is no type"),
            ("--dt", "expected = and a value"),
            ("--colour=red", "no option"),
            ("--stag=aab", "no tag"),
            ("--attr-post-ops=relu+grow", "\"grow\" is no post-op"),
            ("--attr-scales=wei:common", "no number"),
            ("--match=(", "regex"),
        ];
        for (token, cause) in faults {
            let error = format!("{:#}", read(&format!("1x1:1x1\n\n{token}")).err().unwrap());
            assert!(
                error.starts_with(&format!("f:3: {token}: ")) && error.contains(cause),
                "{error}"
            );
        }
    }

    #[test]
    fn a_fuzzed_file_is_refused_or_its_problems_read_back_and_never_fail() {
        let seeds = [
            "--dt=f16:s4:f32,bf16 --stag=acb --wtag=cab,any --dtag=bac --bia-dt=f32 --bia_mask=5 2x3x40:1x40x5n\"a\"",
            "--dt=f32:u8:f16 --attr-scales=wei:per_ocic:f16:32x1 --attr-zero-points=wei:common:3 \\\n 3x64:64x5 # c",
            "--strides=9x1:1x12:7x1 --attr-post-ops=,swish:1+sum --runtime_dims_masks=1:0 --match=x 4x8:8x6 --reset 1x0:0x2",
        ];
        for text in mutations(&seeds) {
            for case in read(&text).iter().flat_map(Batch::cases) {
                assert_eq!(
                    read(&case.to_string())
                        .unwrap()
                        .cases()
                        .map(|case| case.to_string())
                        .collect_vec(),
                    [case.to_string()]
                );
                if let Ok(problem) = lower(&case, "spinpark", Budget::of(1e6)) {
                    check_every_output(&Serial, &problem, &Packer::new())
                        .unwrap_or_else(|error| panic!("{case}: {error}"));
                }
            }
        }
    }
}
