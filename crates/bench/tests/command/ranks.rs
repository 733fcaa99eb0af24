use crate::{Folder, SPINPARK, exits, sweep};

const SAMPLE: &str = "synth -t native -s 5 -r (1,1,1):(9,9,9):(1,1,1) --collect corr";

fn specs_by_rank(folder: &Folder) -> [Vec<String>; 2] {
    assert!(!folder.path("out.csv").exists());
    [0, 1].map(|rank| folder.column(&format!("out_{rank}.csv"), "spec"))
}

fn assert_divided(folder: &Folder, arguments: &str) {
    let [even, odd] = specs_by_rank(folder);
    folder.run(&format!("{arguments} -o all.csv"));
    assert_eq!(
        itertools::interleave(even, odd).collect::<Vec<_>>(),
        folder.column("all.csv", "spec")
    );
}

#[test]
fn each_launchers_variables_divide_the_problems() {
    for [rank_name, count_name] in [
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
        ["PMI_RANK", "PMI_SIZE"],
        ["SLURM_PROCID", "SLURM_NTASKS"],
    ] {
        let folder = Folder::new();
        for (rank, status) in [("0", 0), ("1", 0), ("2", 2), ("one", 2)] {
            let mut command = folder.command(SPINPARK, &format!("{SAMPLE} -o out.csv"));
            exits(
                command.env_remove("SLURM_JOB_ID").env(rank_name, rank).env(count_name, "2"),
                status,
            );
        }
        assert_divided(&folder, SAMPLE);
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn under_mpirun_bench_runs_on_every_rank_and_the_others_divide() {
    let folder = Folder::new();
    folder.write("s.yaml", sweep::FILE);
    let mpirun = |arguments: &str| {
        let mut command = folder.command("mpirun", "--allow-run-as-root --oversubscribe -n 2");
        exits(command.arg(SPINPARK).args(arguments.split(' ')).args(["-o", "out.csv"]), 0);
    };
    mpirun("bench --shape 1x2x3 --max-secs 0.01");
    assert_eq!(specs_by_rank(&folder), [["shape=1x2x3/dtype=f32"]; 2]);
    for arguments in ["sweep s.yaml", &format!("{SAMPLE} -b batch"), "collect -b batch"] {
        mpirun(arguments);
        assert_divided(&folder, arguments);
    }
}

#[test]
fn a_rank_without_problems_leaves_no_stale_rows() {
    let folder = Folder::new();
    folder.write("out_7.csv", "name,met (ms),iters,spec\nold,1,1,old\n");
    exits(
        folder
            .command(SPINPARK, &format!("{SAMPLE} -o out.csv"))
            .env("PMI_RANK", "7")
            .env("PMI_SIZE", "8"),
        0,
    );
    assert!(folder.column("out_7.csv", "spec").is_empty());
}

#[test]
fn only_a_step_that_srun_started_divides_the_problems() {
    let folder = Folder::new();
    let job = [("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")];
    let run = |step: &[(&str, &str)]| {
        exits(folder.command(SPINPARK, SAMPLE).envs(job).envs(step.iter().copied()), 0)
    };
    for id in ["-5", "4294967291", "4294967290"] {
        let (out, note) = run(&[("SLURM_STEP_ID", id)]);
        assert!(out.contains("tests:5 ") && note.is_empty(), "{id}: {out}");
    }
    let (out, note) = run(&[("SLURM_STEP_ID", "0"), ("SLURM_STEP_NUM_TASKS", "2")]);
    assert!(out.contains("tests:3 "), "{out}");
    assert_eq!(note, "spinpark: rank 0 of 2 takes 3 of 5 problems\n");
}

#[test]
fn a_rank_fails_for_want_of_work_only_if_all_do() {
    let folder = Folder::new();
    for (batch, status) in [("--dt=f64,f32 1x1:1x1", 0), ("--dt=f64,s8 1x1:1x1", 2)] {
        folder.write("b", batch);
        let mut command = folder.command(SPINPARK, "collect -b b");
        let out = exits(command.envs([("PMI_RANK", "0"), ("PMI_SIZE", "2")]), status).0;
        assert!(out.contains("tests:1 passed:0 skipped:1 "), "{out}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn sruns_terminal_is_one_process_but_a_step_from_there_is_not() {
    let folder = Folder::new();
    let step = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=4000";
    for (more, tests) in [
        ("", 5),
        ("PMI_RANK=0 PMI_SIZE=4", 5),
        ("PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2", 3),
        ("SLURM_PROCID=1", 1),
        // The task is a script that starts the command, and has no terminal.
        ("SLURM_TASK_PID=$$", 2),
    ] {
        let script = format!("env {step} {more} \"$0\" \"$@\"; exit");
        let mut command = folder.command("sh", "-c");
        let out = exits(command.args([&script, SPINPARK]).args(SAMPLE.split(' ')), 0).0;
        assert!(out.contains(&format!("tests:{tests} ")), "{more}: {out}");
    }
}

#[test]
fn only_the_ranks_on_this_node_share_its_memory() {
    let folder = Folder::new();
    for (per_node, status) in [("60000,1(x63)", 0), ("1,60000(x2)", 2)] {
        let mut command = folder.command(SPINPARK, "bench --shape 1x2048x2048 --mode run");
        command.envs([("PMI_RANK", "60000"), ("PMI_SIZE", "120001"), ("SLURM_NODEID", "1")]);
        exits(command.env("SLURM_STEP_TASKS_PER_NODE", per_node), status);
    }
}
