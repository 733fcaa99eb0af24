//! `spinpark diff`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::console::{say, time};
use super::results::{self, NAME, Row, SPEC, SPREAD};
use super::status;

#[derive(Args)]
pub(super) struct Diff {
    /// The results to compare with
    before: PathBuf,
    /// The new results
    after: PathBuf,
    /// A slow-down counts if it exceeds this, and the sum of the two rows' spreads
    #[arg(long, default_value = "5", value_name = "PERCENT", value_parser = percent)]
    threshold: f64,
}

fn percent(text: &str) -> Result<f64> {
    let value = text.trim_end_matches('%').parse().ok().filter(|value: &f64| *value >= 0.0);
    value.context("expected a percentage, such as 5")
}

/// What was measured.
fn key(row: &Row) -> &str {
    [row.text(SPEC), row.text(NAME)].into_iter().find(|text| !text.is_empty()).unwrap_or_default()
}

/// One row for each key: a failure if there is one, and otherwise the fastest.
fn read(path: &Path) -> Result<Vec<Row>> {
    let rows = results::read(path)?;
    let cost = |row: &Row| if row.failed() { -1.0 } else { row.seconds().unwrap_or(f64::MAX) };
    let chosen = rows
        .iter()
        .into_grouping_map_by(|row| key(row))
        .min_by(|_, a, b| cost(a).total_cmp(&cost(b)));
    Ok(rows.iter().map(key).unique().map(|key| chosen[key].clone()).collect())
}

impl Diff {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (before, after) = (read(&self.before)?, read(&self.after)?);
        let mut unmatched: HashMap<_, _> = before.iter().map(|row| (key(row), row)).collect();
        let pairs: Vec<_> = after.iter().map(|new| (unmatched.remove(key(new)), new)).collect();
        ensure!(
            pairs.iter().any(|(old, _)| old.is_some()),
            "{} and {} have no spec in common",
            self.before.display(),
            self.after.display()
        );

        let (mut ratios, mut regressions) = (Vec::new(), 0);
        say!("{:>10} {:>10} {:>7} {:>6}  {:<10}  spec", "before", "after", "ratio", "noise", "")?;
        let line = |rows: [Option<&Row>; 2], figures: &str, verdict: &str, key: &str| {
            let [old, new] = rows.map(|row| row.and_then(Row::seconds).map_or("-".into(), time));
            say!("{old:>10} {new:>10} {figures:>14}  {verdict:<10}  {key}")
        };
        for (old, new) in pairs {
            let times = old
                .and_then(Row::seconds)
                .zip(new.seconds())
                .filter(|&(old, new)| old > 0.0 && new > 0.0);
            let spread = |row: &Row| row.number(SPREAD).unwrap_or(0.0);
            let noise = old.map_or(0.0, spread) + spread(new);
            let (ratio, margin) =
                (times.map(|(old, new)| new / old), 1.0 + noise.max(self.threshold) / 100.0);
            let (verdict, regressed) = match ratio {
                _ if new.failed() => ("FAILED", !old.is_some_and(Row::failed)),
                _ if new.has_status("SKIPPED") => {
                    ("SKIPPED", old.is_some_and(|old| !old.has_status("SKIPPED")))
                }
                Some(ratio) if ratio > margin => ("REGRESSION", true),
                Some(ratio) if ratio < margin.recip() => ("faster", false),
                Some(_) => ("", false),
                None => (if old.is_some() { "not timed" } else { "new" }, false),
            };
            ratios.extend(ratio);
            regressions += usize::from(regressed);
            let figures =
                ratio.map(|ratio| format!("{ratio:.3} {noise:>5.1}%")).unwrap_or_default();
            line([old, Some(new)], &figures, verdict, key(new))?;
        }
        for old in before.iter().filter(|old| unmatched.contains_key(key(old))) {
            line([Some(old), None], "", "missing", key(old))?;
        }
        let only_verified = before.iter().chain(&after).all(|row| row.seconds().is_none());
        ensure!(
            !ratios.is_empty() || regressions > 0 || only_verified,
            "no spec has a time in both files"
        );
        if !ratios.is_empty() {
            let mean =
                (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            say!("after / before: geometric mean {mean:.3}, over {}", ratios.len())?;
        }
        say!("regressions: {regressions}")?;
        Ok(status(regressions))
    }
}
