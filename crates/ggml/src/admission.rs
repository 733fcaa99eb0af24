//! Which of a model's weights we take. Packed weights cannot be paged out as a mapped file can, so
//! those that would not fit in memory stay with ggml.

use std::collections::HashMap;
use std::io::{Write, stderr};
use std::sync::{Mutex, PoisonError};

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// Of the available memory. The rest is for the context, and for paging in the other weights.
const SHARE: f64 = 0.75;

/// For the model that is being placed.
static ADMISSION: Mutex<Option<Admission>> = Mutex::new(None);

struct Admission {
    room: usize,
    /// By name, because llama.cpp may place a model several times before it allocates it.
    sizes: HashMap<Vec<u8>, usize>,
    has_refused: bool,
}

pub(crate) fn admits(name: &[u8], bytes: usize) -> bool {
    let mut admission = ADMISSION.lock().unwrap_or_else(PoisonError::into_inner);
    let Admission { room, sizes, has_refused } = admission.get_or_insert_with(|| {
        let room = (SHARE * available_memory() as f64) as usize;
        Admission { room, sizes: HashMap::new(), has_refused: false }
    });
    sizes.remove(name);
    let fits = sizes.values().sum::<usize>() + bytes <= *room;
    if fits {
        sizes.insert(name.into(), bytes);
    } else if !std::mem::replace(has_refused, true) {
        let megabytes = *room / 1_000_000;
        _ = writeln!(
            stderr(),
            "spinpark: memory is short, so weights past {megabytes} MB stay with ggml"
        );
    }
    fits
}

/// The next weights belong to another model.
pub(crate) fn end_model() {
    *ADMISSION.lock().unwrap_or_else(PoisonError::into_inner) = None;
}

fn available_memory() -> u64 {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(memory);
    let in_container =
        system.cgroup_limits().map(|group| group.total_memory.saturating_sub(group.rss));
    system.available_memory().min(in_container.unwrap_or(u64::MAX))
}
