//! Reading a batch file, and those that it includes, into problems.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::MAX_PROBLEMS;
use super::case::Case;
use super::options::{KEYS, position};
use super::state::{Filter, State};
use super::tokens::{option, tokens};
use crate::cli::files;

const MAX_DEPTH: usize = 64;
const MAX_INCLUDES: usize = 10_000;
const MAX_PATTERNS: usize = 10_000;
const MAX_TOTAL_MIB: usize = 256;

/// Valid tokens. They are kept as text, since problems would take many times the memory.
#[derive(Default)]
pub(super) struct Batch<'a> {
    /// The command line's `--impl` or `--skip-impl`.
    filter: Option<Filter<'a>>,
    /// Whether the files have a `--global-impl` or `--global-skip-impl`.
    pub(super) has_global_filter: bool,
    /// One on each line, with those of included files in their place.
    tokens: String,
    state: State,
    problems: usize,
    patterns: usize,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    /// Those of all files so far, latest last.
    folders: Vec<PathBuf>,
    pub(super) files: Vec<PathBuf>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub(super) fn new(filter: Option<Filter<'a>>) -> Self {
        Self { filter, ..Self::default() }
    }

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
        for (line, token) in tokens(text) {
            let shown = || token.escape_debug().take(80).collect::<String>().replace("\\\"", "\"");
            self.take(&token).with_context(|| format!("{origin}:{line}: {}", shown()))?;
        }
        Ok(())
    }

    fn take(&mut self, token: &str) -> Result<()> {
        match option(token) {
            Some((name, Some(file))) if name.eq_ignore_ascii_case("batch") => {
                return self.read_file(&self.find(file));
            }
            Some((name, _)) if name.eq_ignore_ascii_case("match") => self.patterns += 1,
            Some((name, _))
                if position(name).is_some_and(|at| KEYS[at].name.starts_with("global-")) =>
            {
                self.has_global_filter = true;
            }
            _ => {}
        }
        ensure!(
            self.patterns <= MAX_PATTERNS,
            "there are more patterns than the limit of {MAX_PATTERNS}"
        );
        if self.state.take(token)?.is_some() {
            self.problems = self.problems.saturating_add(self.state.combinations());
            ensure!(
                self.problems <= MAX_PROBLEMS,
                "this makes {} problems, over the limit of {MAX_PROBLEMS}",
                self.problems
            );
        }
        self.tokens.extend([token, "\n"]);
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

    pub(super) fn has_shapes(&self) -> bool {
        self.problems > 0
    }

    /// Each change of an option that outlives `--reset`, as `--name=value `.
    pub(super) fn changes(&self) -> &str {
        &self.state.changes
    }

    pub(super) fn cases(&self) -> impl Iterator<Item = Case> {
        let mut state = State::new(self.filter);
        let cases_of = move |token| {
            let shape = state.take(token).expect("a token that has passed")?;
            Some(state.cases(shape))
        };
        self.tokens.lines().filter_map(cases_of).flatten()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use spinpark_gemm::Packer;
    use spinpark_pool::Serial;
    use spinpark_problems::internals::check_every_output;

    use super::*;
    use crate::cli::benchdnn::lower::lower;
    use crate::cli::fuzz::mutations;
    use crate::cli::memory::Budget;

    fn read(text: &str) -> Result<Batch<'static>> {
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
    fn masks_multiply_only_a_bias() {
        let text = "--bia_mask=1,2 1x1:1x1 --bia-dt=undef,f32 2x1:1x1";
        assert_eq!(
            lines(text),
            [
                "--bia_mask=1 1x1:1x1",
                "--bia-dt=undef --bia_mask=1 2x1:1x1",
                "--bia-dt=f32 --bia_mask=1 2x1:1x1",
                "--bia-dt=f32 --bia_mask=2 2x1:1x1"
            ]
        );
        assert_eq!(read(text).unwrap().problems, 4);
    }

    #[test]
    fn a_global_filter_outlives_a_reset_and_overrides_the_others() {
        let text = "--global-skip-impl=a,b --mode=P --perf-template=%prb%,%time% --reset --impl=c 1x1:1x1 \
            --global-impl=d 2x1:1x1 --global-impl= 3x1:1x1";
        assert_eq!(
            lines(text),
            ["--skip-impl=a,b 1x1:1x1", "--impl=d 2x1:1x1", "--impl=c 3x1:1x1"]
        );
    }

    #[test]
    fn the_later_filter_replaces_the_earlier() {
        let text = "--impl=a --skip-impl=b 1x1:1x1 --impl=c 2x1:1x1 --skip-impl= 3x1:1x1 \
            --check-ref-impl=true --impl=d 4x1:1x1";
        assert_eq!(
            lines(text),
            [
                "--skip-impl=b 1x1:1x1",
                "--impl=c 2x1:1x1",
                "3x1:1x1",
                "--impl=d --check-ref-impl=true 4x1:1x1"
            ]
        );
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
            ("--attr-scales=wei:common:f32", "no number"),
            ("--match=[a", "regex"),
            ("--mode=fast", "no mode"),
            ("--start=first", "no whole number"),
            ("2x3:1x1x3x4", "the same number of sizes"),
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
            "--global-skip-impl=ref --mode=C --start=1 -v1 --dt=f16:u4:f16 --wtag=aby --attr-scales=wei:7:f16:32x1 --bia-dt=undef,f16 --grouped=0:3:2+0+1 3x64:3x64x5",
            "--stag=xba --wtag=io --dtag=bax --dt=f32:s8:f32 --attr-zero-points=wei:0:2 --match=\\(3\\|y\\) 3x4:4x5",
        ];
        for text in mutations(&seeds) {
            let Ok(batch) = read(&text) else { continue };
            assert!(batch.patterns > 0 || batch.problems == batch.cases().count(), "{text:?}");
            for case in batch.cases() {
                assert_eq!(
                    read(&case.to_string())
                        .unwrap()
                        .cases()
                        .map(|case| case.to_string())
                        .collect_vec(),
                    [case.to_string()]
                );
                if let Ok(problem) = lower(&case, "spinpark", Budget::of(2e6)) {
                    check_every_output(&Serial, &problem, &Packer::new())
                        .unwrap_or_else(|error| panic!("{case}: {error}"));
                }
            }
        }
    }
}
