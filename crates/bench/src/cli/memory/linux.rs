//! The limits that Linux sets on a process's memory, below what the machine has.

use std::fs::read_to_string;
use std::path::Path;

use procfs::process::{LimitValue, Process};

/// What `ulimit -v` and `ulimit -d` leave.
pub(super) fn room_in_ulimits() -> Option<u64> {
    let process = Process::myself().ok()?;
    let (limits, status) = (process.limits().ok()?, process.status().ok()?);
    let room = |limit, used_kib: Option<u64>| match limit {
        LimitValue::Value(bytes) => Some(bytes.saturating_sub(used_kib? << 10)),
        LimitValue::Unlimited => None,
    };
    let address_space = room(limits.max_address_space.soft_limit, status.vmsize);
    address_space.into_iter().chain(room(limits.max_data_size.soft_limit, status.vmdata)).min()
}

/// What this process's control group leaves, and those around it.
pub(super) fn room_in_cgroups() -> Option<u64> {
    let process = Process::myself().ok()?;
    let (groups, mounts) = (process.cgroups().ok()?.0, process.mountinfo().ok()?.0);
    let rooms = itertools::iproduct!(&groups, &mounts).filter_map(|(group, mount)| {
        let version = match &*mount.fs_type {
            "cgroup" if group.controllers.iter().any(|name| name == "memory") => &V1,
            "cgroup2" if group.hierarchy == 0 => &V2,
            _ => return None,
        };
        version.room(&mount.mount_point, Path::new(&group.pathname).strip_prefix(&mount.root).ok()?)
    });
    rooms.min()
}

/// The names that one version of control groups uses.
struct Version {
    limit_file: &'static str,
    /// In `memory.stat`: what is in use, but for the page cache, which gives way.
    used_key: &'static str,
}

const V1: Version = Version { limit_file: "memory.limit_in_bytes", used_key: "total_rss " };
const V2: Version = Version { limit_file: "memory.max", used_key: "anon " };

impl Version {
    fn room(&self, mount: &Path, group: &Path) -> Option<u64> {
        let room = |group: &Path| {
            let read = |file| read_to_string(mount.join(group).join(file)).ok();
            let limit: u64 = read(self.limit_file)?.trim().parse().ok()?;
            let stat = read("memory.stat").unwrap_or_default();
            let used = stat.lines().find_map(|line| line.strip_prefix(self.used_key)?.parse().ok());
            Some(limit.saturating_sub(used.unwrap_or(0)))
        };
        group.ancestors().filter_map(room).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_nested_groups_binds() {
        for (version, unlimited) in [(V1, "9223372036854771712"), (V2, "max")] {
            let mount = tempfile::tempdir().unwrap();
            for (group, limit, used) in
                [("job", "1000", 700), ("job/step", "500", 100), ("job/step/task", unlimited, 50)]
            {
                let folder = mount.path().join(group);
                std::fs::create_dir(&folder).unwrap();
                std::fs::write(folder.join(version.limit_file), format!("{limit}\n")).unwrap();
                let stat = format!("anon_thp 1\n{}{used}\n", version.used_key);
                std::fs::write(folder.join("memory.stat"), stat).unwrap();
            }
            assert_eq!(version.room(mount.path(), Path::new("job/step/task")), Some(300));
            assert_eq!(version.room(mount.path(), Path::new("other")), None);
        }
    }
}
