//! How much slower a row of one build may seem, only because the machine's speed wanders.

use itertools::Itertools;

/// The chance that drift alone takes any row of a comparison past its allowance. It is half of what
/// a gate can bear, since a real machine is less tidy than the model.
const FALSE_ALARMS: f64 = 0.05;

/// So many rows on each side were timed at about the same moment.
const NEIGHBOURS: usize = 3;

/// The ratio that drift explains in any one of so many `rows`. `drift` is the machine's slowest
/// time over its fastest.
pub(super) fn allowance(rows: usize, drift: f64) -> f64 {
    // The logarithm of each run's time is taken to lie anywhere in that range, so the difference of
    // two has a triangular distribution. Every row gets an equal share of the false alarms.
    drift.powf(1.0 - (2.0 * FALSE_ALARMS / rows as f64).sqrt())
}

/// The slow-down that drift explains in each of `ratios`, which are in the order of their timing.
pub(super) fn allowances(ratios: &[f64], drift: f64) -> Vec<f64> {
    let allowance = allowance(ratios.len(), drift);
    let common = common_share(ratios, drift);
    let width = ratios.len().min(2 * NEIGHBOURS + 1);
    let of_row = |row: usize| {
        let near = &ratios[row.saturating_sub(NEIGHBOURS).min(ratios.len() - width)..][..width];
        let usual = median(near.iter().copied());
        // Where the machine had become faster, that would hide a slow-down. A gain beyond the
        // machine's range is the build's own, and tells nothing about this row.
        let gain = if usual * drift < 1.0 { 1.0 } else { usual.min(1.0) };
        allowance * gain.powf(common).max(allowance.sqrt().recip())
    };
    (0..ratios.len()).map(of_row).collect()
}

/// How much of the drift a row has in common with the next, from 0 to 1.
fn common_share(ratios: &[f64], drift: f64) -> f64 {
    // The median step between rows that have nothing in common is about this share of the range.
    const UNRELATED_STEP: f64 = 0.4;
    let step = median(ratios.windows(2).map(|pair| (pair[1] / pair[0]).ln().abs()));
    (1.0 - step / (UNRELATED_STEP * drift.ln())).max(0.0)
}

/// 0 of no values.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    sorted.get(sorted.len() / 2).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const DRIFT: f64 = 1.3;

    /// One sweep's times. A `common` part of the drift lasts for about seven rows, and the rest is
    /// each row's own.
    fn sweep(rng: &mut Rng, rows: usize, common: f64) -> Vec<f64> {
        let mut level = rng.f64();
        let time = |_| {
            level = if rng.usize(..7) == 0 { rng.f64() } else { level };
            DRIFT.powf(common * level + (1.0 - common) * rng.f64())
        };
        (0..rows).map(time).collect()
    }

    /// The share of comparisons with an alarm, where `slower` rows have become slower by a third.
    /// If there are any, only an alarm in one of them counts.
    fn alarms(rows: usize, common: f64, slower: impl Fn(usize) -> bool) -> f64 {
        let mut rng = Rng::with_seed(1);
        let is_unchanged = !(0..rows).any(&slower);
        let alarms = (0..500).filter(|_| {
            let [before, after] = [(); 2].map(|()| sweep(&mut rng, rows, common));
            let ratio = |row| after[row] / before[row] * if slower(row) { 4.0 / 3.0 } else { 1.0 };
            let ratios = (0..rows).map(ratio).collect_vec();
            let allowed = allowances(&ratios, DRIFT);
            (0..rows).any(|row| ratios[row] > allowed[row] && (is_unchanged || slower(row)))
        });
        alarms.count() as f64 / 500.0
    }

    #[test]
    fn one_build_raises_an_alarm_in_at_most_one_comparison_of_ten() {
        for (rows, common) in itertools::iproduct!([1, 3, 15, 200], [0.0, 0.5, 0.8, 1.0]) {
            let alarms = alarms(rows, common, |_| false);
            assert!(alarms <= 0.1, "{rows} rows, {common} common: {alarms}");
        }
    }

    #[test]
    fn a_slow_down_of_a_third_shows_through_the_drift() {
        for common in [0.5, 0.8] {
            let found = [
                alarms(15, common, |_| true),
                alarms(15, common, |row| row % 3 == 0),
                alarms(15, common, |row| row == 5),
                alarms(1, common, |_| true),
            ];
            let least = [0.95, 0.9, 0.7, 0.8];
            assert!(found.iter().zip(least).all(|(&found, least)| found >= least), "{found:?}");
        }
    }

    #[test]
    fn without_drift_a_third_shows_among_any_number_of_rows() {
        assert!(allowances(&[1.0; 100_000], DRIFT).iter().all(|&ratio| ratio < DRIFT));
    }

    #[test]
    fn a_builds_own_gains_do_not_count_against_its_other_rows() {
        assert_eq!(allowances(&[0.5, 1.0, 0.5], DRIFT), allowances(&[1.0; 3], DRIFT));
    }
}
