use crate::{Folder, SPINPARK, exits};

#[test]
fn every_format_verifies_with_experts_and_an_epilogue() {
    let folder = Folder::new();
    for format in [
        "f32",
        "F16",
        "bf16",
        "affine4 --precision int8",
        "affine8 --group 32",
        "affine3 --io-dtype bfloat16",
        "ternary --precision int8",
    ] {
        let options = "--experts 5 --top-k 2 --epilogue bias+gelu+accumulate --threads 3 --cache cold --mode verify+run";
        let out = folder.run(&format!("bench --shape 9x170x530 --dtype {format} {options}"));
        assert!(out.ends_with(": PASSED\n"), "{out}");
    }
    assert!(
        folder
            .run("bench --shape 0x3x0 --isa portable --mode run")
            .ends_with("isa=portable: RAN\n")
    );
}

#[test]
fn a_sweep_verifies_each_of_ggmls_types_and_skips_broken_blocks() {
    let (folder, types) = (Folder::new(), spinpark_gemm::BlockType::ALL);
    let params =
        format!("- shape: [3x40x512, 1x8x40]\n  dtype: {types:?}\n  precision: [f32, int8]");
    folder.write("types.yaml", format!("name: types\nparams:\n{params}\n  mode: verify\n"));
    folder.run("sweep types.yaml -o out.csv");
    let (specs, verdicts) = (folder.column("out.csv", "spec"), folder.column("out.csv", "status"));
    assert_eq!(specs.len(), 4 * types.len());
    assert!(specs.contains(&"shape=3x40x512/dtype=q4_k/precision=int8".into()), "{specs:?}");
    for (spec, verdict) in specs.iter().zip(verdicts) {
        let is_whole = spec.contains("x512") || spec.contains("f8_e4m3");
        assert_eq!(verdict, if is_whole { "PASSED" } else { "SKIPPED" }, "{spec}");
    }
}

#[test]
fn borrowed_weights_are_verified_and_timed() {
    let folder = Folder::new();
    for format in ["f32", "f16", "bf16 --precision bf16", "q4_k --precision int8", "q8_0"] {
        let options = "--experts 3 --top-k 2 --epilogue bias+relu --weights borrowed --mode verify";
        let out = folder.run(&format!("bench --shape 5x70x1536 --dtype {format} {options}"));
        assert!(out.ends_with("/weights=borrowed: PASSED\n"), "{out}");
    }
    folder.run("bench --shape 1x16x64 --weights borrowed --max-iters 3 --max-secs 60 -o out.csv");
    assert_eq!(folder.column("out.csv", "spec"), ["shape=1x16x64/dtype=f32/weights=borrowed"]);
    assert_eq!(folder.column("out.csv", "iters"), ["3"]);
}

#[test]
fn the_csv_begins_as_kbenchs_and_agrees_with_itself() {
    let folder = Folder::new();
    folder.run("bench --shape 4x50x1000 --dtype f16 --mode verify+benchmark --max-iters 18 --max-secs 60 --name==A1 -o out.csv");
    assert!(folder.read("out.csv").starts_with("name,met (ms),iters,spec,"));
    let cell = |column| folder.column("out.csv", column).remove(0);
    assert_eq!(
        ["name", "iters", "spec", "status"].map(cell),
        ["'=A1", "18", "shape=4x50x1000/dtype=f16", "PASSED"]
    );
    assert_eq!(cell("cpu"), spinpark_bench::cpu_name());
    let [best, gflops, gbs] =
        ["best (ms)", "GFLOP/s", "GB/s"].map(|column| cell(column).parse::<f64>().unwrap());
    assert!((best * gflops / 0.4 - 1.0).abs() < 1e-4 && (best * gbs / 0.1084 - 1.0).abs() < 1e-4);
}

#[test]
fn a_failed_start_leaves_the_output_as_it_was() {
    let folder = Folder::new();
    folder.write("out.csv", "kept");
    for (options, cause) in [
        ("--shape 4x4", "three whole numbers"),
        ("--shape 9999999x9999999x9999999", "over the limit of"),
        ("--shape 1x1x1 --precision int8", "needs quantized weights"),
        ("--shape 1x1x96 --dtype Q4_k", "k is 96, expected a multiple of 256 for Q4_K"),
        ("--shape 1x1x64 --dtype affine4 --weights borrowed", "affine4 cannot be borrowed"),
        ("--shape 1x1x1 --epilogue relu+bias", "in that order"),
        ("--shape 1x1x1 --threads 5000", "--threads"),
    ] {
        folder.refuses(&format!("bench {options} -o out.csv"), cause);
        assert_eq!(folder.read("out.csv"), "kept");
    }
    folder.refuses("bench --shape 1x1x1 -o missing/out.csv", "cannot write missing/out.csv");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for arguments in [
        "synth",
        "synth --collect corr -s 3 -r (1,1,1):(9,9,9):(1,1,1)",
        "info",
        "bench --shape 1x1x1 --mode run",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(exits(Folder::new().command(SPINPARK, arguments).stdout(writer), 141).1, "");
    }
}

