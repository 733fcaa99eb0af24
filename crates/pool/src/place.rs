//! Knows whether this thread is inside a task, and whose.

use std::cell::Cell;

use crate::protocol::{Crew, JobId};

#[cfg(not(loom))]
thread_local!(static CURRENT: Cell<Place> = const { Cell::new(Place::OUTSIDE) });
#[cfg(loom)]
loom::thread_local!(static CURRENT: Cell<Place> = Cell::new(Place::OUTSIDE));

/// Where a thread stands as it runs a task.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// The address of the pool's crew.
    pool: usize,
    /// The innermost job around the task that other threads were offered.
    job: JobId,
    worker: u16,
    /// How many jobs lie around the task, of any pool, shared or not.
    depth: u16,
}

impl Place {
    pub(crate) const OUTSIDE: Self = Self { pool: 0, job: JobId::NONE, worker: 0, depth: 0 };

    /// The place of this thread's tasks in a job that it starts now. In its own pool a thread keeps
    /// its index, and in another it is a caller like any other.
    #[inline]
    pub(crate) fn for_new_job(crew: &Crew) -> Self {
        let (outer, pool) = (CURRENT.with(Cell::get), std::ptr::from_ref(crew).addr());
        let place = if outer.pool == pool { outer } else { Self { pool, ..Self::OUTSIDE } };
        Self { depth: outer.depth.saturating_add(1), ..place }
    }

    #[inline]
    pub(crate) fn job(self) -> JobId {
        self.job
    }

    #[inline]
    pub(crate) fn worker(self) -> usize {
        self.worker.into()
    }

    #[inline]
    pub(crate) fn depth(self) -> usize {
        self.depth.into()
    }

    pub(crate) fn in_job(self, job: JobId) -> Self {
        Self { job, ..self }
    }

    pub(crate) fn as_worker(self, worker: usize) -> Self {
        Self { worker: worker as u16, ..self }
    }

    /// Puts this thread here, until the result is dropped.
    #[inline]
    pub(crate) fn enter(self) -> Entered {
        Entered { outer: CURRENT.with(|current| current.replace(self)) }
    }
}

pub(crate) struct Entered {
    outer: Place,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(self.outer));
    }
}
