//! The word in which a slot says what it holds.

use std::ops::Range;

/// What a slot asks of its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A range of tasks, perhaps empty by now, that any thread may claim.
    Tasks,
    /// One call that only the slot's own worker may make.
    Broadcast,
    /// Park without spinning first.
    Park,
    /// Leave: the pool is being dropped.
    Stop,
}

/// The end of a range that a claim takes from. Thieves keep to the back, so that the owner runs
/// the same tasks, on the same data, call after call.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Front,
    Back,
}

/// From the high bits down: a serial number (14), the kind (2), the range's end (24) and its
/// start (24). The serial number counts jobs. It only guides workers, so it may wrap.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offer(pub(crate) u64);

const INDEX_BITS: u32 = 24;
const KIND_SHIFT: u32 = 2 * INDEX_BITS;
const SERIAL_SHIFT: u32 = KIND_SHIFT + 2;

impl Offer {
    /// The largest task index that fits. A bigger job goes out in rounds.
    pub(crate) const MAX_TASKS: usize = (1 << INDEX_BITS) - 1;

    /// An empty offer with the next job's serial number.
    pub(crate) fn next_job(self) -> Self {
        Self(self.spent().0.wrapping_add(1 << SERIAL_SHIFT))
    }

    /// Another offer with the same serial number.
    pub(crate) fn with(self, kind: Kind, tasks: Range<usize>) -> Self {
        debug_assert!(tasks.start <= tasks.end && tasks.end <= Self::MAX_TASKS);
        let range = (tasks.end as u64) << INDEX_BITS | tasks.start as u64;
        Self(self.spent().0 | (kind as u64) << KIND_SHIFT | range)
    }

    /// This offer with nothing left to do.
    pub(crate) fn spent(self) -> Self {
        Self(self.0 >> SERIAL_SHIFT << SERIAL_SHIFT)
    }

    pub(crate) fn kind(self) -> Kind {
        [Kind::Tasks, Kind::Broadcast, Kind::Park, Kind::Stop][(self.0 >> KIND_SHIFT) as usize & 3]
    }

    pub(crate) fn tasks(self) -> Range<usize> {
        self.0 as usize & Self::MAX_TASKS..(self.0 >> INDEX_BITS) as usize & Self::MAX_TASKS
    }

    /// Whether the slot's worker must stay awake for this.
    pub(crate) fn needs_worker(self) -> bool {
        matches!(self.kind(), Kind::Broadcast | Kind::Stop) || !self.tasks().is_empty()
    }

    /// How many jobs have begun since `earlier`.
    pub(crate) fn jobs_since(self, earlier: Self) -> u64 {
        self.spent().0.wrapping_sub(earlier.spent().0) >> SERIAL_SHIFT
    }

    /// Splits off one `2^share_log2`-th of the tasks, at least one, and returns it with the rest.
    pub(crate) fn split(self, from: End, share_log2: u32) -> Option<(Range<usize>, Self)> {
        let Range { start, end } = self.tasks();
        let count = ((end - start) >> share_log2).max(1);
        (start < end).then(|| match from {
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
        let offer = last.next_job().with(Kind::Broadcast, 5..Offer::MAX_TASKS);
        assert_eq!(offer.jobs_since(last), 1);
        assert_eq!((offer.kind(), offer.tasks()), (Kind::Broadcast, 5..Offer::MAX_TASKS));
        assert!(!offer.spent().needs_worker());
    }

    #[test]
    fn claims_come_off_either_end() {
        let offer = Offer::default().with(Kind::Tasks, 10..42);
        let (front, offer) = offer.split(End::Front, 3).unwrap();
        let (back, offer) = offer.split(End::Back, 3).unwrap();
        assert_eq!((front, offer.tasks(), back), (10..14, 14..39, 39..42));
        assert!(offer.spent().split(End::Back, 3).is_none());
    }
}
