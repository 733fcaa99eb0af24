use crate::{Folder, SPINPARK, exits, windows_forms};

fn problems(text: &str) -> Vec<&str> {
    text.lines().skip_while(|line| line.starts_with("####")).collect()
}

fn summary(passed: usize, skipped: usize) -> String {
    let rest = "mistrusted:0 unimplemented:0 invalid_arguments:0 failed:0 listed:0";
    format!("tests:{} passed:{passed} skipped:{skipped} {rest}\n", passed + skipped)
}

#[test]
fn a_sample_follows_its_seed_and_its_mode() {
    let folder = Folder::new();
    let [first, again, other] =
        ["synth --seed 1", "matmul --seed 1", "synth --seed 2"].map(|command| folder.run(command));
    assert_eq!((problems(&first).len(), problems(&first)), (1000, problems(&again)));
    assert_ne!(problems(&first), problems(&other));

    let product = folder.run("synth -m product -s 3 -l ab:ba:ab,any:any:any -t f32:u8:*(bf16:true) --skip-impl ref -r (1,1,8):(9,9,8):(1,1,8)");
    let start = "--reset --skip-impl=ref --stag=ab --wtag=ba --dtag=ab --dt=f32:u8:f32 --attr-fpmath=bf16:true ";
    assert_eq!((problems(&product).len(), product.matches(start).count()), (6, 3));
}

#[test]
fn native_samples_pass_and_the_others_are_skipped() {
    let folder = Folder::new();
    let out =
        folder.run("synth -t native -s 300 -r (1,1,1,1):(4,200,200,600):(1,1,1,1) --collect corr");
    assert!(out.starts_with("0:PASSED (") && out.ends_with(&summary(300, 0)), "{out}");
    let out = folder.run(
        "synth -m product -s 1 -l ab:ab:ab -r (1,1,1):(30,30,30):(1,1,1) --collect corr -b all.txt",
    );
    assert!(out.ends_with(&summary(48, 53)), "{out}");
    assert!(folder.run("collect -b all.txt").ends_with(&summary(48, 53)));
}

#[test]
fn several_batch_axes_are_sampled_and_pass() {
    let folder = Folder::new();
    for (batch_axes, layouts) in [(2, "all"), (4, "all"), (10, "abx:aby:any")] {
        let [ones, twos] = ["1,", "2,"].map(|size| size.repeat(batch_axes));
        let region = format!("({ones}1,1,1):({twos}9,9,9):({ones}1,1,1)");
        let out = folder
            .run(&format!("synth -t native -s 20 -l {layouts} -r {region} -b b --collect corr"));
        assert!(out.ends_with(&summary(20, 0)), "{out}");
        let text = folder.read("b");
        let problem =
            text.lines().rfind(|line| !line.is_empty() && !line.starts_with('#')).unwrap();
        let shape = problem.split_whitespace().last().unwrap();
        assert_eq!(shape.split(['x', ':']).count(), 2 * (batch_axes + 2), "{shape}");
    }
    folder
        .refuses("synth -r (1,1,1,1,1,1,1,1):(9,9,9,9,9,9,9,9):(1,1,1,1,1,1,1,1)", "up to 6 axes");
}

#[test]
fn masks_scales_and_post_ops_pass_on_large_problems_too() {
    let folder = Folder::new();
    let text = "--bia-dt=bf16 --bia_mask=0,2,4,5,7 --dtag=abc,cab --attr-post-ops=,gelu_tanh+sum 3x40x300:1x300x70 1x9x300:3x300x170\n\
        --reset --dt=bf16:s4:bf16,f16:u8:f32 --wtag=any,ab,ba --attr-scales=wei:per_ocic:f16:32x1,wei:common:0.3 \
        --attr-zero-points=,wei:per_oc:u4 --attr-post-ops=swish:1 33x256:256x129";
    folder.write("b", text);
    assert!(folder.run("collect -b b").ends_with(&summary(64, 0)));
}

#[test]
fn groups_open_tags_and_numeric_masks_pass() {
    let folder = Folder::new();
    let text = "--grouped=0:4:5+0+20+8,0:4:0+33+0+0:33 --wtag=any,abc,acb --bia-dt=undef,f32 --stag=ab,ba 33x64:4x64x20\n\
        --reset --dt=f16:u4:f16 --attr-scales=wei:7:f16:32x1,wei:5,wei:0:2 --grouped=0:2:1+2 3x64:2x64x5\n\
        --reset --stag=xab,bax,xba --wtag=aby 2x3x4:2x4x5 --reset --stag=nc --wtag=io 3x4:4x5";
    folder.write("b", text);
    assert!(folder.run("collect -b b").ends_with(&summary(31, 0)));
}

