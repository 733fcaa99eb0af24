//! Reads the records in which Windows describes its CPUs. Each record names a core, a cache, a
//! NUMA node or a socket, and lists the CPUs that share it.

#[cfg(windows)]
mod query;

#[cfg(windows)]
pub(super) use query::records;

use super::{Cpu, Ranked, Topology};
use crate::affinity::groups::cpus_in;

// The kinds of record.
const CORE: u32 = 0;
const NODE: u32 = 1;
const CACHE: u32 = 2;
const PACKAGE: u32 = 3;

// Offsets in a record. `query` checks them against Windows' declarations.
const SIZE: usize = 4;
const EFFICIENCY_CLASS: usize = 9;
const NODE_NUMBER: usize = 8;
const CACHE_LEVEL: usize = 8;
const GROUP_COUNT: usize = 30;
const CACHE_GROUP_COUNT: usize = 38;

/// A mask, then its group's number, then padding. A list of these follows the count of groups.
const AFFINITY_BYTES: usize = size_of::<usize>() + 8;

struct Record {
    kind: u32,
    /// A core's efficiency class, a node's number or a cache's level.
    value: usize,
    cpus: Vec<usize>,
}

/// `bytes` are the answer of `GetLogicalProcessorInformationEx`.
pub(super) fn read(bytes: &[u8], ids: &[usize]) -> Topology {
    let records = Vec::from_iter(split(bytes).filter_map(parse));
    let of_kind = |kind| records.iter().filter(move |record| record.kind == kind);
    // The fastest cores have the highest class.
    let best = of_kind(CORE).map(|core| core.value).max().unwrap_or(0);
    let describe = |core: &Record, id| {
        let holds = |record: &&Record| record.cpus.contains(&id);
        let last_cache = of_kind(CACHE).filter(holds).max_by_key(|cache| cache.value);
        let cpu = Cpu {
            id,
            core: core.cpus[0],
            efficiency: core.value < best,
            cache: last_cache.map_or(0, |cache| cache.cpus[0]),
            node: of_kind(NODE).find(holds).map_or(0, |node| node.value),
            package: of_kind(PACKAGE).position(|package| holds(&package)).unwrap_or(0),
        };
        Ranked { cpu, slowness: best - core.value }
    };
    let machine = of_kind(CORE).flat_map(|core| core.cpus.iter().map(|&id| describe(core, id)));
    Topology::among(&Vec::from_iter(machine), ids)
}

fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = u32::from_le_bytes(field(bytes, SIZE)?) as usize;
        let record;
        (record, bytes) = bytes.split_at_checked(size).filter(|_| size > 0)?;
        Some(record)
    })
}

fn parse(record: &[u8]) -> Option<Record> {
    let kind = u32::from_le_bytes(field(record, 0)?);
    let (value, count_at) = match kind {
        CORE | PACKAGE => (usize::from(*record.get(EFFICIENCY_CLASS)?), GROUP_COUNT),
        NODE => (u32::from_le_bytes(field(record, NODE_NUMBER)?) as usize, GROUP_COUNT),
        CACHE => (usize::from(*record.get(CACHE_LEVEL)?), CACHE_GROUP_COUNT),
        _ => return None,
    };
    // Before Windows 11, a node or a cache has one group, and 0 in place of the count.
    let groups = u16::from_le_bytes(field(record, count_at)?).max(1);
    let mut cpus = Vec::new();
    for affinity in record[count_at + 2..].chunks_exact(AFFINITY_BYTES).take(groups.into()) {
        let group = u16::from_le_bytes(field(affinity, size_of::<usize>())?);
        cpus.extend(cpus_in(group.into(), usize::from_le_bytes(field(affinity, 0)?)));
    }
    cpus.sort_unstable();
    Some(Record { kind, value, cpus })
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests;
