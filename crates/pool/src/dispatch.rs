//! A job's way through a pool: kept by its caller, shared, or kept until it turns out long.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::PoisonError;

use crossbeam_utils::CachePadded;

use crate::fork::Process;
use crate::panics::Payload;
use crate::place::Place;
use crate::protocol::{Crew, JobId, MAX_TASKS, Request, Task};
use crate::sync::Mutex;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::timing::{Choice, Kind, Sample};
use crate::{Executor, Serial};

/// A job that is kept from sleeping workers reads the clock after its first task, and so many more
/// times.
const COLD_CHECKS: usize = 4;

/// A crew, and the callers' turns to lead it.
pub(crate) struct Dispatcher {
    pub(crate) crew: Crew,
    pub(crate) home: Process,
    turns: CachePadded<Turns>,
}

/// The locks are `std`'s, because waiting for one of `parking_lot`'s uses a global table that a fork
/// can leave locked. They are never poisoned: a task's panic resumes only after they are released.
#[derive(Default)]
struct Turns {
    lead: Mutex<()>,
    /// Held by the broadcast that is next to lead, so that a later one cannot overtake it.
    next: Mutex<()>,
    /// While it is set, jobs leave the lead to that broadcast.
    broadcast_waits: AtomicBool,
}

impl Dispatcher {
    pub(crate) fn new(crew: Crew, home: Process) -> Self {
        Self { crew, home, turns: CachePadded::default() }
    }

    #[inline]
    fn has_helpers(&self, place: Place) -> bool {
        // A thread beyond the active ones is here for a broadcast, on a CPU that it shares.
        self.crew.active() > place.worker().max(1) && self.home.is_current()
    }

