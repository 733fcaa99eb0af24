//! Knows whether this thread is inside a task.

use std::cell::Cell;

#[cfg(not(loom))]
thread_local!(static WORKER: Cell<Option<usize>> = const { Cell::new(None) });
#[cfg(loom)]
loom::thread_local!(static WORKER: Cell<Option<usize>> = Cell::new(None));

/// The worker index of the task that this thread is running, for any pool.
pub(crate) fn current_worker() -> Option<usize> {
    WORKER.with(Cell::get)
}

/// Marks this thread as running tasks, until it is dropped.
pub(crate) struct InTask {
    outer: Option<usize>,
}

impl InTask {
    pub(crate) fn enter(worker: usize) -> Self {
        Self { outer: WORKER.with(|current| current.replace(Some(worker))) }
    }
}

impl Drop for InTask {
    fn drop(&mut self) {
        WORKER.with(|current| current.set(self.outer));
    }
}
