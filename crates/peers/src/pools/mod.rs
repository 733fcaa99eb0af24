//! What a job costs on our pool and on others.

mod job;
mod peers;

use std::hint::spin_loop;
use std::iter::once;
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
use crate::table::{self, micros, times};
use job::Job;

pub fn compare(options: &Options, pool: &Pool) -> Result<()> {
    let wanted = |name: &str| options.wants(name);
    let jobs = [
        ("4 tiny tasks", Job::tiny(4)),
        ("4 tasks of 1 µs", Job::lasting([1.0; 4])),
        ("4 tasks of 5 µs", Job::lasting([5.0; 4])),
        ("16 tasks of 10 µs", Job::lasting([10.0; 16])),
        (
            "64 uneven tasks",
            Job::lasting((0..64).map(|i| 0.5 + f64::from(i * 37 % 64).powi(3) / 13_000.0)),
        ),
    ];
    for (index, (name, job)) in jobs.iter().filter(|(name, _)| wanted(name)).enumerate() {
        let mut contenders = vec![Contender::new("Spinpark", || run(pool, job))];
        contenders.extend(peers::contenders(options, job)?);
        contenders
            .push(Contender::new("serial", || (0..job.tasks()).for_each(|index| job.task(index))));
        let laps = race(options.rounds, contenders);
        job.check();
        if index == 0 {
            let names = laps.iter().map(|lap| &*lap.name);
            table::head(
                "Microseconds for each job:",
                once("Job").chain(names).chain(["Speed-up over the fastest peer"]),
            );
        }
        let best = fastest(&laps[0], &laps[1..laps.len() - 1]);
        let speed_up = format!("{} {}", times(laps[0].speed_up_over(best)), best.name);
        let durations = laps.iter().map(|lap| micros(lap.median()));
        table::row(once(name.to_string()).chain(durations).chain([speed_up]));
    }
    let (tiny, medium) = (&jobs[0].1, &jobs[2].1);
    table::head("The pool in other situations:", ["Situation", "Result"]);
    if wanted("broadcast") {
        let ours = Contender::new("Spinpark", || pool.broadcast(|_| ()));
        let theirs = peers::fork_union("ForkUnion", options.threads, |pool| {
            drop(pool.for_threads(&|_, _| ()))
        });
        print("broadcast", &race(options.rounds, vec![theirs, ours]));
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

/// `laps` are a baseline's, and ours.
fn print(situation: &str, laps: &[Laps]) {
    let (baseline, ours) = (&laps[0], &laps[1]);
    let (duration, ratio) = (micros(ours.median()), times(baseline.speed_up_over(ours)));
    table::row([situation, &format!("{duration} µs, {ratio} the {} time", baseline.name)]);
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
        "4 tasks of 5 µs, right after 1,000 tiny jobs",
        &race(options.rounds, vec![steady, after]),
    );
}

/// pool_bench's measures with eight times the threads.
fn oversubscribed(options: &Options, pool: &Pool, tiny: &Job) -> Result<()> {
    let large = Pool::builder().threads(8 * pool.threads()).build()?;
    let named = [pool, &large].map(|pool| (format!("{}-thread", pool.threads()), pool));
    let contenders = named.iter().map(|(name, pool)| Contender::new(name, || run(pool, tiny)));
    print("oversubscribed: 4 tiny tasks", &race(options.rounds, contenders.collect()));
    for (m, n, k) in F32_SHAPES {
        let problem = Problem::new(Matrix::new(Format::F32, n, k), m);
        let weights = problem.matrix.pack(pool)?;
        let contenders = named.iter().map(|(name, pool)| {
            let mut trial = problem.trial(&weights);
            Contender::new(name, move || trial.run(*pool))
        });
        print(
            &format!("oversubscribed: {}", table::shape(m, n, k)),
            &race(options.rounds, contenders.collect()),
        );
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
    print("16 tasks of 10 µs beside a hog", &race(options.rounds, vec![serial, ours]));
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
    let print = |situation: &str, percent: f64| {
        table::row([situation, &format!("{percent:.2}% of a core")])
    };
    print("one tiny job every 2 ms", percent(&|| run(pool, tiny)));
    print("the caller's sleeping alone", percent(&|| ()));
    print("idle", 100.0 * cores_used(|| thread::sleep(Duration::from_secs(1))));
}
