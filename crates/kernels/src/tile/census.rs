//! Notes which tiles have run, for the test that proves that products reach them all.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{Tile, TileSet};

thread_local! {
    pub static EXECUTED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
}

pub(super) fn record(tile: &Tile) {
    EXECUTED.with_borrow_mut(|executed| executed.insert((tile.name)()));
}

pub fn names(set: TileSet) -> impl Iterator<Item = &'static str> {
    set.by_rows.iter().copied().flatten().map(|tile| (tile.name)())
}
