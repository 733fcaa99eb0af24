//! `report` and `diff`. The files in `tests/data` are from 0.1.0, and must always open.

use crate::{Folder, SPINPARK, exits, windows_forms};

fn stored() -> Folder {
    let folder = Folder::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"))
        .unwrap()
        .map(Result::unwrap)
    {
        std::fs::copy(entry.path(), folder.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    folder
}

#[test]
fn stored_files_open_whole() {
    let folder = stored();
    folder.run("report sweep.csv dispatch.csv collect.csv -o page.html");
    let page = folder.read("page.html");
    assert_eq!(page.matches("<svg").count(), 5);
    assert!(!page.contains("<script") && !page.contains("src=") && !page.contains("href="));
    for file in ["sweep.csv", "dispatch.csv", "collect.csv"] {
        assert!(
            folder
                .column(file, "spec")
                .iter()
                .all(|spec| page.contains(&format!("<td>{spec}</td>")))
        );
        assert!(folder.run(&format!("diff {file} {file}")).contains("geometric mean 1.000"));
    }
    assert!(
        folder
            .run("sweep sweep.yaml -o sweep.csv --resume")
            .starts_with("resuming: 6 of 6 are done")
    );
    assert!(folder.run("collect -b batch.txt").contains("tests:4 passed:4 "));
}

#[test]
fn the_page_merges_files_however_they_were_saved() {
    let folder = stored();
    folder.run("report sweep.csv -o clean.html");
    let text = folder.read("sweep.csv");
    let lines: Vec<_> = text.lines().collect();
    let header = lines[0].to_uppercase();
    for (first, second) in windows_forms(&format!("{header}\n{}", lines[1..3].join("\n")))
        .into_iter()
        .zip(windows_forms(&format!("{header}\n\n{}", lines[3..].join("\n"))))
    {
        folder.write("out_0.csv", first);
        folder.write("out_1.csv", second);
        folder.run("report out_0.csv out_1.csv -o merged.html");
        assert_eq!(folder.read("merged.html"), folder.read("clean.html"));
    }
}

#[test]
fn text_stays_text_in_the_page() {
    let folder = stored();
    folder.write("a.csv", folder.read("sweep.csv").replace("dtype=f16", "dtype=<i>&"));
    folder.run("report a.csv");
    assert!(
        folder.read("report.html").contains("&lt;i&gt;&amp;")
            && !folder.read("report.html").contains("<i>")
    );
}

#[test]
fn a_bad_file_is_named_and_the_page_is_kept() {
    let folder = Folder::new();
    folder.write("report.html", "kept");
    for (text, cause) in [
        ("", "a.csv: the file is empty"),
        ("name;met (ms);iters;spec", "comma-separated"),
        ("name,met (ms),iters,spec\na,1,1,b\na,fast,1,b", "line 3: met (ms) is \"fast\""),
        ("name,met (ms),iters,spec\na,1", "line 2 has 2 cells"),
    ] {
        folder.write("a.csv", text);
        folder.refuses("report a.csv", cause);
        assert_eq!(folder.read("report.html"), "kept");
    }
}

#[test]
fn a_regression_must_exceed_both_the_noise_and_the_threshold() {
    let folder = Folder::new();
    let write = |name, row| {
        folder.write(name, format!("name,met (ms),iters,spec,spread (%),status\nx,{row}\n"))
    };
    write("a.csv", "1.0,9,s,2,RAN");
    for (row, threshold, status, shown) in [
        ("1.2,9,s,2,RAN", 5, 1, "1.200"),
        ("1.2,9,s,30,RAN", 5, 0, "32.0%"),
        ("1.2,9,s,2,RAN", 25, 0, "regressions: 0"),
        ("0.5,9,s,2,RAN", 5, 0, "faster"),
        (",0,s,,FAILED", 5, 1, "FAILED"),
        (",0,s,,SKIPPED", 5, 1, "SKIPPED"),
        (",0,s,,PASSED", 5, 2, "not timed"),
        ("1.0,9,s,2,RAN\ny,1,1,t,1,RAN", 5, 0, "new"),
    ] {
        write("b.csv", row);
        let out = exits(
            &mut folder.command(SPINPARK, &format!("diff a.csv b.csv --threshold {threshold}")),
            status,
        )
        .0;
        assert!(out.contains(shown), "{out}");
    }
    write("b.csv", ",0,s,,PASSED");
    assert!(folder.run("diff b.csv b.csv").contains("regressions: 0"));
    write("b.csv", "1.0,9,t,2,RAN");
    folder.refuses("diff a.csv b.csv", "no spec in common");
}
