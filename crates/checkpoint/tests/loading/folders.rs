//! Which of a folder's files count, and which copy of a tensor.

use std::fs;

use serde_json::{Value, json};
use spinpark_checkpoint::{Checkpoint, Error};
use tempfile::TempDir;

use crate::assert_error;
use crate::common::write;

/// Each file is a stem and its tensors' names. Every tensor holds its file's place in the list.
fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (place, (stem, names)) in (0..).zip(files) {
        let (path, byte) = (folder.path().join(format!("{stem}.safetensors")), [place]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write(
            &path,
            0,
            &Vec::from_iter(names.split(' ').map(|name| (name, "U8", &[1][..], &byte[..]))),
        );
    }
    folder
}

fn put(folder: &TempDir, name: &str, json: Value) {
    fs::write(folder.path().join(name), json.to_string()).unwrap();
}

/// Each tensor with the place of the file that it came from, or `?` if it cannot be read.
fn sources(checkpoint: Result<Checkpoint, Error>) -> String {
    let checkpoint = checkpoint.unwrap();
    let source = |name| match checkpoint.tensor(name).unwrap().bytes() {
        Ok(bytes) => format!("{name}{}", bytes[0]),
        Err(_) => format!("{name}?"),
    };
    Vec::from_iter(checkpoint.tensors().map(source)).join(" ")
}

#[test]
fn the_index_decides_between_copies() {
    for index in [
        "model.safetensors.index.json",
        "diffusion_pytorch_model.safetensors.index.json",
        "model.safetensors.index.fp16.json",
    ] {
        let folder = folder(&[("first", "a b c d"), ("second", "a b c")]);
        let [first, second] = ["first.safetensors", "second.safetensors"];
        put(&folder, index, json!({"weight_map": {"a": second, "b": first, "d": second}}));
        for path in [folder.path(), &folder.path().join(index)] {
            assert_eq!(sources(Checkpoint::open(path)), "a1 b0 c? d0");
        }
        let checkpoint = Checkpoint::open(&folder).unwrap();
        assert_error(checkpoint.tensor("c").unwrap().bytes(), "listed twice");
    }
}

#[test]
fn a_variant_gives_way_to_the_default_file() {
    let cases: [(&[(&str, &str)], &str); 8] = [
        (&[("x.fp16", "a scale"), ("x", "a"), ("y", "b")], "a1 b2"),
        (&[("x.fp16", "a")], "a0"),
        (&[("x.fp16-00001-of-00002", "a"), ("x", "a b")], "a1 b1"),
        (&[("x-00001-of-00002.fp16", "a"), ("x-1-of-2", "a"), ("x-2-of-2", "b")], "a1 b2"),
        (&[("x", "a"), ("x.1", "b")], "a0 b1"),
        (&[("x.fp16", "a"), ("x.bf16", "a")], "a?"),
        (&[("model.fp16", "a"), ("model", "a")], "a1"),
        (&[("all_in_one", "a b"), ("diffusion_pytorch_model", "a")], "a1"),
    ];
    for (files, expected) in cases {
        assert_eq!(sources(Checkpoint::open(folder(files).path())), expected, "{files:?}");
    }
}

#[test]
fn the_config_can_name_the_weights() {
    let folder = folder(&[("model", "a"), ("other", "a"), ("sub/part", "a b")]);
    put(
        &folder,
        "sub/x.safetensors.index.json",
        json!({"weight_map": {"a": "sub/part.safetensors"}}),
    );
    let open = |name: Value| {
        put(&folder, "config.json", json!({"transformers_weights": name}));
        Checkpoint::open(&folder)
    };
    assert_eq!(sources(open(Value::Null)), "a0");
    let given = r#"{"transformers_weights": "other.safetensors"}"#;
    assert_eq!(sources(open(Value::Null).unwrap().with_config(given)), "a1");
    assert_eq!(sources(open("sub/x.safetensors.index.json".into())), "a2 b2");
    assert_eq!(sources(open("other.safetensors".into())), "a1");
    assert_eq!(sources(Checkpoint::open(folder.path().join("model.safetensors"))), "a0");
    assert_error(open("gone.safetensors".into()), "gone.safetensors: transformers_weights");
    for name in [json!("../other.safetensors"), json!("model.bin"), json!(7)] {
        assert_error(open(name), "expected a safetensors file or index inside the folder");
    }
}
