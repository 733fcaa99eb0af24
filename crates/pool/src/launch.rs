//! Starts worker threads in a process that belongs to someone else.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::placement::Placement;
use crate::sync::thread;
use crate::{affinity, system};

/// `std` and the C library abort if one of their small allocations fails, as they start a thread
/// or count the CPUs. So neither begins unless this much is free. glibc may ask for 1 MiB at once.
pub(crate) const HEADROOM: usize = 2 << 20;

/// The stack of a main thread on Linux and macOS. A task may run there, or on a worker.
const MAIN_STACK_SIZE: usize = 8 << 20;

/// No thread can finish starting while a library's constructor holds the loader's lock. A pool
/// that is made there stops waiting after this long, and its workers take part when they can.
const PATIENCE: Duration = Duration::from_secs(1);

/// Starts one pool's workers, one at a time.
pub(crate) struct Launcher<'a> {
    name: &'a str,
    stack_size: usize,
    placement: Placement,
    patience: Duration,
    pin_refused: bool,
}

impl<'a> Launcher<'a> {
    pub(crate) fn new(name: &'a str, stack_size: Option<usize>, placement: Placement) -> Self {
        system::stay_loaded();
        let stack_size = stack_size.unwrap_or_else(default_stack_size);
        Self { name, stack_size, placement, patience: PATIENCE, pin_refused: false }
    }

    /// Returns once the thread has taken the memory that it needs, so that the next one's check
    /// is true, and no warm job sees an allocation.
    ///
    /// A thread that is held back has no handle and is never joined: it could still be waiting for
    /// the loader's lock when a library's destructor, which holds that too, drops the pool.
    pub(crate) fn launch(
        &mut self,
        worker: usize,
        serve: impl FnOnce() + Send + 'static,
    ) -> io::Result<Option<thread::JoinHandle<()>>> {
        system::check_room(self.stack_size.saturating_add(HEADROOM))?;
        let name = format!("{}-{worker}", self.name);
        let builder = thread::Builder::new().name(name).stack_size(self.stack_size);
        let mask = self.placement.mask_of(worker);
        let arrival = Arc::new(Arrival::default());
        let theirs = Arc::clone(&arrival);
        let thread = system::with_signals_blocked(|host_signals| {
            builder.spawn(move || {
                host_signals.restore_in_forks();
                theirs.announce(mask.is_none_or(|cpus| affinity::confine(&cpus)));
                serve();
            })
        })?;
        // Loom's threads do not run while this one waits.
        let placed = if cfg!(loom) { Some(true) } else { arrival.wait(self.patience) };
        match placed {
            Some(placed) => self.pin_refused |= !placed && self.placement.is_required(),
            None => self.patience = Duration::ZERO,
        }
        Ok(placed.map(|_| thread))
    }

    pub(crate) fn pin_refused(&self) -> bool {
        self.pin_refused
    }
}

/// As much as any of the host's threads has by default.
fn default_stack_size() -> usize {
    let rusts = std::env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    rusts.unwrap_or(0).max(system::thread_stack_size()).max(MAIN_STACK_SIZE)
}

/// A new thread's word that it is running. A channel would use up the builder's `unpark` token.
#[derive(Default)]
struct Arrival {
    /// Whether the thread is on the CPUs that it was given, if any.
    placed: Mutex<Option<bool>>,
    announced: Condvar,
}

impl Arrival {
    fn announce(&self, placed: bool) {
        *self.placed.lock().unwrap_or_else(PoisonError::into_inner) = Some(placed);
        self.announced.notify_one();
    }

    fn wait(&self, patience: Duration) -> Option<bool> {
        let placed = self.placed.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.announced.wait_timeout_while(placed, patience, |placed| placed.is_none());
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
