//! `spinpark info`.

use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use spinpark_gemm::{Isa, Precision};
use spinpark_pool::{Cpu, Executor, Pool, Topology};
use spinpark_timing::machine::cache_sizes;

use super::console::{say, time};
use super::runner::{Method, Resource, Runner};
use super::settings::Threads;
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
        say_topology(&Topology::current())?;
        say!("threads: {threads} in use, {} allowed", std::thread::available_parallelism()?)?;
        let kernels = Method::default().kernels()?;
        say!("kernels: {kernels} (available: {})", Isa::available().join(", "))?;

        let mut say_limit = |label: &str, resource, unit| match runner.limit(resource) {
            Some(rate) => say!("{label}: {:.0} {unit}", rate / 1e9),
            None => say!("{label}: unknown, with too little memory to measure it"),
        };
        say_limit("FMA peak", Resource::Multiplier(Precision::F32), "GFLOP/s")?;
        say_limit("int8 peak", Resource::Multiplier(Precision::Int8), "GOP/s")?;
        for (level, (cache, _)) in (2..).zip(Resource::caches(at_once)) {
            say_limit(&format!("L{level} bandwidth"), cache, "GB/s")?;
        }
        say_limit("memory bandwidth", Resource::memory(), "GB/s")?;
        match round_trip_seconds()? {
            Some(seconds) => say!("core-to-core latency: {} there and back", time(seconds))?,
            None => say!("core-to-core latency: unknown, with one CPU")?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn say_topology(topology: &Topology) -> Result<()> {
    let cpus = topology.cpus();
    let count = |group: fn(&Cpu) -> usize| cpus.iter().map(group).unique().count();
    let slow = cpus.iter().filter(|cpu| cpu.efficiency).unique_by(|cpu| cpu.core).count();
    let fast = topology.cores() - slow;
    say!("cores: {fast} performance, {slow} efficiency, with {} CPUs", cpus.len())?;
    say!("sockets: {}", count(|cpu| cpu.package))?;
    say!("NUMA nodes: {}", count(|cpu| cpu.node))?;
    say!("last-level caches: {}", count(|cpu| cpu.cache))?;
    say!("pinning order: {}", cpus.iter().map(|cpu| cpu.id).join(" "))?;
    Ok(())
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
