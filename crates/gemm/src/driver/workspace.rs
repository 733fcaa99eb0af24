//! The memory that products keep between calls.
//!
//! Workspaces belong to the process, so there are only as many as products have run at once. A
//! thread that owned one would keep it while idle, and need a destructor that outlives `dlclose`.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, TryLockError};

use spinpark_pool::Scratch;

use super::plan::Grid;
use super::routing::Routing;
use crate::line::Line;

/// Any more products at once allocate for themselves.
const MAX_KEPT: usize = 512;

#[derive(Default)]
pub(crate) struct Workspace {
    pub(super) routing: Routing,
    pub(super) grids: Vec<Grid>,
    pub(super) prepared: Vec<Line>,
    pub(crate) span_sums: Vec<Line>,
    pub(crate) scratch: Scratch<Line>,
}

/// Nobody waits for the lock, so a product inside a product, or in a forked child, cannot hang.
#[repr(align(128))]
struct Slot(Mutex<Option<Workspace>>);

static SLOTS: [Slot; MAX_KEPT] = [const { Slot(Mutex::new(None)) }; MAX_KEPT];

thread_local! {
    /// The slot whose workspace has room for this thread's products, and is in its caches.
    static LAST_USED: Cell<usize> = const { Cell::new(0) };
}

impl Slot {
    fn claim(&self) -> Option<MutexGuard<'_, Option<Workspace>>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            // A workspace holds nothing from one product to the next.
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

impl Workspace {
    pub(crate) fn with<R>(product: impl FnOnce(&mut Self) -> R) -> R {
        let claim = |index: usize| SLOTS[index].claim().inspect(|_| LAST_USED.set(index));
        let mut slot = claim(LAST_USED.get()).or_else(|| (0..MAX_KEPT).find_map(claim));
        let mut own = None;
        product(slot.as_deref_mut().unwrap_or(&mut own).get_or_insert_default())
    }
}

/// Frees the buffers that products keep between calls, but for those that are in use. The next
/// product allocates them again.
///
/// ```
/// spinpark_gemm::release_workspace();
/// ```
pub fn release_workspace() {
    SLOTS.iter().filter_map(Slot::claim).for_each(|mut workspace| *workspace = None);
}
