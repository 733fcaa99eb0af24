//! This process's place among those that an MPI launcher started.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The rank, the number of ranks, and how many are on this machine: Open MPI, MPICH and Slurm.
const LAUNCHERS: [[&str; 3]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"],
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Ranks {
    /// Absent without a launcher.
    pub(super) rank: Option<usize>,
    pub(super) count: usize,
    pub(super) on_this_machine: usize,
}

impl Ranks {
    pub(super) fn from_environment() -> Result<Self> {
        let is_set = |name| std::env::var_os(name).is_some();
        let number = |name: &str| {
            let value = std::env::var(name).with_context(|| format!("cannot read {name}"))?;
            value
                .trim()
                .parse::<usize>()
                .with_context(|| format!("{name} is {value:?}, expected a number"))
        };
        // Slurm also gives a rank to a job's script, which is one process.
        let in_script = is_set("SLURM_JOB_ID") && !is_set("SLURM_STEP_ID");
        let launchers = &LAUNCHERS[..LAUNCHERS.len() - usize::from(in_script)];
        let Some([rank_name, count_name, local_name]) =
            launchers.iter().find(|[rank, ..]| is_set(rank))
        else {
            return Ok(Self { rank: None, count: 1, on_this_machine: 1 });
        };
        let (rank, count) = (number(rank_name)?, number(count_name)?);
        ensure!(rank < count, "{rank_name} is {rank}, expected one below {count_name}, {count}");
        Ok(Self {
            rank: Some(rank),
            count,
            on_this_machine: number(local_name).unwrap_or(count).max(1),
        })
    }

    pub(super) fn is_first(self) -> bool {
        self.rank.unwrap_or(0) == 0
    }

    /// This rank's items, with their positions among all.
    pub(super) fn share<T>(
        self,
        items: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = (usize, T)> {
        items.into_iter().enumerate().skip(self.rank.unwrap_or(0)).step_by(self.count)
    }

    /// `out.csv` becomes `out_<rank>.csv`.
    pub(super) fn own_file(self, path: &Path) -> PathBuf {
        let (Some(rank), Some(stem)) = (self.rank, path.file_stem()) else { return path.into() };
        let mut name = stem.to_owned();
        name.push(format!("_{rank}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    }
}
