//! Alone in its binary, so that nothing else takes memory meanwhile.
#![cfg(target_os = "linux")]

mod common;

use std::fs;

use spinpark_checkpoint::Checkpoint;
use spinpark_pool::Serial;

/// A size in `/proc/self/status`, in bytes.
fn status(key: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

#[test]
fn loading_needs_the_packed_weights_and_one_layer() {
    let (folder, layer) = (tempfile::tempdir().unwrap(), vec![0; 4 << 20]);
    let names = Vec::from_iter((0..8).map(|index| format!("{index}.weight")));
    let tensors =
        Vec::from_iter(names.iter().map(|name| (&**name, "F32", &[1024, 1024][..], &*layer)));
    common::write(&folder.path().join("model.safetensors"), 1, &tensors);

    // This resets the peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status("VmRSS:");
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let packed =
        Vec::from_iter(checkpoint.layers().map(|name| checkpoint.weights(&Serial, name).unwrap()));
    let packed: usize = packed.iter().map(|weights| weights.packed_bytes()).sum();
    let peak = status("VmHWM:") - before;
    assert!(packed >= 8 * layer.len() && peak <= packed * 115 / 100 + layer.len(), "{peak}");
}
