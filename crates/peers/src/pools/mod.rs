//! What a job costs on our pool and on others.

mod idle;
mod job;
mod nested;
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
    hot(options, pool)?;
    idle::compare(options, pool);
    nested::compare(options, pool);
    let (tiny, medium) = (&Job::tiny(4), &Job::even(20.0, 4));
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
        beside_a_hog(options, pool, &Job::even(160.0, 16));
    }
    if wanted("CPU use") {
        cpu_use(pool, tiny);
    }
    Ok(())
}

/// Jobs that follow one another without a gap.
fn hot(options: &Options, pool: &Pool) -> Result<()> {
    /// The microseconds of the jobs of a small transformer's layer, for one token.
    const LAYER: [f64; 12] = [1.0, 8.0, 3.0, 3.0, 1.0, 6.0, 8.0, 1.0, 20.0, 20.0, 2.0, 20.0];

    let mut cases = vec![("4 tiny tasks".to_string(), vec![Job::tiny(4)])];
    for microseconds in [0.1, 0.5, 2.0, 20.0, 200.0] {
        cases.extend([2, 8, 64].map(|tasks| {
            (format!("{microseconds} µs in {tasks} tasks"), vec![Job::even(microseconds, tasks)])
        }));
    }
    let uneven = (0..64).map(|i| 0.5 + f64::from(i * 37 % 64).powi(3) / 13_000.0);
    cases.push(("64 uneven tasks".into(), vec![Job::lasting(uneven)]));
    cases.push(("a chain of 12 jobs".into(), LAYER.map(|time| Job::even(time, 8)).into()));

    let columns = ["Spinpark", "Plain loop", "rayon", "ForkUnion", "chili", "micropool"];
    let ratios = ["Over the plain loop", "Over rayon", "Over the fastest peer"];
    table::head("Microseconds for each job, hot:", once("Job").chain(columns).chain(ratios));
    for (name, jobs) in cases.iter().filter(|(name, _)| options.wants(name)) {
        let mut contenders = vec![
            Contender::new("Spinpark", peers::each(jobs, |job| job.run_on(pool))),
            Contender::new("Plain loop", peers::each(jobs, Job::run_as_loop)),
        ];
        contenders.extend(peers::contenders(options, jobs)?);
        let laps = race(options.rounds, contenders);
        jobs.iter().for_each(Job::check);
        let ours = &laps[0];
        let at_its_best =
            |name: &str| fastest(ours, laps.iter().filter(|lap| lap.name.starts_with(name)));
        let speed_up = |other: &Laps| times(ours.speed_up_over(other));
        let best = fastest(ours, &laps[2..]);
        let durations = columns.map(|name| micros(at_its_best(name).median()));
        let ratios = [
            speed_up(&laps[1]),
            speed_up(at_its_best("rayon")),
            format!("{} {}", speed_up(best), best.name),
        ];
        table::row(once(name.clone()).chain(durations).chain(ratios));
    }
    Ok(())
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
            (0..count).for_each(|_| before.run_on(pool));
            let start = Instant::now();
            medium.run_on(pool);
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
    let contenders = named.iter().map(|(name, pool)| Contender::new(name, || tiny.run_on(pool)));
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
    let serial = Contender::with_burst("serial", || hogged(&|| job.run_as_loop()));
    let ours = Contender::with_burst("spinpark", || hogged(&|| job.run_on(pool)));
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
    print("one tiny job every 2 ms", percent(&|| tiny.run_on(pool)));
    print("the caller's sleeping alone", percent(&|| ()));
    print("idle", 100.0 * cores_used(|| thread::sleep(Duration::from_secs(1))));
}
