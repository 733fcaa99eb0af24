//! Reads tables of counts in place of the system's.

use crate::Topology;
use crate::topology::each;

fn read(counts: &[(&str, usize)], cpus: usize) -> Topology {
    let sysctl = |name: &str| counts.iter().find(|count| count.0 == name).map(|count| count.1);
    super::read(sysctl, &Vec::from_iter(0..cpus))
}

const M1_PRO: [(&str, usize); 7] = [
    ("hw.nperflevels", 2),
    ("hw.perflevel0.logicalcpu", 8),
    ("hw.perflevel0.physicalcpu", 8),
    ("hw.perflevel0.cpusperl2", 4),
    ("hw.perflevel1.logicalcpu", 2),
    ("hw.perflevel1.physicalcpu", 2),
    ("hw.perflevel1.cpusperl2", 2),
];

#[test]
fn apple_silicon_has_a_cache_for_each_cluster() {
    let topology = read(&M1_PRO, 10);
    assert_eq!((topology.cores(), topology.is_described()), (10, true));
    assert_eq!(each(&topology, |cpu| cpu.efficiency), [&[false; 8][..], &[true; 2]].concat());
    assert_eq!(each(&topology, |cpu| cpu.cache), [2, 2, 2, 2, 6, 6, 6, 6, 0, 0]);
}

#[test]
fn intels_cores_have_siblings_and_share_an_l3() {
    let counts = [
        ("hw.nperflevels", 1),
        ("hw.perflevel0.logicalcpu", 4),
        ("hw.perflevel0.physicalcpu", 2),
        ("hw.perflevel0.cpusperl2", 2),
        ("hw.perflevel0.cpusperl3", 4),
    ];
    let cpus = each(&read(&counts, 4), |cpu| (cpu.id, cpu.core, cpu.cache));
    assert_eq!(cpus, [(0, 0, 0), (2, 2, 0), (1, 0, 0), (3, 2, 0)]);
}

#[test]
fn a_system_without_levels_has_a_cache_for_each_socket() {
    let topology = read(&[("hw.logicalcpu", 8), ("hw.physicalcpu", 4), ("hw.packages", 2)], 8);
    assert_eq!(topology.cores(), 4);
    assert_eq!(each(&topology, |cpu| (cpu.package, cpu.cache))[1..3], [(0, 0), (1, 4)]);
}

#[test]
fn a_missing_count_leaves_the_cpus_undescribed() {
    for counts in [&[][..], &M1_PRO[..4], &[("hw.logicalcpu", 10), ("hw.physicalcpu", 0)]] {
        let unknown = read(counts, 10);
        assert_eq!((unknown.cores(), unknown.is_described()), (10, false));
    }
}
