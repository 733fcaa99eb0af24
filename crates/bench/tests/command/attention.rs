use crate::Folder;

#[test]
fn every_option_verifies() {
    let folder = Folder::new();
    for options in [
        "--keys 1000 --heads 8 --kv-heads 2 --head-size 64 --dtype f16 --threads 3",
        "--queries 140 --keys 140 --heads 2 --head-size 24 --causal --dtype BF16",
        "--queries 9 --keys 300 --heads 3 --kv-heads 1 --head-size 7 --causal --window 130 --io-dtype f16",
        "--queries 50 --keys 60 --heads 2 --head-size 16 --window 5 --io-dtype bfloat16 --isa portable",
        "--queries 20 --keys 1 --heads 1 --head-size 1 --cache cold",
    ] {
        let out = folder.run(&format!("bench attention {options} --mode verify+run"));
        assert!(out.ends_with(": PASSED\n"), "{out}");
    }
}

#[test]
fn rates_count_only_the_keys_that_are_seen() {
    let folder = Folder::new();
    let options = "--queries 4 --keys 100 --heads 6 --kv-heads 2 --head-size 10 --dtype f16 --causal --window 7";
    folder.run(&format!(
        "bench attention {options} --mode verify+benchmark --max-iters 9 --max-secs 60 -o out.csv"
    ));
    let cell = |column| folder.column("out.csv", column).remove(0);
    let spec = "queries=4/keys=100/heads=6/kv-heads=2/head-size=10/dtype=f16/causal=true/window=7";
    assert_eq!(["name", "iters", "spec", "status"].map(cell), ["attention", "9", spec, "PASSED"]);
    let [best, gflops, gbs] =
        ["best (ms)", "GFLOP/s", "GB/s"].map(|column| cell(column).parse::<f64>().unwrap());
    // Each query sees 7 keys, and together they see 10.
    let (operations, bytes) = (4 * (4 * 7) * 6 * 10, 2 * 10 * (4 * 6 * 4 + 10 * 2 * 2));
    assert_eq!([gflops, gbs].map(|rate| (rate * best * 1e6).round() as i32), [operations, bytes]);
}

#[test]
fn its_results_go_with_those_of_products() {
    let folder = Folder::new();
    folder.run("bench attention --keys 9 --heads 2 --head-size 8 --max-iters 1 -n decode -o a.csv");
    folder.run("bench --shape 1x8x8 --max-iters 1 -o b.csv");
    let [ours, products] = ["a.csv", "b.csv"].map(|name| folder.read(name));
    assert_eq!(ours.lines().next(), products.lines().next());
    assert_eq!(folder.column("a.csv", "name"), ["decode"]);
    assert!(
        folder.run("diff a.csv a.csv").contains("queries=1/keys=9/heads=2/head-size=8/dtype=f32")
    );
    folder.run("report a.csv b.csv -o report.html");
    assert!(folder.read("report.html").contains("keys=9"));
}

#[test]
fn options_that_do_not_apply_or_fit_are_refused() {
    let (folder, small) = (Folder::new(), "attention --keys 4 --heads 4 --head-size 4");
    folder.write("out.csv", "kept");
    for (options, cause) in [
        (&*format!("{small} --shape 1x1x1"), "'--shape'"),
        (&format!("{small} --precision int8"), "'--precision'"),
        (&format!("{small} --dtype q8_0"), "f32, f16, bf16"),
        (&format!("{small} --window 0"), "--window"),
        (&format!("{small} --kv-heads 3"), "--kv-heads is 3"),
        (&format!("{small} --queries 5 --causal"), "--queries is 5"),
        (&format!("--threads 1 {small}"), "'attention'"),
        ("--shape 1x1x1 --causal", "'--causal'"),
        ("--dtype f16", "--shape"),
        ("attention --keys 4 --heads 4", "--head-size"),
        ("attention --keys 4000000000 --heads 4000000000 --head-size 4000000000", "over the limit"),
    ] {
        folder.refuses(&format!("bench {options} -o out.csv"), cause);
        assert_eq!(folder.read("out.csv"), "kept");
    }
    folder.write("sweep.yaml", "name: a\nparams:\n- shape: 1x1x1\n  keys: 4\n");
    folder.refuses("sweep sweep.yaml", "\"keys\" is no option");
}
