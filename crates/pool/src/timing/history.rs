//! What each kind of job has taken lately, and so whether the next should stay with its caller.
//!
//! While workers spin, a small kind gets a *trial* now and then: a few timed runs alone, and a few
//! shared. The faster way is then *settled* for many runs, which are not timed. While workers sleep,
//! every run is timed, and is shared only if it could outlast a wake-up.

use std::cell::Cell;

use super::Nanos;
use crate::protocol::Task;

/// Kinds that share a record evict one another, and are then shared as new ones are.
const RECORDS_LOG2: u32 = 8;

/// Timed runs of each way in a trial. The first is not counted: it moves the data between cores.
const TRIAL_RUNS: u8 = 3;

/// No trip between cores is faster than this, so such a job is not tried on the workers.
const SURELY_ALONE: Nanos = 120;

/// A job that takes this long alone, or shared, is not tried alone.
const SURELY_SHARED_IF_ALONE: Nanos = 8_000;
const SURELY_SHARED: Nanos = 3_000;

/// Sharing a tiny job wastes about this much. After a large run, a kind is shared until that could
/// have wasted as much as keeping the large one would have.
const NEEDLESS_SHARING: Nanos = 128;

/// A kind is kept for this much work before its next trial, which bounds what a wrong verdict costs.
const KEPT_WORK: Nanos = 200_000;

/// The fewest and most runs for which anything is settled, and those after a trial that sharing won.
const SETTLED_RUNS: (Nanos, Nanos) = (48, 2048);
const SHARED_RUNS: Nanos = 512;

/// A claim should hold this much work, which is several times what it costs.
const CLAIM: Nanos = 250;

/// Longer times are all alike, and are forgotten as soon.
const LONGEST: Nanos = 1_000_000;

// Each thread has its own, so that threads that run the same kinds write no common line.
thread_local! {
    static RECORDS: [Cell<Record>; 1 << RECORDS_LOG2] = const {
        [const { Cell::new(Record::UNUSED) }; 1 << RECORDS_LOG2]
    };
}

/// Jobs with the same closure type, key, number of tasks and depth of nesting. Depth tells apart
/// the levels of a recursion.
#[derive(Clone, Copy)]
pub(crate) struct Kind(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Keep,
    Share,
}

/// One timed run.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) choice: Choice,
    pub(crate) is_cold: bool,
    /// Whether another thread ran any of its tasks.
    pub(crate) is_helped: bool,
    pub(crate) elapsed: Nanos,
    /// What it would have taken alone, at most.
    pub(crate) work: Nanos,
}

#[derive(Clone, Copy)]
struct Record {
    tag: u32,
    /// The most work of the recent runs, or 0 before the first.
    longest: u32,
    /// The trial's longest run alone and its shortest shared one. So jobs that vary are shared.
    alone: u16,
    shared: u16,
    settled_runs: u16,
    trial_runs: u8,
    choice: Choice,
}

impl Kind {
    #[inline]
    pub(crate) fn new(task: &Task<'_>, key: usize, tasks: usize, depth: usize) -> Self {
        // SAFETY: a reference to a trait object is two addresses, in some order.
        let [first, second] = unsafe { std::mem::transmute::<&Task<'_>, [usize; 2]>(task) };
        let vtable = first ^ second ^ std::ptr::from_ref(task).addr();
        // Fibonacci hashing, which mixes every bit into the high ones.
        let mix = |bits: u64| bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mix(vtable as u64 ^ mix(key as u64) ^ (tasks as u64) << 20 ^ (depth as u64) << 44))
    }

    #[inline]
    fn tag(self) -> u32 {
        (self.0 >> 24) as u32
    }

    #[inline]
    fn with_cell<R>(self, visit: impl FnOnce(&Cell<Record>) -> R) -> R {
        RECORDS.with(|records| visit(&records[(self.0 >> (u64::BITS - RECORDS_LOG2)) as usize]))
    }

    #[inline]
    fn record(self) -> Record {
        let record = self.with_cell(Cell::get);
        if record.tag == self.tag() { record } else { Record::new(self.tag()) }
    }

    /// Counts off one run, if the choice is settled for spinning workers.
    #[inline]
    pub(crate) fn settled(self) -> Option<Choice> {
        self.with_cell(|cell| {
            let record = cell.get();
            let settled_runs =
                record.settled_runs.checked_sub(1).filter(|_| record.tag == self.tag())?;
            cell.set(Record { settled_runs, ..record });
            Some(record.choice)
        })
    }

    /// The choice for a timed run while workers spin.
    pub(crate) fn on_trial(self) -> Choice {
        self.record().on_trial()
    }

    /// The choice while workers sleep.
    pub(crate) fn when_cold(self, worth_waking_for: Nanos) -> Choice {
        let is_short = (1..worth_waking_for).contains(&self.record().longest.into());
        if is_short { Choice::Keep } else { Choice::Share }
    }

    /// How many of `tasks` a claim should take at least.
    pub(crate) fn grain(self, tasks: usize) -> usize {
        (tasks as Nanos)
            .saturating_mul(CLAIM)
            .checked_div(self.record().longest.into())
            .unwrap_or(0) as usize
    }

    pub(crate) fn learn(self, sample: Sample) {
        let mut record = self.record();
        record.learn(sample);
        self.with_cell(|cell| cell.set(record));
    }
}

