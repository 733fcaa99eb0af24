//! Gives a forked child a fresh lock, where the inherited one may be held by a thread that is gone.

use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A value that starts again from its default in each forked child. It waits for nothing itself.
pub(crate) struct PerProcess<T: Default> {
    forks: usize,
    value: T,
    in_child: OnceBox<Self>,
}

impl<T: Default> PerProcess<T> {
    /// Fails if the C library has no memory for another fork handler.
    pub(crate) fn new(value: T) -> Option<Self> {
        #[cfg(unix)]
        count_forks().ok()?;
        Some(Self::here(value))
    }

    fn here(value: T) -> Self {
        Self { forks: FORKS.load(Relaxed), value, in_child: OnceBox::new() }
    }

    fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        let mut latest = self;
        while latest.is_inherited() {
            latest = latest.in_child.get_or_init(|| Box::new(Self::here(T::default())));
        }
        &latest.value
    }
}

impl<T: Default> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The fork may have caught another thread halfway through changing it.
            mem::forget(mem::take(&mut self.value));
        }
    }
}

#[cfg(unix)]
fn count_forks() -> Result<bool, libc::c_int> {
    // Threads that race here each add a handler. Counting a fork twice does no harm.
    static COUNTING: once_cell::race::OnceBool = once_cell::race::OnceBool::new();

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }

    // SAFETY: the handler only adds to an atomic, which is safe in a forked child.
    COUNTING.get_or_try_init(|| match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(true),
        code => Err(code),
    })
}
