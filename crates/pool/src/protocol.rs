//! How a caller and the workers share a job. `docs/pool.md` gives the whole argument.
//!
//! Every thread has a slot, one cache line long. The caller *posts* a range of tasks to each
//! slot. Threads *claim* tasks from their own slot and then from others, run them, and *report*
//! them to the slot that they came from. The job ends when every slot's tasks are reported.
//!
//! One caller at a time, the *lead*, has these slots. Any other is a *guest*: it takes a seat,
//! which has a single slot, and every worker claims from that.
//!
//! Three rules keep this sound:
//!
//! 1. Claim first, read the job second. A job cannot end while a claimed task is unreported.
//! 2. After its report, a worker touches only memory that the pool owns.
//! 3. Sleeping and posting are each a store, a `SeqCst` fence and a load of the other's store.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::FloatMode;
use crate::bell::Bell;
use crate::neighbours::Neighbours;
use crate::offer::{End, Kind, Offer};
use crate::pace::{Pace, Spin};
use crate::panics::{FirstPanic, Payload};
use crate::sync::UnsafeCell;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
use crate::sync::thread::{self, Thread};

pub(crate) type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// A worker stops stealing after this many empty slots in a row, which keeps a job's cache-line
/// transfers linear in the thread count. It searches them all only if the job drags on.
const EMPTY_SLOTS_UNTIL_IDLE: usize = 8;

/// A wake-up is a system call, so each thread makes this many and leaves the rest to the woken.
const WAKES_PER_THREAD: usize = 2;

/// Set in `Slot::unreported` while the caller sleeps on that slot.
const CALLER_PARKED: u32 = 1 << 31;

/// A closure with its lifetime erased. An offer's task `i` is the closure's `first + i`.
#[derive(Clone, Copy)]
struct Job {
    task: NonNull<Task<'static>>,
    first: usize,
    mode: FloatMode,
}

impl Job {
    fn new(task: &Task<'_>, first: usize) -> Self {
        // SAFETY: only the lifetime changes, and the pointer is followed only under rule 1.
        let task = unsafe { std::mem::transmute::<&Task<'_>, NonNull<Task<'static>>>(task) };
        Self { task, first, mode: FloatMode::current() }
    }
}

struct Slot {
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
    fn new() -> Self {
        Self {
            offer: AtomicU64::new(Offer::default().0),
            unreported: AtomicU32::new(0),
            job: UnsafeCell::new(Job::new(&|_, _| (), 0)),
        }
    }

    fn look(&self) -> Offer {
        Offer(self.offer.load(Acquire))
    }

    /// An offer of `kind` without tasks, which does not count as a new job.
    fn signal(&self, kind: Kind) -> Offer {
        Offer(self.offer.load(Relaxed)).with(kind, 0..0)
    }

    fn announce(&self, offer: Offer) {
        self.offer.store(offer.0, Release);
    }

    /// # Safety
    /// The slot has nothing unreported, and no other thread is posting.
    unsafe fn post(&self, job: Job, offer: Offer, reports: usize) {
        // SAFETY: nobody holds a claim, so nobody reads the cell.
        self.job.with_mut(|cell| unsafe { *cell = job });
        self.unreported.store(reports as u32, Relaxed);
        self.announce(offer);
    }

    /// Claims tasks of the job that `current` came from. A thief left over from an earlier job
    /// would take another's tasks and leave its own unattended.
    fn claim(&self, current: Offer, from: End, share_log2: u32) -> Option<Range<usize>> {
        let mut offer = self.offer.load(Relaxed);
        while Offer(offer).jobs_since(current) == 0 {
            let (claimed, rest) = Offer(offer).split(from, share_log2)?;
            match self.offer.compare_exchange_weak(offer, rest.0, Acquire, Relaxed) {
                Ok(_) => return Some(claimed),
                Err(changed) => offer = changed,
            }
        }
        None
    }

    /// # Safety
    /// This thread holds `tasks` from this slot and has not reported them.
    unsafe fn execute(&self, tasks: Range<usize>, worker: usize, outcome: &Outcome) {
        // SAFETY: by rule 1 the cell is not being written, and the closure is alive.
        let (task, first, mode) =
            self.job.with(|job| unsafe { ((*job).task.as_ref(), (*job).first, (*job).mode) });
        if worker != 0 {
            // A worker does no arithmetic of its own, so it keeps the mode until it needs another.
            mode.adopt();
        }
        outcome.panic.catch(|| tasks.for_each(|index| task(first + index, worker)));
    }

    fn report(&self, tasks: u32, bell: &Bell) {
        if self.unreported.fetch_sub(tasks, AcqRel) == tasks | CALLER_PARKED {
            self.release_caller(bell);
        }
    }

