//! Telling a time that includes a pause, such as Ctrl-Z makes, from a result.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Calls that are held up so many times running have become slower.
pub(crate) const TRIES: usize = 4;

/// How often a stopped process has been continued, since [`watch`].
static CONTINUED: AtomicUsize = AtomicUsize::new(0);

/// Starts to count pauses. The handler is the whole process's, so only a program may call this.
pub fn watch() {
    #[cfg(target_os = "linux")]
    {
        extern "C" fn count(_: libc::c_int) {
            CONTINUED.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler only adds to an atomic, which is safe wherever it interrupts.
        unsafe { libc::signal(libc::SIGCONT, count as *const () as libc::sighandler_t) };
    }
}

/// It differs after a pause that came with a signal.
pub(crate) fn count() -> usize {
    CONTINUED.load(Relaxed)
}

/// Measures again after a pause that came with a signal, a few times at most.
pub(crate) fn without<T>(mut measure: impl FnMut() -> T) -> T {
    let mut tries = 0;
    loop {
        let pauses = count();
        let result = measure();
        tries += 1;
        if count() == pauses || tries == TRIES {
            return result;
        }
    }
}

/// Whether work of `expected` seconds was held up. A frozen container or virtual machine gets no
/// signal, so this is all that shows.
pub(crate) fn shows_in(seconds: f64, expected: f64) -> bool {
    // Drift stays under the first, and a scheduler's time slice under the second.
    seconds > 1.5 * expected && seconds > expected + 0.02
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_burst_or_a_sample_in_which_the_process_is_continued_is_taken_again() {
        // The count is the whole process's, and would make other tests take their bursts again.
        const NAME: &str =
            "pause::tests::a_burst_or_a_sample_in_which_the_process_is_continued_is_taken_again";
        if !std::env::args().any(|argument| argument == NAME) {
            let alone =
                std::process::Command::new(std::env::current_exe().unwrap()).arg(NAME).output();
            return assert!(alone.unwrap().status.success());
        }
        watch();
        let mut calls = 0;
        let timer = crate::Timer::new().bursts(2).burst_time(std::time::Duration::ZERO);
        timer.time(|| {
            calls += 1;
            // SAFETY: the signal only runs our handler.
            _ = (calls == 2).then(|| unsafe { libc::raise(libc::SIGCONT) });
        });
        assert!(calls > 3 && count() == 1, "{calls} calls");

        let mut calls = 0;
        let latency = crate::Latency::measure(5, std::time::Duration::ZERO, || {
            calls += 1;
            // SAFETY: as above.
            _ = (calls == 2).then(|| unsafe { libc::raise(libc::SIGCONT) });
        });
        assert_eq!((calls, latency.calls()), (6, 5));
    }
}
