//! A job that finds the workers asleep.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use spinpark_pool::Pool;

use super::job::Job;
use crate::Options;
use crate::race::{Contender, median, race};
use crate::table::{self, micros, times};

const SAMPLES_PER_BURST: usize = 21;
const LEAD_OF_WAKE: Duration = Duration::from_micros(100);

fn after<'a>(name: &str, before: impl Fn() + 'a, call: impl Fn() + 'a) -> Contender<'a> {
    Contender::with_burst(name, move || {
        let timed = |_| {
            before();
            let start = Instant::now();
            call();
            start.elapsed().as_secs_f64()
        };
        median((0..SAMPLES_PER_BURST).map(timed).collect())
    })
}

pub fn compare(options: &Options, pool: &Pool) {
    let columns = ["Job", "Spinpark", "Plain loop", "rayon", "Over the plain loop", "Over rayon"];
    table::head("Median microseconds after idling:", columns);
    for (gap, work) in
        [1, 10].into_iter().flat_map(|gap| [0, 5, 20, 50, 500].map(|work| (gap, work)))
    {
        let name = format!("{work} µs in 4 tasks, after {gap} ms idle");
        if options.wants(&name) {
            let job = &if work == 0 { Job::tiny(4) } else { Job::even(work.into(), 4) };
            let idle = || sleep(Duration::from_millis(gap));
            let contenders = vec![
                after("Spinpark", idle, || job.run_on(pool)),
                after("Plain loop", idle, || job.run_as_loop()),
                after("rayon", idle, || (0..4).into_par_iter().for_each(|index| job.task(index))),
            ];
            let laps = race(options.rounds, contenders);
            let ratios = laps[1..].iter().map(|other| times(laps[0].speed_up_over(other)));
            table::row(
                [name].into_iter().chain(laps.iter().map(|lap| micros(lap.median()))).chain(ratios),
            );
        }
    }

    table::head(
        "Median microseconds, 100 µs after `wake`:",
        ["Job", "Woken", "Hot", "Over the hot time"],
    );
    for work in [5, 20, 100] {
        let name = format!("{work} µs in 4 tasks, after wake");
        if options.wants(&name) {
            let job = &Job::even(work.into(), 4);
            let wake = || {
                sleep(Duration::from_millis(2));
                pool.wake();
                let start = Instant::now();
                while start.elapsed() < LEAD_OF_WAKE {}
            };
            let warm = || (0..20).for_each(|_| job.run_on(pool));
            let contenders = vec![
                after("woken", wake, || job.run_on(pool)),
                after("hot", warm, || job.run_on(pool)),
            ];
            let laps = race(options.rounds, contenders);
            let ratio = times(laps[1].speed_up_over(&laps[0]));
            table::row([name, micros(laps[0].median()), micros(laps[1].median()), ratio]);
        }
    }
}
