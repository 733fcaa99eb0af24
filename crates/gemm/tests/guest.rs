//! Products inside another program's process: its floating-point mode, its threads and its memory.
//!
//! The checks see the whole process, so this runs without the test harness and its threads.

mod common;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use common::{Layer, bits, uniform};
use fastrand::Rng;
use spinpark_gemm::{Format, Gemm, Packer, Precision};
use spinpark_pool::{Executor, Serial};

/// A host whose threads know nothing of their caller, and which counts a job's tasks.
struct Host {
    threads: usize,
    flushes: bool,
    most_tasks: AtomicUsize,
}

// SAFETY: one thread runs all tasks in order.
unsafe impl Executor for Host {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.most_tasks.fetch_max(tasks, Relaxed);
        let work = || {
            flush_subnormals(self.flushes);
            (0..tasks).for_each(|index| task(index, 1));
            assert_eq!(flushes(), self.flushes, "the host's thread gets its own mode back");
        };
        std::thread::scope(|scope| _ = scope.spawn(work));
    }
}

fn flushes() -> bool {
    (std::hint::black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0
}

fn flush_subnormals(flush: bool) {
    // SAFETY: only the handling of subnormals changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("ldmxcsr [{}]", in(reg) &if flush { 0x9fc0 } else { 0x1f80u32 });
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("msr fpcr, {}", in(reg) u64::from(flush) << 24);
    }
}

fn tasks_run_in_the_mode_of_their_caller() {
    let (mut rng, m, n, k) = (Rng::with_seed(1), 20, 400, 1024);
    let mut layer = Layer::random(&mut rng, Format::F32, 1, n, k);
    layer.floats.iter_mut().for_each(|weight| *weight *= 1e-38);
    let (weights, x) = (layer.pack(&Packer::new()), uniform(&mut rng, m * k));
    let results = [false, true].map(|flushes| {
        let host = Host { threads: 4, flushes: !flushes, most_tasks: 0.into() };
        let (mut alone, mut shared) = (vec![0f32; m * n], vec![0f32; m * n]);
        flush_subnormals(flushes);
        Gemm::new(&x, m, &weights).run(&Serial, &mut alone).unwrap();
        Gemm::new(&x, m, &weights).run(&host, &mut shared).unwrap();
        flush_subnormals(false);
        assert!(bits(&alone) == bits(&shared) && host.most_tasks.into_inner() > 1);
        bits(&alone)
    });
    assert!(results[0] != results[1]);
}

fn one_row_has_work_for_64_threads() {
    let (mut rng, size) = (Rng::with_seed(2), 4096);
    let layer = Layer::random(&mut rng, Format::Affine { bits: 4, group: 64 }, 1, size, size);
    for packer in common::packers() {
        let host = Host { threads: 64, flushes: false, most_tasks: 0.into() };
        let (weights, x) = (layer.pack(&packer), uniform(&mut rng, size));
        Gemm::new(&x, 1, &weights)
            .precision(Precision::Int8)
            .run(&host, &mut vec![0f32; size])
            .unwrap();
        assert!(host.most_tasks.into_inner() >= 64, "{weights:?}");
    }
}

#[cfg(target_os = "linux")]
mod memory {
    use std::sync::Barrier;

    use spinpark_gemm::half::bf16;
    use spinpark_gemm::{
        Attention, Dense, Dtype, Error, Heads, KvCache, Weights, release_workspace,
    };

    use super::common::crowded;
    use super::*;

