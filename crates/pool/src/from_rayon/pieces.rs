//! Cuts one of rayon's producers into a piece for each task.

use std::cell::UnsafeCell;

use rayon::iter::plumbing::Producer;
use smallvec::SmallVec;

use crate::Executor;

/// With no more pieces than this, a loop allocates nothing.
const PIECES_ON_STACK: usize = 32;

pub(super) type Results<R> = SmallVec<[R; PIECES_ON_STACK]>;

enum Stage<P, R> {
    Waiting(P),
    Running,
    Done(R),
}

struct Piece<P, R>(UnsafeCell<Stage<P, R>>);

// SAFETY: the producer is sent to the thread that runs its task, and the result is sent back.
unsafe impl<P: Send, R: Send> Sync for Piece<P, R> {}

/// Cuts the `len` items of `producer` into `wanted` pieces, or as near as its limits allow. Calls
/// `task(indices, items)` for each, and returns the results in order.
pub(super) fn run<P: Producer, R: Send>(
    executor: &dyn Executor,
    (mut producer, len): (P, usize),
    wanted: usize,
    task: impl Fn(std::ops::Range<usize>, P::IntoIter) -> R + Sync,
) -> Results<R> {
    let fewest = len.div_ceil(producer.max_len().max(1));
    let count = wanted.max(fewest).min(len / producer.min_len().max(1)).max(1);
    let (each, extra) = (len / count, len % count);
    let start = move |piece: usize| piece * each + piece.min(extra);
    let mut pieces = Results::with_capacity(count);
    for piece in 1..count {
        let (first, rest) = producer.split_at(start(piece) - start(piece - 1));
        pieces.push(Piece(Stage::Waiting(first).into()));
        producer = rest;
    }
    pieces.push(Piece(Stage::Waiting(producer).into()));

    let shared = &pieces[..];
    executor.run_keyed(len.leading_zeros() as usize, count, &move |index, _| {
        let piece = &shared[index];
        // SAFETY: the executor hands out each index once.
        let stage = unsafe { &mut *piece.0.get() };
        if let Stage::Waiting(items) = std::mem::replace(stage, Stage::Running) {
            *stage = Stage::Done(task(start(index)..start(index + 1), items.into_iter()));
        }
    });
    let result = |piece: Piece<P, R>| match piece.0.into_inner() {
        Stage::Done(result) => result,
        _ => unreachable!("a job that returns has run all of its tasks"),
    };
    pieces.into_iter().map(result).collect()
}
