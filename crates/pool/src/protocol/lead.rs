//! The lead's jobs and broadcasts, which give each thread a slot of its own.

use super::offer::{End, Offer};
use super::slot::Job;
use super::{Crew, JobId, Request, Task};
use crate::panics::Payload;
use crate::place::Place;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::fence;

/// A worker stops stealing after this many empty slots in a row, which keeps a job's cache-line
/// transfers linear in the thread count. It searches them all only if the job drags on.
pub(super) const EMPTY_SLOTS_UNTIL_IDLE: usize = 8;

impl Crew {
    /// Runs a job as the lead, and returns how many of its tasks this thread ran.
    ///
    /// # Safety
    /// Only one thread at a time is inside `lead` and `broadcast`, and it is worker 0 of no job.
    pub(crate) unsafe fn lead(&self, request: &Request<'_>) -> Result<usize, Payload> {
        let &Request { task, ref tasks, grain_log2, place } = request;
        let (slots, place) =
            (&self.slots[..self.active.min(tasks.len())], place.in_job(JobId::LEAD));
        let job = Job::new(task, tasks.start, place);
        let each = (tasks.len() as u32 / slots.len() as u32) as usize;
        let extra = tasks.len() - each * slots.len();
        let (current, mut share) = (slots[0].look().next_job(), 0..0);
        if self.is_wide() {
            self.width.store(slots.len(), Relaxed);
        }
        for (index, slot) in slots.iter().enumerate() {
            share = share.end..share.end + each + usize::from(index < extra);
            // Task 0 is the caller's from the start, which saves it a claim.
            let offer = current.of_tasks(share.start.max(1)..share.end, grain_log2);
            // SAFETY: the last job was awaited, and this is the only caller.
            unsafe { slot.post(job, offer) };
        }
        fence(SeqCst);
        self.wake_owners(slots.len());

        let (_place, mut own_tasks) = (place.enter(), 1);
        self.lead.panic.catch(|| task(tasks.start, 0));
        // Workers steal upwards, so going downwards reaches first what they reach last.
        for owner in (0..1).chain((1..slots.len()).rev()) {
            let (from, mut done) = (if owner == 0 { End::Front } else { End::Back }, 0);
            while let Some(claimed) = slots[owner].claim(current, from, self.share_log2) {
                done += claimed.len();
                self.lead.panic.catch(|| claimed.for_each(|index| task(tasks.start + index, 0)));
            }
            if done > 0 {
                slots[owner].report_as_lead(done);
            }
            own_tasks += done;
        }
        // The lead has emptied every slot, so there is nothing left to search for.
        if self.is_wide() {
            self.width.store(0, Relaxed);
        }
        self.wait(JobId::LEAD, slots.iter().map(|slot| &**slot), 0, self.spin_time)?;
        Ok(own_tasks)
    }

    /// Runs `task(worker, worker)` on every thread.
    ///
    /// # Safety
    /// As for [`Self::lead`].
    pub(crate) unsafe fn broadcast(&self, task: &Task<'_>, place: Place) -> Result<(), Payload> {
        let job = Job::new(task, 0, place.in_job(JobId::BROADCAST));
        let offer = self.slots[0].look().of_broadcast();
        for slot in &self.slots {
            // SAFETY: the last job was awaited, and this is the only caller.
            unsafe { slot.post(job, offer) };
        }
        fence(SeqCst);
        self.wake_owners(self.threads());
        self.answer_broadcast(offer, 0);
        // With more threads than CPUs, the caller's CPU is needed by those it waits for.
        let spin_time =
            if self.threads() > self.active { Default::default() } else { self.spin_time };
        self.wait(JobId::BROADCAST, self.slots.iter().map(|slot| &**slot), 0, spin_time)
    }

    /// Whether a thread that runs tasks has yet to begin its call of the open broadcast. Slot 0 is
    /// posted first and claimed after the last post, so it covers those that are yet to be posted.
    #[cold]
    pub(super) fn is_broadcast_starting(&self) -> bool {
        self.slots[..self.active].iter().any(|slot| slot.look().is_broadcast())
    }

    pub(super) fn answer_broadcast(&self, offer: Offer, worker: usize) {
        let slot = &self.slots[worker];
        slot.claim_broadcast(offer);
        // SAFETY: the call was just claimed, and is reported below.
        unsafe { slot.execute(worker..worker + 1, worker, &self.lead) };
        slot.report(1, &self.lead);
    }

    /// Drains the worker's own slot and then others', until it has passed `patience` empty ones in a
    /// row. Returns whether it ran a task.
    pub(super) fn help_lead(&self, current: Offer, worker: usize, patience: usize) -> bool {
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

    /// Runs a slot's tasks until none is left, and returns whether there were any.
    #[inline(always)]
    fn drain(&self, current: Offer, owner: usize, worker: usize) -> bool {
        let slot = &self.slots[owner];
        let from = if owner == worker { End::Front } else { End::Back };
        let (mut done, mut worked) = (0, false);
        while let Some(claimed) = slot.claim(current, from, self.share_log2) {
            (done, worked) = (done + claimed.len(), true);
            // SAFETY: the tasks were just claimed, and are reported below.
            unsafe { slot.execute(claimed, worker, &self.lead) };
            if self.has_other_callers() {
                // The lead should not wait for their tasks.
                slot.report(std::mem::take(&mut done), &self.lead);
                self.help_guests(worker, |seat| seat.caller.parent() == JobId::NONE);
            }
        }
        if done > 0 {
            slot.report(done, &self.lead);
        }
        worked
    }

    /// Whether a thief can give up before it has seen every slot.
    pub(super) fn is_wide(&self) -> bool {
        self.active > EMPTY_SLOTS_UNTIL_IDLE + 1
    }

    /// How many threads, from the first on, could steal a task of the lead's that they might miss.
    pub(super) fn thieves_wanted(&self) -> usize {
        let width = if self.is_wide() { self.width.load(Relaxed) } else { 0 };
        if self.slots[..width].iter().any(|slot| slot.look().needs_worker()) { width } else { 0 }
    }
}
