//! Damaged and hostile files.

use std::fs::File;

use spinpark_checkpoint::{Checkpoint, Value};
use spinpark_pool::Serial;

use crate::Folder;
use crate::common::{assert_error, row};
use crate::writer::{Gguf, array, count, text};

fn sample() -> Gguf {
    Gguf::default()
        .key("general.architecture", text("m"))
        .key("general.alignment", count(8))
        .key("m.expert_used_count", array(4, &[2, 2].map(count)))
        .key("prism.hadamard.weight_names", array(8, &["b.weight", ""].map(text)))
        .key("nested", array(9, &[array(8, &[text("a")]), array(9, &[array(4, &[count(1)])])]))
        .key("split.count", count(1))
        .counting("token_embd.weight", &[2, 3])
        .tensor("b.weight", 2, &[32, 1], &[0; 18])
        .tensor("c.weight", 99, &[2, 2], &[0; 5])
        .tensor("cls.weight", 42, &[64], &[0; 18])
        .tensor("d.weight", 1, &[2, 1, 2], &[0; 8])
        .counting("d.scale", &[2])
        .counting("d.bias", &[1, 2])
}

fn patched(at: usize, new: &[u8]) -> Vec<u8> {
    let mut bytes = sample().bytes();
    bytes[at..][..new.len()].copy_from_slice(new);
    bytes
}

#[test]
fn each_fault_is_named() {
    let key = |value| Gguf::default().key("k", value).bytes();
    let huge =
        |kind: u32| key((9, [&kind.to_le_bytes()[..], &(1u64 << 61).to_le_bytes()].concat()));
    for (bytes, cause) in [
        (b"version https://git-lfs".into(), "it is no GGUF file"),
        (patched(4, &[1]), "version is 1"),
        (patched(4, &[0, 0, 0, 3]), "big-endian"),
        (patched(8, &[0xFF; 8]), "tensors, over the limit"),
        (patched(16, &[0xFF; 8]), "keys, over the limit"),
        (patched(24, &[0xFF; 8]), "expected 1 to 512"),
        (Gguf::default().key("", count(1)).bytes(), "has 0 bytes"),
        (sample().key("split.count", count(1)).bytes(), "\"split.count\": it is repeated"),
        (key((13, vec![])), "its type is 13"),
        (key(array(9, &[array(13, &[])])), "its type is 13"),
        (huge(9), "\"k\": it is truncated or damaged"),
        (key((8, vec![0xFF; 8])), "\"k\": it is truncated or damaged"),
        (huge(8), "\"k\": it is truncated or damaged"),
        (huge(10), "\"k\": it is truncated or damaged"),
        (Gguf::default().key("general.alignment", count(0)).bytes(), "power of two"),
        (Gguf::default().key("general.alignment", count(24)).bytes(), "power of two"),
        (Gguf::default().key("split.count", text("2")).bytes(), "split.count is no count"),
        (Gguf::default().tensor("t", 0, &[1 << 20], &[0; 4]).bytes(), "the file is truncated"),
        (
            Gguf::default().tensor("t", 0, &[1], &[0; 40]).counting("u", &[1]).bytes(),
            "its offset is 64, expected 32",
        ),
    ] {
        assert_error(Folder::new().open("model.gguf", &bytes), cause);
    }
}

#[test]
fn an_odd_tensor_fails_alone_wherever_it_lies() {
    let odd = |id, sizes: &[u64], len| {
        Gguf::default().counting("a.weight", &[2, 2]).tensor("odd.weight", id, sizes, &vec![0; len])
    };
    let anywhere = [
        (odd(0, &[1 << 31; 3], 4), "is too large"),
        (odd(12, &[32, 8], 144), "Q4_K's blocks of 256"),
        (odd(0, &[1, 1], 4).counting("odd.weight", &[1, 1]), "it is listed twice"),
        // A fork's Q2_0, with a scale for every 128 weights where ggml has one for 64.
        (odd(42, &[128, 64], 34 * 64), "means another type by id 42"),
    ];
    let before_another = [
        (odd(0, &[1 << 20, 1], 4), "it has 32 bytes, expected 4194304"),
        (odd(8, &[32, 1], 100), "it has 128 bytes, expected 34"),
        (odd(41, &[128, 2], 100), "means another type by id 41"),
    ];
    let followed = anywhere.iter().chain(&before_another);
    let followed =
        followed.map(|(file, cause)| (file.clone().counting("z.weight", &[2, 2]), *cause));
    for (file, cause) in followed.chain(anywhere.clone()) {
        let folder = Folder::new();
        let checkpoint = folder.model(&file);
        assert_error(checkpoint.layer("odd"), cause);
        assert_error(checkpoint.tensor("odd.weight").unwrap().bytes(), cause);
        for name in checkpoint.layers().filter(|&name| name != "odd") {
            assert_eq!(row(&checkpoint.weights(&Serial, name).unwrap(), 1), [3.0, 4.0]);
        }
    }
}

