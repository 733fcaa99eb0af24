//! Runs rayon's indexed parallel iterators on any executor, without rayon's threads.

mod collect;
mod pieces;

use std::iter::Sum;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use collect::{Filled, Room};
use pieces::Results;
use rayon::iter::IndexedParallelIterator;
use rayon::iter::plumbing::{Producer, ProducerCallback};

use crate::Executor;

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/rayon.md")]
struct ComingFromRayon;

/// Threads finish within a piece of each other, and each piece costs some nanoseconds.
const PIECES_PER_THREAD: usize = 8;

/// A reduction's pieces cannot follow the thread count, as they decide how floats are rounded.
const REDUCED_PIECES: usize = 128;

/// Gives each of rayon's indexed parallel iterators the method [`on`](Self::on).
///
/// ```
/// use rayon::prelude::*;
/// use spinpark_pool::{OnPool, Pool};
///
/// let (w, x, mut y) = ([1.0f32; 6], [2.0f32; 3], [0.0f32; 2]);
/// let dot = |row: &[f32]| row.iter().zip(&x).map(|(w, x)| w * x).sum();
/// y.par_iter_mut().zip(w.par_chunks(3)).on(Pool::global()).for_each(|(y, row)| *y = dot(row));
/// assert_eq!(y, [6.0; 2]);
/// ```
pub trait OnPool: IndexedParallelIterator {
    /// Makes the next call run on `executor`. It goes last, after `map`, `zip` and their like.
    /// Avoid `skip`, which starts rayon's threads to run the items that it skips.
    fn on(self, executor: &dyn Executor) -> On<'_, Self> {
        On { items: self, executor }
    }
}

impl<I: IndexedParallelIterator> OnPool for I {}

/// A parallel iterator and the executor that it is to run on. Its methods are rayon's of the same
/// names. They cut it into pieces, within `with_min_len` and `with_max_len`, and run each in order.
#[must_use = "nothing runs until it is consumed"]
pub struct On<'a, I> {
    items: I,
    executor: &'a dyn Executor,
}

/// What becomes of each piece. It is a trait because the iterator's type is known only to rayon.
trait PieceTask<T>: Sync {
    type Result: Send;

    fn run(&self, indices: Range<usize>, items: impl Iterator<Item = T>) -> Self::Result;
}

impl<'a, T: Send> PieceTask<T> for Room<'a, T> {
    type Result = Filled<'a, T>;

    fn run(&self, indices: Range<usize>, items: impl Iterator<Item = T>) -> Self::Result {
        // SAFETY: the pieces share out the indices below the length, for which there is room.
        unsafe { self.fill(indices, items) }
    }
}

