//! Files that MLX wrote, and damaged ones.

mod common;

use std::fs;
use std::path::Path;

use common::write;
use spinpark_checkpoint::{Checkpoint, Error};
use spinpark_gemm::Gemm;
use spinpark_pool::Serial;
use tempfile::TempDir;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const INDEX: &str = "model.safetensors.index.json";
const SECOND: &str = "model-00002-of-00002.safetensors";

fn copy_of_mlx() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(format!("{DATA}/mlx")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
}

fn edit(folder: &TempDir, file: &str, change: impl Fn(String) -> String) {
    let path = folder.path().join(file);
    fs::write(&path, change(fs::read_to_string(&path).unwrap())).unwrap();
}

fn assert_matches_mlx(path: &Path) {
    let [checkpoint, expected] = [path, Path::new(&format!("{DATA}/expected.safetensors"))]
        .map(|path| Checkpoint::open(path).unwrap());
    let floats = |name: &str| expected.tensor(name).unwrap().to_f32().unwrap();
    let assert_close = |actual: &[f32], name: String| {
        let close = actual.len() == floats(&name).len()
            && actual.iter().zip(floats(&name)).all(|(a, b)| (a - b).abs() < 3e-5);
        assert!(close, "{name}: {actual:?}");
    };
    assert_eq!(checkpoint.layers().count(), 8);
    for name in checkpoint.layers() {
        let (weights, bias) =
            (checkpoint.weights(&Serial, name).unwrap(), checkpoint.bias(name).unwrap().unwrap());
        let (ids, mut y, mut row) =
            (Vec::from_iter(0..weights.experts() as u32), vec![0.0; bias.len()], [0.0; 128]);
        Gemm::new(&floats("x"), 1, &weights)
            .bias(&bias)
            .gather(&ids, ids.len())
            .run(&Serial, &mut y)
            .unwrap();
        weights.read_row(y.len() - 1, &mut row).unwrap();
        assert_close(&y, format!("{name}.y"));
        assert_close(&row, format!("{name}.last_row"));
    }
}

#[test]
fn what_mlx_wrote_gives_mlxs_results_with_or_without_an_index() {
    let folder = copy_of_mlx();
    assert_matches_mlx(folder.path());
    for file in [INDEX, "config.json"] {
        edit(&folder, file, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    assert_matches_mlx(folder.path());
    edit(&folder, "config.json", |text| {
        text.replace("\"quantization\":", "\"limit\": [-Infinity, NaN], \"other\":")
    });
    fs::remove_file(folder.path().join(INDEX)).unwrap();
    assert_matches_mlx(folder.path());
}

#[test]
fn data_loads_at_every_alignment() {
    let (source, folder) = (Checkpoint::open(format!("{DATA}/mlx")).unwrap(), copy_of_mlx());
    let tensors: Vec<_> = source
        .tensors()
        .map(|name| (name, source.tensor(name).unwrap(), source.tensor(name).unwrap().dtype()))
        .collect();
    let tensors: Vec<_> = tensors
        .iter()
        .map(|(name, tensor, dtype)| (*name, &**dtype, tensor.shape(), tensor.bytes()))
        .collect();
    for misalignment in 0..4 {
        write(&folder.path().join("one.safetensors"), misalignment, &tensors);
        assert_matches_mlx(&folder.path().join("one.safetensors"));
    }
}

#[test]
fn bitnet_scales_divide_unless_the_class_is_auto() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = [0b10_01_00_10, 0b01_01_01_01, 0b00_10_10_01, 0b01_01_01_00];
    write(
        &folder.path().join("model.safetensors"),
        0,
        &[
            ("a.weight", "U8", &[2, 2], &bytes),
            ("a.weight_scale", "F32", &[1], &4f32.to_le_bytes()),
        ],
    );
    for (class, scale) in [("bitlinear", 0.25), ("autobitlinear", 4.0)] {
        let config = format!(
            r#"{{"quantization_config": {{"quant_method": "bitnet", "linear_class": "{class}"}}}}"#
        );
        fs::write(folder.path().join("config.json"), config).unwrap();
        let (weights, mut y) =
            (Checkpoint::open(&folder).unwrap().weights(&Serial, "a").unwrap(), [0.0; 8]);
        Gemm::new(&[1.0, 10.0], 1, &weights).run(&Serial, &mut y).unwrap();
        assert_eq!(y, [1.0, -10.0, -1.0, 1.0, 0.0, 1.0, 1.0, -1.0].map(|sum| scale * sum));
    }
}

fn load_all(path: &Path) -> Result<(), Error> {
    let checkpoint = Checkpoint::open(path)?;
    checkpoint
        .layers()
        .try_for_each(|name| checkpoint.weights(&Serial, name).and(checkpoint.bias(name)).map(drop))
}

#[track_caller]
fn assert_refused(folder: &TempDir, file: &str, cause: &str) {
    let error = load_all(folder.path()).unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains(file) && text.contains(cause) && text.contains(error.tensor().unwrap()),
        "{text}"
    );
}

