//! The memory that a product's tasks share, which is kept between calls.

use std::cell::Cell;

use super::plan::Grid;
use super::routing::Routing;
use crate::memory::{Buffer, Shelf};

#[derive(Default)]
pub(crate) struct Workspace {
    pub(super) routing: Routing,
    pub(super) grids: Vec<Grid>,
    pub(super) prepared: Buffer,
    pub(super) span_sums: Buffer,
}

pub(crate) static WORKSPACES: Shelf<Workspace> = Shelf::new();

thread_local!(pub(super) static LAST_USED: Cell<usize> = const { Cell::new(0) });
