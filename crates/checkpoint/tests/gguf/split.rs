//! A model in several files.

use spinpark_checkpoint::{Checkpoint, Error};
use spinpark_pool::Serial;

use crate::Folder;
use crate::common::{assert_error, row, write_old};
use crate::writer::{Gguf, count};

const FIRST: &str = "m-00001-of-00003.gguf";

fn part(number: u16, of: u16, tensors: i32) -> Gguf {
    Gguf::default()
        .key("split.no", (2, number.to_le_bytes().into()))
        .key("split.count", (2, of.to_le_bytes().into()))
        .key("split.tensors.count", (5, tensors.to_le_bytes().into()))
}

/// The first part has only metadata, and the second a weight.
fn open(folder: &Folder, third: Option<Gguf>) -> Result<Checkpoint, Error> {
    let second = part(1, 3, 2).counting("a.weight", &[2, 2]);
    for (number, file) in (2..).zip([second].into_iter().chain(third)) {
        write_old(&folder.0.path().join(format!("m-0000{number}-of-00003.gguf")), &file.bytes());
    }
    folder.open(FIRST, &part(0, 3, 2).key("answer", count(42)).bytes())
}

#[test]
fn a_set_is_one_model() {
    let folder = Folder::new();
    let checkpoint = open(&folder, Some(part(2, 3, 2).counting("a.bias", &[2]))).unwrap();
    assert_eq!(checkpoint.metadata("answer").unwrap().as_integer(), Some(42));
    assert_eq!(row(&checkpoint.weights(&Serial, "a").unwrap(), 1), [3.0, 4.0]);
    assert_eq!(checkpoint.bias("a").unwrap().unwrap(), [1.0, 2.0]);
    let merged = part(0, 0, 1).counting("a.weight", &[2, 2]);
    assert_eq!(folder.model(&merged).layers().count(), 1);
}

#[test]
fn parts_that_disagree_are_named() {
    for (third, cause) in [
        (None, "m-00003-of-00003.gguf: "),
        (Some(part(1, 3, 2).counting("a.bias", &[2])), "do not make it part 3"),
        (Some(part(2, 4, 2).counting("a.bias", &[2])), "do not make it part 3"),
        (Some(part(2, 3, 9).counting("a.bias", &[2])), "do not make it part 3"),
        (Some(part(2, 3, 2).counting("a.weight", &[2])), "hold 1 tensors, expected 2"),
        (Some(part(2, 3, 2)), "hold 1 tensors, expected 2"),
    ] {
        assert_error(open(&Folder::new(), third), cause);
    }
    let folder = Folder::new();
    assert_error(folder.open("m-00002-of-00003.gguf", &part(1, 3, 2).bytes()), "open the first");
    assert_error(folder.open("m.gguf", &part(0, 3, 2).bytes()), "end in -00001-of-00003.gguf");
}
