//! The machine's limits, each measured once.

use std::collections::HashMap;
use std::time::Duration;

use spinpark_gemm::Precision;
use spinpark_pool::{Executor, Pool};
use spinpark_timing::machine::{cache_sizes, uncached_size};

use crate::cli::memory::Budget;
use crate::{Limit, Timer};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::cli) enum Resource {
    Multiplier(Precision),
    /// Reading a buffer of this size.
    Buffer(usize),
}

impl Resource {
    pub(in crate::cli) fn memory() -> Self {
        Self::Buffer(uncached_size())
    }

    /// The caches past L1, each with the bytes that `threads` threads can keep in it.
    pub(in crate::cli) fn caches(threads: usize) -> impl Iterator<Item = (Self, usize)> {
        let sizes = cache_sizes().into_iter().enumerate().skip(1);
        let capacities =
            sizes.map(move |(level, size)| if level == 1 { size * threads } else { size });
        capacities.map(|capacity| (Self::Buffer(capacity / 2), capacity))
    }

    /// Where `threads` threads find `bytes` that they read again and again.
    pub(super) fn holding(bytes: f64, threads: usize) -> Self {
        let cache = Self::caches(threads).find(|&(_, capacity)| bytes <= capacity as f64);
        cache.map_or_else(Self::memory, |(cache, _)| cache)
    }
}

#[derive(Default)]
pub(super) struct Roofline(HashMap<(usize, Resource), Option<f64>>);

impl Roofline {
    /// Operations or bytes a second. It is unknown if the buffer to be read does not fit.
    pub(super) fn limit(&mut self, resource: Resource, pool: &Pool, budget: Budget) -> Option<f64> {
        *self.0.entry((pool.concurrency(), resource)).or_insert_with(|| {
            let limit = match resource {
                Resource::Multiplier(Precision::Int8) => Limit::int8(),
                Resource::Multiplier(_) => Limit::float(),
                Resource::Buffer(bytes) => {
                    budget.holds_buffer(bytes).then(|| Limit::read(bytes))?
                }
            };
            Some(limit.rate(pool, &Timer::new().bursts(7).burst_time(Duration::from_millis(8))))
        })
    }
}
