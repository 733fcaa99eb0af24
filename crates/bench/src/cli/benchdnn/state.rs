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

/// One problem's options, by position in `KEYS`.
type Choice = Vec<(usize, Rc<str>)>;

#[derive(Default)]
pub(super) struct State {
    /// By position in `KEYS`: the text after the `=`, if there is any.
    options: BTreeMap<usize, Rc<str>>,
    pattern: Option<Rc<Pattern>>,
    /// The command line's `--impl` and `--skip-impl`, which no file changes.
    fixed: Choice,
}

fn at(name: &str) -> usize {
    position(name).expect("a listed option")
}

fn check_length(text: &str) -> Result<()> {
    ensure!(text.len() <= MAX_VALUE_KIB << 10, "a value is over the limit of {MAX_VALUE_KIB} KiB");
    Ok(())
}

impl State {
    pub(super) fn new(fixed: &[(&str, &str)]) -> Self {
        let fixed = fixed.iter().filter(|(_, names)| !names.is_empty());
        Self {
            fixed: fixed.map(|&(name, names)| (at(name), names.into())).collect(),
            ..Self::default()
        }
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
        // The two global filters are one setting.
        self.options.retain(|&other, _| {
            other != position
                && ![key, &KEYS[other]].iter().all(|key| key.name.starts_with("global-"))
        });
        self.options.extend((!text.is_empty()).then(|| (position, text.into())));
        Ok(())
    }

    fn values(&self, position: usize) -> impl Iterator<Item = &str> {
        KEYS[position].values(self.options.get(&position).map_or("", |text| text))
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

    /// What stands in for the file's `--impl` and `--skip-impl`, if anything does.
    fn global_filter(&self) -> Choice {
        if !self.fixed.is_empty() {
            return self.fixed.clone();
        }
        let filters = [("global-impl", "impl"), ("global-skip-impl", "skip-impl")].into_iter();
        filters
            .filter_map(|(global, local)| Some((at(local), self.options.get(&at(global))?.clone())))
            .collect()
    }

    /// Each list of choices, of which a problem takes one.
    fn axes(&self) -> Vec<Vec<Choice>> {
        let (global, types, masks) = (self.global_filter(), at("bia-dt"), at("bia_mask"));
        let is_overridden = |position: usize| {
            !global.is_empty() && ["impl", "skip-impl"].contains(&KEYS[position].name)
        };
        let mut axes = BTreeMap::new();
        for position in self.independent().filter(|&position| !is_overridden(position)) {
            axes.insert(
                position,
                self.values(position).map(|value| vec![(position, value.into())]).collect(),
            );
        }
        let biases = self.values(types).flat_map(|name| {
            self.masks_for(name).map(move |mask| vec![(types, name.into()), (masks, mask.into())])
        });
        axes.insert(types, biases.collect());
        [vec![global]].into_iter().chain(axes.into_values()).collect()
    }

    pub(super) fn cases(&self, shape: Shape) -> impl Iterator<Item = Case> + use<> {
        let named = |(position, value): (usize, Rc<str>)| (KEYS[position].name, value);
        let driver = self.options.iter().filter(|&(&position, _)| {
            KEYS[position].scope == Scope::Driver && !KEYS[position].name.starts_with("global-")
        });
        let driver: Rc<[_]> =
            driver.map(|(&position, text)| named((position, text.clone()))).collect();
        let (shape, pattern) = (Rc::new(shape), self.pattern.clone());
        let cases = self.axes().into_iter().multi_cartesian_product().map(move |choices| {
            let options = choices.into_iter().flatten().filter(|(_, value)| !value.is_empty());
            Case {
                options: options.map(named).collect(),
                driver: driver.clone(),
                shape: shape.clone(),
            }
        });
        cases.filter(move |case| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches(&case.to_string()))
        })
    }
}
