//! `sweep --resume`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::{Folder, SPINPARK, exits, windows_forms};

const RESUME: &str = "sweep s.yaml -o out.csv --resume";

/// With the rows for one of its two combinations.
fn half_done() -> Folder {
    let folder = Folder::new();
    folder.write("s.yaml", "name: x\nparams: [{m: [1, 2], n: 2, k: 3, mode: verify}]");
    folder.run("sweep s.yaml --filter m=1 -o out.csv");
    folder
}

#[test]
fn the_users_bytes_stay_as_they_are() {
    let clean = half_done().read("out.csv");
    let [header, row] = clean.lines().collect::<Vec<_>>()[..] else { panic!("{clean}") };
    let [utf16, utf8] = windows_forms(&format!("{header},é\n{row},é").replace(',', "\t"));
    for saved in [
        [format!("{header},note\r\n{row},caf").as_bytes(), b"\xe9"].concat(),
        format!("{header},,,note,note\n{row},a,b, =c ,\"d\ne\"\n").into(),
        format!("My runs\n\nnote,{}\n007,{row}", header.to_uppercase()).replace(',', ";").into(),
        utf16,
        utf8,
    ] {
        let folder = half_done();
        folder.write("out.csv", &saved);
        assert!(folder.run(RESUME).starts_with("resuming: 1 of 2"));
        assert!(std::fs::read(folder.path("out.csv")).unwrap().starts_with(&saved));
        assert!(folder.run(RESUME).starts_with("resuming: 2 of 2"));
        assert!(!folder.path("out.csv.1.bak").exists());
    }
}

#[test]
fn missing_columns_are_added_after_the_users() {
    let folder = half_done();
    folder.write("out.csv", b"name;met (ms);spec;note\r\nx;0,5;other;\"caf\xe9\"\r\n");
    folder.run(RESUME);
    let bytes = std::fs::read(folder.path("out.csv")).unwrap();
    let lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
    assert!(lines[0].starts_with(b"name;met (ms);spec;note;iters;status;"));
    assert_eq!(lines[1], [&b"x;0,5;other;\"caf\xe9\""[..], &[b';'; 16], b"\r\n"].concat());
    assert!(lines[3].starts_with(b"x;;shape=2x2x3/dtype=f32;;0;PASSED;"));
}

#[test]
fn a_quote_that_would_swallow_rows_is_refused() {
    let folder = half_done();
    let saved = "name,met (ms),spec,note\nx,1,a,\"open\nx,1,b,\n";
    folder.write("out.csv", saved);
    folder.refuses(RESUME, "line 2 has a quote that is never closed");
    assert_eq!(folder.read("out.csv"), saved);
}

#[test]
fn a_second_run_on_one_file_is_refused() {
    let folder = half_done();
    let mut first =
        folder.command(SPINPARK, &format!("{RESUME} --param mode=benchmark --param max-secs=600"));
    let mut first = first.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(first.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let others = [RESUME, "bench --shape 1x1x1 --mode run -o out.csv"]
        .map(|arguments| folder.command(SPINPARK, arguments).output().unwrap());
    first.kill().unwrap();
    first.wait().unwrap();
    for other in others {
        assert_eq!(other.status.code(), Some(2));
        assert!(String::from_utf8(other.stderr).unwrap().contains("another run is writing"));
    }
    assert!(folder.run(RESUME).starts_with("resuming: 1 of 2"));
}

#[test]
fn a_row_that_was_skipped_or_is_from_another_machine_is_not_done() {
    for (column, other) in
        [("status", "SKIPPED"), ("kernels", "other"), ("threads", "999"), ("cpu", "other")]
    {
        let folder = half_done();
        let cell = folder.column("out.csv", column).remove(0);
        let (header, row) = folder
            .read("out.csv")
            .split_once('\n')
            .map(|(a, b)| (a.to_owned(), b.to_owned()))
            .unwrap();
        folder.write(
            "out.csv",
            format!("{header}\n{}", row.replace(&format!(",{cell},"), &format!(",{other},"))),
        );
        assert!(folder.run(RESUME).starts_with("resuming: 0 of 2"), "{column}");
        assert_eq!(folder.column("out.csv", column), [other, &cell, &cell]);
    }
}

#[test]
fn a_problem_that_is_skipped_again_keeps_its_one_row() {
    let folder = half_done();
    for _ in 0..2 {
        let mut command = folder.command(SPINPARK, &format!("{RESUME} --param precision=f32,int8"));
        assert!(exits(&mut command, 0).0.contains("skipped: 2 of 4"));
        assert_eq!(folder.column("out.csv", "status"), ["PASSED", "SKIPPED", "PASSED", "SKIPPED"]);
    }
}

#[test]
fn a_stored_sweep_counts_as_packed_and_gains_borrowed_rows() {
    let folder = Folder::new();
    folder.write("s.yaml", include_str!("../data/sweep.yaml"));
    // A row that names no machine counts as done on any.
    let stored = include_str!("../data/sweep.csv").replace("avx2,2,AMD EPYC", ",,");
    folder.write("out.csv", &stored);
    assert!(folder.run(RESUME).starts_with("resuming: 6 of 6"));

    let both = format!("{RESUME} --param weights=packed,borrowed --param mode=run");
    assert!(folder.run(&both).starts_with("resuming: 6 of 12"));
    assert!(folder.read("out.csv").starts_with(&stored));
    let [specs, verdicts, reasons] =
        ["spec", "status", "reason"].map(|column| folder.column("out.csv", column));
    assert_eq!(specs[6], "shape=1x256x512/dtype=f16/weights=borrowed");
    assert_eq!(verdicts[6..], ["RAN", "SKIPPED"].repeat(3));
    assert!(reasons[7].starts_with("affine4 cannot be borrowed"), "{reasons:?}");
    assert!(folder.run(&both).starts_with("resuming: 9 of 12"));
}
