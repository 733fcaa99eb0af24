//! Under `ulimit`, the command refuses or runs, and never aborts.
#![cfg(target_os = "linux")]

use crate::{Folder, SPINPARK, exits};

/// Returns stdout and stderr in one.
#[track_caller]
fn with_250_mb(folder: &Folder, limit: &str, arguments: &str, status: i32) -> String {
    let script = format!("ulimit {limit} 250000 && exec \"$0\" {arguments} 2>&1");
    exits(folder.command("sh", "-c").args([&script, SPINPARK]), status).0
}

#[test]
fn a_problem_is_refused_as_on_a_small_machine() {
    for limit in ["-v", "-d"] {
        let out = with_250_mb(&Folder::new(), limit, "bench --shape 1x9000x9000 --threads 2", 2);
        assert!(out.contains("GB of memory, over the limit of 0."), "{out}");
    }
}

#[test]
fn a_limit_that_takes_too_much_memory_to_measure_is_unknown() {
    let out = with_250_mb(&Folder::new(), "-v", "info --threads 1", 0);
    assert!(out.contains("memory bandwidth: unknown"), "{out}");
}

#[test]
fn cold_copies_count_with_their_padding() {
    let arguments = "bench --shape 1x1x1000 --threads 1 --cache cold --mode run";
    let script = format!("ulimit -d 40000 && exec \"$0\" {arguments}");
    let error = exits(Folder::new().command("sh", "-c").args([&script, SPINPARK]), 2).1;
    assert!(error.contains("over the limit"), "{error}");
}

#[test]
fn inputs_take_memory_in_proportion() {
    let folder = Folder::new();
    let header = format!("name,met (ms),spec,{}\n", "w".repeat(200_000));
    folder.write("wide.csv", header + &"a,1,s,\n".repeat(5000));
    assert!(with_250_mb(&folder, "-v", "diff wide.csv wide.csv", 0).contains("regressions: 0"));

    folder.write("b", format!("--ctx-exe={} 1x1:1x1", ",".repeat(8_000_000)));
    assert!(
        with_250_mb(&folder, "-v", "collect -b b", 2).contains("8000001 problems, over the limit")
    );
    folder.write("b", format!("--attr-post-ops={}relu", "relu+".repeat(20_000)));
    assert!(with_250_mb(&folder, "-v", "collect -b b", 2).contains("over the limit of 64 KiB"));

    std::fs::File::create(folder.path("huge.csv")).unwrap().set_len(1 << 30).unwrap();
    assert!(with_250_mb(&folder, "-v", "report huge.csv", 2).contains("over the limit of 256 MiB"));
}

#[test]
fn what_fits_with_room_to_spare_runs() {
    for problem in ["--shape 1x8192x4096 --dtype q4_k", "--shape 1x8192x4096 --dtype ternary"] {
        with_250_mb(&Folder::new(), "-d", &format!("bench {problem} --threads 1 --mode run"), 0);
    }
}

#[test]
fn a_finished_sweep_resumes_without_its_pools_or_operands() {
    let folder = Folder::new();
    let params = "{shape: 1x90000x90000, threads: [1000, 1024], precision: [f32, int8]}";
    folder.write("s.yaml", format!("name: x\nparams: [{params}]"));
    let rows = [1000, 1024].map(|n| format!("x,1,shape=1x90000x90000/dtype=f32/threads={n},{n}\n"));
    folder.write("out.csv", format!("name,met (ms),spec,threads\n{}", rows.concat()));
    let out = with_250_mb(&folder, "-v", "sweep s.yaml -o out.csv --resume", 0);
    assert!(out.contains("2 of 4 are done") && out.contains("skipped: 2 of 4"), "{out}");
}
