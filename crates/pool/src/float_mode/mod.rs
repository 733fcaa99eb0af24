//! Carries a thread's floating-point mode to the threads that work for it.
//!
//! The mode belongs to the host, and each thread has its own. If it did not travel with a job, a
//! result would depend on which thread happened to run each task.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "fixed.rs")]
mod control;

/// How a thread rounds, whether it flushes subnormals to zero, and which exceptions trap.
///
/// A [`Pool`](crate::Pool) runs tasks in their caller's mode by itself. This does the same for
/// any other threads. On CPUs other than x86-64 and AArch64 it does nothing.
///
/// ```
/// use spinpark_pool::FloatMode;
///
/// let mode = FloatMode::current();
/// let theirs = std::thread::spawn(move || mode.run(FloatMode::current));
/// assert_eq!(theirs.join().unwrap(), mode);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMode(control::Bits);

impl FloatMode {
    /// This thread's mode.
    #[inline]
    pub fn current() -> Self {
        Self(control::read())
    }

    /// This mode, but with subnormal inputs and results taken as zero. It is for calling foreign
    /// code that asks for it.
    ///
    /// ```compile_fail,E0133
    /// let flushing = spinpark_pool::FloatMode::current().flush_to_zero();
    /// ```
    ///
    /// # Safety
    /// No Rust code that [runs](Self::run) in the result does floating-point arithmetic, which the
    /// compiler may evaluate as if in the default mode. That includes the tasks of any job that
    /// it starts, since they take their caller's mode.
    #[inline]
    #[must_use]
    pub unsafe fn flush_to_zero(self) -> Self {
        Self(control::flush_to_zero(self.0))
    }

    /// Runs `work` in this mode. The thread then has its own mode back, also after a panic.
    #[inline]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        let restore = self.adopt().map(Restore);
        // The compiler does not know that arithmetic depends on the mode, and could move it out.
        let work = || black_box(black_box(work)());
        if !cfg!(windows) {
            return work();
        }
        // Where a panic is caught, Windows puts back the mode in which it began, and so undoes a
        // destructor's write. The panic is therefore caught here, and begins again in the old mode.
        let result = catch_unwind(AssertUnwindSafe(work));
        drop(restore);
        result.unwrap_or_else(|payload| resume_unwind(payload))
    }

    /// Puts this thread in this mode, and returns the mode that it had if that was another.
    #[inline]
    pub(crate) fn adopt(self) -> Option<Self> {
        let own = Self::current();
        // A write stalls the pipeline, and the modes are nearly always equal.
        (own != self).then(|| {
            control::write(self.0);
            own
        })
    }
}

struct Restore(FloatMode);

impl Drop for Restore {
    fn drop(&mut self) {
        control::write(self.0.0);
    }
}
