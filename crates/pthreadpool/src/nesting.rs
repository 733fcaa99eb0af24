//! Knows which pools' items this thread is inside, so that it never waits for a turn that it has.

use std::cell::Cell;
use std::ptr;

/// A pool's address.
pub(crate) type PoolId = usize;

/// Lives on the stack for as long as its items run.
struct Frame {
    pool: PoolId,
    thread: usize,
    outer: *const Frame,
}

thread_local!(static INNERMOST: Cell<*const Frame> = const { Cell::new(ptr::null()) });

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        INNERMOST.set(self.outer);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    Outside,
    InOtherPool,
    InThisPool { thread: usize },
}

impl Nesting {
    #[inline]
    pub(crate) fn of(pool: PoolId) -> Self {
        let (mut next, mut nesting) = (INNERMOST.get(), Self::Outside);
        // SAFETY: a frame leaves the list before it leaves this thread's stack.
        while let Some(frame) = unsafe { next.as_ref() } {
            if frame.pool == pool {
                return Self::InThisPool { thread: frame.thread };
            }
            (next, nesting) = (frame.outer, Self::InOtherPool);
        }
        nesting
    }
}

/// Runs `items` as `pool`'s thread number `thread`.
#[inline(always)]
pub(crate) fn inside(pool: PoolId, thread: usize, items: impl FnOnce()) {
    let frame = Frame { pool, thread, outer: INNERMOST.get() };
    INNERMOST.set(&frame);
    items();
}
