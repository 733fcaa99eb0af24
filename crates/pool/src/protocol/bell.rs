//! Where a caller sleeps until its job is done.
//!
//! The caller's thread is the host's, so `thread::park` will not do: it uses up the host's token,
//! and needs a handle that is gone while the thread is ending. `parking_lot` keeps thread-locals
//! too, and a global table that a fork can leave locked.

use std::sync::PoisonError;

use crate::sync::{Condvar, Mutex};

/// Lets one thread sleep until another has changed something.
pub(super) struct Bell {
    lock: Mutex<()>,
    rung: Condvar,
}

impl Bell {
    pub(super) fn new() -> Self {
        let bell = Self { lock: Mutex::new(()), rung: Condvar::new() };
        // On some systems the first use allocates, which a warm job must not.
        bell.ring();
        bell
    }

    /// Call after the change. Taking the lock waits for a sleeper that has yet to see it.
    #[cold]
    pub(super) fn ring(&self) {
        drop(self.lock.lock());
        self.rung.notify_one();
    }

    pub(super) fn sleep_until(&self, changed: impl Fn() -> bool) {
        let mut lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        while !changed() {
            lock = self.rung.wait(lock).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
