//! Alone in its binary, because it changes the process's limit and working directory.
#![cfg(unix)]

mod common;

use std::fs::{self, File};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spinpark_checkpoint::Checkpoint;
use spinpark_pool::Serial;

use common::{assert_error, row};

const SHARDS: u16 = 414;

#[test]
fn there_can_be_more_shards_than_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let path = |shard| folder.path().join(format!("model-{shard:05}-of-{SHARDS:05}.safetensors"));
    let write = |path: &_, shard, value: f32| {
        common::write(
            path,
            0,
            &[(&format!("{shard}.weight"), "F32", &[1, 1], &value.to_le_bytes())],
        );
    };
    (1..=SHARDS).for_each(|shard| write(&path(shard), shard, shard.into()));
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) })
        .unwrap();

    std::env::set_current_dir(&folder).unwrap();
    let checkpoints = [(); 3].map(|()| Checkpoint::open(".").unwrap());
    std::env::set_current_dir("/").unwrap();
    let _programs_own = Vec::from_iter((0..100).map(|_| File::open(path(1)).unwrap()));
    for checkpoint in &checkpoints {
        for shard in 1..=SHARDS {
            let weights = checkpoint.weights(&Serial, &shard.to_string()).unwrap();
            assert_eq!(row(&weights, 0), [f32::from(shard)]);
        }
    }

    // A shard that is not held open cannot be mistaken for one of the same length and time.
    let (other, last) = (folder.path().join("other"), SHARDS.to_string());
    write(&other, SHARDS, 0.0);
    fs::rename(other, path(SHARDS)).unwrap();
    assert_error(checkpoints[0].weights(&Serial, &last), "has changed since it was opened");
    fs::remove_file(path(SHARDS)).unwrap();
    assert_error(checkpoints[0].weights(&Serial, &last), "cannot be opened again");
}
