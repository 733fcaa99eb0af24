//! Loops inside loops, and trees of joins, beside rayon.

use std::ops::Range;

use rayon::prelude::*;
use spinpark_pool::Pool;

use super::job::Job;
use crate::Options;
use crate::race::{Contender, burst, race};
use crate::table::{self, micros, times};

pub fn compare(options: &Options, pool: &Pool) {
    let columns = ["Job", "Spinpark", "rayon", "Plain loop", "Over rayon"];
    table::head("Microseconds for each nested job:", columns);
    let row = |name: String, ours: &dyn Fn(), on_rayon: &(dyn Fn() + Sync), plain: &dyn Fn()| {
        if options.wants(&name) {
            let inside = Contender::with_burst("rayon", || rayon::scope(|_| burst(on_rayon)));
            let contenders =
                vec![Contender::new("Spinpark", ours), inside, Contender::new("plain", plain)];
            let laps = race(options.rounds, contenders);
            let durations = laps.iter().map(|lap| micros(lap.median()));
            table::row(
                [name].into_iter().chain(durations).chain([times(laps[0].speed_up_over(&laps[1]))]),
            );
        }
    };
    for (outer, work) in
        [1, 3, 13].into_iter().flat_map(|outer| [16, 800].map(|work| (outer, work)))
    {
        let jobs = Vec::from_iter((0..outer).map(|_| Job::even(work.into(), 16)));
        row(
            format!("nested: {outer} outer tasks of {work} µs, each in 16"),
            &|| pool.run(outer, |index, _| jobs[index].run_on(pool)),
            &|| {
                jobs.par_iter()
                    .for_each(|job| (0..16).into_par_iter().for_each(|index| job.task(index)))
            },
            &|| jobs.iter().for_each(Job::run_as_loop),
        );
    }
    for (leaves, work) in [(64, 64), (64, 2000), (4096, 100), (4096, 2000)] {
        let job = &Job::even(work.into(), leaves);
        row(
            format!("a tree of joins: {work} µs in {leaves} leaves"),
            &|| our_tree(pool, job, 0..leaves),
            &|| rayons_tree(job, 0..leaves),
            &|| job.run_as_loop(),
        );
    }
}

fn halves(whole: Range<usize>) -> [Range<usize>; 2] {
    let middle = whole.start.midpoint(whole.end);
    [whole.start..middle, middle..whole.end]
}

fn our_tree(pool: &Pool, job: &Job, leaves: Range<usize>) {
    if leaves.len() == 1 {
        return job.task(leaves.start);
    }
    let [left, right] = halves(leaves);
    pool.join(|| our_tree(pool, job, left), || our_tree(pool, job, right));
}

fn rayons_tree(job: &Job, leaves: Range<usize>) {
    if leaves.len() == 1 {
        return job.task(leaves.start);
    }
    let [left, right] = halves(leaves);
    rayon::join(|| rayons_tree(job, left), || rayons_tree(job, right));
}
