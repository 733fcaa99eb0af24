//! How long a thread polls before it gives up.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

use super::{Nanos, Pulse};

/// Reading the clock costs about one poll, and would delay the next.
const POLLS_PER_CLOCK_READ: u32 = 16;

/// After a long sleep, a wake-up that finds no task earns only this fraction of the spin time.
const FUTILE_WAKE_DIVISOR: Nanos = 16;

/// On a crowded machine the caller may be waiting for this very CPU, so a worker that has seen
/// no job for this long offers it to the scheduler.
const QUIET_UNTIL_YIELD: Nanos = 25_000;

/// A worker that has been idle this long searches every slot. Shorter jobs are spared the traffic.
const QUIET_UNTIL_SEARCH: Nanos = 5_000;

/// A caller's busy-waiting, bounded by time.
pub(crate) struct Spin {
    budget: Duration,
    since: Option<Instant>,
    polls: u32,
}

impl Spin {
    pub(crate) fn new(budget: Duration) -> Self {
        Self { budget, since: None, polls: 0 }
    }

    /// Waits for a moment, or returns `false` if the time is up.
    pub(crate) fn once(&mut self) -> bool {
        if self.budget.is_zero() {
            return false;
        }
        spin_loop();
        self.polls = self.polls.wrapping_add(1);
        !self.polls.is_multiple_of(POLLS_PER_CLOCK_READ)
            || self.since.get_or_insert_with(Instant::now).elapsed() < self.budget
    }
}

/// One worker's polling policy.
pub(crate) struct Pace {
    spin_time: Nanos,
    /// How long the current quiet may last, when it began, and how long it has lasted.
    budget: Nanos,
    since: Option<Nanos>,
    quiet: Nanos,
    polls: u32,
    /// The tick of the last job that a caller kept.
    last_job: u32,
    is_wake_futile: bool,
    /// Tasks never return to a slot, so a worker searches once for each job or sleep.
    searched: bool,
}

impl Pace {
    pub(crate) fn new(spin_time: Duration) -> Self {
        let spin_time = spin_time.as_nanos().try_into().unwrap_or(Nanos::MAX);
        Self {
            spin_time,
            budget: spin_time,
            since: None,
            quiet: 0,
            polls: 0,
            last_job: 0,
            is_wake_futile: false,
            searched: false,
        }
    }

    /// Starts a whole spin anew.
    pub(crate) fn restart(&mut self) {
        (self.budget, self.since, self.quiet, self.polls) = (self.spin_time, None, 0, 0);
        self.is_wake_futile = false;
    }

    pub(crate) fn saw_job(&mut self, worked: bool) {
        self.searched = false;
        if worked || !std::mem::take(&mut self.is_wake_futile) {
            self.restart();
        }
    }

    /// Waits until the next look, or returns `false` if it is time to sleep.
    pub(crate) fn wait(&mut self, pulse: &Pulse) -> bool {
        if self.quiet >= self.budget {
            return false;
        }
        spin_loop();
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(POLLS_PER_CLOCK_READ) {
            return true;
        }
        let now = pulse.now();
        let last_job = pulse.beat(now);
        if std::mem::replace(&mut self.last_job, last_job) != last_job && self.since.is_some() {
            self.restart();
        }
        let before = std::mem::replace(&mut self.quiet, now - *self.since.get_or_insert(now));
        if self.quiet / QUIET_UNTIL_YIELD > before / QUIET_UNTIL_YIELD {
            std::thread::yield_now();
        }
        !pulse.is_resting()
    }

    /// Says yes once: after a quiet while, or before going to sleep.
    pub(crate) fn time_to_search(&mut self, staying_awake: bool) -> bool {
        let due = !staying_awake || self.quiet >= QUIET_UNTIL_SEARCH;
        due && !std::mem::replace(&mut self.searched, true)
    }

    /// Calls `sleep`, and learns from its length whether spinning would have paid.
    pub(crate) fn sleep(&mut self, pulse: &Pulse, sleep: impl FnOnce()) {
        let start = pulse.now();
        sleep();
        self.restart();
        self.searched = false;
        if pulse.now() - start > self.spin_time && !pulse.is_roused() {
            (self.budget, self.is_wake_futile) = (self.spin_time / FUTILE_WAKE_DIVISOR, true);
        }
    }
}
