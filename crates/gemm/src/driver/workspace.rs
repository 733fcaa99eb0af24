//! The memory that a calling thread keeps between products.

use std::cell::RefCell;

use spinpark_pool::Scratch;

use super::plan::Grid;
use super::routing::Routing;
use crate::lines::{Line, Lines};

#[derive(Default)]
pub(super) struct Workspace {
    pub(super) routing: Routing,
    pub(super) grids: Vec<Grid>,
    pub(super) prepared: Lines,
    pub(super) block_sums: Lines,
    pub(super) scratch: Scratch<Line>,
}

thread_local! {
    /// A stack, because a host's executor may start another product on a thread that is waiting.
    /// Boxed, so that taking one moves only a pointer.
    #[allow(clippy::vec_box)]
    static IDLE: RefCell<Vec<Box<Workspace>>> = const { RefCell::new(Vec::new()) };
}

impl Workspace {
    /// Works even while the thread's locals are being destroyed.
    pub(super) fn with(product: impl FnOnce(&mut Self)) {
        let idle = IDLE.try_with(|idle| idle.borrow_mut().pop());
        let mut workspace = idle.ok().flatten().unwrap_or_default();
        product(&mut workspace);
        let _ = IDLE.try_with(|idle| idle.borrow_mut().push(workspace));
    }
}

/// Frees the buffers that this thread keeps for its products. The next product allocates them
/// again. They are also freed when the thread ends.
///
/// ```
/// spinpark_gemm::release_workspace();
/// ```
pub fn release_workspace() {
    let _ = IDLE.try_with(RefCell::take);
}