impl<I: IndexedParallelIterator> On<'_, I> {
    /// Calls `task` with each item.
    pub fn for_each(self, task: impl Fn(I::Item) + Sync) {
        self.for_each_init(|| (), |(), item| task(item));
    }

    /// Calls `task` with each item, and a value that `init` makes for each piece.
    pub fn for_each_init<S>(
        self,
        init: impl Fn() -> S + Sync,
        task: impl Fn(&mut S, I::Item) + Sync,
    ) {
        struct ForEach<Init, Task>(Init, Task);
        impl<T, S, Init: Fn() -> S + Sync, Task: Fn(&mut S, T) + Sync> PieceTask<T>
            for ForEach<Init, Task>
        {
            type Result = ();

            fn run(&self, indices: Range<usize>, items: impl Iterator<Item = T>) {
                if !indices.is_empty() {
                    let mut state = self.0();
                    items.for_each(|item| self.1(&mut state, item));
                }
            }
        }
        self.for_threads(ForEach(init, task));
    }

    /// Calls `task` with each item up to the first for which it fails, and returns that error. It
    /// may also be called with later items.
    pub fn try_for_each<E: Send>(
        self,
        task: impl Fn(I::Item) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        /// With the start of the first piece that has failed.
        struct TryForEach<Task>(Task, AtomicUsize);
        impl<T, E: Send, Task: Fn(T) -> Result<(), E> + Sync> PieceTask<T> for TryForEach<Task> {
            type Result = Result<(), E>;

            fn run(&self, indices: Range<usize>, items: impl Iterator<Item = T>) -> Result<(), E> {
                let mut needed = items.take_while(|_| indices.start < self.1.load(Relaxed));
                needed
                    .try_for_each(&self.0)
                    .inspect_err(|_| _ = self.1.fetch_min(indices.start, Relaxed))
            }
        }
        self.for_threads(TryForEach(task, usize::MAX.into())).into_iter().collect()
    }

    /// The items in order, as a `Vec` or anything that is made from one.
    pub fn collect<C: From<Vec<I::Item>>>(self) -> C {
        let mut all = Vec::new();
        self.collect_into_vec(&mut all);
        all.into()
    }

    /// Replaces the contents of `target` with the items, and keeps its buffer if that has room. A
    /// panic leaves it empty.
    pub fn collect_into_vec(self, target: &mut Vec<I::Item>) {
        let (len, wanted) = (self.items.len(), self.pieces_for_threads());
        target.clear();
        target.reserve_exact(len);
        let filled = self.run(len, wanted, Room::new(target.spare_capacity_mut()));
        filled.into_iter().for_each(std::mem::forget);
        // SAFETY: every piece has filled its stretch, and given up the items.
        unsafe { target.set_len(len) };
    }

    /// Folds each piece from `identity()`, and then the pieces' results in order. The pieces depend
    /// on the length alone, so the result has the same bits on any executor.
    pub fn reduce(
        self,
        identity: impl Fn() -> I::Item + Sync,
        combine: impl Fn(I::Item, I::Item) -> I::Item + Sync,
    ) -> I::Item {
        struct Reduce<Identity, Combine>(Identity, Combine);
        impl<T: Send, Identity: Fn() -> T + Sync, Combine: Fn(T, T) -> T + Sync> PieceTask<T>
            for Reduce<Identity, Combine>
        {
            type Result = T;

            fn run(&self, _: Range<usize>, items: impl Iterator<Item = T>) -> T {
                items.fold(self.0(), &self.1)
            }
        }
        let len = self.items.len();
        let results = self.run(len, REDUCED_PIECES, Reduce(&identity, &combine));
        results.into_iter().reduce(combine).unwrap_or_else(identity)
    }

    /// The sum of the items, in the order of [`reduce`](Self::reduce).
    pub fn sum<S: Sum<I::Item> + Sum<S> + Send>(self) -> S {
        struct Add<S>(std::marker::PhantomData<fn() -> S>);
        impl<T, S: Sum<T> + Send> PieceTask<T> for Add<S> {
            type Result = S;

            fn run(&self, _: Range<usize>, items: impl Iterator<Item = T>) -> S {
                items.sum()
            }
        }
        let len = self.items.len();
        self.run(len, REDUCED_PIECES, Add::<S>(std::marker::PhantomData)).into_iter().sum()
    }

    fn pieces_for_threads(&self) -> usize {
        match self.executor.concurrency() {
            ..=1 => 1,
            threads => threads * PIECES_PER_THREAD,
        }
    }

    fn for_threads<Task: PieceTask<I::Item>>(self, task: Task) -> Results<Task::Result> {
        let (len, wanted) = (self.items.len(), self.pieces_for_threads());
        self.run(len, wanted, task)
    }

    fn run<Task: PieceTask<I::Item>>(
        self,
        len: usize,
        wanted: usize,
        task: Task,
    ) -> Results<Task::Result> {
        struct Callback<'a, Task> {
            executor: &'a dyn Executor,
            len: usize,
            wanted: usize,
            task: Task,
        }
        impl<T, Task: PieceTask<T>> ProducerCallback<T> for Callback<'_, Task> {
            type Output = Results<Task::Result>;

            fn callback<P: Producer<Item = T>>(self, producer: P) -> Self::Output {
                let Self { executor, len, wanted, task } = self;
                pieces::run(executor, (producer, len), wanted, move |indices, items| {
                    task.run(indices, items)
                })
            }
        }
        self.items.with_producer(Callback { executor: self.executor, len, wanted, task })
    }
}
