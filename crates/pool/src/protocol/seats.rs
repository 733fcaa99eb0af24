//! Where guests post their jobs, and how each job finds the jobs that it lies inside.

use std::iter::successors;
use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use super::bell::Bell;
use super::slot::Slot;
use crate::panics::FirstPanic;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

/// Loom tracks every atomic, and three seats show all that 64 would.
const SEATS_PER_ROW: usize = if cfg!(loom) { 3 } else { 64 };

/// So many threads start their search for a seat in the same row, and so write the same word.
const THREADS_PER_ROW: usize = 16;

/// Deep nesting adds up to so many rows. A job that finds them all full starts alone.
const SPARE_ROWS: usize = 63;

/// A job that is open: the lead's, a broadcast, or the number of a guest's seat.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct JobId(u32);

impl JobId {
    /// The parent of a job that lies inside no other.
    pub(crate) const NONE: Self = Self(u32::MAX);
    pub(super) const LEAD: Self = Self(u32::MAX - 1);
    pub(super) const BROADCAST: Self = Self(u32::MAX - 2);
}

/// What other threads must know of a job's caller. The pool owns it, for rule 2.
pub(super) struct Caller {
    /// The job whose task started this one.
    parent: AtomicU32,
    /// Set while the caller sleeps, and would run a descendant's tasks if it were woken.
    pub(super) wants_work: AtomicBool,
    pub(super) bell: Bell,
    pub(super) panic: FirstPanic,
}

impl Caller {
    pub(super) fn new() -> Self {
        Self {
            parent: AtomicU32::new(JobId::NONE.0),
            wants_work: AtomicBool::new(false),
            bell: Bell::new(),
            panic: FirstPanic::default(),
        }
    }

    pub(super) fn parent(&self) -> JobId {
        JobId(self.parent.load(Relaxed))
    }
}

#[repr(C, align(128))]
pub(super) struct Seat {
    pub(super) slot: Slot,
    pub(super) caller: Caller,
}

struct Row {
    /// A bit for each seat that has a guest.
    taken: CachePadded<AtomicU64>,
    seats: Vec<Seat>,
}

impl Row {
    fn new() -> Option<Self> {
        let mut seats = Vec::new();
        seats.try_reserve_exact(SEATS_PER_ROW).ok()?;
        seats.resize_with(SEATS_PER_ROW, || Seat { slot: Slot::new(), caller: Caller::new() });
        Some(Self { taken: CachePadded::default(), seats })
    }

    fn take(&self) -> Option<usize> {
        let free = |taken: u64| taken.trailing_ones() as usize;
        let take = |taken| (free(taken) < SEATS_PER_ROW).then(|| taken | 1 << free(taken));
        self.taken.fetch_update(Acquire, Relaxed, take).ok().map(free)
    }
}

pub(super) struct Seats {
    rows: Box<[OnceLock<Row>]>,
    /// How many rows exist.
    made: AtomicUsize,
}

impl Seats {
    pub(super) fn new(threads: usize) -> Self {
        let first = if threads > 1 { threads.div_ceil(THREADS_PER_ROW) } else { 0 };
        let rows = (0..first + SPARE_ROWS).map(|_| OnceLock::new()).collect();
        let seats = Self { rows, made: AtomicUsize::new(0) };
        (0..first).try_for_each(|row| seats.make_row(row));
        seats
    }

    #[cold]
    fn make_row(&self, row: usize) -> Option<()> {
        // Of threads that race here, one's row is kept.
        _ = self.rows.get(row)?.set(Row::new()?);
        self.made.fetch_max(row + 1, Release);
        Some(())
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows[..self.made.load(Acquire)].iter().filter_map(OnceLock::get)
    }

    /// A free seat for a job inside `parent`.
    pub(super) fn take(&self, worker: usize, parent: JobId) -> Option<(JobId, &Seat)> {
        loop {
            let made = self.made.load(Acquire);
            let first = made.min(worker / THREADS_PER_ROW);
            for number in (first..made).chain(0..first) {
                let row = self.rows[number].get()?;
                if let Some(seat) = row.take() {
                    row.seats[seat].caller.parent.store(parent.0, Relaxed);
                    return Some((JobId((number * SEATS_PER_ROW + seat) as u32), &row.seats[seat]));
                }
            }
            self.make_row(made)?;
        }
    }

    pub(super) fn leave(&self, JobId(seat): JobId) {
        let row = self.rows[seat as usize / SEATS_PER_ROW].get().expect("a seat has its row");
        row.taken.fetch_and(!(1 << (seat as usize % SEATS_PER_ROW)), Release);
    }

    pub(super) fn get(&self, JobId(seat): JobId) -> Option<&Seat> {
        let row = self.rows.get(seat as usize / SEATS_PER_ROW)?.get()?;
        Some(&row.seats[seat as usize % SEATS_PER_ROW])
    }

    /// The seats that have tasks on offer.
    #[inline]
    pub(super) fn offering(&self) -> impl Iterator<Item = &Seat> {
        let taken = self.rows().flat_map(|row| {
            let nonzero = |bits: u64| Some(bits).filter(|&bits| bits != 0);
            successors(nonzero(row.taken.load(Relaxed)), move |bits| nonzero(bits & (bits - 1)))
                .map(|bits| &row.seats[bits.trailing_zeros() as usize])
        });
        taken.filter(|seat| seat.slot.look().needs_worker())
    }

    /// The jobs that a guest lies inside, from its parent outwards. They are right only while it is
    /// open, since it keeps them open. Otherwise they may even form a circle, which is cut short.
    pub(super) fn ancestors(&self, guest: &Seat) -> impl Iterator<Item = JobId> {
        let parent = |job: &JobId| Some(self.get(*job)?.caller.parent());
        let most = self.made.load(Relaxed) * SEATS_PER_ROW;
        successors(Some(guest.caller.parent()), parent)
            .take(most)
            .take_while(|&job| job != JobId::NONE)
    }
}
