//! Reads the layouts in `tests/layouts`, each unfolded into the files that Linux would show.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Topology;
use crate::topology::each;

fn read(layout: &str, allowed: impl IntoIterator<Item = usize>) -> Topology {
    static FOLDERS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("spinpark-layout-{}-{}", std::process::id(), FOLDERS.fetch_add(1, Relaxed));
    let devices = std::env::temp_dir().join(name);
    let write = |file: &str, text: &str| {
        fs::create_dir_all(devices.join(file).parent().unwrap()).unwrap();
        fs::write(devices.join(file), format!("{text}\n")).unwrap();
    };
    let table = format!("{}/tests/layouts/{layout}.txt", env!("CARGO_MANIFEST_DIR"));
    let (table, mut listed) = (fs::read_to_string(table).unwrap(), Vec::new());
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        let [id, siblings, cache, node, package, kind] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}");
        };
        let write = |file: &str, text| write(&format!("system/cpu/cpu{id}/{file}"), text);
        write("topology/thread_siblings_list", siblings);
        write("topology/physical_package_id", package);
        write("cache/index0/shared_cpu_list", siblings);
        write("cache/index1/shared_cpu_list", cache);
        write(&format!("node{node}"), "");
        match kind {
            "-" => {}
            "atom" | "lowpower" => listed.push((kind, id)),
            capacity => write("cpu_capacity", capacity),
        }
    }
    for same in listed.chunk_by(|a, b| a.0 == b.0) {
        let ((kind, first), (_, last)) = (same[0], same[same.len() - 1]);
        write(&format!("cpu_{kind}/cpus"), &format!("{first}-{last}"));
    }
    let topology = super::read(&devices, &Vec::from_iter(allowed));
    fs::remove_dir_all(devices).unwrap();
    topology
}

#[test]
fn one_socket_is_filled_before_the_other() {
    let topology = read("two-sockets", 0..16);
    assert_eq!(topology.cores(), 8);
    assert_eq!(each(&topology, |cpu| cpu.id)[..10], [0, 2, 4, 6, 1, 3, 5, 7, 8, 10]);
    assert_eq!(each(&topology, |cpu| (cpu.node, cpu.package))[3..5], [(0, 0), (1, 1)]);
}

#[test]
fn performance_cores_come_first_and_siblings_last() {
    let laptop = read("hybrid-laptop", 0..12);
    assert_eq!(each(&laptop, |cpu| cpu.id), [0, 2, 4, 5, 6, 7, 8, 9, 10, 11, 1, 3]);
    assert!(laptop.cpus().iter().all(|cpu| cpu.efficiency == (cpu.id >= 4)));
    assert_eq!(each(&read("big-little", 0..8), |cpu| cpu.id), [4, 5, 6, 7, 0, 1, 2, 3]);
}

#[test]
fn cpus_are_grouped_by_their_last_cache() {
    assert_eq!(each(&read("cache-groups", 0..12), |cpu| cpu.cache), [0, 0, 2, 2, 4, 4].repeat(2));
}

#[test]
fn a_sibling_stands_for_its_core_in_a_sparse_mask() {
    let topology = read("two-sockets", [2, 5, 10, 11, 14]);
    assert_eq!((topology.cores(), each(&topology, |cpu| cpu.id)), (4, vec![2, 14, 5, 11, 10]));
}

#[test]
fn any_mask_gives_each_cpu_once_and_each_core_before_any_sibling() {
    let mut rng = fastrand::Rng::with_seed(1);
    for layout in ["two-sockets", "hybrid-laptop", "cache-groups"].repeat(5) {
        let mask = Vec::from_iter((0..12).filter(|_| rng.bool()));
        let topology = read(layout, mask.clone());
        let mut ids = each(&topology, |cpu| cpu.id);
        ids.sort_unstable();
        assert_eq!(ids, mask);
        let first = Topology { cpus: topology.cpus()[..topology.cores()].to_vec(), ..topology };
        assert_eq!(first.cores(), topology.cores());
    }
}

#[test]
fn cpus_that_are_not_described_are_cores_of_their_own() {
    let unknown = read("big-little", 20..23);
    assert_eq!((unknown.cores(), unknown.is_described()), (3, false));
}

#[test]
fn cores_without_siblings_are_described_too() {
    let arm = read("big-little", 0..2);
    assert_eq!((arm.cores(), arm.is_described()), (2, true));
}

#[test]
fn low_power_cores_come_last() {
    let laptop = read("low-power-island", 0..6);
    assert_eq!(each(&laptop, |cpu| cpu.id), [2, 3, 4, 5, 0, 1]);
    assert_eq!(each(&laptop, |cpu| cpu.efficiency), [false, false, true, true, true, true]);
}
