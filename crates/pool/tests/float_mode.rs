//! Tasks run in their caller's floating-point mode.
#![cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(loom)))]

mod common;

use std::arch::asm;
use std::hint::black_box;
use std::panic::catch_unwind;
use std::thread;
use std::time::Duration;

use common::{crowded, run_together};
use spinpark_pool::FloatMode;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Mode {
    flushes: bool,
    rounds_up: bool,
}

const DEFAULT: Mode = Mode { flushes: false, rounds_up: false };
const FLUSHING: Mode = Mode { flushes: true, ..DEFAULT };
const UPWARD: Mode = Mode { rounds_up: true, ..DEFAULT };

impl Mode {
    /// Sets it as a host would, without the crate's help.
    fn set(self) {
        let (flushes, rounds_up) = (u32::from(self.flushes), u32::from(self.rounds_up));
        // SAFETY: only defined bits are set, and these threads' arithmetic is all in `observed`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("ldmxcsr [{}]", in(reg) &(0x1f80 | flushes << 15 | flushes << 6 | rounds_up << 14));
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {}", in(reg) u64::from(flushes << 24 | rounds_up << 22));
        }
    }

    /// What this thread's arithmetic shows.
    fn observed() -> Self {
        Self {
            flushes: black_box(black_box(f32::MIN_POSITIVE) * 0.5).to_bits() == 0,
            rounds_up: black_box(black_box(1.0f32) + 1e-20) > 1.0,
        }
    }
}

#[test]
fn workers_follow_the_caller_whatever_mode_they_started_in() {
    for at_start in [DEFAULT, FLUSHING] {
        at_start.set();
        let pool = crowded(3, Duration::ZERO);
        for mode in [DEFAULT, FLUSHING, UPWARD, DEFAULT] {
            mode.set();
            run_together(&pool, 3, |_| assert_eq!(Mode::observed(), mode));
        }
        for mode in [FLUSHING, UPWARD, DEFAULT] {
            mode.set();
            pool.broadcast(|_| assert_eq!(Mode::observed(), mode));
        }
    }
}

#[test]
fn callers_in_different_modes_share_a_pool() {
    let pool = &crowded(3, Duration::from_micros(20));
    thread::scope(|scope| {
        for mode in [DEFAULT, FLUSHING, UPWARD] {
            scope.spawn(move || {
                mode.set();
                (0..300).for_each(|_| pool.run(50, |_, _| assert_eq!(Mode::observed(), mode)));
            });
        }
    });
}

#[test]
fn a_mode_that_a_task_leaves_on_a_worker_reaches_no_later_job() {
    let pool = crowded(2, Duration::ZERO);
    pool.broadcast(|worker| [DEFAULT, UPWARD][worker].set());
    run_together(&pool, 2, |_| assert_eq!(Mode::observed(), DEFAULT));
}

#[test]
fn a_thread_gets_its_own_mode_back() {
    FLUSHING.set();
    let flushing = FloatMode::current();
    UPWARD.set();
    assert_eq!(flushing.run(Mode::observed), FLUSHING);
    assert_eq!(Mode::observed(), UPWARD);
    assert!(catch_unwind(|| flushing.run(|| panic!("work failed"))).is_err());
    assert_eq!(Mode::observed(), UPWARD);
    DEFAULT.set();
}

#[test]
fn an_exception_flag_is_no_part_of_the_mode() {
    DEFAULT.set();
    let before = FloatMode::current();
    black_box(black_box(1.0f32) / 0.0);
    assert_eq!(FloatMode::current(), before);
}
