use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::{Folder, SPINPARK, windows_forms};

pub const FILE: &str = "name: demo\nparams:\n- m: [1, 4]\n  n: 64\n  k: 128\n  dtype: [f16, affine4]\n  precision: [f32, int8]\n  max-secs: 0.01\n";

#[test]
fn a_sweep_runs_every_combination_and_names_each_shapes_best() {
    let folder = Folder::new();
    folder.write("s.yaml", FILE);
    let out = folder.run("sweep s.yaml -o out.csv");
    let [specs, times] = ["spec", "median (ms)"].map(|column| folder.column("out.csv", column));
    assert_eq!(folder.run("sweep s.yaml --dry-run").lines().collect::<Vec<_>>(), specs);
    assert_eq!(out.matches("SKIPPED (precision int8 needs").count(), 2);
    for (line, rows) in out.lines().rev().zip([4..8, 0..4]) {
        let time = |row: usize| times[row].parse().unwrap_or(f64::MAX);
        let best = rows.min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap();
        assert!(line.ends_with(&specs[best]), "{out}");
    }
}

#[test]
fn an_interrupted_sweep_keeps_its_rows_and_resumes() {
    let folder = Folder::new();
    folder.write("s.yaml", FILE);
    let mut child = folder
        .command(SPINPARK, "sweep s.yaml --param max-secs=0.5 -o out.csv")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();

    // A column of the user's own, and a line cut short.
    let kept: Vec<_> =
        folder.read("out.csv").lines().map(|line| format!("{line},mine\n")).collect();
    folder.write("out.csv", kept.concat() + "demo,0.1,");
    folder.run("sweep s.yaml -o out.csv --resume");
    assert!(folder.read("out.csv.1.bak").ends_with("demo,0.1,"));
    assert!(kept.len() > 1 && folder.read("out.csv").starts_with(&kept.concat()));
    assert_eq!(
        folder.run("sweep s.yaml --dry-run").lines().collect::<Vec<_>>(),
        folder.column("out.csv", "spec")
    );
}

#[test]
fn windows_and_pasted_files_read_the_same() {
    let folder = Folder::new();
    folder.write("s.yaml", FILE);
    let clean = folder.run("sweep s.yaml --dry-run");
    let pasted = FILE.replace(' ', "\u{a0}").into_bytes();
    for text in windows_forms(&FILE.to_uppercase()).into_iter().chain([pasted]) {
        folder.write("s.yaml", text);
        assert_eq!(folder.run("sweep s.yaml --dry-run"), clean);
    }
}

#[test]
fn a_bad_file_is_refused_before_anything_runs() {
    let folder = Folder::new();
    folder.write("out.csv", "kept");
    let hundred = format!("{:?}", Vec::from_iter(1..=100));
    for (params, cause) in [
        (
            format!("[{{m: {hundred}, n: {hundred}, k: {hundred}}}]"),
            "1000000 combinations, over the limit",
        ),
        (
            "[{shape: 1x1x1}, {shape: 1x1x1, dtype: f17}]".into(),
            "entry 2 of params: invalid value 'f17'",
        ),
        ("[{shape: 1x1x1, colour: red}]".into(), "\"colour\" is no option"),
        ("[{m: 1, n: 1}]".into(), "all of m, n and k"),
        ("[{shape: []}]".into(), "shape has no values"),
        ("\n- shape: {a: b}".into(), "line 3"),
    ] {
        folder.write("s.yaml", format!("name: x\nparams: {params}"));
        folder.refuses("sweep s.yaml -o out.csv", cause);
        assert_eq!(folder.read("out.csv"), "kept");
    }
    folder.write("s.yaml", FILE);
    folder.refuses("sweep s.yaml -o s.yaml", "both an input and the output");
    folder.refuses("sweep s.yaml -o out.csv --resume", "no header");
}

#[test]
fn a_mode_that_is_asked_for_is_never_dropped() {
    let folder = Folder::new();
    folder.write("s.yaml", "name: x\nparams: [{shape: 1x2x3, max-secs: 0.01}]");
    assert!(folder.run("sweep s.yaml --param mode=run,verify -o out.csv").contains("PASSED"));
    assert!(
        folder
            .run("sweep s.yaml --param mode=verify -o out.csv --resume")
            .contains("1 of 1 are done")
    );
    assert!(folder.run("sweep s.yaml -o out.csv --resume").contains("0 of 1 are done"));
    assert_eq!(folder.column("out.csv", "status"), ["PASSED", "RAN"]);
}

#[test]
fn a_sweep_that_skips_everything_fails() {
    let folder = Folder::new();
    folder.write("s.yaml", "name: x\nparams: [{shape: 1x2x3, precision: int8}]");
    folder.refuses("sweep s.yaml -o out.csv", "nothing was measured");
    assert_eq!(folder.column("out.csv", "status"), ["SKIPPED"]);
}

#[test]
fn any_number_of_entries_may_share_an_anchor() {
    let folder = Folder::new();
    let entries: String = (2..=150)
        .map(|m| format!("- {{m: {m}, n: *n, k: 1}}\n- {{<<: *first, m: {m}, k: 2}}\n"))
        .collect();
    folder.write(
        "s.yaml",
        format!("name: x\nparams:\n- &first {{m: 1, n: &n [1, 2], k: 1}}\n{entries}"),
    );
    assert_eq!(folder.run("sweep s.yaml --dry-run").lines().count(), 2 + 4 * 149);
}

#[test]
fn combinations_with_one_spec_run_as_long_as_the_longest() {
    let folder = Folder::new();
    folder.write("s.yaml", "name: x\nparams: [{shape: 1x2x3, max-secs: 600}]");
    folder.run("sweep s.yaml --param max-iters=9 --param max-iters=18 -o out.csv");
    assert_eq!(folder.column("out.csv", "iters"), ["18"]);
}

#[test]
fn a_key_without_a_value_is_named() {
    let folder = Folder::new();
    for (text, cause) in [
        ("name:\nparams: [{shape: 1x1x1}]", "name has no value"),
        ("name: x\nparams:", "params is empty"),
        ("name: x\nparams:\n- shape:", "shape has no values"),
        ("name: x\nparams:\n- shape:\n  - 1x1x1\n  -", "an item of the list has no value"),
    ] {
        folder.write("s.yaml", text);
        folder.refuses("sweep s.yaml", cause);
    }
    for name in ["007", "1.50", "no", ".nan"] {
        folder.write("s.yaml", format!("name: {name}\nparams: [{{shape: 1x1x1, mode: run}}]"));
        folder.run("sweep s.yaml -o out.csv");
        assert_eq!(folder.column("out.csv", "name"), [name]);
    }
}
