//! What is at an output's path survives.

use crate::{Folder, SPINPARK, exits};

const BENCH: &str = "bench --shape 1x2x3 --mode run -o";
const RESULTS: &str = "name,met (ms),iters,spec\nold,1,1,old\n";

#[test]
fn earlier_results_are_kept_beside_the_new() {
    let folder = Folder::new();
    folder.write("s.yaml", "name: x\nparams: [{shape: 1x2x3, mode: run}]");
    folder.write("b", "1x1:1x1");
    folder.write("out.csv", RESULTS);
    folder.write("a.csv", RESULTS);
    let commands =
        [BENCH, "sweep s.yaml -o", "collect -b b -o", "report a.csv -o", "synth -s 1 -b"];
    for (number, arguments) in (1..).zip(commands) {
        let (before, copy) = (folder.read("out.csv"), format!("out.csv.{number}.bak"));
        let note = exits(folder.command(SPINPARK, arguments).arg("out.csv"), 0).1;
        assert_eq!(note, format!("spinpark: what out.csv held is kept in {copy}\n"));
        assert_eq!(folder.read(&copy), before);
        assert_ne!(folder.read("out.csv"), before);
    }
}

#[test]
fn a_page_or_a_sample_replaces_its_like_without_a_copy() {
    let folder = Folder::new();
    folder.write("a.csv", RESULTS);
    for arguments in ["report a.csv --svg .", "synth -s 1 -b batch"].repeat(2) {
        folder.run(arguments);
    }
    assert_eq!(std::fs::read_dir(folder.path(".")).unwrap().count(), 4);
}

#[test]
fn a_read_only_output_is_refused() {
    let folder = Folder::new();
    folder.write("a.csv", RESULTS);
    folder.write("speed.svg", "kept");
    let mut permissions = folder.path("speed.svg").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(folder.path("speed.svg"), permissions).unwrap();
    for arguments in ["report a.csv -o", "synth -s 1 -b", BENCH] {
        folder.refuses(&format!("{arguments} speed.svg"), "speed.svg: it is read-only");
    }
    folder.refuses("report a.csv --svg .", "speed.svg: it is read-only");
    assert_eq!(folder.read("speed.svg"), "kept");
    assert!(!folder.path("report.html").exists());
}

#[test]
fn a_hard_link_to_an_input_is_no_output() {
    let folder = Folder::new();
    folder.write("b", "1x1:1x1");
    std::fs::hard_link(folder.path("b"), folder.path("link")).unwrap();
    folder.refuses("collect -b b -o link", "both an input and the output");
}

#[cfg(unix)]
#[test]
fn a_log_that_the_shell_has_opened_is_added_to() {
    let folder = Folder::new();
    folder.write("a.csv", RESULTS);
    for (arguments, start) in
        [(BENCH, "name,met"), ("report a.csv -o", "<!DOCTYPE"), ("synth -s 1 -b", "####")]
    {
        for output in ["/dev/stdout >>log", "/dev/stderr 2>>log", "/dev/fd/3 3>>log", "log >>log"] {
            folder.write("log", "earlier\n");
            let script = format!("\"$0\" {arguments} {output}");
            exits(folder.command("sh", "-c").args([&script, SPINPARK]), 0);
            assert!(folder.read("log").starts_with(&format!("earlier\n{start}")), "{script}");
        }
    }

    // Without `>>`, rows and other lines share one position. A rank's number is no part of the name.
    let mut command = folder.command(SPINPARK, &format!("{BENCH} /dev/stdout"));
    command.envs([("PMI_RANK", "1"), ("PMI_SIZE", "2")]);
    exits(command.stdout(std::fs::File::create(folder.path("log")).unwrap()), 0);
    let log = folder.read("log");
    assert_eq!(log.lines().map(|line| &line[..4]).collect::<Vec<_>>(), ["name", "gemm", "rank"]);
}

#[test]
fn a_drawing_or_an_edited_output_is_kept() {
    for (arguments, file) in [
        ("report a.csv --svg figures", "figures/speed.svg"),
        ("report a.csv", "report.html"),
        ("synth -s 1 -b batch", "batch"),
    ] {
        let folder = Folder::new();
        folder.write("a.csv", RESULTS);
        folder.run(arguments);
        let ours = folder.read(file);
        let (first, rest) = ours.split_once('\n').unwrap();
        let users =
            ["<svg>mine</svg>".into(), format!("{first}\nmine\n{rest}"), ours.clone() + "mine"];
        for (number, users) in (1..).zip(users) {
            folder.write(file, &users);
            folder.run(arguments);
            assert_eq!(folder.read(&format!("{file}.{number}.bak")), users);
            assert_eq!(folder.read(file), ours);
        }
    }
}

/// A limit on a file's size plays the disk: there is room for the old file, but not for the new.
#[cfg(unix)]
#[test]
fn a_full_disk_leaves_every_file_as_it_was() {
    let folder = Folder::new();
    let name = "n".repeat(2000);
    folder.write("s.yaml", format!("name: {name}\nparams: [{{shape: 1x2x3, mode: run}}]"));
    folder.write("a.csv", RESULTS);
    folder.run("bench --shape 1x1x1 --mode run -o wide.csv");
    let (resume, wide) = ("sweep s.yaml --resume -o", folder.read("wide.csv"));
    for (arguments, saved) in [
        (resume, format!("{RESULTS}{}", "a,1,1,b\n".repeat(55))),
        (resume, format!("{wide}cut,1")),
        (resume, wide),
        ("sweep s.yaml -o", RESULTS.into()),
        ("report a.csv -o", RESULTS.into()),
        ("synth -b", RESULTS.into()),
    ] {
        folder.write("out.csv", &saved);
        let script = format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {arguments} out.csv");
        let error = exits(folder.command("sh", "-c").args([&script, SPINPARK]), 2).1;
        assert!(error.contains("cannot write out.csv"), "{error}");
        assert_eq!(folder.read("out.csv"), saved);
        assert_eq!(std::fs::read_dir(folder.path(".")).unwrap().count(), 4, "{arguments}");
    }
}
