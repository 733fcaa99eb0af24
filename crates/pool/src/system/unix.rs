//! What starting a thread asks of a Unix system.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::{io, ptr};

/// A fault belongs to the thread that caused it, and blocking it would bypass the host's handler.
/// A profiler's ticks must reach the threads that do the work.
const SIGNALS_FOR_WORKERS: [libc::c_int; 8] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGPROF,
    libc::SIGVTALRM,
];

/// The signal mask of the thread that made a pool.
#[derive(Clone, Copy)]
pub(crate) struct HostSignals(libc::sigset_t);

thread_local!(static MASK_FOR_FORKS: Cell<Option<HostSignals>> = const { Cell::new(None) });

impl HostSignals {
    /// Gives this mask to any child that this thread forks, which could otherwise not be stopped.
    pub(crate) fn restore_in_forks(self) {
        MASK_FOR_FORKS.set(Some(self));
    }

    fn restore(&self) {
        // SAFETY: the set is initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

pub(crate) fn restore_signals_after_fork() {
    MASK_FOR_FORKS.get().inspect(HostSignals::restore);
}

/// A thread that `spawn` starts inherits the mask, so there is no moment when it could take a
/// signal that is meant for the host.
pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce(HostSignals) -> R) -> R {
    struct Restore(HostSignals);

    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.restore();
        }
    }

    let (mut blocked, mut own) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both sets are local, and any bits make a valid one.
    let own = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for signal in SIGNALS_FOR_WORKERS {
            libc::sigdelset(blocked.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), own.as_mut_ptr());
        Restore(HostSignals(own.assume_init()))
    };
    // A pool that is made inside a task hands on the host's mask, and not its worker's.
    spawn(MASK_FOR_FORKS.get().unwrap_or(own.0))
}

/// The stack that the C library gives a new thread. glibc's follows `ulimit -s`.
pub(crate) fn thread_stack_size() -> usize {
    let (mut attributes, mut bytes) = (MaybeUninit::uninit(), 0);
    // SAFETY: the attributes are read only between being made and being destroyed.
    unsafe {
        if libc::pthread_attr_init(attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    bytes
}

/// Fails unless the process could map `bytes` more. It touches none of them.
pub(crate) fn check_room(bytes: usize) -> io::Result<()> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the system picks an unused address, and only that mapping is removed.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::munmap(start, bytes);
    }
    Ok(())
}

/// If this code is in a shared library, keeps `dlclose` from unmapping it. Workers may still be
/// running it, and each fresh copy of `std` takes one of the process's thread keys for good.
pub(crate) fn stay_loaded() {
    #[cfg(all(any(target_os = "linux", target_os = "macos"), not(target_feature = "crt-static")))]
    {
        use std::sync::atomic::AtomicBool;
        use std::sync::atomic::Ordering::Relaxed;

        static ASKED: AtomicBool = AtomicBool::new(false);
        if ASKED.swap(true, Relaxed) {
            return;
        }
        let mut library = MaybeUninit::<libc::Dl_info>::uninit();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: `dladdr` fills `library` when it succeeds, and `RTLD_NOLOAD` runs no code.
        unsafe {
            if libc::dladdr((&raw const ASKED).cast(), library.as_mut_ptr()) != 0
                && libc::dlopen(library.assume_init().dli_fname, flags).is_null()
            {
                // This is the main program. The host should not find an error of ours.
                libc::dlerror();
            }
        }
    }
}
