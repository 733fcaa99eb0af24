//! Borrows a program's own threads, through a `pthreadpool_executor`.
//!
//! The executor may start a helper at once, inside `schedule`, or after the pool is destroyed. So
//! a loop waits only for helpers that have joined it, and a late one joins whichever loop is open.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use spinpark_pool::FloatMode;

/// The pointer that a program passes to its own function.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Context(*mut c_void);

// SAFETY: the program hands it over to be used on several threads, and only it follows the pointer.
unsafe impl Sync for Context {}
// SAFETY: as above.
unsafe impl Send for Context {}

type CountThreads = unsafe extern "C" fn(Context) -> c_int;
type Schedule = unsafe extern "C" fn(Context, *const c_void, unsafe extern "C" fn(*const c_void));

/// `struct pthreadpool_executor`.
#[repr(C)]
pub(crate) struct HostExecutor {
    num_threads: Option<CountThreads>,
    schedule: Option<Schedule>,
}

/// Takes a thread index, and returns when a loop has no batch left.
pub(crate) type Work<'a> = dyn Fn(usize) + Sync + 'a;

pub(crate) struct Lender {
    num_threads: CountThreads,
    schedule: Schedule,
    context: Context,
    helpers: Arc<Helpers>,
}

#[derive(Default)]
struct Helpers {
    state: Mutex<State>,
    all_left: Condvar,
}

#[derive(Default)]
struct State {
    open: Option<OpenLoop>,
    /// Scheduled and not yet started. Counting them keeps a busy executor's queue from growing.
    queued: usize,
    working: usize,
}

struct OpenLoop {
    work: &'static Work<'static>,
    mode: FloatMode,
    free_indices: Range<usize>,
}

impl Lender {
    /// # Safety
    /// The executor's functions may be called with `context` for as long as the result is used.
    pub(crate) unsafe fn new(executor: Option<&HostExecutor>, context: Context) -> Option<Self> {
        let (num_threads, schedule) = (executor?.num_threads?, executor?.schedule?);
        Some(Self { num_threads, schedule, context, helpers: Arc::default() })
    }

    /// The executor's threads, and the caller.
    pub(crate) fn threads(&self) -> usize {
        // SAFETY: by the contract of `new`.
        usize::try_from(unsafe { (self.num_threads)(self.context) }).unwrap_or(0) + 1
    }

    /// Calls `work(0)` here, and `work` with other indices below `threads` on helpers that come.
    pub(crate) fn run(&mut self, threads: usize, work: &Work<'_>) {
        // SAFETY: only the lifetime changes. `Close` takes `work` back and waits for its users.
        let lent = unsafe { mem::transmute::<&Work<'_>, &'static Work<'static>>(work) };
        let _close = Close(&self.helpers);
        let mut state = self.helpers.lock();
        state.open =
            Some(OpenLoop { work: lent, mode: FloatMode::current(), free_indices: 1..threads });
        let missing = (threads - 1).saturating_sub(state.queued);
        state.queued += missing;
        drop(state);
        for _ in 0..missing {
            let helpers = Arc::into_raw(Arc::clone(&self.helpers));
            // SAFETY: by the contract of `new`. The executor calls `help` once with this pointer.
            unsafe { (self.schedule)(self.context, helpers.cast(), help) };
        }
        work(0);
    }
}

impl PartialEq for Lender {
    fn eq(&self, other: &Self) -> bool {
        ptr::fn_addr_eq(self.num_threads, other.num_threads)
            && ptr::fn_addr_eq(self.schedule, other.schedule)
            && self.context == other.context
    }
}

impl Helpers {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends a loop, also if an exception leaves one of the caller's items.
struct Close<'a>(&'a Helpers);

impl Drop for Close<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.open = None;
        drop(self.0.all_left.wait_while(state, |state| state.working > 0));
    }
}

/// # Safety
/// `helpers` is from `Arc::into_raw`, and is used up.
unsafe extern "C" fn help(helpers: *const c_void) {
    // SAFETY: by this function's contract.
    let helpers = unsafe { Arc::from_raw(helpers.cast::<Helpers>()) };
    let mut state = helpers.lock();
    state.queued -= 1;
    let Some(open) = &mut state.open else { return };
    let (work, mode, Some(thread)) = (open.work, open.mode, open.free_indices.next()) else {
        return;
    };
    state.working += 1;
    drop(state);
    mode.run(|| work(thread));
    state = helpers.lock();
    state.working -= 1;
    if state.working == 0 {
        helpers.all_left.notify_one();
    }
}
