//! Windows splits a large machine into processor groups, and a thread's mask lies within one.
//! Before Windows 11, a thread stays in its creator's group unless it is moved.

use crate::Cpu;

/// The most CPUs in a group. Each group gets this many numbers, even if it is smaller.
const GROUP_SIZE: usize = 64;

pub(crate) fn group_of(cpu: usize) -> usize {
    cpu / GROUP_SIZE
}

/// The CPUs that `mask` names in `group`, in rising order.
#[cfg(any(windows, test))]
pub(crate) fn cpus_in(group: usize, mask: usize) -> impl Iterator<Item = usize> {
    let bits = (0..usize::BITS as usize).filter(move |bit| mask >> bit & 1 == 1);
    bits.map(move |bit| group * GROUP_SIZE + bit)
}

/// The group and the mask that name `cpus`, unless they are in several groups.
#[cfg(any(windows, test))]
pub(crate) fn group_and_mask(cpus: &[usize]) -> Option<(u16, usize)> {
    let group = group_of(*cpus.first()?);
    let bit =
        |cpu| 1usize.checked_shl((cpu % GROUP_SIZE) as u32).filter(|_| group_of(cpu) == group);
    let mask = cpus.iter().try_fold(0, |mask, &cpu| Some(mask | bit(cpu)?))?;
    Some((group.try_into().ok()?, mask))
}

/// Deals workers out to the groups, so that no group has more of them than cores while another
/// has a core to spare.
pub(crate) struct Spread {
    /// Worker `i` goes to the group of the `i`-th, wrapping around.
    turns: Vec<usize>,
    home: usize,
}

impl Spread {
    /// `cpus` are in the order of pinning, so the first `cores` are whole cores. The builder's
    /// group, `home`, fills first, which keeps a small pool near its caller. `None` for one group.
    pub(crate) fn new(cpus: &[Cpu], cores: usize, home: usize) -> Option<Self> {
        let mut turns = Vec::from_iter(cpus.iter().map(|cpu| cpu.id));
        let first = group_of(*turns.first()?);
        let (whole, siblings) = turns.split_at_mut(cores);
        whole.sort_by_key(|&cpu| group_of(cpu) != home);
        siblings.sort_by_key(|&cpu| group_of(cpu) != home);
        turns.iter().any(|&cpu| group_of(cpu) != first).then_some(Self { turns, home })
    }

    pub(crate) fn is_at_home(&self, worker: usize) -> bool {
        self.group_of(worker) == self.home
    }

    /// All of the pool's CPUs in the group of `worker`.
    pub(crate) fn mask_of(&self, worker: usize) -> Vec<usize> {
        let group = self.group_of(worker);
        self.turns.iter().copied().filter(|&cpu| group_of(cpu) == group).collect()
    }

    fn group_of(&self, worker: usize) -> usize {
        group_of(self.turns[worker % self.turns.len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group has 20 cores of two CPUs.
    fn spread(groups: usize, home: usize) -> Option<Spread> {
        let cpu = |id| Cpu { id, core: id & !1, efficiency: false, cache: 0, node: 0, package: 0 };
        let ids = (0..groups * GROUP_SIZE).filter(|id| id % GROUP_SIZE < 40);
        let mut cpus = Vec::from_iter(ids.map(cpu));
        cpus.sort_by_key(|cpu| cpu.id % 2);
        Spread::new(&cpus, groups * 20, home)
    }

    #[test]
    fn workers_fill_the_builders_cores_and_then_those_of_other_groups() {
        let spread = spread(3, 1).unwrap();
        let masks = (0..240).map(|worker| group_and_mask(&spread.mask_of(worker)).unwrap());
        let expected = [1, 0, 2].map(|group| [(group, usize::MAX >> (usize::BITS - 40)); 20]);
        assert_eq!(Vec::from_iter(masks), expected.concat().repeat(4));
        assert!(spread.is_at_home(19) && !spread.is_at_home(20));
    }

    #[test]
    fn one_group_needs_no_spreading() {
        assert!(spread(1, 0).is_none() && spread(1, 1).is_none() && spread(0, 0).is_none());
    }

    #[test]
    fn a_mask_names_cpus_of_exactly_one_group() {
        assert_eq!(Vec::from_iter(cpus_in(2, 0b101)), [128, 130]);
        assert_eq!(group_and_mask(&[128, 130]), Some((2, 0b101)));
        for cpus in [&[][..], &[0, 64], &[usize::MAX]] {
            assert_eq!(group_and_mask(cpus), None);
        }
    }
}
