//! A buffer for each running task.
//!
//! The caller holds one for its whole job, and each other thread borrows one for a task at a time.
//! So there are as many as threads work at once, however many callers share those threads.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use spinpark_kernels::line::Line;
use spinpark_pool::{Executor, FloatMode};

use super::buffer::Buffer;
use super::shelf::{Loan, PLACES, Shelf};
use crate::error::Error;

static BUFFERS: Shelf<Buffer> = Shelf::new();

/// Each buffer's length, apart from its lock, so that reading it disturbs no other thread.
static LENGTHS: [AtomicUsize; PLACES] = [const { AtomicUsize::new(0) }; PLACES];

thread_local!(static LAST_USED: Cell<usize> = const { Cell::new(0) });

/// Buffers of one length, for the tasks of a call.
pub(crate) struct Scratch {
    lines: usize,
    /// Lets the executor tell this call's jobs from those of larger and smaller calls.
    key: usize,
    loan: Option<Loan<'static, Buffer>>,
    /// The caller's buffer if the shelf is full.
    own: Buffer,
}

impl Scratch {
    /// Reserves a buffer of `lines` for each of `threads`, so that their tasks allocate nothing.
    #[inline]
    pub(crate) fn reserve(threads: usize, lines: usize) -> Result<Self, Error> {
        let mut scratch = Self { lines, key: 0, loan: borrow(lines)?, own: Buffer::default() };
        if scratch.loan.is_none() {
            scratch.own.lengthen(lines)?;
        }
        if threads > 1 {
            stock(threads, lines)?;
        }
        Ok(scratch)
    }

    /// Says how large the call is, in any unit.
    #[inline]
    pub(crate) fn for_work(mut self, work: usize) -> Self {
        self.key = work.leading_zeros() as usize;
        self
    }

    /// The caller's buffer.
    #[inline]
    pub(crate) fn own(&mut self) -> &mut [Line] {
        &mut self.loan.as_deref_mut().and_then(Option::as_mut).unwrap_or(&mut self.own)
            [..self.lines]
    }

    /// Calls `task(index, buffer)` for each index, in the caller's floating-point mode.
    #[inline]
    pub(crate) fn run(
        &mut self,
        executor: &dyn Executor,
        tasks: usize,
        task: impl Fn(usize, &mut [Line]) + Sync,
    ) {
        /// Keeps the lock off the closure's cache line, which every worker reads.
        #[repr(align(128))]
        struct Apart<T>(T);

        let (lines, key, mode) = (self.lines, self.key, FloatMode::current());
        let own = &Apart(Mutex::new(self.own()));
        executor.run_keyed(key, tasks, &move |index, worker| {
            let mut loan = if worker == 0 { None } else { borrow(lines).ok().flatten() };
            let mut callers;
            let buffer = match loan.as_deref_mut().and_then(Option::as_mut) {
                Some(buffer) => &mut buffer[..lines],
                // If memory has run out since `reserve`, the threads take turns with this one.
                None => {
                    callers = own.0.lock().unwrap_or_else(PoisonError::into_inner);
                    &mut **callers
                }
            };
            mode.run(|| task(index, buffer));
        });
    }
}

fn is_long_enough(place: usize, lines: usize) -> bool {
    LENGTHS[place].load(Relaxed) >= lines
}

fn borrow(lines: usize) -> Result<Option<Loan<'static, Buffer>>, Error> {
    let ready = BUFFERS.borrow(&LAST_USED, |place| is_long_enough(place, lines));
    let Some((place, mut loan)) = ready.or_else(|| BUFFERS.borrow(&LAST_USED, |_| true)) else {
        return Ok(None);
    };
    lengthen(place, &mut loan, lines)?;
    Ok(Some(loan))
}

/// Sees to it that the shelf has `count` buffers of `lines`, lent or not.
fn stock(count: usize, lines: usize) -> Result<(), Error> {
    let ready = (0..PLACES).filter(|&place| is_long_enough(place, lines)).take(count).count();
    let short = (0..PLACES).filter(|&place| !is_long_enough(place, lines));
    short
        .filter_map(|place| Some((place, BUFFERS.borrow_at(place)?)))
        .take(count - ready)
        .try_for_each(|(place, mut loan)| lengthen(place, &mut loan, lines))
}

#[inline]
fn lengthen(place: usize, buffer: &mut Option<Buffer>, lines: usize) -> Result<(), Error> {
    let buffer = buffer.get_or_insert_default();
    if buffer.len() >= lines {
        return Ok(());
    }
    let outcome = buffer.lengthen(lines);
    LENGTHS[place].store(buffer.len(), Relaxed);
    outcome
}

/// Frees the buffers that are not lent.
pub(crate) fn release_scratch() {
    for (place, length) in LENGTHS.iter().enumerate() {
        if let Some(mut loan) = BUFFERS.borrow_at(place) {
            *loan = None;
            length.store(0, Relaxed);
        }
    }
}
