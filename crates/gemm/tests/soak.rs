//! Everything at once, for `SPINPARK_SOAK_SECONDS` (2 by default): no task is lost or repeated,
//! nothing hangs, and memory stays flat.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use common::{Layer, bits, crowded, fit, methods, uniform};
use fastrand::Rng;
use spinpark_gemm::{Gemm, Packer};
use spinpark_pool::{Pool, Scratch, Serial};

const CALLERS: u64 = 4;
const ROUND: Duration = Duration::from_millis(200);
const HANG: Duration = Duration::from_secs(60);

/// Runs `tasks` tasks that each call `body`, and checks that each ran once under an index of its own.
fn counted(pool: &Pool, tasks: usize, body: impl Fn(usize) + Sync) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicU8::new(0)).collect();
    let busy: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    pool.run(tasks, |task, worker| {
        assert!(!busy[worker].swap(true, Relaxed));
        body(task);
        runs[task].fetch_add(1, Relaxed);
        busy[worker].store(false, Relaxed);
    });
    assert!(runs.into_iter().all(|runs| runs.into_inner() == 1));
}

fn product(pool: &Pool, rng: &mut Rng) {
    let (format, precision) = rng.choice(methods()).unwrap();
    let (m, n, k) = (rng.usize(1..30), rng.usize(1..100), fit(format, rng.usize(1..1500)));
    let (weights, x) =
        (Layer::random(rng, format, 1, n, k).pack(&Packer::new()), uniform(rng, m * k));
    let (gemm, mut shared, mut alone) =
        (Gemm::new(&x, m, &weights).precision(precision), vec![0f32; m * n], vec![0f32; m * n]);
    gemm.run(pool, &mut shared).and(gemm.run(&Serial, &mut alone)).unwrap();
    assert_eq!(bits(&shared), bits(&alone));
}

fn one_job(pool: &Pool, rng: &mut Rng) {
    let (most, spins) = (1 << rng.u32(..12), 1 << rng.u32(..8));
    let tasks = rng.usize(..most);
    match rng.u32(..100) {
        0 => counted(&crowded(rng.usize(1..17)), tasks, |_| ()),
        1 => thread::sleep(Duration::from_micros(rng.u64(..2000))),
        2 => pool.park(),
        3..6 => product(pool, rng),
        6..9 => {
            let calls = AtomicUsize::new(0);
            pool.broadcast(|worker| _ = calls.fetch_add(1 << worker, Relaxed));
            assert_eq!(calls.into_inner(), (1 << pool.threads()) - 1);
        }
        9..14 => {
            let doomed = rng.usize(..=tasks);
            // Unlike `panic!`, this prints nothing.
            let job = || {
                pool.run(tasks + 1, |task, _| {
                    if task == doomed {
                        resume_unwind(Box::new(task))
                    }
                })
            };
            assert_eq!(
                catch_unwind(AssertUnwindSafe(job)).unwrap_err().downcast_ref(),
                Some(&doomed)
            );
        }
        14..24 => counted(pool, tasks / 16, |task| counted(pool, task % 9, |_| ())),
        24..30 => Scratch::new().run(pool, tasks, 64, |task, buffer| {
            buffer.fill(task);
            assert!(std::hint::black_box(buffer).iter().all(|&value| value == task));
        }),
        _ => counted(pool, tasks, |_| (0..spins).for_each(|_| std::hint::spin_loop())),
    }
}

/// Returns the number of jobs. All of its threads have ended, and freed what they kept.
fn round(pool: &Pool, seed: u64) -> usize {
    let end = Instant::now() + ROUND;
    let caller = |index| {
        let mut rng = Rng::with_seed(seed * CALLERS + index);
        std::iter::from_fn(|| (Instant::now() < end).then(|| one_job(pool, &mut rng))).count()
    };
    let jobs = thread::scope(|scope| {
        let hog = scope.spawn(|| while Instant::now() < end {});
        let callers: Vec<_> =
            (0..=seed % CALLERS).map(|index| scope.spawn(move || caller(index))).collect();
        hog.join().unwrap();
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    spinpark_gemm::release_workspace();
    jobs
}

#[test]
fn mixed_work_on_sixteen_threads_beside_a_hog() {
    let seconds =
        std::env::var("SPINPARK_SOAK_SECONDS").map_or(2, |seconds| seconds.parse().unwrap());
    let rounds = seconds * 1000 / ROUND.as_millis() as u64;
    let (report, reports) = mpsc::sync_channel(0);
    thread::spawn(move || {
        let pools = [
            crowded(16),
            Pool::new(16),
            Pool::builder().threads(16).concurrency(16).spin_time(Duration::ZERO).build().unwrap(),
        ];
        (0..rounds).try_for_each(|seed| {
            report.send((round(&pools[seed as usize % 3], seed), spinpark_counting::live_bytes()))
        })
    });
    let (mut jobs, mut least, mut most) = (0, usize::MAX, 0);
    for _ in 0..rounds {
        let (more, bytes) = reports.recv_timeout(HANG).expect("a round hung or failed");
        (jobs, least, most) = (jobs + more, least.min(bytes), most.max(bytes));
    }
    println!("{jobs} jobs, with {least} to {most} bytes live between rounds");
    assert!(most - least < 4096);
}