    fn status_bytes(field: &str) -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    }

    pub fn follows_the_products_that_run_at_once() {
        const THREADS: usize = 200;
        let (pool, m, n, k) = (crowded(32), 200, 64, 2048);
        let (weights, x) =
            (Weights::dense(&pool, &vec![1.0; n * k], n, k).unwrap(), vec![bf16::ONE; m * k]);
        let (turn, done) = (std::sync::Mutex::new(vec![0f32; m * n]), Barrier::new(THREADS + 1));
        let product = || Gemm::new(&x, m, &weights).run(&pool, &mut turn.lock().unwrap()).unwrap();
        product();
        let before = status_bytes("VmRSS:");
        let after = std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| (product(), done.wait(), done.wait()));
            }
            (done.wait(), status_bytes("VmRSS:"), done.wait()).1
        });
        assert!(after < before + THREADS * (100 << 10), "{before} bytes grew to {after}");
    }

    pub fn of_a_cache_follows_its_tokens() {
        let tokens = |count| Heads::new(&[1.0; 128], count, 8, 128).strides(0, 0);
        let mut cache = KvCache::new(Dtype::F16, 8, 128, 128);
        cache.append(tokens(8192), tokens(8192)).unwrap();
        let before = status_bytes("VmRSS:");
        cache.append(tokens(1), tokens(1)).unwrap();
        cache.reserve(100_000).unwrap();
        assert!(status_bytes("VmRSS:") < before + (6 << 20));
    }

    /// Each token has a page to itself, and reading a hidden one would fault.
    pub fn of_hidden_keys_is_not_read() {
        const PAGE: usize = 64 << 10;
        let (tokens, mut y) = (2048, [0.0; 4 * 64]);
        let mut mask = vec![f32::NEG_INFINITY; tokens];
        // SAFETY: the mapping is new, and is never unmapped.
        let all = unsafe {
            let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
            let start =
                libc::mmap(std::ptr::null_mut(), tokens * PAGE, libc::PROT_NONE, kind, -1, 0);
            for token in (7..tokens).step_by(100) {
                let (page, access) =
                    (start.byte_add(token * PAGE), libc::PROT_READ | libc::PROT_WRITE);
                assert_eq!(libc::mprotect(page, PAGE, access), 0);
                page.cast::<[f32; 64]>().write([2.0; 64]);
                mask[token] = 0.0;
            }
            std::slice::from_raw_parts(start.cast::<f32>(), tokens * PAGE / 4)
        };
        let heads = Heads::new(all, tokens, 1, 64).strides(PAGE / 4, 0);
        let attention = Attention::new(Heads::new(&[0.0; 4 * 64], 1, 4, 64), heads, heads);
        attention.mask(&mask, tokens).run(&crowded(3), &mut y).unwrap();
        assert!(y.iter().all(|y| (y - 2.0).abs() < 1e-6));
    }

    pub fn keeps_no_advice_for_huge_pages() {
        let advised = || {
            let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
            maps.lines().filter(|line| line.starts_with("VmFlags:") && line.contains(" hg")).count()
        };
        let (before, floats) = (advised(), vec![1.0; 2 << 20]);
        for n in [1024, 600, 1024] {
            drop(Weights::dense(&Serial, &floats[..n * 2048], n, 2048).unwrap());
        }
        assert_eq!(advised(), before);
    }

    pub fn running_out_is_an_error() {
        let (m, n, k) = (48, 16, 1 << 20);
        let (floats, x, mut y) = (vec![1.0; n * k], vec![bf16::ONE; m * k], vec![7.0; m * n]);
        let (weights, mut small) = (
            Weights::dense(&Serial, &floats, n, k).unwrap(),
            Weights::dense(&Serial, &[3.0], 1, 1).unwrap(),
        );
        release_workspace();
        let limit = |rlim_cur| {
            let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
            // SAFETY: the pointer is to a valid limit.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        };
        limit((status_bytes("VmSize:") + (8 << 20)) as libc::rlim_t);
        let results = [
            small.refill(&Serial, Dense::new(&floats, n, k)),
            Gemm::new(&x, m, &weights).run(&Serial, &mut y),
        ];
        limit(libc::RLIM_INFINITY);
        assert!(
            results.iter().all(|result| matches!(result, Err(Error::OutOfMemory { .. }))),
            "{results:?}"
        );
        assert!(y.iter().all(|&y| y == 7.0));

        small.read_row(0, &mut y[..1]).unwrap();
        assert_eq!(y[0], 3.0);
        Gemm::new(&x, m, &weights).run(&Serial, &mut y).unwrap();
        assert_eq!(y[0], k as f32);
    }
}

fn main() {
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        tasks_run_in_the_mode_of_their_caller();
    }
    one_row_has_work_for_64_threads();
    #[cfg(target_os = "linux")]
    {
        memory::follows_the_products_that_run_at_once();
        memory::of_a_cache_follows_its_tokens();
        memory::of_hidden_keys_is_not_read();
        memory::keeps_no_advice_for_huge_pages();
        memory::running_out_is_an_error();
    }
    println!("guest: ok");
}
