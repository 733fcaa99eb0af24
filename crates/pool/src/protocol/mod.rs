//! How callers and workers share jobs. `docs/pool.md` gives the whole argument.
//!
//! A caller *posts* a range of tasks to a slot, which is one cache line. Threads *claim* tasks from
//! the slot, run them, and *report* them to it. A job ends when all of its tasks are reported.
//!
//! One caller at a time, the *lead*, posts a range to each thread's own slot. Any other job, a
//! second caller's or one inside a task, is a *guest*: it takes a seat, which has a single slot.
//!
//! Four rules keep this sound:
//!
//! 1. Claim first, read the job second. A job cannot end while a claimed task is unreported.
//! 2. After its report, a thread touches only memory that the pool owns.
//! 3. Sleeping and posting are each a store, a `SeqCst` fence and a load of the other's store.
//! 4. A thread that waits for a job runs only that job's descendants.

mod bell;
mod guest;
mod lead;
mod neighbours;
mod offer;
mod seats;
mod slot;
mod wait;
mod worker;

use std::ops::Range;
use std::time::Duration;

use crossbeam_utils::CachePadded;
pub(crate) use neighbours::Neighbours;
pub(crate) use offer::MAX_TASKS;
pub(crate) use seats::JobId;
use seats::{Caller, Seats};
use slot::Slot;
use worker::Bed;
pub(crate) use worker::Idling;

use crate::place::Place;
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::timing::Pulse;

pub(crate) type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// What a caller asks the crew to share.
pub(crate) struct Request<'a> {
    pub(crate) task: &'a Task<'a>,
    /// From 2 to [`MAX_TASKS`] of them.
    pub(crate) tasks: Range<usize>,
    /// A claim takes at least two to this power, or all that are left.
    pub(crate) grain_log2: u32,
    /// Where the caller is as it runs the tasks.
    pub(crate) place: Place,
}

/// The state that a pool's threads share. Slot 0 belongs to the lead.
pub(crate) struct Crew {
    pub(crate) pulse: Pulse,
    slots: Box<[CachePadded<Slot>]>,
    lead: CachePadded<Caller>,
    seats: Seats,
    beds: Box<[Bed]>,
    /// The threads that spin and run tasks. The others wake only for a broadcast.
    active: usize,
    neighbours: Neighbours,
    /// A claim takes `1 / (4 · active)` of what is left or less: few claims, yet an even finish.
    share_log2: u32,
    spin_time: Duration,
    /// How many guests are not inside a job of this pool. A lone caller never writes it.
    other_callers: CachePadded<AtomicUsize>,
    /// How many slots the lead's job has while tasks are on offer, in a [wide](Self::is_wide) pool.
    /// It only guides workers.
    width: CachePadded<AtomicUsize>,
    /// How often the workers have been told to leave.
    dismissals: AtomicU64,
}

impl Crew {
    pub(crate) fn new(threads: usize, neighbours: Neighbours, spin_time: Duration) -> Self {
        let active = neighbours.threads();
        Self {
            pulse: Pulse::new(spin_time),
            slots: (0..threads).map(|_| CachePadded::new(Slot::new())).collect(),
            lead: CachePadded::new(Caller::new()),
            seats: Seats::new(active),
            beds: (0..threads).map(|_| Bed::default()).collect(),
            active,
            neighbours,
            share_log2: (4 * active).next_power_of_two().ilog2(),
            spin_time,
            other_callers: CachePadded::default(),
            width: CachePadded::default(),
            dismissals: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(crate) fn active(&self) -> usize {
        self.active
    }
}
