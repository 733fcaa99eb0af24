//! Asks Windows for its records.

use std::mem::offset_of;

use windows_sys::Win32::System::SystemInformation::{
    GROUP_AFFINITY, GetLogicalProcessorInformationEx, RelationAll, RelationCache, RelationNumaNode,
    RelationProcessorCore, RelationProcessorPackage,
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX as Raw,
};

use super::*;

const _: () = {
    assert!(CORE == RelationProcessorCore as u32 && PACKAGE == RelationProcessorPackage as u32);
    assert!(NODE == RelationNumaNode as u32 && CACHE == RelationCache as u32);
    assert!(SIZE == offset_of!(Raw, Size));
    assert!(EFFICIENCY_CLASS == offset_of!(Raw, Anonymous.Processor.EfficiencyClass));
    assert!(NODE_NUMBER == offset_of!(Raw, Anonymous.NumaNode.NodeNumber));
    assert!(CACHE_LEVEL == offset_of!(Raw, Anonymous.Cache.Level));
    assert!(GROUP_COUNT == offset_of!(Raw, Anonymous.Processor.GroupCount));
    assert!(GROUP_COUNT + 2 == offset_of!(Raw, Anonymous.Processor.GroupMask));
    assert!(GROUP_COUNT == offset_of!(Raw, Anonymous.NumaNode.GroupCount));
    assert!(GROUP_COUNT + 2 == offset_of!(Raw, Anonymous.NumaNode.Anonymous));
    assert!(CACHE_GROUP_COUNT == offset_of!(Raw, Anonymous.Cache.GroupCount));
    assert!(CACHE_GROUP_COUNT + 2 == offset_of!(Raw, Anonymous.Cache.Anonymous));
    assert!(AFFINITY_BYTES == size_of::<GROUP_AFFINITY>());
    assert!(size_of::<usize>() == offset_of!(GROUP_AFFINITY, Group));
};

/// The records of all processor groups. Empty if the system does not tell.
pub(in crate::topology) fn records() -> Vec<u8> {
    // Words, because the records must be aligned.
    let mut words = Vec::<u64>::new();
    loop {
        let room = size_of_val(&*words) as u32;
        let mut len = room;
        // SAFETY: the buffer holds `len` bytes, and the call writes no more.
        let done = unsafe {
            GetLogicalProcessorInformationEx(RelationAll, words.as_mut_ptr().cast(), &mut len)
        };
        if done != 0 {
            return words.iter().flat_map(|word| word.to_ne_bytes()).take(len as usize).collect();
        }
        if len <= room {
            return Vec::new();
        }
        words.resize((len as usize).div_ceil(size_of::<u64>()), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_machines_records_give_every_cpu_one_core_and_one_socket() {
        let records = Vec::from_iter(split(&records()).filter_map(parse));
        for id in crate::affinity::allowed() {
            let holders =
                |kind| records.iter().filter(|of| of.kind == kind && of.cpus.contains(&id)).count();
            assert_eq!((holders(CORE), holders(PACKAGE)), (1, 1));
        }
        assert!(Topology::current().is_described());
    }
}
