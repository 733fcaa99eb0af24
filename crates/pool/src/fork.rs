//! Tells a pool that it was inherited through `fork`, which leaves its threads behind.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made.
#[derive(Clone, Copy)]
pub(crate) struct Process(usize);

impl Process {
    pub(crate) fn current() -> io::Result<Self> {
        #[cfg(unix)]
        count_forks()?;
        Ok(Self(FORKS.load(Relaxed)))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

#[cfg(unix)]
fn count_forks() -> io::Result<()> {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};

    // Not a `Once`, which a fork could leave locked. Counting a fork twice does no harm.
    static COUNTING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        crate::system::restore_signals_after_fork();
    }

    if !COUNTING.load(Acquire) {
        // SAFETY: the handler only adds to an atomic and sets a signal mask, which are safe in a forked child.
        match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
            0 => COUNTING.store(true, Release),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    Ok(())
}
