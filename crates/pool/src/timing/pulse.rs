//! What callers and idle workers tell each other about time.
//!
//! Reading the clock takes longer than a tiny job. So spinning workers, who read it anyway, count
//! *ticks* in a word that callers read from their own caches. It ticks only while a worker is idle,
//! which is when a job that has turned out long could be helped.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::Nanos;

/// Each tick costs every caller a cache miss.
const TICK: Nanos = 8_000;

/// What a wake-up costs the thread that makes the system call.
const WAKING_COST: Nanos = 4_000;

/// How long a woken worker takes to arrive, before the first has, and the bounds on that estimate.
const FIRST_ARRIVAL: Nanos = 50_000;
const ARRIVALS: (Nanos, Nanos) = (5_000, 200_000);

pub(crate) struct Pulse {
    epoch: Instant,
    spin_time: Nanos,
    live: CachePadded<Live>,
}

#[derive(Default)]
struct Live {
    ticks: AtomicU32,
    /// The tick in which a caller last kept a job. It keeps the workers spinning, as a post would.
    last_job: AtomicU32,
    last_tick_at: AtomicU64,
    /// Of the workers that run tasks.
    sleepers: AtomicU32,
    /// Whether workers should sleep without spinning first.
    resting: AtomicBool,
    roused_until: AtomicU64,
    last_wake_at: AtomicU64,
    /// A running mean of the time from a wake-up to the worker's arrival.
    arrival: AtomicU64,
    /// When the last job ended that was kept from sleeping workers, and the time of it and of those
    /// that came in quick succession before it.
    last_cold_job_at: AtomicU64,
    cold_streak: AtomicU64,
}

impl Pulse {
    pub(crate) fn new(spin_time: Duration) -> Self {
        let live = Live { arrival: FIRST_ARRIVAL.into(), ..Live::default() };
        let spin_time = spin_time.as_nanos().try_into().unwrap_or(Nanos::MAX);
        Self { epoch: Instant::now(), spin_time, live: live.into() }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.epoch.elapsed().as_nanos() as Nanos
    }

    /// Notes a job that its caller keeps, and returns the tick at its start.
    #[inline]
    pub(crate) fn start_job(&self) -> u32 {
        let tick = self.live.ticks.load(Relaxed);
        if self.live.last_job.load(Relaxed) != tick {
            self.live.last_job.store(tick, Relaxed);
        }
        tick
    }

    /// Whether a whole tick has passed since `start`, beside an idle worker.
    #[inline]
    pub(crate) fn is_overdue(&self, start: u32) -> bool {
        self.live.ticks.load(Relaxed).wrapping_sub(start) >= 2
    }

    /// At least how long it is since `start`.
    pub(crate) fn time_since(&self, start: u32) -> Nanos {
        Nanos::from(self.live.ticks.load(Relaxed).wrapping_sub(start)) * TICK
    }

    /// Ticks if one is due, and returns the tick of the last job. Workers may race here, and lose
    /// or repeat a tick.
    pub(super) fn beat(&self, now: Nanos) -> u32 {
        let Live { ticks, last_job, last_tick_at, .. } = &*self.live;
        let tick = ticks.load(Relaxed);
        if now >= last_tick_at.load(Relaxed) + TICK {
            last_tick_at.store(now, Relaxed);
            ticks.store(tick.wrapping_add(1), Relaxed);
        }
        last_job.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.live.sleepers.load(Relaxed) != 0
    }

    /// Counts a sleeper until the result is dropped.
    pub(crate) fn count_sleeper(&self) -> impl Drop {
        struct Counted<'a>(&'a AtomicU32);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.live.sleepers.fetch_add(1, Relaxed);
        Counted(&self.live.sleepers)
    }

    #[inline]
    pub(crate) fn set_resting(&self, resting: bool) {
        if self.is_resting() != resting {
            self.live.resting.store(resting, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_resting(&self) -> bool {
        self.live.resting.load(Relaxed)
    }

    pub(crate) fn rouse(&self) {
        self.set_resting(false);
        self.start_job();
        self.live.roused_until.store(self.now().saturating_add(self.spin_time), Relaxed);
    }

    /// Whether a worker that wakes should wake the others, and spin, although there is no job yet.
    pub(crate) fn is_roused(&self) -> bool {
        !self.is_resting() && self.now() < self.live.roused_until.load(Relaxed)
    }

    pub(crate) fn waking(&self) {
        self.live.last_wake_at.store(self.now(), Relaxed);
    }

    pub(crate) fn arrived(&self) {
        let took = self.now().saturating_sub(self.live.last_wake_at.load(Relaxed));
        let mean = (7 * self.live.arrival.load(Relaxed) + took.clamp(ARRIVALS.0, ARRIVALS.1)) / 8;
        self.live.arrival.store(mean, Relaxed);
    }

    /// The least work that ends sooner for waking a worker, who takes half of what is left when it
    /// arrives. Its caches are cold, so it must have a while to make up for that.
    #[inline]
    pub(crate) fn worth_waking_for(&self) -> Nanos {
        self.live.arrival.load(Relaxed) * 3 / 2 + 2 * WAKING_COST
    }

    /// Notes a job that was kept from sleeping workers. Returns whether such jobs have followed one
    /// another for so long that the workers should be woken for the next.
    pub(crate) fn ends_cold_streak(&self, start: Nanos, end: Nanos) -> bool {
        let Live { last_cold_job_at, cold_streak, .. } = &*self.live;
        let follows = start.saturating_sub(last_cold_job_at.load(Relaxed)) < self.spin_time;
        let streak = if follows { cold_streak.load(Relaxed) + (end - start) } else { 0 };
        last_cold_job_at.store(end, Relaxed);
        cold_streak.store(if streak < WAKING_COST { streak } else { 0 }, Relaxed);
        streak >= WAKING_COST
    }
}
