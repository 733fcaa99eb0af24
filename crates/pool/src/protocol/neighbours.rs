//! The order in which a worker looks for tasks.

/// Which last-level cache each of the threads that run tasks is behind.
pub(crate) struct Neighbours(Box<[usize]>);

impl Neighbours {
    pub(crate) fn new(caches: impl Iterator<Item = usize>) -> Self {
        Self(caches.collect())
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.len()
    }

    /// Every thread once: `worker`, those that share its cache, and then the rest.
    pub(crate) fn nearest_first(&self, worker: usize) -> impl Iterator<Item = usize> {
        let upwards = (worker..self.threads()).chain(0..worker);
        let near = move |other: &usize| self.0[*other] == self.0[worker];
        upwards.clone().filter(near).chain(upwards.filter(move |other| !near(other)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thief_looks_behind_its_own_cache_first() {
        let neighbours = Neighbours::new([0, 0, 2, 2, 0, 0, 2, 2].into_iter());
        assert_eq!(Vec::from_iter(neighbours.nearest_first(3)), [3, 6, 7, 2, 4, 5, 0, 1]);
    }
}
