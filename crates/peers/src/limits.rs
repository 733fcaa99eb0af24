//! What the machine can do at best, as contenders that take the time a perfect kernel would.

use std::hint::black_box;

use spinpark_pool::Pool;

use crate::race::{Contender, burst};

/// Enough tasks that a slower core does not set the pace.
const TASKS_PER_THREAD: usize = 16;

/// The time of `operations` (two for each fused multiply-add) with nothing else to do.
pub fn fma_peak(pool: &Pool, operations: f64) -> Contender<'_> {
    let tasks = pool.threads() * TASKS_PER_THREAD;
    let per_call = (tasks * multiply_add()) as f64;
    Contender::with_burst("FMA peak", move || {
        burst(|| pool.run(tasks, |_, _| _ = multiply_add())) * operations / per_call
    })
}

/// Returns the number of operations that it did.
fn multiply_add() -> usize {
    /// `LANES` is twelve registers' worth: enough chains to hide the latency.
    #[inline(always)]
    fn chains<const LANES: usize>() -> usize {
        const STEPS: usize = 20_000;
        let (factor, mut sums) = (black_box(0.5f32), black_box([1.0f32; LANES]));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = factor.mul_add(*sum, factor);
            }
        }
        black_box(sums);
        2 * STEPS * LANES
    }
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> usize {
            chains::<192>()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> usize {
            chains::<96>()
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: just detected.
            return unsafe { avx512() };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: just detected.
            return unsafe { avx2() };
        }
    }
    chains::<64>()
}

/// A buffer far larger than any cache.
pub struct Memory(memmap2::MmapMut);

impl Memory {
    pub fn new() -> std::io::Result<Self> {
        let mut map = memmap2::MmapMut::map_anon(512 << 20)?;
        // Packed weights get huge pages where they can, so the limit must too.
        let _ = map.advise(memmap2::Advice::HugePage);
        map.fill(1);
        Ok(Self(map))
    }

    /// The time of reading `bytes` from memory, with the number of streams that is fastest.
    pub fn read<'a>(&'a self, pool: &'a Pool, bytes: usize) -> Contender<'a> {
        Contender::with_burst("bandwidth", move || {
            let per_byte = [
                self.seconds_per_byte::<2>(pool),
                self.seconds_per_byte::<4>(pool),
                self.seconds_per_byte::<8>(pool),
            ];
            per_byte.into_iter().fold(f64::INFINITY, f64::min) * bytes as f64
        })
    }

    fn seconds_per_byte<const STREAMS: usize>(&self, pool: &Pool) -> f64 {
        let lines = self.0.as_chunks::<64>().0;
        let tasks = pool.threads() * TASKS_PER_THREAD;
        // Streams a power of two apart would compete for cache sets.
        let len = lines.len() / tasks / STREAMS - 73;
        let read = |task: usize, _| {
            let streams: [_; STREAMS] =
                std::array::from_fn(|index| &lines[(STREAMS * task + index) * len..][..len]);
            let mut sums = [0; 64];
            for line in 0..len {
                for stream in streams {
                    sums.iter_mut().zip(stream[line]).for_each(|(sum, byte)| *sum ^= byte);
                }
            }
            black_box(sums);
        };
        burst(|| pool.run(tasks, read)) / (tasks * STREAMS * len * 64) as f64
    }
}