#[test]
fn the_command_lines_filter_holds_and_nothing_measured_is_an_error() {
    let folder = Folder::new();
    folder.write("b", "1x1:1x1 --reset 2x1:1x1 --skip-impl=ref 3x1:1x1 --global-impl=spin 4x1:1x1");
    assert!(folder.run("collect -b b").ends_with(&summary(4, 0)));
    for filter in ["--skip-impl spinpark", "--impl brg"] {
        let (out, error) =
            exits(&mut folder.command(SPINPARK, &format!("collect -b b {filter}")), 2);
        assert!(out.ends_with(&summary(0, 4)) && error.contains("nothing was measured"), "{out}");
    }
    folder.write("b", "--match=none 1x1:1x1");
    folder.refuses("collect -b b", "--match keeps none");
}

#[test]
fn options_that_ask_for_nothing_more_run() {
    let folder = Folder::new();
    let text = "--impl=nothing --skip-impl=ref --attr-scratchpad=user,library --engine=cpu:0 --ctx-init=auto \
        --ctx-exe=auto:auto:auto --cpu-isa-hints=no_hints --attr-dropout=0 --attr-rounding-mode=dst:environment 2x3:3x4";
    folder.write("b", text);
    for options in
        ["--engine cpu:0", "--impl nothing --skip-impl ref", "--skip-impl spin --impl spin"]
    {
        assert!(folder.run(&format!("collect -b b {options}")).ends_with(&summary(2, 0)));
    }
}

#[test]
fn start_skips_by_the_number_among_all_ranks() {
    let folder = Folder::new();
    folder.write("b", "--start=3 --reset --dt=f32,f16 1x1:1x1 2x1:1x1 3x1:1x1");
    let out = folder.run("collect -b b");
    assert!(out.contains("\n2:SKIPPED (it comes before --start=3)"), "{out}");
    assert!(out.contains("\n3:PASSED") && out.ends_with(&summary(3, 3)), "{out}");
    let mut command = folder.command(SPINPARK, "collect -b b");
    let out = exits(command.envs([("PMI_RANK", "1"), ("PMI_SIZE", "2")]), 0).0;
    assert!(out.ends_with(&summary(2, 1)), "{out}");
}

#[test]
fn a_files_mode_counts_unless_the_command_line_has_one() {
    let folder = Folder::new();
    folder.write("b", "1x1:1x1 --mode=P --reset 1x1:1x1");
    let out = folder.run("collect -b b --max-secs 0.001");
    assert!(out.starts_with("0:PASSED") && out.contains("\nsample,"), "{out}");
    assert!(folder.run("collect -b b --collect corr").contains("\n1:PASSED"));
}

#[test]
fn perf_rows_have_five_cells() {
    let folder = Folder::new();
    folder.write("b", "--skip-impl=ref,x64 64x640:640x640n\"a,b\" --dt=f64 1x1:1x1");
    let out = folder.run("collect -b b --collect perf -n mine --max-secs 0.01 -o out.csv");
    let row = csv::ReaderBuilder::new().from_reader(out.as_bytes()).headers().unwrap().clone();
    assert_eq!(
        [&row[0], &row[1], &row[2]],
        ["sample", "mine", "--matmul --skip-impl=ref,x64 64x640:640x640n\"a,b\""]
    );
    let intensity = row[3].parse::<f64>().unwrap() / row[4].parse::<f64>().unwrap();
    assert!((intensity - 2.0 * 64.0 * 640.0 / (4.0 * 768.0)).abs() < 0.01);
    assert_eq!(folder.column("out.csv", "status"), ["RAN", "SKIPPED"]);
}

