//! `spinpark diff`.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::console::{say, time, visible};
use super::results::columns::{CPU, KERNELS, NAME, SPEC, SPREAD, THREADS};
use super::results::{self, Row};
use super::{drift, status};

const MACHINE: [&str; 3] = [CPU, THREADS, KERNELS];

#[derive(Args)]
pub(super) struct Diff {
    /// The results to compare with
    before: PathBuf,
    /// The new results
    after: PathBuf,
    /// A slow-down counts if it exceeds this, the sum of the two rows' spreads, and what drift explains
    #[arg(long, default_value = "5", value_name = "PERCENT", value_parser = percent)]
    threshold: f64,
    /// How much slower the machine is at its worst than at its best; less finds smaller slow-downs
    #[arg(long, default_value = "30", value_name = "PERCENT", value_parser = percent)]
    drift: f64,
}

fn percent(text: &str) -> Result<f64> {
    let value = text.trim_end_matches('%').parse().ok().filter(|value: &f64| *value >= 0.0);
    value.context("expected a percentage, such as 5")
}

/// What was measured.
fn key(row: &Row) -> &str {
    [row.text(SPEC), row.text(NAME)].into_iter().find(|text| !text.is_empty()).unwrap_or_default()
}

fn key_and_machine(row: &Row) -> (&str, [&str; 3]) {
    (key(row), MACHINE.map(|column| row.text(column)))
}

/// One row for each key and machine: a failure if there is one, and otherwise the fastest.
/// A row that was skipped counts only if its key never ran.
fn read(path: &Path) -> Result<Vec<Row>> {
    let all = results::read(path)?;
    let runs = all.iter().filter(|row| !row.skipped()).counts_by(key);
    let rows = all.iter().filter(|row| !row.skipped() || !runs.contains_key(key(row)));
    let cost = |row: &Row| if row.failed() { -1.0 } else { row.seconds().unwrap_or(f64::MAX) };
    let chosen = rows
        .clone()
        .into_grouping_map_by(|row| key_and_machine(row))
        .min_by(|_, a, b| cost(a).total_cmp(&cost(b)));
    Ok(rows.map(key_and_machine).unique().map(|key| chosen[&key].clone()).collect())
}

/// Each new row with its old one, from the same machine if there is one; and the old that are left.
fn pair<'a>(
    before: &'a [Row],
    after: &'a [Row],
) -> (Vec<(Option<&'a Row>, &'a Row)>, Vec<&'a Row>) {
    let mut unpaired: HashMap<_, _> =
        before.iter().map(|row| (key_and_machine(row), row)).collect();
    let mut pairs =
        after.iter().map(|new| (unpaired.remove(&key_and_machine(new)), new)).collect_vec();
    let mut elsewhere = HashMap::<_, VecDeque<_>>::new();
    for old in before.iter().filter(|old| unpaired.contains_key(&key_and_machine(old))) {
        elsewhere.entry(key(old)).or_default().push_back(old);
    }
    for (old, new) in pairs.iter_mut().filter(|(old, _)| old.is_none()) {
        let other = elsewhere.get_mut(key(new)).and_then(VecDeque::pop_front);
        *old = other.and_then(|other| unpaired.remove(&key_and_machine(other)));
    }
    (pairs, before.iter().filter(|old| unpaired.contains_key(&key_and_machine(old))).collect())
}

fn ratio(old: &Row, new: &Row) -> Option<f64> {
    let times = old.seconds().zip(new.seconds());
    times.filter(|&(old, new)| old > 0.0 && new > 0.0).map(|(old, new)| new / old)
}

impl Diff {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (before, after) = (read(&self.before)?, read(&self.after)?);
        let (pairs, missing) = pair(&before, &after);
        let both = pairs.iter().filter_map(|&(old, new)| Some((old?, new))).collect_vec();
        ensure!(
            !both.is_empty(),
            "{} and {} have no spec in common",
            self.before.display(),
            self.after.display()
        );

        let ratios = both.iter().filter_map(|&(old, new)| ratio(old, new)).collect_vec();
        let range = 1.0 + self.drift / 100.0;
        let mut allowances = drift::allowances(&ratios, range).into_iter();
        let gain_by_drift = drift::allowance(ratios.len(), range);
        let mut regressions = 0;
        say!("{:>10} {:>10} {:>7} {:>6}  {:<10}  spec", "before", "after", "ratio", "noise", "")?;
        let line = |rows: [Option<&Row>; 2], figures: &str, verdict: &str, key: &str| {
            let [old, new] = rows.map(|row| row.and_then(Row::seconds).map_or("-".into(), time));
            say!("{old:>10} {new:>10} {figures:>14}  {verdict:<10}  {}", visible(key))
        };
        for &(old, new) in &pairs {
            let ratio = old.and_then(|old| ratio(old, new));
            let drift = ratio.and_then(|_| allowances.next()).unwrap_or(1.0);
            let spread = |row: &Row| row.number(SPREAD).unwrap_or(0.0);
            let noise = (old.map_or(0.0, spread) + spread(new)).max(100.0 * (drift - 1.0));
            let margin = 1.0 + noise.max(self.threshold) / 100.0;
            let (verdict, regressed) = match ratio {
                _ if new.failed() => ("FAILED", !old.is_some_and(Row::failed)),
                _ if new.skipped() => ("SKIPPED", old.is_some_and(|old| !old.skipped())),
                Some(ratio) if ratio > margin => ("REGRESSION", true),
                Some(ratio) if ratio < margin.max(gain_by_drift).recip() => ("faster", false),
                Some(_) => ("", false),
                None => (if old.is_some() { "not timed" } else { "new" }, false),
            };
            regressions += usize::from(regressed);
            let figures =
                ratio.map(|ratio| format!("{ratio:.3} {noise:>5.1}%")).unwrap_or_default();
            line([old, Some(new)], &figures, verdict, key(new))?;
        }
        missing.iter().try_for_each(|old| line([Some(old), None], "", "missing", key(old)))?;

        say_other_machines(&both)?;
        if !missing.is_empty() {
            let (path, rows) = (self.after.display(), before.len());
            say!("missing from {path}: {} of {rows} rows", missing.len())?;
        }
        if !ratios.is_empty() {
            let mean =
                (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            say!("after / before: geometric mean {mean:.3}, over {}", ratios.len())?;
        } else if regressions == 0 {
            let only_verified = before.iter().chain(&after).all(|row| row.seconds().is_none());
            ensure!(only_verified, "no spec has a time in both files");
            let is_judged = |row: &Row| row.passed() || row.failed();
            let verified = both.iter().any(|(old, new)| is_judged(old) && is_judged(new));
            ensure!(verified, "no spec was timed or verified in both files");
        }
        say!("regressions: {regressions}")?;
        Ok(status(regressions))
    }
}

fn say_other_machines(pairs: &[(&Row, &Row)]) -> Result<()> {
    for column in MACHINE {
        let changes = pairs.iter().map(|(old, new)| (old.text(column), new.text(column)));
        let changes = changes.filter(|(old, new)| old != new && !old.is_empty() && !new.is_empty());
        for ((old, new), count) in changes.counts().into_iter().sorted() {
            let [old, new] = [old, new].map(visible);
            say!(
                "different {column}: {old} before and {new} after, in {count} of {} pairs",
                pairs.len()
            )?;
        }
    }
    Ok(())
}