    /// Runs a job. `erased` is `task`, and only the loop of a job that is kept is compiled for `F`.
    #[inline]
    pub(crate) fn dispatch<F: Fn(usize, usize) + ?Sized>(
        &self,
        key: usize,
        tasks: usize,
        (task, erased): (&F, &Task<'_>),
    ) {
        let place = Place::for_new_job(&self.crew);
        let (_place, pulse) = (place.enter(), &self.crew.pulse);
        let (kind, mut start) = (Kind::new(erased, key, tasks, place.depth()), None);
        if tasks > 1 && self.has_helpers(place) {
            let is_cold = self.crew.is_cold(place.job() != JobId::NONE);
            match if is_cold || cfg!(loom) { None } else { kind.settled() } {
                Some(Choice::Keep) => start = Some(pulse.start_job()),
                Some(Choice::Share) => {
                    self.share(kind, 0..tasks, erased, place);
                    return;
                }
                None => return self.run_timed(kind, tasks, erased, place, is_cold),
            }
        }
        for index in 0..tasks {
            task(index, place.worker());
            if let Some(start) = start.filter(|&start| pulse.is_overdue(start)) {
                return self.share_overdue(kind, index + 1..tasks, erased, place, start);
            }
        }
    }

    /// Shares the `rest` of a job that was taken to be small.
    #[cold]
    fn share_overdue(
        &self,
        kind: Kind,
        rest: Range<usize>,
        task: &Task<'_>,
        place: Place,
        start: u32,
    ) {
        let elapsed = self.crew.pulse.time_since(start);
        let work = elapsed.saturating_mul(rest.end as u64) / rest.start as u64;
        kind.learn(Sample {
            choice: Choice::Keep,
            is_cold: false,
            is_helped: false,
            elapsed,
            work,
        });
        self.share(kind, rest, task, place);
    }

    #[inline(never)]
    fn run_timed(&self, kind: Kind, tasks: usize, task: &Task<'_>, place: Place, is_cold: bool) {
        let pulse = &self.crew.pulse;
        let choice = match is_cold {
            // Loom's threads share one table, and a job that is kept would show it nothing.
            _ if cfg!(loom) => Choice::Share,
            true => kind.when_cold(pulse.worth_waking_for()),
            false => kind.on_trial(),
        };
        let (start, first_tick, mut done) = (pulse.now(), pulse.start_job(), 0);
        let (stride, mut next_check) = (tasks.div_ceil(COLD_CHECKS), 1);
        while choice == Choice::Keep && done < tasks && !pulse.is_overdue(first_tick) {
            if is_cold && done == next_check {
                next_check += stride;
                if pulse.now() - start > pulse.worth_waking_for() {
                    break;
                }
            }
            task(done, place.worker());
            done += 1;
        }
        let own_tasks =
            if done < tasks { done + self.share(kind, done..tasks, task, place) } else { done };
        let end = pulse.now();
        let work = (end - start).saturating_mul(tasks as u64) / own_tasks as u64;
        kind.learn(Sample {
            choice,
            is_cold,
            is_helped: own_tasks < tasks,
            elapsed: end - start,
            work,
        });
        if is_cold && done == tasks && pulse.ends_cold_streak(start, end) {
            self.crew.rouse();
        }
    }

    /// Runs `tasks` with the workers, and returns how many this thread ran.
    #[inline(never)]
    fn share(&self, kind: Kind, tasks: Range<usize>, task: &Task<'_>, place: Place) -> usize {
        // Larger claims would leave the threads to finish far apart.
        let grain = kind.grain(tasks.end).min(tasks.len() / (4 * self.crew.active()));
        let (grain_log2, mut next, mut own_tasks) = (grain.max(1).ilog2(), tasks.start, 0);
        self.crew.pulse.set_resting(false);
        while next < tasks.end {
            let round = next..next + (tasks.end - next).min(MAX_TASKS);
            let request = Request { task, tasks: round, grain_log2, place };
            if request.tasks.len() > 1
                && let Some(outcome) = self.post(&request)
            {
                next = request.tasks.end;
                own_tasks += outcome.unwrap_or_else(|payload| resume_unwind(payload));
            } else {
                task(next, place.worker());
                (next, own_tasks) = (next + 1, own_tasks + 1);
            }
        }
        own_tasks
    }

    #[inline]
    fn post(&self, request: &Request<'_>) -> Option<Result<usize, Payload>> {
        // The lead's slots are meant for particular workers, whom another caller may keep busy.
        if request.place.job() == JobId::NONE
            && !self.crew.has_other_callers()
            && !self.turns.broadcast_waits.load(Relaxed)
            && let Ok(_lead) = self.turns.lead.try_lock()
        {
            // SAFETY: `lead` is held, and the caller is in no job.
            return Some(unsafe { self.crew.lead(request) });
        }
        self.crew.run_as_guest(request)
    }

    #[track_caller]
    pub(crate) fn broadcast(&self, task: &(dyn Fn(usize) + Sync)) {
        let place = Place::for_new_job(&self.crew);
        assert!(
            place.depth() == 1,
            "Pool::broadcast was called inside a task, where it would wait for itself"
        );
        let _place = place.enter();
        if !self.home.is_current() {
            return Serial.run(self.crew.threads(), &|worker, _| task(worker));
        }
        let Turns { lead, next, broadcast_waits } = &*self.turns;
        let next = next.lock().unwrap_or_else(PoisonError::into_inner);
        broadcast_waits.store(true, Relaxed);
        let lead = lead.lock().unwrap_or_else(PoisonError::into_inner);
        broadcast_waits.store(false, Relaxed);
        drop(next);
        self.crew.pulse.set_resting(false);
        // SAFETY: `lead` is held, and the caller is in no job.
        let outcome = unsafe { self.crew.broadcast(&|_, worker| task(worker), place) };
        drop(lead);
        outcome.unwrap_or_else(|payload| resume_unwind(payload));
    }
}

// SAFETY: a task runs either on its caller or under a claim, which hands it out once, and the crew
// waits for every claim, panics included. A job's threads are its caller, workers, and callers of
// the jobs around it, of whom only the outermost is not a worker. So each has its own index, and by
// the protocol's rule 4 none starts a task of a job while it is inside another of that job.
unsafe impl Executor for Dispatcher {
    fn threads(&self) -> usize {
        self.crew.threads()
    }

    fn concurrency(&self) -> usize {
        if self.has_helpers(Place::for_new_job(&self.crew)) { self.crew.active() } else { 1 }
    }

    fn run(&self, tasks: usize, task: &Task<'_>) {
        self.run_keyed(0, tasks, task);
    }

    fn run_keyed(&self, key: usize, tasks: usize, task: &Task<'_>) {
        self.dispatch(key, tasks, (task, task));
    }
}
