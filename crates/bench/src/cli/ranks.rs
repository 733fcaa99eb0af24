//! This process's place among those that an MPI launcher started.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::console::note;

/// The variables that a launcher sets. Of several, the first that is set counts.
struct Launcher {
    rank: &'static str,
    count: &'static [&'static str],
    on_this_machine: &'static [&'static str],
}

const OPEN_MPI: Launcher = Launcher {
    rank: "OMPI_COMM_WORLD_RANK",
    count: &["OMPI_COMM_WORLD_SIZE"],
    on_this_machine: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
};
const MPICH: Launcher = Launcher {
    rank: "PMI_RANK",
    count: &["PMI_SIZE"],
    // `srun --mpi=pmi2` sets the other two, and gives the node's count only in its own way.
    on_this_machine: &["MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"],
};
const SLURM: Launcher = Launcher {
    rank: "SLURM_PROCID",
    count: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    on_this_machine: &["SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"],
};

/// Slurm keeps the ids above this for steps that `srun` did not start.
const LAST_ORDINARY_STEP: u32 = 0xffff_fff0;

/// A job's script and `salloc`'s shell are one process each, though Slurm gives them a rank.
fn is_slurms_script_or_shell() -> bool {
    match env::var("SLURM_STEP_ID") {
        Ok(step) => !step.trim().parse().is_ok_and(|step: u32| step <= LAST_ORDINARY_STEP),
        Err(_) => is_set("SLURM_JOB_ID"),
    }
}

/// Whether this process was started from the shell of `srun --pty`, whose other tasks have no input.
fn is_in_sruns_terminal() -> bool {
    // A step that is started from that shell inherits the variable, but its tasks read a pipe.
    let is_ordinary_task = |task: usize| {
        let input = std::fs::read_link(format!("/proc/{task}/fd/0"));
        task == std::process::id() as usize
            || input.is_ok_and(|input| !input.starts_with("/dev/pts"))
    };
    is_set("SLURM_PTY_PORT")
        && matches!(number("SLURM_PROCID"), Ok(0))
        && !number("SLURM_TASK_PID").is_ok_and(is_ordinary_task)
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}

fn number(name: &str) -> Result<usize> {
    let value = env::var(name).with_context(|| format!("cannot read {name}"))?;
    value.trim().parse().with_context(|| format!("{name} is {value:?}, expected a number"))
}

/// From a number, or from Slurm's list for all nodes, such as `4(x2),3`. The largest stands in if
/// the list does not tell.
fn count_on(node: Option<usize>, list: &str) -> Option<usize> {
    let runs = list.split(',').filter_map(|entry| {
        let (count, nodes) =
            entry.trim().trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        Some(std::iter::repeat_n(count.trim().parse().ok()?, nodes.parse::<u16>().ok()?.into()))
    });
    node.and_then(|node| runs.clone().flatten().nth(node)).or_else(|| runs.flatten().max())
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ranks {
    /// Absent without a launcher.
    pub(super) rank: Option<usize>,
    pub(super) count: usize,
    pub(super) on_this_machine: usize,
}

impl Ranks {
    pub(super) fn from_environment() -> Result<Self> {
        let in_terminal = is_in_sruns_terminal();
        // That shell may have PMI's variables from Slurm. MPICH's own launcher adds this one.
        let mpich = (!in_terminal || is_set("MPI_LOCALNRANKS")).then_some(MPICH);
        let slurm = (!in_terminal && !is_slurms_script_or_shell()).then_some(SLURM);
        let mut launchers = [Some(OPEN_MPI), mpich, slurm].into_iter().flatten();
        let Some(launcher) = launchers.find(|launcher| is_set(launcher.rank)) else {
            return Ok(Self { rank: None, count: 1, on_this_machine: 1 });
        };
        let count_name =
            launcher.count.iter().find(|name| is_set(name)).unwrap_or(&launcher.count[0]);
        let (rank, count) = (number(launcher.rank)?, number(count_name)?);
        ensure!(
            rank < count,
            "{} is {rank}, expected one below {count_name}, {count}",
            launcher.rank
        );
        let node = number("SLURM_NODEID").ok();
        let here =
            launcher.on_this_machine.iter().find_map(|name| count_on(node, &env::var(name).ok()?));
        Ok(Self { rank: Some(rank), count, on_this_machine: here.unwrap_or(count).clamp(1, count) })
    }

    pub(super) fn is_first(self) -> bool {
        self.rank.unwrap_or(0) == 0
    }

    /// Whether the item at `position` is this rank's.
    fn owns(self, position: usize) -> bool {
        position % self.count == self.rank.unwrap_or(0)
    }

    /// This rank's items, with their positions among all.
    pub(super) fn share<T>(
        self,
        items: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = (usize, T)> {
        items.into_iter().enumerate().filter(move |&(position, _)| self.owns(position))
    }

    /// Fails if this rank `measured` nothing, unless one of `all` that is another rank's `runs`:
    /// a launcher ends every rank when one fails.
    pub(super) fn ensure_work<T>(
        self,
        measured: usize,
        all: impl IntoIterator<Item = T>,
        runs: impl Fn(T) -> bool,
    ) -> Result<()> {
        let mut others = all.into_iter().enumerate().filter(|&(position, _)| !self.owns(position));
        ensure!(
            measured > 0 || self.count > 1 && others.any(|(_, problem)| runs(problem)),
            "nothing was measured: every problem is skipped"
        );
        Ok(())
    }

    /// How many of `problems` are this rank's. If there are other ranks, it tells the user.
    pub(super) fn announce_share(self, problems: usize) -> usize {
        let share = self.share(0..problems).count();
        if let Some(rank) = self.rank.filter(|_| self.count > 1) {
            note(format_args!(
                "rank {rank} of {} takes {share} of {problems} problems",
                self.count
            ));
        }
        share
    }

    /// `out.csv` becomes `out_<rank>.csv`.
    pub(super) fn own_file(self, path: &Path) -> PathBuf {
        let (Some(rank), Some(stem)) = (self.rank, path.file_stem()) else { return path.into() };
        let mut name = stem.to_owned();
        name.push(format!("_{rank}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_node_of_slurms_list_counts_or_else_the_fullest() {
        let lists = ["2", "4(x20),3", "1,8(x2)", ""];
        assert_eq!(lists.map(|list| count_on(None, list)), [Some(2), Some(4), Some(8), None]);
        assert_eq!(lists.map(|list| count_on(Some(0), list)), [Some(2), Some(4), Some(1), None]);
        assert_eq!(lists.map(|list| count_on(Some(20), list)), [Some(2), Some(3), Some(8), None]);
    }
}