    /// If the caller holds all that is unreported, nobody else will write the count.
    fn report_as_caller(&self, tasks: u32) {
        if self.unreported.load(Acquire) == tasks {
            self.unreported.store(0, Relaxed);
        } else {
            self.unreported.fetch_sub(tasks, AcqRel);
        }
    }

    #[cold]
    fn release_caller(&self, bell: &Bell) {
        bell.ring_after(|| self.unreported.store(0, Release));
    }

    #[cold]
    fn park_until_reported(&self, bell: &Bell) {
        let flag = |unreported| (unreported != 0).then_some(unreported | CALLER_PARKED);
        if self.unreported.fetch_update(AcqRel, Acquire, flag).is_ok() {
            bell.sleep_until(|| self.unreported.load(Acquire) == 0);
        }
    }
}

/// Kept apart from the slots: it changes rarely, so the caller reads it from its own cache.
#[derive(Default)]
struct Bed {
    asleep: AtomicBool,
    sleeper: OnceLock<Thread>,
}

impl Bed {
    /// Returns whether it was this call that woke the sleeper.
    #[cold]
    fn wake(&self) -> bool {
        let was_asleep = self.asleep.swap(false, AcqRel);
        if was_asleep {
            self.sleeper.get().expect("set before the first sleep").unpark();
        }
        was_asleep
    }
}

/// What goes back to one caller. The pool owns it, for rule 2.
struct Outcome {
    panic: FirstPanic,
    /// Wakes the caller if it is parked.
    bell: Bell,
}

impl Outcome {
    fn new() -> Self {
        Self { panic: FirstPanic::default(), bell: Bell::new() }
    }

    fn wait(&self, slots: &[CachePadded<Slot>], spin_time: Duration) -> Result<(), Payload> {
        let mut spin = Spin::new(spin_time);
        for slot in slots {
            while slot.unreported.load(Acquire) != 0 {
                if !spin.once() {
                    slot.park_until_reported(&self.bell);
                }
            }
        }
        self.panic.take()
    }
}

/// Where a guest posts its whole job.
struct Seat {
    slot: CachePadded<Slot>,
    outcome: Outcome,
}

/// The state that a pool's threads share. Slot 0 belongs to the lead.
pub(crate) struct Crew {
    slots: Box<[CachePadded<Slot>]>,
    beds: Box<[Bed]>,
    /// The threads that spin and run tasks. The others wake only for a broadcast.
    active: usize,
    neighbours: Neighbours,
    /// A claim takes `1 / (4 · active)` of what is left or less: few claims, yet an even finish.
    share_log2: u32,
    spin_time: Duration,
    outcome: Outcome,
    /// With more callers than threads, the callers alone fill the CPUs.
    seats: Box<[Seat]>,
    /// A bit for each seat that has a guest. A lone caller never writes it.
    taken: CachePadded<AtomicU64>,
    /// How many slots the lead's job has while tasks are on offer, in a [wide](Self::is_wide) pool.
    /// It only guides workers.
    width: CachePadded<AtomicUsize>,
}

impl Crew {
    pub(crate) fn new(threads: usize, neighbours: Neighbours, spin_time: Duration) -> Self {
        let active = neighbours.threads();
        Self {
            slots: (0..threads).map(|_| CachePadded::new(Slot::new())).collect(),
            beds: (0..threads).map(|_| Bed::default()).collect(),
            active,
            neighbours,
            share_log2: (4 * active).next_power_of_two().ilog2(),
            spin_time,
            outcome: Outcome::new(),
            seats: (0..active.min(u64::BITS as usize))
                .map(|_| Seat { slot: CachePadded::new(Slot::new()), outcome: Outcome::new() })
                .collect(),
            taken: CachePadded::default(),
            width: CachePadded::default(),
        }
    }

