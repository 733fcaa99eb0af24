//! What a job costs on our pool and on others.

mod job;
mod peers;

use std::hint::spin_loop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use spinpark_bench::{Format, Matrix, Problem};
use spinpark_pool::Pool;

use crate::Options;
use crate::products::F32_SHAPES;
use crate::race::{Contender, Laps, burst, cores_used, fastest, let_workers_sleep, race};
use job::Job;

pub fn compare(options: &Options, pool: &Pool) -> Result<()> {
    let wanted = |name: &str| name.contains(&options.filter);
    let jobs = [
        ("4 tiny tasks", Job::tiny(4)),
        ("4 tasks of 1 us", Job::lasting([1.0; 4])),
        ("4 tasks of 5 us", Job::lasting([5.0; 4])),
        ("16 tasks of 10 us", Job::lasting([10.0; 16])),
        (
            "64 uneven tasks",
            Job::lasting((0..64).map(|i| 0.5 + f64::from(i * 37 % 64).powi(3) / 13_000.0)),
        ),
    ];
    for (name, job) in jobs.iter().filter(|(name, _)| wanted(name)) {
        let mut contenders = vec![Contender::new("spinpark", || run(pool, job))];
        contenders.extend(peers::contenders(options, job)?);
        contenders
            .push(Contender::new("serial", || (0..job.tasks()).for_each(|index| job.task(index))));
        let laps = race(options.rounds, contenders);
        job.check();
        print(name, &laps);
        let best = fastest(&laps[0], &laps[1..laps.len() - 1]);
        println!("  against the fastest peer, {}: {:.2}x", best.name, laps[0].speed_up_over(best));
    }
    let (tiny, medium) = (&jobs[0].1, &jobs[2].1);
    if wanted("broadcast") {
        let ours = Contender::new("spinpark", || pool.broadcast(|_| ()));
        let theirs = peers::fork_union("ForkUnion", options.threads, |pool| {
            drop(pool.for_threads(&|_, _| ()))
        });
        print("broadcast", &race(options.rounds, vec![ours, theirs]));
    }
    if wanted("after tiny jobs") {
        after_tiny_jobs(options, pool, tiny, medium);
    }
    if wanted("oversubscribed") {
        oversubscribed(options, pool, tiny)?;
    }
    if wanted("beside a hog") {
        beside_a_hog(options, pool, &jobs[3].1);
    }
    if wanted("CPU use") {
        cpu_use(pool, tiny);
    }
    Ok(())
}

fn run(pool: &Pool, job: &Job) {
    pool.run(job.tasks(), |index, _| job.task(index));
}

fn print(title: &str, laps: &[Laps]) {
    println!("\n{title} (us, and time over the first line's)");
    for lap in laps {
        println!(
            "  {:<20}{:>12.3}{:>9.2}x",
            lap.name,
            lap.median() * 1e6,
            laps[0].speed_up_over(lap)
        );
    }
}

/// Workers that have learnt to stay away must come back at once.
fn after_tiny_jobs(options: &Options, pool: &Pool, tiny: &Job, medium: &Job) {
    let mean_after = |before: &Job, count: usize| {
        let timed = |_| {
            (0..count).for_each(|_| run(pool, before));
            let start = Instant::now();
            run(pool, medium);
            start.elapsed().as_secs_f64()
        };
        (0..500).map(timed).sum::<f64>() / 500.0
    };
    let steady = Contender::with_burst("steady", || mean_after(medium, 5));
    let after = Contender::with_burst("after tiny jobs", || mean_after(tiny, 1000));
    print(
        "4 tasks of 5 us, right after 1,000 tiny jobs",
        &race(options.rounds, vec![steady, after]),
    );
}

/// pool_bench's measures with eight times the threads.
fn oversubscribed(options: &Options, pool: &Pool, tiny: &Job) -> Result<()> {
    let large = Pool::builder().threads(8 * pool.threads()).build()?;
    let named = [pool, &large].map(|pool| (format!("{} threads", pool.threads()), pool));
    let contenders = named.iter().map(|(name, pool)| Contender::new(name, || run(pool, tiny)));
    print("oversubscribed: 4 tiny tasks", &race(options.rounds, contenders.collect()));
    for (m, k, n) in F32_SHAPES {
        let problem = Problem::new(Matrix::new(Format::F32, n, k), m);
        let weights = problem.matrix.pack(pool)?;
        let contenders = named.iter().map(|(name, pool)| {
            let mut trial = problem.trial(&weights);
            Contender::new(name, move || trial.run(*pool))
        });
        print(&format!("oversubscribed: {m}x{k}x{n}"), &race(options.rounds, contenders.collect()));
    }
    Ok(())
}

fn beside_a_hog(options: &Options, pool: &Pool, job: &Job) {
    let hogged = |call: &dyn Fn()| {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    spin_loop();
                }
            });
            let seconds = (0..4).map(|_| burst(call)).sum::<f64>() / 4.0;
            done.store(true, Relaxed);
            seconds
        })
    };
    let serial = Contender::with_burst("serial", || {
        hogged(&|| (0..job.tasks()).for_each(|index| job.task(index)))
    });
    let ours = Contender::with_burst("spinpark", || hogged(&|| run(pool, job)));
    print("16 tasks of 10 us beside a hog", &race(options.rounds, vec![serial, ours]));
}

fn cpu_use(pool: &Pool, tiny: &Job) {
    let percent = |call: &dyn Fn()| {
        let_workers_sleep();
        100.0
            * cores_used(|| {
                for _ in 0..500 {
                    call();
                    thread::sleep(Duration::from_millis(2));
                }
            })
    };
    println!("\nCPU use, the caller's sleeping included (% of a core)");
    println!("  one tiny job every 2 ms: {:.1}", percent(&|| run(pool, tiny)));
    println!("  no job every 2 ms: {:.1}", percent(&|| ()));
    println!("  idle: {:.2}", 100.0 * cores_used(|| thread::sleep(Duration::from_secs(1))));
}
