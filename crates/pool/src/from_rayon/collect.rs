//! Fills a vector's spare room from several tasks, each with a stretch of its own.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

pub(super) struct Room<'a, T>(*mut MaybeUninit<T>, PhantomData<&'a mut [MaybeUninit<T>]>);

// SAFETY: sharing this only sends disjoint stretches to other threads.
unsafe impl<T: Send> Sync for Room<'_, T> {}

/// Owns the items that it has written, so that a panic drops them.
pub(super) struct Filled<'a, T> {
    stretch: &'a mut [MaybeUninit<T>],
    len: usize,
}

impl<'a, T> Room<'a, T> {
    pub(super) fn new(room: &'a mut [MaybeUninit<T>]) -> Self {
        Self(room.as_mut_ptr(), PhantomData)
    }

    /// # Safety
    /// `indices` lie within the room, and no other call has any of them.
    pub(super) unsafe fn fill(
        &self,
        indices: Range<usize>,
        items: impl Iterator<Item = T>,
    ) -> Filled<'a, T> {
        // SAFETY: as the caller promises.
        let stretch =
            unsafe { std::slice::from_raw_parts_mut(self.0.add(indices.start), indices.len()) };
        let mut filled = Filled { stretch, len: 0 };
        for (place, item) in filled.stretch.iter_mut().zip(items) {
            place.write(item);
            filled.len += 1;
        }
        assert!(filled.len == indices.len(), "an iterator gave fewer items than its length");
        filled
    }
}

impl<T> Drop for Filled<'_, T> {
    fn drop(&mut self) {
        // SAFETY: so many items were written, and nothing else owns them.
        self.stretch[..self.len].iter_mut().for_each(|item| unsafe { item.assume_init_drop() });
    }
}
