//! Alone in its binary, so that nothing else allocates meanwhile.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use spinpark_checkpoint::Checkpoint;
use spinpark_pool::Serial;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only counts what it passes on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises hold for `System` too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn loading_needs_the_packed_weights_and_at_most_one_layer() {
    const HEADERS: usize = 16 << 10;
    let (folder, layer) = (tempfile::tempdir().unwrap(), vec![0; 1 << 20]);
    let tensors = ["a.weight", "b.weight", "c.weight", "d.weight"]
        .map(|name| (name, "BF16", &[512, 1024][..], &*layer));
    for (misalignment, copies) in [(0, 0), (1, 1)] {
        common::write(&folder.path().join("model.safetensors"), misalignment, &tensors);
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let packed: Vec<_> =
            checkpoint.layers().map(|name| checkpoint.weights(&Serial, name).unwrap()).collect();
        let needed = packed.iter().map(|weights| weights.packed_bytes()).sum::<usize>()
            + copies * layer.len();
        assert!((needed..needed + HEADERS).contains(&(PEAK.load(Relaxed) - before)));
    }
}
