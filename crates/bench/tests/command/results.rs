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
    assert_eq!(
        folder.run("sweep sweep.yaml --dry-run").lines().collect::<Vec<_>>(),
        folder.column("sweep.csv", "spec")
    );
    assert!(folder.run("collect -b batch.txt").contains("tests:4 passed:4 "));
}

#[test]
fn stored_inputs_give_the_stored_results() {
    let folder = stored();
    for (arguments, file) in
        [("sweep checks.yaml", "checks.csv"), ("collect -b options.txt", "options.csv")]
    {
        folder.run(&format!("{arguments} -o new.csv"));
        for column in ["name", "spec", "status", "reason"] {
            // The stored files are from before there were other quantized formats.
            let stored = folder.column(file, column).into_iter();
            let stored = stored.map(|cell| cell.replace("affine or ternary", "quantized"));
            assert_eq!(folder.column("new.csv", column), Vec::from_iter(stored));
        }
        assert!(!folder.run(&format!("diff {file} new.csv")).contains("missing"));
    }
}

#[test]
fn a_stored_sweep_resumes_on_its_own_machine() {
    let folder = stored();
    let [theirs, ours] = [folder.column("checks.csv", "cpu").remove(0), spinpark_bench::cpu_name()];
    let rows = folder.read("checks.csv").replace(&theirs, &ours);
    folder.write("checks.csv", &rows);
    let out = folder.run("sweep checks.yaml -o checks.csv --resume");
    assert!(
        out.starts_with("resuming: 2 of 4 are done") && out.ends_with("skipped: 2 of 4\n"),
        "{out}"
    );
    assert_eq!(folder.read("checks.csv"), rows);
}

#[test]
fn a_spreadsheets_file_gives_the_same_page() {
    let folder = stored();
    folder.run("report sweep.csv -o clean.html");
    let text = folder.read("sweep.csv");
    let (header, last) = (text.lines().next().unwrap(), text.lines().last().unwrap());
    for saved in [
        text.replace(',', "\t"),
        format!("sep=;\n{}", text.replace(',', ";")),
        text.replace(',', ";").replace('.', ",").replace("0,1,0", "0.1.0"),
        format!("Monday's runs,,\r,,\r{}", text.replace('\n', ",,\r")),
        format!("{text}Total,0.125,1{}\n", ",".repeat(16)),
        text.replace("avx2,2,", "avx2,2.0,"),
        text.replace(last, &format!("{header}\n{last}")),
    ] {
        folder.write("saved.csv", &saved);
        folder.run("report saved.csv");
        assert!(folder.read("report.html") == folder.read("clean.html"), "{saved}");
    }
}

#[test]
fn diff_says_what_is_not_alike() {
    let folder = Folder::new();
    let write =
        |name, rows| folder.write(name, format!("name,met (ms),spec,status,cpu,threads\n{rows}"));
    write("a.csv", "x,1,s,RAN,Zen,8\nx,1,t,RAN,Zen,8\nx,1,u,RAN,Zen,8");
    write("b.csv", "x,1,s,RAN,Arm,2");
    let out = folder.run("diff a.csv b.csv");
    for said in [
        "different cpu: Zen before and Arm after, in 1 of 1 pairs",
        "different threads: 8 before and 2 after",
        "missing from b.csv: 2 of 3 rows",
    ] {
        assert!(out.contains(said), "{out}");
    }

    // A faster machine's row hides no regression.
    write("b.csv", "x,0.5,s,RAN,Arm,2\nx,2,s,RAN,Zen,8");
    assert!(exits(&mut folder.command(SPINPARK, "diff a.csv b.csv"), 1).0.contains("2.000"));

    write("b.csv", "x,,s,SKIPPED,Zen,8");
    folder.refuses("diff b.csv b.csv", "no spec was timed or verified");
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
        ("a,b\n1,2", "there is no header"),
        ("name,time,iters,spec", "the header in line 1 has no met (ms) column"),
        ("Runs\nmet (ms);iters;spec\n1;1;s", "the header in line 2 has no name column"),
        ("a,1,1,b\nname,met (ms),iters,spec", "line 1 is a result, but comes before"),
        ("name,met (ms),iters,spec\r\n\r\na,1,5,1,b\r\n", "line 3 has 5 cells"),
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

#[test]
fn diff_allows_for_drift_by_the_number_of_rows() {
    let folder = Folder::new();
    for (rows, time, options, status) in
        [(1, 1.22, "", 1), (15, 1.22, "", 0), (15, 1.33, "", 1), (15, 1.06, " --drift 0", 1)]
    {
        let others: String = (1..rows).map(|row| format!("x,1,s{row}\n")).collect();
        folder.write("a.csv", format!("name,met (ms),spec\nx,1,s\n{others}"));
        folder.write("b.csv", format!("name,met (ms),spec\nx,{time},s\n{others}"));
        exits(&mut folder.command(SPINPARK, &format!("diff a.csv b.csv{options}")), status);
    }
}

#[test]
fn a_name_does_not_change_a_chart() {
    let chart = |name: &str| {
        let folder = Folder::new();
        let rows = itertools::iproduct!([name, "other"], [1, 8, 64]);
        let rows: String = rows.map(|(name, m)| format!("{name},{m},shape={m}x8x8\n")).collect();
        folder.write("a.csv", format!("name,met (ms),spec\n{rows}"));
        folder.run("report a.csv --svg .");
        let chart = folder.read("time-against-rows.svg").replace(name, "NAME");
        chart[..chart.find("</svg>").unwrap()].to_owned()
    };
    assert_eq!(chart("mixtral-8x7b"), chart("mistral"));
}

#[test]
fn no_text_steers_a_terminal_or_spoils_a_chart() {
    let folder = Folder::new();
    let text = "a\x1b[2J\u{202e}\u{ffff}\nregressions: 9";
    folder.write("a.csv", format!("name,met (ms),spec,cpu\n007,1,\"{text}\",\"{text}\""));
    folder.write("b.csv", format!("name,met (ms),spec,cpu\n007,1,\"{text}\",other"));
    folder.run("report a.csv --svg .");
    for shown in
        [folder.run("diff a.csv b.csv"), folder.read("speed.svg"), folder.read("report.html")]
    {
        assert!(shown.contains(r"a\u{1b}[2J\u{202e}\u{ffff}\nregressions: 9"), "{shown}");
        assert!(
            !shown.contains(['\x1b', '\u{202e}', '\u{ffff}'])
                && !shown.contains("\nregressions: 9")
        );
    }
    assert!(folder.read("report.html").contains("<td>007</td>"));
    folder.refuses("report \x1b[2J.csv", r"cannot read \u{1b}[2J.csv");
}
