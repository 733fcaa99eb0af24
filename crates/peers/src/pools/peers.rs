//! Each peer pool, at its best: started beforehand, and with each schedule that it offers.

use std::ffi::c_int;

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

pub fn contenders<'a>(options: &Options, job: &'a Job) -> Result<Vec<Contender<'a>>> {
    let (threads, tasks) = (options.threads, job.tasks());
    let kime = kime_cpu::pool::Pool::new(threads);
    let on_rayon = move || (0..tasks).into_par_iter().for_each(|index| job.task(index));
    let mut contenders = vec![
        Contender::new("kime", move || kime.run(tasks, &|index, _| job.task(index))),
        Contender::with_burst("rayon inside", move || rayon::scope(|_| burst(on_rayon))),
        Contender::new("rayon outside", on_rayon),
        Contender::with_burst("spindle", move || {
            spindle::with_lock(threads, || {
                burst(|| spindle::for_each_raw(tasks, |index| job.task(index)))
            })
        }),
        fork_union("ForkUnion static", threads, move |pool| {
            forkunion::for_n(pool, tasks, |prong| job.task(prong.task_index));
        }),
        fork_union("ForkUnion dynamic", threads, move |pool| {
            forkunion::for_n_dynamic(pool, tasks, |prong| job.task(prong.task_index));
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
        contenders.push(Contender::new(name, move || run(threads as c_int, task, job, tasks)));
    }
    Ok(contenders)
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
