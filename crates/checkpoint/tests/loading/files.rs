//! Files that MLX wrote, and damaged ones.

use std::fs;
use std::path::Path;

use spinpark_checkpoint::{Checkpoint, Error};
use spinpark_gemm::Gemm;
use spinpark_pool::Serial;
use tempfile::TempDir;

use crate::assert_error;
use crate::common::{write, write_old};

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
        .map(|name| (name, source.tensor(name).unwrap()))
        .map(|(name, tensor)| (name, tensor.dtype(), tensor.shape(), tensor.bytes().unwrap()))
        .collect();
    let tensors: Vec<_> = tensors
        .iter()
        .map(|(name, dtype, shape, bytes)| (*name, &**dtype, *shape, &**bytes))
        .collect();
    for misalignment in 0..4 {
        write(&folder.path().join("one.safetensors"), misalignment, &tensors);
        assert_matches_mlx(&folder.path().join("one.safetensors"));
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
        (INDEX, SECOND, "../x.safetensors", INDEX, "outside the folder"),
        (INDEX, SECOND, "/x.safetensors", INDEX, "outside the folder"),
        ("config.json", "affine", "mxfp4", "of-00002", "mode is \"mxfp4\""),
        (
            "config.json",
            "\"group_size\": 32",
            "\"group_size\": 64",
            "of-00002",
            "shape is [5, 4], expected [5, 2]",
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
fn no_cut_or_changed_header_byte_panics() {
    let folder = copy_of_mlx();
    let path = folder.path().join(SECOND);
    let bytes = fs::read(&path).unwrap();
    let mut refused = 0;
    for at in (0..1500).step_by(3) {
        write_old(&path, &bytes[..at]);
        assert_eq!(load_all(folder.path()).unwrap_err().file(), path);
        write_old(&path, &[&bytes[..at], b"9", &bytes[at + 1..]].concat());
        refused += usize::from(load_all(folder.path()).is_err());
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn a_stale_index_gives_way_to_the_models_files() {
    for (from, to) in [("-of-00002", "-of-00007"), ("model.norm", "model.other")] {
        let folder = copy_of_mlx();
        edit(&folder, INDEX, |text| text.replace(from, to));
        fs::write(folder.path().join("adapter.safetensors"), "no part of the model").unwrap();
        assert_matches_mlx(folder.path());
    }
    let folder = copy_of_mlx();
    fs::remove_file(folder.path().join(SECOND)).unwrap();
    let missing = format!("{SECOND}: this shard of {INDEX} is missing");
    assert_error(Checkpoint::open(&folder), &missing);

    write(&folder.path().join("model.safetensors"), 0, &[("a", "U8", &[1], &[7])]);
    let tensors = |index: &str| {
        fs::write(folder.path().join(INDEX), index).unwrap();
        Checkpoint::open(&folder).unwrap().tensors().collect::<Vec<_>>().join(" ")
    };
    write(&folder.path().join("more.safetensors"), 0, &[("b", "U8", &[1], &[7])]);
    assert_eq!(tensors(r#"{"weight_map": {"a": "gone.safetensors"}}"#), "a");
    assert_eq!(tensors(r#"{"weight_map": {"b": "more.safetensors"}}"#), "a");
    assert_eq!(
        tensors(r#"{"weight_map": {"a": "model.safetensors", "b": "more.safetensors"}}"#),
        "a b"
    );
    assert_eq!(tensors("{"), "a");
}

#[test]
fn a_bias_in_a_shard_that_was_not_opened_is_not_dropped() {
    let checkpoint = Checkpoint::open(format!("{DATA}/mlx/{SECOND}")).unwrap();
    assert_error(checkpoint.bias("model.layers.0.mlp.gate"), "the index lists it");
}

#[test]
fn a_file_that_changes_while_open_is_an_error() {
    let changes: [fn(&Path, &[u8]); 4] = [
        |path, bytes| fs::write(path, &bytes[..100]).unwrap(),
        |path, bytes| fs::write(path, [bytes, b" "].concat()).unwrap(),
        |path, bytes| fs::write(path, vec![0; bytes.len()]).unwrap(),
        |path, bytes| {
            let time = path.metadata().unwrap().modified().unwrap();
            fs::write(path, vec![0; bytes.len()]).unwrap();
            fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
        },
    ];
    // Only Unix can tell that the time was put back.
    for change in &changes[..if cfg!(unix) { 4 } else { 3 }] {
        let folder = copy_of_mlx();
        let path = folder.path().join(SECOND);
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes).unwrap();
        let checkpoint = Checkpoint::open(&folder).unwrap();
        change(&path, &bytes);
        let (layer, cause) = ("model.layers.0.mlp.gate", "has changed since it was opened");
        let tensor = checkpoint.tensor(&format!("{layer}.weight")).unwrap();
        assert_error(checkpoint.weights(&Serial, layer), cause);
        assert_error(tensor.to_f32(), cause);
        assert_error(tensor.bytes(), cause);
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_replaced_or_deleted_keeps_its_bytes() {
    let folder = copy_of_mlx();
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let read = || checkpoint.tensor("model.layers.0.mlp.gate.weight").unwrap().bytes().unwrap();
    let before = read();
    fs::rename(folder.path().join(INDEX), folder.path().join(SECOND)).unwrap();
    assert_eq!(read(), before);
    drop(folder);
    assert_eq!(read(), before);
}

#[cfg(unix)]
#[test]
fn a_new_name_link_or_mode_is_no_change() {
    use std::os::unix::fs::PermissionsExt;
    let changes: [fn(&Path) -> std::io::Result<()>; 3] = [
        |path| fs::rename(path, path.with_extension("old")),
        |path| fs::hard_link(path, path.with_extension("link")),
        |path| fs::set_permissions(path, fs::Permissions::from_mode(0o400)),
    ];
    for change in changes {
        let folder = copy_of_mlx();
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let read = || checkpoint.tensor("model.layers.0.mlp.gate.weight").unwrap().bytes().unwrap();
        let before = read();
        change(&folder.path().join(SECOND)).unwrap();
        assert_eq!(read(), before);
    }
}

#[test]
fn mlx_ignores_the_file_that_the_original_config_named() {
    let folder = copy_of_mlx();
    edit(&folder, "config.json", |text| {
        text.replacen('{', r#"{"transformers_weights": "original.safetensors","#, 1)
    });
    assert_matches_mlx(folder.path());
}

#[test]
fn a_config_is_read_as_python_wrote_it_or_refused() {
    let open = |config: &str| Checkpoint::open(format!("{DATA}/mlx")).unwrap().with_config(config);
    let config = r#"{"a": [NaN, -Infinity, 1000000000000000019884624838656], "architectures": ["InfinityModel"]}"#;
    assert_eq!(open(config).unwrap().architecture().class.unwrap(), "InfinityModel");
    assert_error(open("[]"), "no JSON object");
    assert_error(open("{\n\"a\": }"), "line 2");
    assert_error(open(&"[".repeat(1 << 20)), "limit of 100 levels");
}
