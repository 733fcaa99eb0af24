//! When to poll and when to give up. Nothing here bears on correctness.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

use crate::offer::{Kind, Offer};

/// Reading the clock costs about one poll, and would delay the next.
const POLLS_PER_CLOCK_READ: u32 = 16;

/// Each look at a slot that the caller is writing costs the caller a cache miss. So a worker
/// stays away this much longer for each job in a row that ended without it...
const ABSENCE_PER_MISS: Duration = Duration::from_nanos(150);

/// ...up to this many, which bounds how late it joins a job that is worth sharing.
const MAX_MISSES: u32 = 6;

/// A worker can slow tiny jobs down so much that it is never late for one. So after this many
/// jobs in a row it stays away for a moment, to see how fast they go without it.
const WINS_UNTIL_PROBE: u32 = 128;

/// After a long sleep, a wake-up that finds no task earns only this fraction of the spin time.
const FUTILE_WAKE_DIVISOR: u32 = 16;

/// On a crowded machine the caller may be waiting for this very CPU, so a worker that has seen
/// no job for this long offers it to the scheduler.
const QUIET_UNTIL_YIELD: Duration = Duration::from_micros(25);

/// A worker that has been idle this long searches every slot. Shorter jobs are spared the traffic.
const QUIET_UNTIL_SEARCH: Duration = Duration::from_micros(5);

/// Busy-waiting that is bounded by time.
pub(crate) struct Spin {
    budget: Duration,
    since: Option<Instant>,
    elapsed: Duration,
    polls: u32,
}

impl Spin {
    pub(crate) fn new(budget: Duration) -> Self {
        Self { budget, since: None, elapsed: Duration::ZERO, polls: 0 }
    }

    /// Waits for a moment, or returns `false` if the time is up.
    pub(crate) fn once(&mut self) -> bool {
        if self.elapsed >= self.budget {
            return false;
        }
        spin_loop();
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CLOCK_READ) {
            self.elapsed = self.since.get_or_insert_with(Instant::now).elapsed();
        }
        true
    }
}

/// One worker's polling policy.
pub(crate) struct Pace {
    spin_time: Duration,
    spin: Spin,
    last_seen: Offer,
    /// Jobs begun between the last two looks.
    news: u64,
    /// Looks in a row that found jobs to have come and gone.
    misses: u32,
    wins: u32,
    after_long_sleep: bool,
    /// Tasks never return to a slot, so a worker searches once for each job or sleep.
    searched: bool,
}

impl Pace {
    pub(crate) fn new(spin_time: Duration) -> Self {
        Self {
            spin_time,
            spin: Spin::new(spin_time),
            last_seen: Offer::default(),
            news: 0,
            misses: 0,
            wins: 0,
            after_long_sleep: false,
            searched: false,
        }
    }

    /// While whole jobs pass between two looks, they are shorter than a trip between cores, and
    /// taking a task would only make the caller wait for it.
    pub(crate) fn worth_joining(&mut self, offer: Offer) -> bool {
        self.news = offer.jobs_since(self.last_seen);
        self.last_seen = offer;
        self.searched &= self.news == 0;
        let too_fast = self.misses > 0 && self.news > 1;
        !too_fast && (self.news > 0 || offer.needs_worker())
    }

    pub(crate) fn worked(&mut self, offer: Offer) {
        let wins = self.wins + u32::from(offer.kind() == Kind::Tasks);
        *self =
            Self { last_seen: offer, wins, searched: self.searched, ..Self::new(self.spin_time) };
        if wins == WINS_UNTIL_PROBE {
            (self.wins, self.misses) = (0, MAX_MISSES);
            self.stay_away();
        }
    }

    /// Waits until the next look, or returns `false` if it is time to sleep.
    pub(crate) fn wait(&mut self) -> bool {
        if self.spin_time.is_zero() {
            return false;
        }
        if std::mem::take(&mut self.after_long_sleep) {
            self.spin = Spin::new(self.spin_time / FUTILE_WAKE_DIVISOR);
        } else if self.news > 0 {
            self.spin = Spin::new(self.spin_time);
            self.misses = (self.misses + 1).min(MAX_MISSES);
            self.stay_away();
        }
        let periods =
            |spin: &Spin| spin.elapsed.as_nanos() as u64 / QUIET_UNTIL_YIELD.as_nanos() as u64;
        let before = periods(&self.spin);
        let go_on = self.spin.once();
        if periods(&self.spin) != before {
            std::thread::yield_now();
        }
        go_on
    }

    /// Says yes once: after a quiet while, or before going to sleep.
    pub(crate) fn time_to_search(&mut self, staying_awake: bool) -> bool {
        let due = !staying_awake || self.spin.elapsed >= QUIET_UNTIL_SEARCH;
        due && !std::mem::replace(&mut self.searched, true)
    }

    fn stay_away(&self) {
        let back_at = Instant::now() + ABSENCE_PER_MISS * self.misses;
        while Instant::now() < back_at {
            // Pausing leaves a shared core to its other thread; reading the clock does not.
            (0..4).for_each(|_| spin_loop());
        }
    }

    /// Calls `sleep`, and learns from its length whether spinning would have paid.
    pub(crate) fn sleep(&mut self, sleep: impl FnOnce()) {
        let start = Instant::now();
        sleep();
        self.after_long_sleep = start.elapsed() > self.spin_time;
        self.spin = Spin::new(self.spin_time);
        (self.misses, self.searched) = (0, false);
    }
}
