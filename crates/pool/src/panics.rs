//! Carries a task's panic to the caller.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;

pub(crate) type Payload = Box<dyn Any + Send>;

/// The first panic of the current job. Tasks' reports order these accesses, and only the thread
/// that sets the flag takes the lock, so nobody ever waits for it.
#[derive(Default)]
pub(crate) struct FirstPanic {
    happened: AtomicBool,
    payload: Mutex<Option<Payload>>,
}

impl FirstPanic {
    /// Runs `tasks`, and never unwinds.
    pub(crate) fn catch(&self, tasks: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(tasks)) {
            self.keep(payload);
        }
    }

    #[cold]
    fn keep(&self, mut payload: Payload) {
        if self.happened.swap(true, Relaxed) {
            // A payload's destructor may panic too.
            while let Err(next) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
                payload = next;
            }
        } else {
            *self.payload.lock() = Some(payload);
        }
    }

    /// Call once every task is reported.
    pub(crate) fn take(&self) -> Result<(), Payload> {
        if !self.happened.load(Relaxed) {
            return Ok(());
        }
        self.happened.store(false, Relaxed);
        self.payload.lock().take().map_or(Ok(()), Err)
    }
}
