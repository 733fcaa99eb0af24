//! The word in which a slot says what it holds.

use std::ops::Range;

/// The end of a range that a claim takes from. Thieves keep to the back, so that the owner runs
/// the same tasks, on the same data, call after call.
#[derive(Clone, Copy)]
pub(super) enum End {
    Front,
    Back,
}

/// From the high bits down: a serial number (10), whether it is a broadcast (1), the logarithm of
/// the least claim (5), the range's end (24) and its start (24). The serial number counts the
/// lead's jobs. It only guides workers, so it may wrap.
#[derive(Clone, Copy, Default)]
pub(super) struct Offer(pub(super) u64);

const INDEX_BITS: u32 = 24;
const GRAIN_SHIFT: u32 = 2 * INDEX_BITS;
const BROADCAST: u64 = 1 << (GRAIN_SHIFT + 5);
const SERIAL_SHIFT: u32 = GRAIN_SHIFT + 6;

/// The largest task index that fits. A bigger job goes out in rounds.
pub(crate) const MAX_TASKS: usize = (1 << INDEX_BITS) - 1;

impl Offer {
    /// An empty offer with the next job's serial number.
    pub(super) fn next_job(self) -> Self {
        Self(self.spent().0.wrapping_add(1 << SERIAL_SHIFT))
    }

    /// An offer of `tasks` that any thread may claim, with the same serial number.
    pub(super) fn of_tasks(self, tasks: Range<usize>, grain_log2: u32) -> Self {
        debug_assert!(tasks.start <= tasks.end && tasks.end <= MAX_TASKS);
        let range = (tasks.end as u64) << INDEX_BITS | tasks.start as u64;
        Self(self.spent().0 | u64::from(grain_log2.min(INDEX_BITS)) << GRAIN_SHIFT | range)
    }

    /// An offer of one call that only the slot's own worker may make.
    pub(super) fn of_broadcast(self) -> Self {
        Self(self.spent().0 | BROADCAST)
    }

    /// This offer with nothing left to do.
    pub(super) fn spent(self) -> Self {
        Self(self.0 >> SERIAL_SHIFT << SERIAL_SHIFT)
    }

    pub(super) fn is_broadcast(self) -> bool {
        self.0 & BROADCAST != 0
    }

    pub(super) fn tasks(self) -> Range<usize> {
        self.0 as usize & MAX_TASKS..(self.0 >> INDEX_BITS) as usize & MAX_TASKS
    }

    /// Whether a worker must stay awake for this.
    pub(super) fn needs_worker(self) -> bool {
        self.is_broadcast() || !self.tasks().is_empty()
    }

    pub(super) fn is_same_job(self, other: Self) -> bool {
        self.spent().0 == other.spent().0
    }

    /// Splits off one `2^share_log2`-th of the tasks, or the least claim if that is more, and
    /// returns it with the rest.
    pub(super) fn split(self, from: End, share_log2: u32) -> Option<(Range<usize>, Self)> {
        let (Range { start, end }, least) = (self.tasks(), 1 << (self.0 >> GRAIN_SHIFT & 31));
        let count = ((end - start) >> share_log2).max(least).min(end - start);
        (count > 0).then(|| match from {
            End::Front => (start..start + count, Self(self.0 + count as u64)),
            End::Back => (end - count..end, Self(self.0 - ((count as u64) << INDEX_BITS))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_serial_number_wraps_without_touching_the_rest() {
        let last = Offer(u64::MAX);
        let offer = last.next_job().of_tasks(5..MAX_TASKS, u32::MAX);
        assert!(!offer.is_same_job(last) && offer.is_same_job(Offer::default()));
        assert_eq!((offer.is_broadcast(), offer.tasks()), (false, 5..MAX_TASKS));
        assert!(offer.of_broadcast().needs_worker() && !offer.spent().needs_worker());
    }

    #[test]
    fn claims_come_off_either_end() {
        let offer = Offer::default().of_tasks(10..42, 0);
        let (front, offer) = offer.split(End::Front, 3).unwrap();
        let (back, offer) = offer.split(End::Back, 3).unwrap();
        assert_eq!((front, offer.tasks(), back), (10..14, 14..39, 39..42));
        assert!(offer.spent().split(End::Back, 3).is_none());
    }

    #[test]
    fn no_claim_but_the_last_is_below_the_grain() {
        let (first, rest) = Offer::default().of_tasks(0..11, 3).split(End::Front, 3).unwrap();
        assert_eq!((first, rest.split(End::Front, 3).unwrap().0), (0..8, 8..11));
    }
}