#[test]
fn info_names_the_machine_and_its_limits() {
    let out = Folder::new().run("info");
    for label in [
        "cpu",
        "caches",
        "threads",
        "kernels",
        "FMA peak",
        "memory bandwidth",
        "core-to-core latency",
    ] {
        assert!(out.lines().any(|line| line.starts_with(&format!("{label}: "))), "{out}");
    }
}

#[test]
fn dispatch_has_a_row_of_rising_percentiles_for_each_combination() {
    let folder = Folder::new();
    folder.run(
        "dispatch --threads 1,2 --tasks 4 --task-us 0,2 --gap-us 0 --max-iters 100 --max-secs 1 -o out.csv",
    );
    let numbers = |column| {
        folder
            .column("out.csv", column)
            .iter()
            .map(|cell| cell.parse().unwrap())
            .collect::<Vec<f64>>()
    };
    assert_eq!(numbers("threads"), [1.0, 1.0, 2.0, 2.0]);
    assert_eq!(numbers("by workers (%)")[..2], [0.0, 0.0]);
    let percentiles = ["p50 (us)", "p90 (us)", "max (us)"].map(numbers);
    assert_eq!(folder.column("out.csv", "p99 (us)"), [""; 4]);
    assert!((0..4).all(|row| percentiles.iter().map(|column| column[row]).is_sorted()));
    folder.refuses("dispatch --tasks 1000000 --task-us 1000", "over the limit");
}

#[test]
fn dispatch_puts_rayon_beside_ours_and_says_when_threads_outnumber_cpus() {
    let (folder, cpus) = (Folder::new(), std::thread::available_parallelism().unwrap().get());
    let threads = cpus + 1;
    let out = folder.run(&format!(
        "dispatch --against rayon --threads {threads} --tasks 4 --task-us 5 --gap-us 0 --max-iters 3 --max-secs 0.02 -o out.csv"
    ));
    assert!(out.contains(&format!("more threads than CPUs ({threads} on {cpus})")), "{out}");
    assert!(out.contains(" spinpark\n") && out.ends_with(" rayon\n"), "{out}");
    let ours = format!("threads={threads}/tasks=4/task-us=5/gap-us=0");
    let specs = [ours.clone(), ours + "/pool=rayon"];
    assert_eq!(folder.column("out.csv", "spec"), specs);
    let ratios = folder.column("out.csv", "time over Spinpark");
    assert!(ratios[0].is_empty() && ratios[1].parse::<f64>().unwrap() > 0.0);

    // Three jobs give no median, and still are no product.
    assert_eq!(folder.column("out.csv", "p50 (us)"), ["", ""]);
    folder.run("report out.csv -o page.html");
    let page = folder.read("page.html");
    assert!(specs.iter().all(|spec| page.contains(&format!("<td>{spec}</td>"))));
    assert!(page.contains("<th>time over Spinpark</th>") && !page.contains("All products"));
    assert!(page.contains(&format!("more threads than CPUs: {threads} on {cpus}")));
    assert!(folder.run("diff out.csv out.csv").contains("geometric mean 1.000, over 2"));
    folder.refuses("dispatch --against tbb", "rayon");
}

#[test]
fn a_models_shapes_sum_to_its_time_per_token() {
    let folder = Folder::new();
    let mut command =
        folder.command(SPINPARK, "model --rows 1,3 --precision int8 --max-secs 0.01 -o out.csv");
    let out =
        exits(command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../checkpoint/tests/data/mlx")), 0)
            .0;
    assert!(
        out.contains(
            "2 x shape=3x5x128/dtype=affine4/precision=int8 (model.layers.0.mlp.up_proj): PASSED"
        ),
        "{out}"
    );
    assert!(
        out.contains("1 x shape=1x3x128/dtype=affine3/group=128/precision=int8/experts=3/top-k=2 "),
        "{out}"
    );
    let uses = out.lines().skip(1).take(7).map(|line| line[..1].parse::<f64>().unwrap());
    let times = folder.column("out.csv", "median (ms)");
    let total: f64 = uses.zip(times).map(|(uses, ms)| uses * ms.parse::<f64>().unwrap()).sum();
    let rate = out.split_once("1 at a time").unwrap().1.split(['(', ' ']).nth(4).unwrap();
    assert!((rate.parse::<f64>().unwrap() * total / 1e3 - 1.0).abs() < 0.01, "{out}");
    folder.refuses("model missing", "missing");
    std::fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../checkpoint/tests/data/expected.safetensors"),
        folder.path("m.safetensors"),
    )
    .unwrap();
    folder.refuses("model . -o m.safetensors", "would be overwritten");
}