#[test]
fn a_damaged_folder_names_the_file_and_the_tensor() {
    for (file, from, to, named, cause) in [
        (INDEX, SECOND, "gone.safetensors", "gone.safetensors", "this shard is missing"),
        (INDEX, SECOND, "../x.safetensors", INDEX, "outside the folder"),
        (INDEX, SECOND, "/x.safetensors", INDEX, "outside the folder"),
        (INDEX, "model.norm", "model.other", "of-00002", "this shard lacks it"),
        ("config.json", "affine", "mxfp4", "of-00002", "mode is \"mxfp4\""),
        (
            "config.json",
            "\"group_size\": 32",
            "\"group_size\": 64",
            "of-00002",
            "shape is [5, 4], expected [5, 2]",
        ),
        (
            "config.json",
            "\"quantization_config\": {",
            "\"quantization_config\": {\"quantization_mode\": \"online\",",
            "of-00002",
            "from_floats",
        ),
        ("config.json", "\"bits\": 3", "\"bits\": 7", "of-00002", "7 bits"),
    ] {
        let folder = copy_of_mlx();
        edit(&folder, file, |text| text.replace(from, to));
        assert_refused(&folder, named, cause);
    }
    let folder = copy_of_mlx();
    let bytes = fs::read(folder.path().join(SECOND)).unwrap();
    fs::write(folder.path().join(SECOND), &bytes[..bytes.len() - 5]).unwrap();
    assert_refused(&folder, SECOND, "truncated, by 5 bytes");
    [SECOND, INDEX].iter().for_each(|file| fs::remove_file(folder.path().join(file)).unwrap());
    assert!(load_all(folder.path()).unwrap_err().to_string().contains("only 1 of the 2 shards"));
}

#[test]
fn tensors_that_disagree_are_named() {
    let (folder, zeros) = (tempfile::tempdir().unwrap(), [0; 32]);
    let (codes, scales) = (
        ("a.weight", "U32", &[1, 8][..], &zeros[..]),
        ("a.scales", "F32", &[1, 1][..], &zeros[..4]),
    );
    let cases: [(&[_], _); 8] = [
        (&[codes], "no .scales"),
        (&[("a.qweight", "I32", &[1, 8], &zeros)], "quantization is not supported"),
        (&[codes, scales], "\"a.biases\": it is missing"),
        (&[codes, scales, ("a.biases", "F16", &[1, 1], &zeros[..2])], "F16, expected F32"),
        (&[codes, scales, ("a.biases", "F32", &[1, 1], &[255; 4])], "biases[0] is NaN"),
        (
            &[("a.weight", "F32", &[2, 4], &zeros), ("a.bias", "F32", &[8], &zeros)],
            "[8], expected [2]",
        ),
        (
            &[("a.weight", "U8", &[1, 1], &[255]), ("a.weight_scale", "F32", &[1], &[63; 4])],
            "codes of 0, 1 or 2",
        ),
        (&[("a.weight", "F32", &[1 << 40, 0], &[])], "without a 0"),
    ];
    for (tensors, cause) in cases {
        write(&folder.path().join("model.safetensors"), 0, tensors);
        assert_refused(&folder, &folder.path().to_string_lossy(), cause);
    }
}

#[test]
fn no_cut_or_changed_header_byte_panics() {
    let folder = copy_of_mlx();
    let path = folder.path().join(SECOND);
    let bytes = fs::read(&path).unwrap();
    let mut refused = 0;
    for at in (0..1500).step_by(3) {
        fs::write(&path, &bytes[..at]).unwrap();
        assert_eq!(load_all(folder.path()).unwrap_err().file(), path);
        fs::write(&path, [&bytes[..at], b"9", &bytes[at + 1..]].concat()).unwrap();
        refused += usize::from(load_all(folder.path()).is_err());
    }
    assert!(refused > 400);
}