#[test]
fn one_tensor_shows_what_an_id_means_for_all() {
    let pair = |first: usize, last: usize| {
        let file = Gguf::default().tensor("a.weight", 42, &[128, 64], &vec![0; first]);
        Folder::new()
            .open("m.gguf", &file.tensor("b.weight", 42, &[128, 1], &vec![0; last]).bytes())
    };
    assert_error(pair(34 * 64, 34).unwrap().layer("b"), "means another type");
    assert_error(pair(40 * 64, 40).unwrap().layer("b"), "means another type");
    assert_error(pair(36 * 64, 34), "the file is truncated, by 2 bytes");
}

#[test]
fn a_name_that_is_not_utf8_does_no_harm() {
    let checkpoint = Folder::new().open("model.gguf", &patched(32, &[0xFF])).unwrap();
    assert!(checkpoint.metadata("\u{fffd}eneral.architecture").is_some());
}

#[test]
fn a_large_file_cannot_have_a_header_to_match() {
    let folder = Folder::new();
    let bytes = Gguf::default().key("k", (8, (1u64 << 27).to_le_bytes().into())).bytes();
    let path = folder.open("model.gguf", &bytes).unwrap_err().file().to_owned();
    File::options().write(true).open(&path).unwrap().set_len(1 << 28).unwrap();
    assert_error(Checkpoint::open(path), "its header is over the limit");
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_even_once_open() {
    let (folder, bytes) = (Folder::new(), sample().bytes());
    for len in 0..bytes.len() {
        assert_error(folder.open("model.gguf", &bytes[..len]), "truncated");
    }
    let checkpoint = folder.model(&sample());
    std::fs::write(folder.0.path().join("model.gguf"), &bytes[..100]).unwrap();
    assert_error(checkpoint.weights(&Serial, "output"), "has changed since it was opened");
}

fn elements(value: Value<'_>) -> usize {
    value.as_array().map_or(1, |array| array.map(elements).sum())
}

/// Asks for everything, and checks that nothing is larger than the file.
fn read_all(checkpoint: &Checkpoint, file_len: usize) {
    checkpoint.architecture();
    let values = checkpoint.metadata_keys().map(|key| checkpoint.metadata(key).unwrap());
    assert!(values.map(elements).sum::<usize>() < file_len);
    let tensors = checkpoint.tensors().map(|name| checkpoint.tensor(name).unwrap());
    let read = tensors.map(|tensor| {
        assert!(tensor.to_f32().map_or(0, |floats| floats.len()) < file_len);
        // Damage is found in the header, and never by reading past the end.
        assert!(tensor.bytes().err().is_none_or(|error| !error.to_string().contains("fill whole")));
        tensor.byte_len()
    });
    assert!(read.sum::<usize>() < file_len);
    for name in checkpoint.layers().chain(["output"]) {
        if let Ok(layer) = checkpoint.whole_layer(&Serial, name) {
            assert!(layer.weights.experts() * layer.weights.n() * layer.weights.k() < file_len);
        }
    }
}

/// `SPINPARK_MUTATIONS` asks for a longer run.
#[test]
fn no_mutation_panics_or_reads_beyond_the_file() {
    const EDGES: [u64; 8] = [0, 1, 9, 1 << 31, 1 << 32, 1 << 62, 1 << 63, u64::MAX];
    let rounds = std::env::var("SPINPARK_MUTATIONS").map_or(4000, |rounds| rounds.parse().unwrap());
    let (folder, sample) = (Folder::new(), sample().bytes());
    let (mut rng, mut opened) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..rounds {
        let mut bytes = sample.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len() - 8);
            match rng.u8(..6) {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 | 2 => bytes[at] = rng.u8(..45),
                3 => bytes[at..][..8].copy_from_slice(&rng.choice(EDGES).unwrap().to_le_bytes()),
                4 => bytes.copy_within(at..at + 8, rng.usize(..sample.len() / 2)),
                _ => drop(bytes.splice(at..at + rng.usize(..8), vec![0; rng.usize(..8)])),
            }
        }
        if let Ok(checkpoint) = folder.open("model.gguf", &bytes) {
            read_all(&checkpoint, bytes.len());
            opened += 1;
        }
    }
    assert!((rounds / 20..rounds / 2).contains(&opened), "{opened}");
}
