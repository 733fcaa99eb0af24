//! Reads made-up machines, each written as the records that Windows would give.

use super::*;
use crate::topology::each;

/// `masks` are pairs of a group and its CPUs.
fn record(kind: u32, value: u8, masks: &[(u16, u64)]) -> Vec<u8> {
    let count_at = if kind == CACHE { CACHE_GROUP_COUNT } else { GROUP_COUNT };
    let mut bytes = vec![0; count_at];
    bytes[0] = kind as u8;
    bytes[if kind == CORE { EFFICIENCY_CLASS } else { CACHE_LEVEL }] = value;
    bytes.extend((masks.len() as u16).to_le_bytes());
    for &(group, mask) in masks {
        bytes.extend([mask, group.into()].into_iter().flat_map(u64::to_le_bytes));
    }
    bytes[SIZE] = bytes.len() as u8;
    bytes
}

/// CPUs 0 and 1 are low-power cores, outside the L3. 2 to 5 are two performance cores, and 6 and 7
/// are efficiency cores.
fn laptop() -> Vec<u8> {
    let cores = [(0, 0x01), (0, 0x02), (2, 0x0c), (2, 0x30), (1, 0x40), (1, 0x80)];
    let caches = [(2, 0x03), (3, 0xfc), (2, 0x0c), (2, 0x30), (2, 0xc0)];
    let cores = cores.map(|(class, mask)| record(CORE, class, &[(0, mask)]));
    let caches = caches.map(|(level, mask)| record(CACHE, level, &[(0, mask)]));
    [record(PACKAGE, 0, &[(0, 0xff)]), cores.concat(), caches.concat()].concat()
}

/// Two sockets, each of two groups, each of 24 cores with two CPUs.
fn server() -> (Vec<u8>, Vec<usize>) {
    const ALL: u64 = (1 << 48) - 1;
    // A kind that says nothing we need comes first.
    let mut bytes = record(4, 0, &[(0, ALL)]);
    for socket in 0..2 {
        let groups = [(2 * socket, ALL), (2 * socket + 1, ALL)];
        bytes.extend(record(PACKAGE, 0, &groups));
        bytes.extend(record(NODE, socket as u8, &groups));
        for (group, _) in groups {
            bytes.extend(record(CACHE, 3, &[(group, ALL)]));
            bytes.extend((0..24).flat_map(|core| record(CORE, 0, &[(group, 3 << (2 * core))])));
        }
    }
    (bytes, (0..256).filter(|id| id % 64 < 48).collect())
}

#[test]
fn a_laptops_cores_are_ordered_by_their_class() {
    let topology = read(&laptop(), &Vec::from_iter(0..8));
    assert_eq!((topology.cores(), topology.is_described()), (6, true));
    assert_eq!(each(&topology, |cpu| cpu.id), [2, 4, 6, 7, 0, 1, 3, 5]);
    assert_eq!(each(&topology, |cpu| u8::from(cpu.efficiency)), [0, 0, 1, 1, 1, 1, 0, 0]);
    assert_eq!(each(&topology, |cpu| cpu.cache), [2, 2, 2, 2, 0, 0, 2, 2]);
}

#[test]
fn a_narrow_mask_keeps_each_cpus_core_and_kind() {
    let topology = read(&laptop(), &[3, 6]);
    assert_eq!(each(&topology, |cpu| (cpu.core, cpu.efficiency)), [(2, false), (6, true)]);
}

#[test]
fn a_server_has_the_cpus_of_all_its_groups() {
    let (bytes, ids) = server();
    let topology = read(&bytes, &ids);
    assert_eq!((topology.cores(), topology.cpus().len()), (96, 192));
    for &Cpu { id, core, efficiency, cache, node, package } in topology.cpus() {
        assert_eq!((core, efficiency, cache), (id & !1, false, id & !63));
        assert_eq!((node, package), (id / 128, id / 128));
    }
}

#[test]
fn windows_10_gives_no_count_of_groups() {
    let mut node = record(NODE, 5, &[(1, 1)]);
    node[GROUP_COUNT] = 0;
    let topology = read(&[record(CORE, 0, &[(1, 1)]), node].concat(), &[64]);
    assert_eq!(each(&topology, |cpu| cpu.node), [5]);
}

#[test]
fn records_that_are_cut_short_or_empty_lose_no_cpu() {
    let (bytes, ids) = (laptop(), Vec::from_iter(0..8));
    for len in 0..bytes.len() {
        assert_eq!(read(&bytes[..len], &ids).cpus().len(), 8);
    }
    let unknown = read(&[0; 64], &ids);
    assert_eq!((unknown.cores(), unknown.is_described()), (8, false));
}
