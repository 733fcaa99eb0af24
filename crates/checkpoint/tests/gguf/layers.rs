//! Weights, biases and plain tensors.

use spinpark_checkpoint::{Format, Scale};
use spinpark_gemm::BlockType;
use spinpark_gemm::half::{bf16, f16};
use spinpark_pool::{Pool, Serial};

use crate::Folder;
use crate::common::{assert_error, row};
use crate::writer::{Gguf, array, count, text};

#[test]
fn each_float_type_gives_its_rows_at_any_alignment() {
    let values = Vec::from_iter((0..15u8).map(f32::from));
    let halves = Vec::from_iter(values.iter().flat_map(|&v| f16::from_f32(v).to_le_bytes()));
    let brains = Vec::from_iter(values.iter().flat_map(|&v| bf16::from_f32(v).to_le_bytes()));
    let types = [
        (0, Format::F32, bytemuck::cast_slice(&values)),
        (1, Format::F16, &halves[..]),
        (30, Format::Bf16, &brains[..]),
    ];
    for (id, format, bytes) in types {
        for alignment in [1, 32, 128] {
            let file = Gguf::default()
                .key("general.alignment", count(alignment))
                .tensor("odd", 24, &[3], &[7; 3])
                .tensor("blk.0.ffn_up.weight", id, &[5, 3], bytes)
                .counting("blk.0.ffn_up.bias", &[3])
                .counting("blk.0.ffn_norm.weight", &[2])
                .counting("blk.0.ffn_norm.bias", &[2]);
            let folder = Folder::new();
            let (checkpoint, name) = (folder.model(&file), "blk.0.ffn_up");
            assert_eq!(Vec::from_iter(checkpoint.layers()), [name]);
            let layer = checkpoint.layer(name).unwrap();
            assert_eq!((layer.format, layer.experts, layer.n, layer.k), (format, 1, 3, 5));
            let weights = checkpoint.weights(&Pool::new(2), name).unwrap();
            assert_eq!([0, 1, 2].map(|at| row(&weights, at)).concat(), values);
            assert_eq!(checkpoint.bias(name).unwrap().unwrap(), [1.0, 2.0, 3.0]);
            assert_eq!(checkpoint.bias("blk.0.ffn_norm").unwrap().unwrap(), [1.0, 2.0]);
            let tensor = checkpoint.tensor("blk.0.ffn_up.weight").unwrap();
            assert_eq!((tensor.shape(), tensor.to_f32().unwrap()), (&[3, 5][..], values.clone()));
        }
    }
}

#[test]
fn experts_are_a_stack_with_a_bias_for_each() {
    let (folder, name) = (Folder::new(), "blk.0.ffn_up_exps");
    let file = Gguf::default().counting(&format!("{name}.weight"), &[2, 3, 4]);
    let checkpoint = folder.model(&file.counting(&format!("{name}.bias"), &[3, 4]));
    let weights = checkpoint.weights(&Serial, name).unwrap();
    assert_eq!((weights.experts(), weights.n(), weights.k()), (4, 3, 2));
    assert_eq!(row(&weights, 4), [9.0, 10.0]);
    assert_eq!(checkpoint.bias(name).unwrap().unwrap(), Vec::from_iter((1..=12u8).map(f32::from)));
}

#[test]
fn each_block_type_is_a_format_for_experts_too() {
    for &kind in BlockType::ALL {
        let (k, zeros) = (2 * kind.block_len(), vec![0; 24 * kind.block_bytes()]);
        let file = Gguf::default().tensor("a.weight", kind.id(), &[k as u64, 3, 4], &zeros);
        let folder = Folder::new();
        let checkpoint = folder.model(&file);
        assert_eq!(checkpoint.tensor("a.weight").unwrap().dtype(), kind.name());
        assert_eq!(checkpoint.layer("a").unwrap().format, Format::Blocks(kind));
        let weights = checkpoint.weights(&Serial, "a").unwrap();
        assert_eq!((weights.experts(), weights.n(), weights.k()), (4, 3, k));
    }
}

#[test]
fn the_embedding_serves_for_a_missing_head() {
    let tied = Gguf::default().counting("token_embd.weight", &[2, 3]).counting("output.bias", &[3]);
    let untied = tied.clone().counting("output.weight", &[1, 3]);
    for (file, ties_head, last_row) in [(tied, true, &[5.0, 6.0][..]), (untied, false, &[3.0])] {
        let folder = Folder::new();
        let checkpoint = folder.model(&file);
        assert_eq!(checkpoint.architecture().ties_head, Some(ties_head));
        assert_eq!(row(&checkpoint.weights(&Serial, "output").unwrap(), 2), last_row);
        assert_eq!(checkpoint.bias("output").unwrap().unwrap(), [1.0, 2.0, 3.0]);
        assert_eq!(checkpoint.bias("token_embd").unwrap(), None);
    }
}

#[test]
fn a_type_that_we_lack_fails_alone_and_is_named() {
    let file = Gguf::default()
        .tensor("bytes.weight", 24, &[66, 2], &[7; 132])
        .tensor("new.weight", 99, &[8, 2], &[0; 50])
        .counting("plain.weight", &[2, 2])
        .tensor("last.weight", 36, &[8, 2], &[0; 9]);
    let folder = Folder::new();
    let checkpoint = folder.model(&file);
    assert_eq!(checkpoint.layers().count(), 4);
    assert_eq!(row(&checkpoint.weights(&Serial, "plain").unwrap(), 1), [3.0, 4.0]);
    let tensor = |layer| checkpoint.tensor(&format!("{layer}.weight")).unwrap();
    for (layer, name) in [("bytes", "I8"), ("new", "ggml type 99"), ("last", "ggml type 36")] {
        assert_error(checkpoint.weights(&Serial, layer), name);
        assert_error(tensor(layer).to_f32(), name);
    }
    assert_eq!(tensor("bytes").bytes().unwrap(), [7; 132]);
    assert_error(tensor("new").bytes(), "ggml type 99");
}

