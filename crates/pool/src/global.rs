//! The pool that libraries share.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::Pool;

const THREADS_VARIABLE: &str = "SPINPARK_THREADS";

/// Null, or a pool that is never freed. It is not a `OnceLock`, which a fork could leave locked.
static GLOBAL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

impl Pool {
    /// The process's default pool, which starts on first use and is never dropped. It has as many
    /// threads as `SPINPARK_THREADS` says, or else the [default](crate::Builder::threads). A forked
    /// child that calls this gets a pool of its own.
    ///
    /// ```
    /// let (a, b) = spinpark_pool::Pool::global().join(|| 1, || 2);
    /// assert_eq!(a + b, 3);
    /// ```
    ///
    /// # Panics
    /// If the variable is not a number of threads, or the pool cannot be built.
    #[inline]
    #[track_caller]
    pub fn global() -> &'static Self {
        let current = GLOBAL.load(Acquire);
        // SAFETY: a pool that was stored there is never freed.
        match unsafe { current.as_ref() } {
            Some(pool) if !pool.is_inherited() => pool,
            _ => replace(current),
        }
    }
}

#[cold]
#[track_caller]
fn replace(old: *mut Pool) -> &'static Pool {
    let new = Box::into_raw(Box::new(Pool::new(threads_wanted())));
    // SAFETY: the pool that wins the race is never freed, and no other thread has seen the loser.
    unsafe {
        match GLOBAL.compare_exchange(old, new, AcqRel, Acquire) {
            Ok(_) => &*new,
            Err(winner) => {
                drop(Box::from_raw(new));
                &*winner
            }
        }
    }
}

#[track_caller]
fn threads_wanted() -> usize {
    let value = std::env::var_os(THREADS_VARIABLE).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => 0,
        text => match text.parse() {
            Ok(threads @ ..=Pool::MAX_THREADS) => threads,
            _ => panic!("{THREADS_VARIABLE} is {text:?}, expected 0 to {}", Pool::MAX_THREADS),
        },
    }
}
