//! One cache line, through which tasks are handed out and counted back.

use std::ops::Range;
use std::ptr::NonNull;

use super::Task;
use super::offer::{End, Offer};
use super::seats::Caller;
use crate::FloatMode;
use crate::place::Place;
use crate::sync::UnsafeCell;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64};

/// Set in `Slot::unreported` while the caller sleeps on that slot.
const CALLER_ASLEEP: u32 = 1 << 31;

/// A closure with its lifetime erased. An offer's task `i` is the closure's `first + i`.
#[derive(Clone, Copy)]
pub(super) struct Job {
    task: NonNull<Task<'static>>,
    first: usize,
    mode: FloatMode,
    /// The caller's, as it runs the tasks.
    place: Place,
}

impl Job {
    pub(super) fn new(task: &Task<'_>, first: usize, place: Place) -> Self {
        // SAFETY: only the lifetime changes, and the pointer is followed only under rule 1.
        let task = unsafe { std::mem::transmute::<&Task<'_>, NonNull<Task<'static>>>(task) };
        Self { task, first, mode: FloatMode::current(), place }
    }
}

pub(super) struct Slot {
    offer: AtomicU64,
    unreported: AtomicU32,
    /// Written while nothing is unreported; read by threads that hold an unreported claim.
    job: UnsafeCell<Job>,
}

// SAFETY: the job's closure is `Sync`, and the atomics order all access to the cell.
unsafe impl Sync for Slot {}
// SAFETY: as above; a slot owns nothing that is tied to a thread.
unsafe impl Send for Slot {}

// The hand-over of a job is one cache line.
#[cfg(not(loom))]
const _: () = assert!(size_of::<Slot>() <= 64);

impl Slot {
    pub(super) fn new() -> Self {
        Self {
            offer: AtomicU64::new(Offer::default().0),
            unreported: AtomicU32::new(0),
            job: UnsafeCell::new(Job::new(&|_, _| (), 0, Place::OUTSIDE)),
        }
    }

    #[inline]
    pub(super) fn look(&self) -> Offer {
        Offer(self.offer.load(Acquire))
    }

    /// # Safety
    /// The slot has nothing unreported, and no other thread is posting.
    pub(super) unsafe fn post(&self, job: Job, offer: Offer) {
        // SAFETY: nobody holds a claim, so nobody reads the cell.
        self.job.with_mut(|cell| unsafe { *cell = job });
        let reports = offer.tasks().len() as u32 + u32::from(offer.is_broadcast());
        self.unreported.store(reports, Release);
        self.offer.store(offer.0, Release);
    }

    /// Claims tasks of the job that `current` came from. A thief left over from an earlier job
    /// would take another's tasks and leave its own unattended.
    pub(super) fn claim(&self, current: Offer, from: End, share_log2: u32) -> Option<Range<usize>> {
        let mut offer = self.offer.load(Relaxed);
        while Offer(offer).is_same_job(current) {
            let (claimed, rest) = Offer(offer).split(from, share_log2)?;
            match self.offer.compare_exchange_weak(offer, rest.0, Acquire, Relaxed) {
                Ok(_) => return Some(claimed),
                Err(changed) => offer = changed,
            }
        }
        None
    }

    /// No other thread takes a broadcast, so this needs no compare-and-swap.
    pub(super) fn claim_broadcast(&self, offer: Offer) {
        self.offer.store(offer.spent().0, Release);
    }

    /// Keeps the job from ending, as a claim of one task would, unless it has ended already.
    pub(super) fn hold(&self) -> bool {
        let add = |count: u32| (count & !CALLER_ASLEEP != 0).then_some(count + 1);
        self.unreported.fetch_update(Acquire, Relaxed, add).is_ok()
    }

    /// Runs another thread's tasks. This thread is left in their floating-point mode.
    ///
    /// # Safety
    /// This thread holds `tasks` from this slot and has not reported them.
    pub(super) unsafe fn execute(&self, tasks: Range<usize>, worker: usize, caller: &Caller) {
        // SAFETY: by rule 1 the cell is not being written, and the closure is alive.
        let (job, task) = self.job.with(|job| unsafe { (*job, (*job).task.as_ref()) });
        job.mode.adopt();
        let _place = job.place.as_worker(worker).enter();
        caller.panic.catch(|| tasks.for_each(|index| task(job.first + index, worker)));
    }

    pub(super) fn report(&self, tasks: usize, caller: &Caller) {
        if self.unreported.fetch_sub(tasks as u32, AcqRel) == tasks as u32 | CALLER_ASLEEP {
            caller.bell.ring();
        }
    }

    /// Nobody [holds](Self::hold) the lead's slots. So if the lead has all that is unreported,
    /// nobody else will write the count.
    pub(super) fn report_as_lead(&self, tasks: usize) {
        if self.unreported.load(Acquire) == tasks as u32 {
            self.unreported.store(0, Relaxed);
        } else {
            self.unreported.fetch_sub(tasks as u32, AcqRel);
        }
    }

    pub(super) fn is_reported(&self) -> bool {
        self.unreported.load(Acquire) & !CALLER_ASLEEP == 0
    }

    /// Whoever reports last during `sleep` rings the caller's bell.
    pub(super) fn with_caller_asleep(&self, sleep: impl FnOnce()) {
        self.unreported.fetch_or(CALLER_ASLEEP, AcqRel);
        sleep();
        self.unreported.fetch_and(!CALLER_ASLEEP, AcqRel);
    }
}
