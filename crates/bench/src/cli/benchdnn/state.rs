//! The options in force at one point of a batch file, and the problems that a shape makes there.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::case::{Case, Shape};
use super::options::{KEYS, Scope, position};
use super::pattern::Pattern;
use super::{tokens, values};

/// Of a shape, or of one value of an option.
const MAX_VALUE_KIB: usize = 64;

/// `impl` or `skip-impl`, and its names.
pub(super) type Filter<'a> = (&'static str, &'a str);

/// One problem's options, by position in `KEYS`.
type Choice = Vec<(usize, Rc<str>)>;

#[derive(Default)]
pub(super) struct State {
    /// By position in `KEYS`: the text after the `=`, which is empty for the default.
    options: BTreeMap<usize, Rc<str>>,
    pattern: Option<Rc<Pattern>>,
    /// The command line's `--impl` or `--skip-impl`, which no file changes.
    fixed: Option<(usize, Rc<str>)>,
    /// Each change so far of an option that outlives `--reset`, as `--name=value `.
    /// The global filters are left out, as each problem has them in their plain form.
    pub(super) changes: String,
}

fn at(name: &str) -> usize {
    position(name).expect("a listed option")
}

fn check_length(text: &str) -> Result<()> {
    ensure!(text.len() <= MAX_VALUE_KIB << 10, "a value is over the limit of {MAX_VALUE_KIB} KiB");
    Ok(())
}

impl State {
    pub(super) fn new(fixed: Option<Filter<'_>>) -> Self {
        Self { fixed: fixed.map(|(name, names)| (at(name), names.into())), ..Self::default() }
    }

    /// Applies an option, or returns a shape.
    pub(super) fn take(&mut self, token: &str) -> Result<Option<Shape>> {
        let Some((name, value)) = tokens::option(token) else {
            return check_length(token).and_then(|()| Shape::parse(token)).map(Some);
        };
        match (&*name.to_ascii_lowercase(), value) {
            ("matmul", None) => {}
            ("reset", None) => {
                self.options.retain(|&position, _| KEYS[position].scope != Scope::Local);
                self.pattern = None;
            }
            ("match", Some(pattern)) => {
                check_length(pattern)?;
                self.pattern = Some(Pattern::parse(pattern)?.into());
            }
            _ => {
                let position = position(name).context("this is no option of matmul batch files")?;
                self.set(position, value.context("expected = and a value")?)?;
            }
        }
        Ok(None)
    }

    fn set(&mut self, position: usize, text: &str) -> Result<()> {
        let key = &KEYS[position];
        for value in key.values(text).filter(|value| !value.is_empty()) {
            check_length(value).and_then(|()| (key.check)(value))?;
        }
        if key.scope != Scope::Local && !key.is_filter() && self.text(position) != Some(text) {
            self.changes.extend(["--", key.name, "=", text, " "]);
        }
        self.options.retain(|&other, _| !key.replaces(&KEYS[other]));
        self.options.insert(position, text.into());
        Ok(())
    }

    fn text(&self, position: usize) -> Option<&str> {
        self.options.get(&position).map(|text| &**text)
    }

    fn values(&self, position: usize) -> impl Iterator<Item = &str> {
        KEYS[position].values(self.text(position).unwrap_or_default())
    }

    /// Without a bias, the masks make no difference, so only the first is run.
    fn masks_for(&self, bias_type: &str) -> impl Iterator<Item = &str> {
        let has_bias = matches!(values::bias_type(bias_type), Ok(Some(_)));
        self.values(at("bia_mask")).take(if has_bias { usize::MAX } else { 1 })
    }

    /// The options that multiply out one by one: all of a problem's but the bias's.
    fn independent(&self) -> impl Iterator<Item = usize> {
        self.options.keys().copied().filter(|&position| {
            KEYS[position].scope != Scope::Driver && !KEYS[position].name.starts_with("bia")
        })
    }

    /// How many problems a shape makes, before `--match` drops any.
    pub(super) fn combinations(&self) -> usize {
        let (types, masks) = (at("bia-dt"), at("bia_mask"));
        let with_bias =
            self.values(types).filter(|name| self.masks_for(name).nth(1).is_some()).count();
        let more = if with_bias > 0 { self.values(masks).count() - 1 } else { 0 };
        let biases = self.values(types).count() + with_bias.saturating_mul(more);
        self.independent()
            .map(|position| self.values(position).count())
            .fold(biases, usize::saturating_mul)
    }

    /// The file's `--global-impl` or `--global-skip-impl`, in its plain form.
    fn global_filter(&self) -> Option<(usize, Rc<str>)> {
        ["impl", "skip-impl"].into_iter().find_map(|name| {
            let names = self.options.get(&at(&format!("global-{name}")))?;
            (!names.is_empty()).then(|| (at(name), names.clone()))
        })
    }

    /// Each list of choices, of which a problem takes one.
    fn axes(&self) -> Vec<Vec<Choice>> {
        let filter = self.fixed.clone().or_else(|| self.global_filter());
        let is_kept = |&position: &usize| filter.is_none() || !KEYS[position].is_filter();
        let mut axes = BTreeMap::new();
        for position in self.independent().filter(is_kept) {
            axes.insert(
                position,
                self.values(position).map(|value| vec![(position, value.into())]).collect(),
            );
        }
        let (types, masks) = (at("bia-dt"), at("bia_mask"));
        let biases = self.values(types).flat_map(|name| {
            self.masks_for(name).map(move |mask| vec![(types, name.into()), (masks, mask.into())])
        });
        axes.insert(types, biases.collect());
        [vec![Vec::from_iter(filter)]].into_iter().chain(axes.into_values()).collect()
    }

    pub(super) fn cases(&self, shape: Shape) -> impl Iterator<Item = Case> + use<> {
        let mode = self.options.get(&at("mode")).cloned().unwrap_or_default();
        let start = self.text(at("start")).and_then(|text| text.parse().ok()).unwrap_or(0);
        let (shape, pattern, changes) = (Rc::new(shape), self.pattern.clone(), self.changes.len());
        let cases = self.axes().into_iter().multi_cartesian_product().map(move |choices| {
            let options = choices.into_iter().flatten().filter(|(_, value)| !value.is_empty());
            let options = options.map(|(position, value)| (&KEYS[position], value)).collect();
            Case { options, mode: mode.clone(), start, changes, shape: shape.clone() }
        });
        cases.filter(move |case| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches(&case.to_string()))
        })
    }
}
