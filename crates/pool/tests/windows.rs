//! Where workers run on Windows.
#![cfg(all(windows, not(loom)))]

use std::collections::BTreeSet;
use std::sync::Mutex;

use spinpark_pool::{BuildError, Executor, Pool, Topology};
use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{
    ALL_PROCESSOR_GROUPS, GetActiveProcessorCount, GetCurrentProcess, GetCurrentThread,
    GetThreadGroupAffinity, SetProcessAffinityMask,
};

/// One test narrows the whole process's mask, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

fn own_cpus() -> Vec<usize> {
    let mut own = GROUP_AFFINITY::default();
    // SAFETY: the affinity is local, and the thread's own handle is always valid.
    assert_ne!(unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut own) }, 0);
    let bits = (0..usize::BITS as usize).filter(|bit| own.Mask >> bit & 1 == 1);
    bits.map(|bit| 64 * usize::from(own.Group) + bit).collect()
}

fn allow_process(cpus: &[usize]) {
    let mask = cpus.iter().map(|cpu| 1 << (cpu % 64)).sum();
    // SAFETY: the process's own handle is always valid.
    assert_ne!(unsafe { SetProcessAffinityMask(GetCurrentProcess(), mask) }, 0);
}

fn ids(topology: &Topology) -> Vec<usize> {
    topology.cpus().iter().map(|cpu| cpu.id).collect()
}

#[test]
fn the_default_pool_has_a_thread_for_each_core_of_the_machine() {
    let _turn = TURN.lock();
    let (topology, pool) = (Topology::current(), Pool::default());
    // SAFETY: it has no requirements.
    let cpus = unsafe { GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) } as usize;
    assert_eq!(BTreeSet::from_iter(ids(&topology)).len(), cpus);
    assert_eq!(pool.threads(), topology.cores());
    assert_eq!(Pool::new(cpus + 1).concurrency(), cpus);
}

#[test]
fn workers_are_pinned_in_order_and_the_caller_is_not() {
    let _turn = TURN.lock();
    let (order, callers) = (ids(&Topology::current()), own_cpus());
    Pool::builder().threads(4).pin(true).build().unwrap().broadcast(|worker| match worker {
        0 => assert_eq!(own_cpus(), callers),
        _ => assert_eq!(own_cpus(), [order[worker % order.len()]]),
    });
}

#[test]
fn a_list_of_cpus_holds_the_workers_without_pinning() {
    let _turn = TURN.lock();
    let all = own_cpus();
    for cpus in [&all[..], &all[all.len() - 1..]] {
        let pool = Pool::builder().threads(3).cpus(cpus.to_vec()).build().unwrap();
        pool.broadcast(|worker| assert_eq!(own_cpus(), if worker == 0 { &all } else { cpus }));
    }
    for cpus in [vec![], vec![all[0], 64_000], vec![usize::MAX]] {
        let error = Pool::builder().cpus(cpus.clone()).build().unwrap_err();
        assert!(matches!(error, BuildError::InvalidCpus(named) if named == cpus));
    }
}

#[test]
fn a_pool_keeps_within_the_mask_of_its_process() {
    let _turn = TURN.lock();
    let all = own_cpus();
    let last = &all[all.len() - 1..];
    allow_process(last);
    let seen = (ids(&Topology::current()), Pool::default().threads(), Pool::new(2).concurrency());
    allow_process(&all);
    assert_eq!(seen, (last.to_vec(), 1, 1));
}
