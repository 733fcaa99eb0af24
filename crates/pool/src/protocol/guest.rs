//! Jobs that take a seat: those of a second caller, and those inside a task.

use super::offer::{End, Offer};
use super::seats::Seat;
use super::slot::Job;
use super::{Crew, JobId, Request};
use crate::panics::Payload;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::fence;

impl Crew {
    #[inline]
    pub(crate) fn has_other_callers(&self) -> bool {
        self.other_callers.load(Relaxed) != 0
    }

    /// Runs a job as a guest, and returns how many of its tasks this thread ran, or `None` if it
    /// cannot have a seat now.
    pub(crate) fn run_as_guest(&self, request: &Request<'_>) -> Option<Result<usize, Payload>> {
        let &Request { task, ref tasks, grain_log2, place } = request;
        // A task may wait for another thread's call, so that thread must not take the task first.
        if place.job() == JobId::BROADCAST && self.is_broadcast_starting() {
            return None;
        }
        let (worker, is_outermost) = (place.worker(), place.job() == JobId::NONE);
        let (id, seat) = self.seats.take(worker, place.job())?;
        let (Seat { slot, caller }, place) = (seat, place.in_job(id));
        if is_outermost {
            self.other_callers.fetch_add(1, Relaxed);
        }
        let offer = Offer::default().of_tasks(1..tasks.len(), grain_log2);
        // SAFETY: the seat's last guest awaited its job before it left, and others keep out.
        unsafe { slot.post(Job::new(task, tasks.start, place), offer) };
        fence(SeqCst);
        self.wake_any(self.active, offer.tasks().len());
        self.wake_ancestors(seat);

        let (_place, mut done) = (place.enter(), 0);
        caller.panic.catch(|| task(tasks.start, worker));
        while let Some(claimed) = slot.claim(offer, End::Front, self.share_log2) {
            done += claimed.len();
            caller.panic.catch(|| claimed.for_each(|index| task(tasks.start + index, worker)));
        }
        if done > 0 {
            slot.report(done, caller);
        }
        let outcome = self.wait(id, [slot].into_iter(), worker, self.spin_time);
        if is_outermost {
            self.other_callers.fetch_sub(1, Relaxed);
        }
        self.seats.leave(id);
        Some(outcome.map(|()| done + 1))
    }

    /// Takes one claim from each guest that `deserves` it, so that none starves. Returns whether it
    /// ran a task.
    #[inline]
    pub(super) fn help_guests(&self, worker: usize, deserves: impl Fn(&Seat) -> bool) -> bool {
        let guests = self.seats.offering().filter(|seat| deserves(seat));
        guests.filter(|seat| self.help_guest(seat, worker)).count() > 0
    }

    pub(super) fn help_guest(&self, Seat { slot, caller }: &Seat, worker: usize) -> bool {
        // A seat's offers all have one serial number.
        let Some(claimed) = slot.claim(Offer::default(), End::Back, self.share_log2) else {
            return false;
        };
        let done = claimed.len();
        // SAFETY: the tasks were just claimed, and are reported below.
        unsafe { slot.execute(claimed, worker, caller) };
        slot.report(done, caller);
        true
    }
}
