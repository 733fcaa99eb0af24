//! What a caller does until its job is reported.
//!
//! It runs tasks of the job's *descendants*: the jobs inside its tasks, at any depth. Any other
//! task might want a lock that the caller holds, or a worker index that it is using.

use std::time::Duration;

use super::seats::{Caller, Seat};
use super::slot::Slot;
use super::{Crew, JobId};
use crate::FloatMode;
use crate::panics::Payload;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::fence;
use crate::sync::spin_loop;
use crate::timing::Spin;

impl Crew {
    fn caller_of(&self, job: JobId) -> &Caller {
        self.seats.get(job).map_or(&self.lead, |seat| &seat.caller)
    }

    /// Returns once all of `slots` are reported, with the first panic of the job's tasks.
    #[inline]
    pub(super) fn wait<'a>(
        &self,
        job: JobId,
        slots: impl Iterator<Item = &'a Slot>,
        worker: usize,
        spin_time: Duration,
    ) -> Result<(), Payload> {
        let mut spin = Spin::new(spin_time);
        for slot in slots {
            while !slot.is_reported() {
                if let Some(seat) = self.offering_descendant(job) {
                    self.help_descendant(job, seat, worker);
                    spin = Spin::new(spin_time);
                } else if !spin.once() {
                    self.doze(job, slot);
                    spin = Spin::new(spin_time);
                }
            }
        }
        self.caller_of(job).panic.take()
    }

    fn is_inside(&self, seat: &Seat, job: JobId) -> bool {
        self.seats.ancestors(seat).any(|ancestor| ancestor == job)
    }

    #[inline]
    fn offering_descendant(&self, job: JobId) -> Option<&Seat> {
        self.seats.offering().find(|seat| self.is_inside(seat, job))
    }

    /// The seat may have passed to another job since it was found. So this holds whatever job is
    /// there, and looks at its ancestors again, before it claims a task.
    #[inline(never)]
    fn help_descendant(&self, job: JobId, seat: &Seat, worker: usize) {
        if !seat.slot.hold() {
            return spin_loop();
        }
        let own_mode = FloatMode::current();
        if self.is_inside(seat, job) && self.help_guest(seat, worker) {
            own_mode.adopt();
        } else {
            spin_loop();
        }
        seat.slot.report(1, &seat.caller);
    }

    /// Sleeps until `slot` is reported, or a descendant is posted.
    #[cold]
    fn doze(&self, job: JobId, slot: &Slot) {
        let Caller { wants_work, bell, .. } = self.caller_of(job);
        // Stores would do, but loom cannot order one against a waker's swap.
        wants_work.swap(true, Relaxed);
        fence(SeqCst);
        if self.offering_descendant(job).is_none() {
            let is_needed = || slot.is_reported() || !wants_work.load(Relaxed);
            slot.with_caller_asleep(|| bell.sleep_until(is_needed));
        }
        wants_work.swap(false, Relaxed);
    }

    /// Call after posting to `seat`, and a fence.
    pub(super) fn wake_ancestors(&self, seat: &Seat) {
        for Caller { wants_work, bell, .. } in
            self.seats.ancestors(seat).map(|job| self.caller_of(job))
        {
            if wants_work.load(Relaxed) && wants_work.swap(false, Relaxed) {
                bell.ring();
            }
        }
    }
}
