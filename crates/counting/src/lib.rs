//! An allocator that counts. A test binary that names this crate gets it as its global allocator.
//!
//! All counts but [`allocated_by_this_thread`] are the whole process's, so a test that needs them
//! exact must be alone in its binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local!(static BY_THIS_THREAD: Cell<usize> = const { Cell::new(0) });

/// How many times any thread has allocated, or resized an allocation.
///
/// ```
/// let before = spinpark_counting::allocations();
/// std::hint::black_box(vec![1u8; 100]).reserve(1000);
/// assert_eq!(spinpark_counting::allocations(), before + 2);
/// ```
pub fn allocations() -> usize {
    ALLOCATIONS.load(Relaxed)
}

/// The bytes that are allocated now.
///
/// ```
/// let before = spinpark_counting::live_bytes();
/// let bytes = std::hint::black_box(vec![0u8; 100]);
/// assert_eq!(spinpark_counting::live_bytes(), before + 100);
/// drop(bytes);
/// assert_eq!(spinpark_counting::live_bytes(), before);
/// ```
pub fn live_bytes() -> usize {
    LIVE.load(Relaxed)
}

/// What `work` returns, and the most by which [`live_bytes`] rose while it ran.
///
/// ```
/// let allocate = |bytes| std::hint::black_box(vec![0u8; bytes]).len();
/// allocate(1000);
/// assert_eq!(spinpark_counting::with_peak(|| allocate(300) + allocate(200)), (500, 300));
/// ```
pub fn with_peak<R>(work: impl FnOnce() -> R) -> (R, usize) {
    let before = live_bytes();
    PEAK.store(before, Relaxed);
    (work(), PEAK.load(Relaxed) - before)
}

/// The bytes that this thread has ever allocated, whether or not they were freed.
///
/// ```
/// use spinpark_counting::allocated_by_this_thread;
///
/// let allocate = |bytes| drop(std::hint::black_box(vec![0u8; bytes]));
/// let before = allocated_by_this_thread();
/// allocate(10_000);
/// std::thread::spawn(move || allocate(1 << 20)).join().unwrap();
/// assert!((10_000..20_000).contains(&(allocated_by_this_thread() - before)));
/// ```
pub fn allocated_by_this_thread() -> usize {
    BY_THIS_THREAD.get()
}

struct Counting;

// SAFETY: it only counts what it passes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises hold for `System` too.
        let pointer = unsafe { System.alloc(layout) };
        if !pointer.is_null() {
            ALLOCATIONS.fetch_add(1, Relaxed);
            PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
            BY_THIS_THREAD.set(BY_THIS_THREAD.get() + layout.size());
        }
        pointer
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;
