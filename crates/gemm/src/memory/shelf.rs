//! Memory that is kept between calls, and lent to one thread at a time.
//!
//! It belongs to the process, so there is only as much as has been in use at once. A thread that
//! owned some would keep it while idle, and need a destructor that outlives `dlclose`.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread::LocalKey;

/// How many values a shelf holds. If all are lent, a further borrower allocates its own.
pub(super) const PLACES: usize = 512;

/// The place that a thread had last, whose memory is in its caches.
pub(crate) type LastUsed = LocalKey<Cell<usize>>;

/// Nobody waits for a place, so a product inside a product, or in a forked child, cannot hang.
pub(crate) struct Shelf<T>([Place<T>; PLACES]);

#[repr(align(128))]
struct Place<T>(Mutex<Option<T>>);

pub(super) type Loan<'a, T> = MutexGuard<'a, Option<T>>;

impl<T: Default> Shelf<T> {
    pub(crate) const fn new() -> Self {
        Self([const { Place(Mutex::new(None)) }; PLACES])
    }

    /// Calls `work` with a value that no other thread has.
    #[inline]
    pub(crate) fn lend<R>(
        &self,
        last_used: &'static LastUsed,
        work: impl FnOnce(&mut T) -> R,
    ) -> R {
        let (mut loan, mut own) = (self.borrow(last_used, |_| true), None);
        work(loan.as_mut().map_or(&mut own, |(_, loan)| loan).get_or_insert_default())
    }

    /// A free place whose number `suits`, and that number.
    #[inline]
    pub(super) fn borrow(
        &self,
        last_used: &'static LastUsed,
        suits: impl Fn(usize) -> bool,
    ) -> Option<(usize, Loan<'_, T>)> {
        let borrow = |place| Some((place, suits(place).then(|| self.borrow_at(place))??));
        borrow(last_used.get())
            .or_else(|| (0..PLACES).find_map(borrow).inspect(|&(place, _)| last_used.set(place)))
    }

    #[inline]
    pub(super) fn borrow_at(&self, place: usize) -> Option<Loan<'_, T>> {
        match self.0[place].0.try_lock() {
            Ok(loan) => Some(loan),
            // Nothing is carried from one call to the next, so a panic spoils nothing.
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Frees all that is not lent.
    pub(crate) fn clear(&self) {
        (0..PLACES).filter_map(|place| self.borrow_at(place)).for_each(|mut loan| *loan = None);
    }
}
