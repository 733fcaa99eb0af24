//! `spinpark info`.

use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use spinpark_gemm::{Dense, Error, Isa, Packer, Precision};
use spinpark_pool::{Executor, Pool, Serial};

use super::console::{say, time};
use super::runner::{Resource, Runner};
use super::settings::Threads;
use crate::machine::cache_sizes;
use crate::{Timer, cpu_name};

#[derive(Args)]
pub(super) struct Info {
    #[command(flatten)]
    threads: Threads,
}

impl Info {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut runner = Runner::new()?;
        let pool = runner.pool(self.threads.count())?;
        let (threads, at_once) = (pool.threads(), pool.concurrency());
        let caches = (1..)
            .zip(cache_sizes())
            .map(|(level, size)| format!("L{level} {} KiB", size >> 10))
            .join(", ");
        say!("cpu: {}", cpu_name())?;
        say!("caches: {}", if caches.is_empty() { "unknown" } else { &caches })?;
        say!("threads: {threads} in use, {} allowed", std::thread::available_parallelism()?)?;
        say!("kernels: {} (available: {})", kernels(&Packer::new())?, Isa::available().join(", "))?;

        say!("FMA peak: {:.0} GFLOP/s", runner.limit(Resource::Multiplier(Precision::F32)) / 1e9)?;
        say!("int8 peak: {:.0} GOP/s", runner.limit(Resource::Multiplier(Precision::Int8)) / 1e9)?;
        for (level, (cache, _)) in (2..).zip(Resource::caches(at_once)) {
            say!("L{level} bandwidth: {:.0} GB/s", runner.limit(cache) / 1e9)?;
        }
        say!("memory bandwidth: {:.0} GB/s", runner.limit(Resource::Memory) / 1e9)?;
        match round_trip_seconds()? {
            Some(seconds) => say!("core-to-core latency: {} there and back", time(seconds))?,
            None => say!("core-to-core latency: unknown, with one CPU")?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The name of the kernels that `packer` chooses.
pub(super) fn kernels(packer: &Packer) -> Result<&'static str, Error> {
    Ok(packer.pack(&Serial, Dense::new::<f32>(&[], 0, 0))?.kernels())
}

/// Two threads take turns to change one word.
fn round_trip_seconds() -> Result<Option<f64>> {
    const TRIPS: usize = 2000;
    /// Lets a partner that shares this CPU have its turn.
    const POLLS_BEFORE_YIELDING: usize = 10_000;
    let pool = Pool::builder().threads(2).build()?;
    let rally = || {
        let turn = AtomicUsize::new(0);
        pool.broadcast(|worker| {
            for mine in (worker..2 * TRIPS).step_by(2) {
                while !(0..POLLS_BEFORE_YIELDING).any(|_| turn.load(Acquire) == mine) {
                    std::thread::yield_now();
                }
                turn.store(mine + 1, Release);
            }
        });
    };
    let timer = Timer::new().burst_time(Duration::from_millis(5));
    Ok((pool.concurrency() > 1).then(|| timer.time(rally).median() / TRIPS as f64))
}
