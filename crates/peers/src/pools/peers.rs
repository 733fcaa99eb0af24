//! Each peer pool, at its best: started beforehand, and with each schedule that it offers.

use std::ffi::c_int;
use std::num::NonZero;
use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::job::Job;
use crate::Options;
use crate::native::Native;
use crate::race::{Contender, burst};

type RunInC = extern "C" fn(c_int, extern "C" fn(&Job, usize), &Job, usize);

extern "C" fn task(job: &Job, index: usize) {
    job.task(index);
}

/// In one call, each contender runs `jobs` one after another.
pub fn contenders<'a>(options: &Options, jobs: &'a [Job]) -> Result<Vec<Contender<'a>>> {
    let threads = options.threads;
    let kime = kime_cpu::pool::Pool::new(threads);
    let on_rayon =
        each(jobs, |job| (0..job.tasks()).into_par_iter().for_each(|index| job.task(index)));
    let mut contenders = vec![
        Contender::new("kime", move || {
            jobs.iter().for_each(|job| kime.run(job.tasks(), &|index, _| job.task(index)))
        }),
        Contender::with_burst("rayon inside", move || rayon::scope(|_| burst(on_rayon))),
        Contender::new("rayon outside", on_rayon),
        Contender::with_burst("spindle", move || {
            let run = each(jobs, |job| spindle::for_each_raw(job.tasks(), |index| job.task(index)));
            spindle::with_lock(threads, || burst(run))
        }),
        Contender::with_burst("chili", move || {
            let config =
                chili::Config { thread_count: NonZero::new(threads), ..Default::default() };
            let pool = chili::ThreadPool::with_config(config);
            let scope = &mut pool.scope();
            burst(|| jobs.iter().for_each(|job| halve(scope, job, 0..job.tasks())))
        }),
        Contender::with_burst("micropool", move || {
            let pool = micropool::ThreadPoolBuilder::default().num_threads(threads - 1).build();
            let run = |job: &Job, pieces: usize| {
                use micropool::iter::{
                    ExactParallelSourceExt, IntoExactParallelSource, ParallelIteratorExt,
                };
                let items = IntoExactParallelSource::into_par_iter(0..job.tasks());
                items.with_thread_pool(pool.split_by(pieces)).for_each(|index| job.task(index));
            };
            let by_thread = burst(each(jobs, |job| run(job, threads)));
            by_thread.min(burst(each(jobs, |job| run(job, job.tasks()))))
        }),
        fork_union("ForkUnion static", threads, move |pool| {
            for job in jobs {
                forkunion::for_n(pool, job.tasks(), |prong| job.task(prong.task_index));
            }
        }),
        fork_union("ForkUnion dynamic", threads, move |pool| {
            for job in jobs {
                forkunion::for_n_dynamic(pool, job.tasks(), |prong| job.task(prong.task_index));
            }
        }),
    ];
    let shim = Native::open(&options.native, "libpools.so")?;
    for (name, function) in [
        ("pthreadpool", "run_pthreadpool"),
        ("libgomp static", "run_openmp_static"),
        ("libgomp dynamic", "run_openmp_dynamic"),
    ] {
        // SAFETY: the signature in shims/pools.c.
        let run = unsafe { shim.function::<RunInC>(function)? };
        contenders.push(Contender::new(
            name,
            each(jobs, move |job| run(threads as c_int, task, job, job.tasks())),
        ));
    }
    Ok(contenders)
}

pub fn each(jobs: &[Job], run: impl Fn(&Job) + Copy) -> impl Fn() + Copy {
    move || jobs.iter().for_each(run)
}

/// chili has only `join`.
fn halve(scope: &mut chili::Scope<'_>, job: &Job, tasks: Range<usize>) {
    if tasks.len() == 1 {
        return job.task(tasks.start);
    }
    let middle = tasks.start.midpoint(tasks.end);
    scope.join(
        |scope| halve(scope, job, tasks.start..middle),
        |scope| halve(scope, job, middle..tasks.end),
    );
}

/// Its workers never sleep, so each burst has a pool of its own.
pub fn fork_union<'a>(
    name: &str,
    threads: usize,
    call: impl Fn(&mut forkunion::ThreadPool) + 'a,
) -> Contender<'a> {
    Contender::with_burst(name, move || {
        let topology = forkunion::Topology::new().expect("ForkUnion can read the topology");
        let mut pool = forkunion::spawn(&topology, threads);
        burst(|| call(&mut pool))
    })
}
