//! A worker's life: looking for tasks, going to sleep, and being woken.

use std::sync::OnceLock;
use std::time::Duration;

use super::Crew;
use super::lead::EMPTY_SLOTS_UNTIL_IDLE;
use super::offer::Offer;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, fence};
use crate::sync::thread::{self, Thread};
use crate::timing::Pace;

/// A wake-up is a system call, so each thread makes this many and leaves the rest to the woken.
const WAKES_PER_THREAD: usize = 2;

/// What a worker does once it has spun for long enough.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Idling {
    Park,
    /// For a host's thread, whose `unpark` token is not ours to use.
    Yield,
}

/// Kept apart from the slots: it changes rarely, so the caller reads it from its own cache.
#[derive(Default)]
pub(super) struct Bed {
    asleep: AtomicBool,
    sleeper: OnceLock<Thread>,
}

impl Crew {
    /// Runs tasks until the workers have been dismissed more than `dismissals` times. A worker does
    /// no arithmetic of its own, so it keeps each task's floating-point mode until it needs another.
    pub(crate) fn serve(&self, worker: usize, dismissals: u64, idling: Idling) {
        let (slot, is_active) = (&self.slots[worker], worker < self.active);
        let mut pace = Pace::new(if is_active { self.spin_time } else { Duration::ZERO });
        let mut last_seen = Offer::default();
        loop {
            let offer = slot.look();
            let is_new = !std::mem::replace(&mut last_seen, offer).is_same_job(offer);
            if offer.is_broadcast() {
                self.answer_broadcast(offer, worker);
                pace.restart();
            } else if is_new || offer.needs_worker() {
                let worked = is_active && self.help_lead(offer, worker, EMPTY_SLOTS_UNTIL_IDLE);
                pace.saw_job(worked);
            } else if is_active && self.help_guests(worker, |_| true) {
                pace.restart();
            } else if self.dismissals.load(Acquire) > dismissals {
                return;
            } else {
                let stay_awake = pace.wait(&self.pulse);
                if is_active
                    && self.is_wide()
                    && pace.time_to_search(stay_awake)
                    && self.search(offer, worker)
                {
                    pace.restart();
                } else if !stay_awake && idling == Idling::Park {
                    pace.sleep(&self.pulse, || self.sleep(worker, dismissals));
                } else if !stay_awake {
                    thread::yield_now();
                    pace.restart();
                }
            }
        }
    }

    /// Visits every slot, if the lead is still finding tasks itself.
    #[cold]
    fn search(&self, current: Offer, worker: usize) -> bool {
        self.width.load(Relaxed) != 0 && self.help_lead(current, worker, usize::MAX)
    }

    /// Tells every worker to leave [`Self::serve`].
    pub(crate) fn dismiss(&self) {
        self.dismissals.fetch_add(1, Release);
        fence(SeqCst);
        for bed in self.beds.iter().filter(|bed| bed.asleep.load(Relaxed)) {
            self.wake(bed);
        }
    }

    #[cold]
    fn sleep(&self, worker: usize, dismissals: u64) {
        let bed = &self.beds[worker];
        bed.sleeper.get_or_init(thread::current);
        let _counted = (worker < self.active).then(|| self.pulse.count_sleeper());
        // A store would do, but loom cannot order one against a waker's swap.
        bed.asleep.swap(true, Release);
        fence(SeqCst);
        if self.slots[worker].look().needs_worker()
            || worker < self.threads_wanted()
            || self.dismissals.load(Relaxed) > dismissals
        {
            // A swap, because a waker may have come first and be counting on us to wake others.
            bed.asleep.swap(false, Acquire);
        } else {
            while bed.asleep.load(Acquire) {
                thread::park();
            }
            self.pulse.arrived();
        }
        let wanted = if self.pulse.is_roused() { self.active } else { self.threads_wanted() };
        self.wake_any(wanted, WAKES_PER_THREAD);
        self.wake_owners(self.threads());
    }

    /// How many threads, from the first on, could find a task outside their own slots.
    fn threads_wanted(&self) -> usize {
        if self.seats.offering().next().is_some() { self.active } else { self.thieves_wanted() }
    }

    /// Whether a job would have to wake a worker. The lead's jobs start with worker 1.
    #[inline]
    pub(crate) fn is_cold(&self, is_nested: bool) -> bool {
        self.pulse.has_sleepers() && (is_nested || self.beds[1].asleep.load(Relaxed))
    }

    /// Has all workers spin for the spin time from now.
    pub(crate) fn rouse(&self) {
        if !self.spin_time.is_zero() {
            self.pulse.rouse();
            self.wake_any(self.active, WAKES_PER_THREAD);
        }
    }

    /// Wakes a few, and at most `most`, of the first `threads` threads.
    #[inline]
    pub(super) fn wake_any(&self, threads: usize, most: usize) {
        self.wake_some(threads, most, |_| true);
    }

    /// Wakes a few of the first `threads` threads that have work in their own slots.
    #[inline]
    pub(super) fn wake_owners(&self, threads: usize) {
        self.wake_some(threads, usize::MAX, |worker| self.slots[worker].look().needs_worker());
    }

    #[inline]
    fn wake_some(&self, threads: usize, most: usize, is_wanted: impl Fn(usize) -> bool) {
        let mut left = most.min(WAKES_PER_THREAD);
        for (worker, bed) in self.beds[..threads].iter().enumerate().skip(1) {
            if left > 0 && bed.asleep.load(Relaxed) && is_wanted(worker) && self.wake(bed) {
                left -= 1;
            }
        }
    }

    /// Returns whether it was this call that woke the sleeper.
    #[cold]
    fn wake(&self, bed: &Bed) -> bool {
        let was_asleep = bed.asleep.swap(false, AcqRel);
        if was_asleep {
            self.pulse.waking();
            bed.sleeper.get().expect("set before the first sleep").unpark();
        }
        was_asleep
    }
}