#[test]
fn includes_share_state_and_windows_files_read_the_same() {
    let folder = Folder::new();
    folder.write("sub/shapes", "2x3:3x4 --dt=bf16\n");
    for text in windows_forms("--dt=f16,\\\n  f64 # two\n--batch=shapes\n1x1:1x1") {
        folder.write("sub/top", text);
        let out = folder.run("collect -b sub/top");
        let repros: Vec<_> =
            out.lines().filter_map(|line| Some(line.split_once("__REPRO: --matmul ")?.1)).collect();
        assert_eq!(repros, ["--dt=f16 2x3:3x4", "--dt=f64 2x3:3x4", "--dt=bf16 1x1:1x1"]);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let folder = Folder::new();
    folder.write("a", "\n--batch=b");
    folder.write("b", "--batch=./a");
    folder.refuses("collect -b a", "a:2: --batch=b: b:1: --batch=./a: ./a includes itself");
    (0..30).for_each(|level| {
        folder.write(&format!("f{level}"), format!("--batch=f{0} --batch=f{0}", level + 1))
    });
    folder.write("f30", "");
    folder.refuses("collect -b f0", "more includes than the limit");
    folder.write(
        "c",
        ["dt", "stag", "wtag", "dtag"].map(|name| format!("--{name}={} ", ",".repeat(99))).concat()
            + "1x1:1x1",
    );
    folder.refuses("collect -b c", "100000000 problems, over the limit");

    folder.refuses("collect -b f30", "no shape");
    folder.write("d", "--batch=f30 1x1:1x1");
    folder.refuses("collect -b d -o f30", "both an input and the output");

    folder.write("kept", "kept");
    for (options, cause) in [
        ("-r (1,1,1):(2,2,2):(1,1,1)", "only 8 shapes"),
        ("-r (9,1,1):(15,2,2):(8,1,1)", "no m from 9 to 15"),
        ("-m product", "over the limit"),
        ("-l ab:ab:ab", "3 axes"),
        ("-n a,b", "no comma"),
        ("--collect corr --engine gpu", "only on cpu"),
        ("no-benchdnn", "cannot run"),
        ("-o kept", "both an input and the output"),
    ] {
        folder.refuses(&format!("synth -b kept {options}"), cause);
        assert_eq!(folder.read("kept"), "kept");
    }
}

/// A folder with a script called `fake`.
#[cfg(unix)]
fn with_fake_benchdnn(script: &str) -> Folder {
    let folder = Folder::new();
    // A child process writes the script: a descriptor open here could leak into another test's fork.
    let write = r#"printf '%s\n' '#!/bin/sh' "$0" >fake; chmod +x fake"#;
    exits(folder.command("sh", "-c").args([write, script]), 0);
    folder
}

#[cfg(unix)]
#[test]
fn an_outside_benchdnn_gets_its_arguments_untouched_and_gives_its_status() {
    let folder = with_fake_benchdnn(r#"printf '%s\n' "$@"; exit 3"#);
    let run = |arguments| exits(&mut folder.command(SPINPARK, arguments), 3).0.replace('\n', " ");
    assert_eq!(
        run("synth fake -s 2 -b $b;c --impl brg"),
        "--engine=cpu --matmul --mode-modifier=P --impl=brg --batch=$b;c "
    );
    assert!(run("collect fake -b $b;c --skip-impl ref").contains(" --global-skip-impl=ref "));
    assert_eq!(
        run("collect ./fake -b $b;c --collect perf --engine gpu -n $(x)"),
        "--engine=gpu --matmul --mode=F --cold-cache=all --perf-template=sample,$(x),%prb%,%0Gflops%,%0Gbw% \
         --memory-kind=usm_device --attr-scratchpad=user --batch=$b;c "
    );
    assert_eq!(
        run("collect fake -b $b;c --collect perf"),
        "--engine=cpu --matmul --mode=F --cold-cache=all --perf-template=sample,,%prb%,%0Gflops%,%0Gbw% \
         --attr-scratchpad=user --batch=$b;c "
    );
    assert!(run("collect fake -b $b;c --collect perf --engine gpu:1").contains("--memory-kind"));
    folder.refuses("collect fake -b $b;c --collect perf -n 50%", "the % in --name");
}

#[cfg(unix)]
const PRINT_THE_BATCH: &str = r#"for last; do :; done; cat "${last#--batch=}""#;

#[cfg(unix)]
#[test]
fn each_ranks_benchdnn_gets_a_global_option_when_it_changes() {
    let folder = with_fake_benchdnn(PRINT_THE_BATCH);
    let text = "--cpu-isa-hints=prefer_ymm --max-ms-per-prb=20 --mode=F --start=1 --dt=f16 1x1:1x1 2x1:1x1 3x1:1x1 \
        --cpu-isa-hints=prefer_ymm --engine= --check-ref-impl=true 4x1:1x1 --reset --check-ref-impl= --mode= 5x1:1x1 6x1:1x1";
    folder.write("b", text);
    let [even, odd] = ["0", "1"].map(|rank| {
        let mut command = folder.command(SPINPARK, "collect fake -b b");
        exits(command.envs([("PMI_RANK", rank), ("PMI_SIZE", "2")]), 0).0
    });
    let first = "--cpu-isa-hints=prefer_ymm --max-ms-per-prb=20 --mode=F --reset --dt=f16";
    let (set, reset) = ("--engine= --check-ref-impl=true", "--check-ref-impl= --mode=");
    assert_eq!(even, format!("{first} 3x1:1x1\n{set} {reset} --reset 5x1:1x1\n"));
    assert_eq!(
        odd,
        format!("{first} 2x1:1x1\n{set} --reset --dt=f16 4x1:1x1\n{reset} --reset 6x1:1x1\n")
    );
}

#[cfg(unix)]
#[test]
fn no_file_replaces_the_filter_that_an_outside_benchdnn_is_given() {
    let folder = with_fake_benchdnn(PRINT_THE_BATCH);
    for (text, given) in [
        ("--global-impl=a 1x1:1x1", "--reset --skip-impl=ref 1x1:1x1\n"),
        ("--global-skip-impl= 1x1:1x1", "--reset --skip-impl=ref 1x1:1x1\n"),
        ("--impl=a 1x1:1x1", "--impl=a 1x1:1x1"),
        ("--newer=option 1x1:1x1", "--newer=option 1x1:1x1"),
    ] {
        folder.write("b", text);
        assert_eq!(folder.run("collect fake -b b --skip-impl ref"), given);
    }
}