#[test]
fn a_layer_with_a_separate_scale_comes_only_whole() {
    for (name, sizes, scale) in [
        ("blk.0.attn_q", &[2, 4][..], Scale::ByExpert(vec![1.0])),
        ("blk.0.ffn_down_exps", &[2, 4, 2], Scale::ByExpert(vec![1.0, 2.0])),
        ("blk.0.ffn_gate_inp", &[2, 4], Scale::ByInput(vec![1.0, 2.0])),
    ] {
        let (Scale::ByExpert(factors) | Scale::ByInput(factors)) = &scale;
        let file = Gguf::default()
            .counting(&format!("{name}.weight"), sizes)
            .counting(&format!("{name}.scale"), &[factors.len() as u64])
            .counting(&format!("{name}.input_scale"), &[1]);
        let folder = Folder::new();
        let checkpoint = folder.model(&file);
        assert_error(checkpoint.weights(&Serial, name), "use whole_layer");
        assert_eq!(checkpoint.whole_layer(&Serial, name).unwrap().scale, Some(scale));
    }
}

#[test]
fn a_layer_that_is_not_what_it_seems_is_refused() {
    let name = "cls";
    let plain =
        Gguf::default().counting("cls.weight", &[2, 2]).counting("cls.output.weight", &[2, 2]);
    let (weight, with) = (array(8, &[text("cls.weight")]), || plain.clone());
    for (file, cause) in [
        (with().counting("cls.scale", &[2]), "[2], expected [1]"),
        (with().counting("cls.bias", &[3]), "[3], expected [2]"),
        (with().counting("cls.zeros", &[2]), "it changes its layer"),
        (with().counting("cls.weight.lora_a", &[2]), "it changes its layer"),
        (with().key("prism.hadamard.weight_names", weight.clone()), "Hadamard"),
        (with().key("prism.hadamard.inverse_weight_names", weight), "Hadamard"),
        (with().key("comfy.gguf.orig_shape.cls.weight", array(4, &[count(4)])), "another shape"),
    ] {
        let folder = Folder::new();
        let checkpoint = folder.model(&file);
        assert_error(checkpoint.whole_layer(&Serial, name), cause);
        assert_eq!(checkpoint.layer("cls.output").unwrap().n, 2);
    }
    assert_eq!(Folder::new().model(&plain).layer(name).unwrap().n, 2);
}

#[test]
fn a_file_is_known_by_its_start_and_takes_no_config() {
    let folder = Folder::new();
    std::fs::write(folder.0.path().join("config.json"), "another model's").unwrap();
    let bytes = Gguf::default().counting("a.weight", &[2, 2]).bytes();
    let checkpoint = folder.open("sha256-0123", &bytes).unwrap();
    assert_eq!((checkpoint.config(), checkpoint.layers().count()), (None, 1));
    assert_error(checkpoint.with_config("{}"), "has its own settings");
}

#[test]
fn a_caches_scales_leave_the_product_alone() {
    for (name, scale) in [("blk.0.attn_k", "k_scale"), ("blk.0.attn_v", "v_scale")] {
        let file = Gguf::default().counting(&format!("{name}.weight"), &[2, 2]);
        let file = file.tensor(&format!("{name}.{scale}"), 0, &[1], &0.5f32.to_le_bytes());
        let folder = Folder::new();
        assert_eq!(row(&folder.model(&file).weights(&Serial, name).unwrap(), 1), [3.0, 4.0]);
    }
}

#[test]
fn a_matrix_of_one_row_needs_no_axis_for_it() {
    let names = ["blk.0.ffn_gate_inp_shexp", "cls.output", "score", "token_types", "cls.norm"];
    let add = |file: Gguf, name: &&str| file.counting(&format!("{name}.weight"), &[3]);
    let file = names.iter().fold(Gguf::default(), add).counting("score.bias", &[1]);
    let folder = Folder::new();
    let checkpoint = folder.model(&file.counting("score.scale", &[]));
    assert_eq!(Vec::from_iter(checkpoint.layers()), names[..3]);
    for name in &names[..4] {
        let weights = checkpoint.whole_layer(&Serial, name).unwrap().weights;
        assert_eq!((weights.n(), row(&weights, 0)), (1, vec![1.0, 2.0, 3.0]));
    }
    assert_eq!(checkpoint.bias("score").unwrap().unwrap(), [1.0]);
    assert_error(checkpoint.layer("cls.norm"), "expected [n, k]");
}

#[test]
fn a_tensor_of_five_axes_is_no_layer_but_is_read() {
    let file = Gguf::default().counting("patch.weight", &[2, 1, 1, 1, 2]);
    let folder = Folder::new();
    let checkpoint = folder.model(&file.counting("a.weight", &[2, 2]));
    assert_eq!(Vec::from_iter(checkpoint.layers()), ["a"]);
    assert_eq!(row(&checkpoint.weights(&Serial, "a").unwrap(), 1), [3.0, 4.0]);
    assert_eq!(checkpoint.tensor("patch.weight").unwrap().to_f32().unwrap(), [1.0, 2.0, 3.0, 4.0]);
}