    pub(crate) fn threads(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn active(&self) -> usize {
        self.active
    }

    pub(crate) fn has_guests(&self) -> bool {
        self.taken.load(Relaxed) != 0
    }

    /// Whether a thief can give up before it has seen every slot.
    fn is_wide(&self) -> bool {
        self.active > EMPTY_SLOTS_UNTIL_IDLE + 1
    }

    /// Runs `tasks` as the lead. There are at most `Offer::MAX_TASKS`.
    ///
    /// # Safety
    /// Only one thread at a time is inside `run`, `broadcast`, `park` and `stop`.
    pub(crate) unsafe fn run(&self, tasks: Range<usize>, task: &Task<'_>) -> Result<(), Payload> {
        let slots = &self.slots[..self.active.min(tasks.len())];
        let job = Job::new(task, tasks.start);
        let each = (tasks.len() as u32 / slots.len() as u32) as usize;
        let extra = tasks.len() - each * slots.len();
        let mut share = 0..0;
        let current = slots[0].look().next_job();
        if self.is_wide() {
            self.width.store(slots.len(), Relaxed);
        }
        for (index, slot) in slots.iter().enumerate() {
            share = share.end..share.end + each + usize::from(index < extra);
            // Task 0 is the caller's from the start, which saves it a claim.
            let offer = current.with(Kind::Tasks, share.start.max(1)..share.end);
            // SAFETY: the last job was awaited, and this is the only caller.
            unsafe { slot.post(job, offer, offer.tasks().len()) };
        }
        fence(SeqCst);
        self.wake_some(slots.len(), false);

        self.outcome.panic.catch(|| task(tasks.start, 0));
        self.drain(current, 0, 0);
        // Workers steal upwards, so going downwards reaches first what they reach last.
        for victim in (1..slots.len()).rev() {
            self.drain(current, victim, 0);
        }
        // The lead has emptied every slot, so there is nothing left to search for.
        if self.is_wide() {
            self.width.store(0, Relaxed);
        }
        self.outcome.wait(slots, self.spin_time)
    }

    /// Runs `tasks` as a guest, or returns `None` if no seat is free.
    #[cold]
    pub(crate) fn run_as_guest(
        &self,
        tasks: Range<usize>,
        task: &Task<'_>,
    ) -> Option<Result<(), Payload>> {
        let free = |taken: u64| taken.trailing_ones() as usize;
        let take = |taken| (free(taken) < self.seats.len()).then(|| taken | 1 << free(taken));
        let seat = free(self.taken.fetch_update(Acquire, Relaxed, take).ok()?);
        let Seat { slot, outcome } = &self.seats[seat];
        let offer = Offer::default().with(Kind::Tasks, 1..tasks.len());
        // SAFETY: the seat's last guest awaited its job before it left, and the bit keeps others out.
        unsafe { slot.post(Job::new(task, tasks.start), offer, offer.tasks().len()) };
        fence(SeqCst);
        self.wake_some(self.active, true);

        outcome.panic.catch(|| task(tasks.start, 0));
        while let Some(claimed) = slot.claim(offer, End::Front, self.share_log2) {
            let done = claimed.len() as u32;
            // SAFETY: the tasks were just claimed, and are reported below.
            unsafe { slot.execute(claimed, 0, outcome) };
            slot.report_as_caller(done);
        }
        let result = outcome.wait(std::slice::from_ref(slot), self.spin_time);
        self.taken.fetch_and(!(1 << seat), Release);
        Some(result)
    }

    /// Runs `task(worker, worker)` on every thread.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub(crate) unsafe fn broadcast(&self, task: &Task<'_>) -> Result<(), Payload> {
        let (slots, job) = (&self.slots[1..], Job::new(task, 0));
        for slot in slots {
            // SAFETY: the last job was awaited, and this is the only caller.
            unsafe { slot.post(job, slot.signal(Kind::Broadcast), 1) };
        }
        fence(SeqCst);
        self.wake_some(self.threads(), false);
        self.outcome.panic.catch(|| task(0, 0));
        // With more threads than CPUs, the caller's CPU is needed by those it waits for.
        let spin_time = if self.threads() > self.active { Duration::ZERO } else { self.spin_time };
        self.outcome.wait(slots, spin_time)
    }