impl Record {
    /// All zeros, so that a new thread need not copy it.
    const UNUSED: Self = Self {
        tag: 0,
        longest: 0,
        alone: 0,
        shared: 0,
        settled_runs: 0,
        trial_runs: 0,
        choice: Choice::Keep,
    };

    fn new(tag: u32) -> Self {
        Self { tag, choice: Choice::Share, ..Self::UNUSED }
    }

    /// A trial starts with the way that was settled.
    fn on_trial(&self) -> Choice {
        match (self.choice, self.trial_runs < TRIAL_RUNS) {
            (Choice::Keep, true) | (Choice::Share, false) => Choice::Keep,
            _ => Choice::Share,
        }
    }

    fn learn(&mut self, Sample { choice, is_cold, is_helped, elapsed, work }: Sample) {
        // Timed runs are far apart while workers spin, so each counts for more.
        let faded = if is_cold { self.longest - self.longest / 8 } else { self.longest / 2 };
        self.longest = faded.max(work.clamp(1, LONGEST) as u32);
        let is_large = match choice {
            Choice::Share if is_cold => elapsed >= LONGEST / 8,
            Choice::Share if is_helped => elapsed >= SURELY_SHARED,
            _ => elapsed >= SURELY_SHARED_IF_ALONE,
        };
        if is_large {
            self.settle(Choice::Share, work / NEEDLESS_SHARING);
        } else if !is_cold {
            // An offer that nobody took up cannot have won, whatever the clock says.
            let is_futile = choice == Choice::Share && !is_helped;
            self.count_trial_run(choice, if is_futile { u16::MAX } else { elapsed as u16 });
        }
    }

    fn count_trial_run(&mut self, choice: Choice, elapsed: u16) {
        match (choice, self.trial_runs % TRIAL_RUNS) {
            (Choice::Keep, 0) => self.alone = 0,
            (Choice::Keep, _) => self.alone = self.alone.max(elapsed),
            (Choice::Share, 0) => self.shared = u16::MAX,
            (Choice::Share, _) => self.shared = self.shared.min(elapsed),
        }
        self.trial_runs += 1;
        let (alone, is_over) = (Nanos::from(self.alone), self.trial_runs == 2 * TRIAL_RUNS);
        let is_tiny =
            choice == Choice::Keep && self.trial_runs == TRIAL_RUNS && alone < SURELY_ALONE;
        if is_tiny || is_over && self.alone <= self.shared {
            self.settle(Choice::Keep, KEPT_WORK / alone.max(1));
        } else if is_over {
            self.settle(Choice::Share, SHARED_RUNS);
        }
    }

    fn settle(&mut self, choice: Choice, runs: Nanos) {
        let settled_runs = runs.clamp(SETTLED_RUNS.0, SETTLED_RUNS.1) as u16;
        *self = Self { choice, settled_runs, trial_runs: 0, ..*self };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choices for jobs of so much work on two spinning threads, where sharing adds `trip`.
    fn choices(trip: Nanos, jobs: impl Iterator<Item = Nanos>) -> Vec<Choice> {
        let kind = Kind(fastrand::u64(..));
        let run = |work| {
            let settled = kind.settled();
            let choice = settled.unwrap_or_else(|| kind.on_trial());
            let elapsed = if choice == Choice::Keep { work } else { work / 2 + trip };
            if settled.is_none() || choice == Choice::Keep && work >= 16_000 {
                let is_helped = choice == Choice::Share;
                kind.learn(Sample { choice, is_cold: false, is_helped, elapsed, work });
            }
            choice
        };
        jobs.map(run).collect()
    }

    fn kept(choices: &[Choice]) -> usize {
        choices.iter().filter(|&&choice| choice == Choice::Keep).count()
    }

    #[test]
    fn the_faster_way_wins_whatever_a_trip_between_cores_takes() {
        for (trip, work, is_kept) in
            [(200, 20, true), (200, 300, true), (200, 700, false), (900, 700, true)]
        {
            let kept = kept(&choices(trip, std::iter::repeat_n(work, 10_000)));
            assert!(if is_kept { kept > 9_800 } else { kept < 100 }, "{work} ns: {kept} kept");
        }
    }

    #[test]
    fn a_large_job_is_never_kept() {
        assert_eq!(kept(&choices(200, std::iter::repeat_n(20_000, 10_000))), 0);
    }

    #[test]
    fn a_kind_whose_jobs_vary_counts_as_large() {
        let choices =
            choices(200, (0..120_000).map(|run| if run % 12 == 7 { 1_000_000 } else { 50 }));
        let large = Vec::from_iter(choices.into_iter().skip(7).step_by(12));
        assert!(kept(&large) < large.len() / 100);
    }

    #[test]
    fn sleepers_are_woken_for_a_new_or_recently_large_kind() {
        let (kind, worth_waking_for) = (Kind(fastrand::u64(..)), 60_000);
        let run = |work| {
            let choice = kind.when_cold(worth_waking_for);
            kind.learn(Sample { choice, is_cold: true, is_helped: false, elapsed: work, work });
            choice
        };
        let choices = [20_000, 20_000, 500_000, 20_000, 20_000].map(run);
        assert_eq!(
            choices,
            [Choice::Share, Choice::Keep, Choice::Keep, Choice::Share, Choice::Share]
        );
        assert_eq!([20_000; 20].map(run)[19], Choice::Keep);
    }
}
