//! What starting a thread asks of a system that has neither signals nor thread keys to leak.

use std::hint::black_box;
use std::io;

pub(crate) struct HostSignals;

impl HostSignals {
    pub(crate) fn restore_in_forks(self) {}
}

pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce(HostSignals) -> R) -> R {
    spawn(HostSignals)
}

pub(crate) fn thread_stack_size() -> usize {
    0
}

/// Fails unless the process could allocate `bytes` more.
pub(crate) fn check_room(bytes: usize) -> io::Result<()> {
    black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).map_err(io::Error::from)
}

pub(crate) fn stay_loaded() {}