    /// Tells spinning workers to park.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub(crate) unsafe fn park(&self) {
        self.slots[1..self.active].iter().for_each(|slot| slot.announce(slot.signal(Kind::Park)));
    }

    /// Tells every worker to leave.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub(crate) unsafe fn stop(&self) {
        self.slots.iter().for_each(|slot| slot.announce(slot.signal(Kind::Stop)));
        fence(SeqCst);
        for bed in &self.beds[1..] {
            bed.wake();
        }
    }

    /// A worker thread's whole life.
    pub(crate) fn serve(&self, worker: usize) {
        let slot = &self.slots[worker];
        let mut pace =
            Pace::new(if worker < self.active { self.spin_time } else { Duration::ZERO });
        loop {
            let offer = slot.look();
            match offer.kind() {
                Kind::Tasks => {
                    if pace.worth_joining(offer) && self.join(offer, worker, EMPTY_SLOTS_UNTIL_IDLE)
                        || self.help_guests(worker)
                    {
                        pace.worked(offer);
                        continue;
                    }
                    let stay_awake = pace.wait();
                    if self.is_wide()
                        && pace.time_to_search(stay_awake)
                        && self.search(offer, worker)
                    {
                        pace.worked(offer);
                    } else if !stay_awake {
                        pace.sleep(|| self.sleep(worker));
                    }
                }
                Kind::Broadcast => {
                    // SAFETY: no other thread takes a broadcast, so to see it is to hold it.
                    unsafe { slot.execute(worker..worker + 1, worker, &self.outcome) };
                    slot.offer.store(offer.spent().0, Relaxed);
                    slot.report(1, &self.outcome.bell);
                    pace.worked(offer);
                }
                Kind::Park if self.help_guests(worker) => {}
                Kind::Park => pace.sleep(|| self.sleep(worker)),
                Kind::Stop => return,
            }
        }
    }

    /// Runs a slot's tasks until none is left, and returns whether there were any.
    #[inline(always)]
    fn drain(&self, current: Offer, owner: usize, worker: usize) -> bool {
        let slot = &self.slots[owner];
        let from = if owner == worker { End::Front } else { End::Back };
        let (mut done, mut worked) = (0, false);
        while let Some(claimed) = slot.claim(current, from, self.share_log2) {
            done += claimed.len() as u32;
            // SAFETY: the tasks were just claimed, and are reported below.
            unsafe { slot.execute(claimed, worker, &self.outcome) };
            if worker != 0 && self.has_guests() {
                // The lead should not wait for a guest's tasks.
                slot.report(std::mem::take(&mut done), &self.outcome.bell);
                self.help_guests(worker);
                worked = true;
            }
        }
        match (done, worker) {
            (0, _) => {}
            (_, 0) => slot.report_as_caller(done),
            _ => slot.report(done, &self.outcome.bell),
        }
        worked || done > 0
    }

    /// Drains the worker's own slot and then others', until it has passed `patience` empty ones in a
    /// row. Returns whether it ran a task.
    fn join(&self, current: Offer, worker: usize, patience: usize) -> bool {
        let (mut worked, mut empty_slots) = (false, 0);
        for owner in self.neighbours.nearest_first(worker) {
            if self.drain(current, owner, worker) {
                (worked, empty_slots) = (true, 0);
            } else if empty_slots == patience {
                break;
            } else {
                empty_slots += 1;
            }
        }
        worked
    }

    /// Visits every slot, if the lead is still finding tasks itself.
    #[cold]
    fn search(&self, current: Offer, worker: usize) -> bool {
        worker < self.active
            && self.width.load(Relaxed) != 0
            && self.join(current, worker, usize::MAX)
    }

    fn guests(&self) -> impl Iterator<Item = &Seat> {
        let taken = self.taken.load(Relaxed);
        let seats = &self.seats[..(u64::BITS - taken.leading_zeros()) as usize];
        seats
            .iter()
            .enumerate()
            .filter(move |(seat, _)| taken >> seat & 1 == 1)
            .map(|(_, seat)| seat)
    }

    /// Takes one claim from each guest, so that none starves, and returns whether it ran a task.
    fn help_guests(&self, worker: usize) -> bool {
        let mut worked = false;
        for Seat { slot, outcome } in self.guests().take_while(|_| worker < self.active) {
            // A seat's offers all have one serial number.
            if let Some(claimed) = slot.claim(Offer::default(), End::Back, self.share_log2) {
                let done = claimed.len() as u32;
                // SAFETY: the tasks were just claimed, and are reported below.
                unsafe { slot.execute(claimed, worker, outcome) };
                slot.report(done, &outcome.bell);
                worked = true;
            }
        }
        worked
    }

    #[cold]
    fn sleep(&self, worker: usize) {
        let bed = &self.beds[worker];
        bed.sleeper.get_or_init(thread::current);
        // A store would do, but loom cannot order one against a waker's swap.
        bed.asleep.swap(true, Release);
        fence(SeqCst);
        if self.slots[worker].look().needs_worker() || worker < self.threads_wanted() {
            // A swap, because a waker may have come first and be counting on us to wake others.
            bed.asleep.swap(false, Acquire);
        } else {
            while bed.asleep.load(Acquire) {
                thread::park();
            }
        }
        self.wake_some(self.threads_wanted(), true);
        self.wake_some(self.threads(), false);
    }

    /// How many threads, from the first on, could find a task outside their own slots.
    fn threads_wanted(&self) -> usize {
        if self.guests().any(|seat| seat.slot.look().needs_worker()) {
            return self.active;
        }
        let width = if self.is_wide() { self.width.load(Relaxed) } else { 0 };
        if self.slots[..width].iter().any(|slot| slot.look().needs_worker()) { width } else { 1 }
    }

    /// Wakes a few of the first `threads` threads: `any` that sleep, or else those with work in
    /// their slots.
    #[inline]
    fn wake_some(&self, threads: usize, any: bool) {
        let mut wakes = 0;
        for (bed, slot) in self.beds[1..threads].iter().zip(&self.slots[1..]) {
            if bed.asleep.load(Relaxed) && (any || slot.look().needs_worker()) && bed.wake() {
                wakes += 1;
                if wakes == WAKES_PER_THREAD {
                    break;
                }
            }
        }
    }
}
