//! Which tensors are dense layers, and in which order of axes.

use serde_json::{Value, json};
use spinpark_checkpoint::{Checkpoint, Order};
use spinpark_pool::{Pool, Serial};

use crate::{Model, assert_error, common, row};

const AS_STORED: [f32; 2] = [1.0, 2.0];
const TURNED: [f32; 2] = [1.0, 3.0];
const DOWN: &str = "layers.0.mlp.experts.down_proj";

fn family(name: &str) -> Value {
    json!({"model_type": name})
}

fn square(name: &str) -> Model {
    Model::default()
        .counting(&format!("{name}.weight"), &[2, 2])
        .counting(&format!("{name}.bias"), &[2])
}

#[test]
fn the_family_gives_a_square_layers_order() {
    let pair = json!({"encoder": family("gpt_neo"), "decoder": family("gpt2")});
    for (config, name, expected) in [
        (family("gpt2"), "h.0.attn.c_proj", TURNED),
        (family("GPT2"), "transformer.h.0.crossattention.q_attn", TURNED),
        (family("openai-gpt"), "h.0.mlp.c_fc", TURNED),
        (family("gpt2"), "wte", AS_STORED),
        (family("gpt2"), "lm_head", AS_STORED),
        (family("gpt_bigcode"), "h.0.attn.c_proj", AS_STORED),
        (pair.clone(), "decoder.h.0.attn.c_proj", TURNED),
        (pair, "encoder.h.0.mlp.c_proj", AS_STORED),
        (family("ernie4_5_vl_moe"), "layers.1.mlp.gate", TURNED),
    ] {
        assert_eq!(square(name).first_row(&config, name).unwrap(), expected, "{name}");
    }
}

#[test]
fn without_a_family_a_conv1d_name_needs_a_telling_bias_or_the_caller() {
    for (outputs, expected) in [(2, &[1.0, 2.0, 3.0][..]), (3, &[1.0, 4.0])] {
        let model =
            Model::default().counting("c_fc.weight", &[2, 3]).counting("c_fc.bias", &[outputs]);
        assert_eq!(model.first_row(&Value::Null, "c_fc").unwrap(), expected);
    }
    let unbiased = Model::default().counting("c_proj.weight", &[2, 2]);
    assert_eq!(unbiased.first_row(&family("new"), "c_proj").unwrap(), AS_STORED);
    for config in [Value::Null, family("new")] {
        let opened = square("c_proj").counting("up.weight", &[2, 2]).open(&config);
        assert_error(opened.checkpoint.layer("c_proj"), "may be [n, k] or [k, n]");
        let checkpoint = opened.checkpoint.with_order(Order::InputsFirst);
        let rows = ["c_proj", "up"].map(|name| row(&checkpoint.weights(&Serial, name).unwrap(), 0));
        assert_eq!(rows, [TURNED, AS_STORED]);
    }
}

#[test]
fn a_gpt2_that_mlx_converted_is_not_turned_again() {
    let name = "model.h.0.attn.c_proj";
    assert_error(square(name).first_row(&family("gpt2"), name), "may be [n, k] or [k, n]");
    let weight = json!({"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]});
    let header =
        json!({"__metadata__": {"format": "mlx"}, format!("{name}.weight"): weight}).to_string();
    let (length, file) =
        ((header.len() as u64).to_le_bytes(), tempfile::NamedTempFile::new().unwrap());
    let data = bytemuck::cast_slice(&[1f32, 2.0, 3.0, 4.0]);
    common::write_old(file.path(), &[&length, header.as_bytes(), data].concat());
    let checkpoint =
        Checkpoint::open(&file).unwrap().with_config(&family("gpt2").to_string()).unwrap();
    assert_eq!(row(&checkpoint.weights(&Serial, name).unwrap(), 0), AS_STORED);
}

#[test]
fn fused_experts_are_listed_and_packed_in_their_familys_order() {
    let model =
        Model::default().counting(DOWN, &[3, 2, 2]).counting(&format!("{DOWN}_bias"), &[3, 2]);
    for (config, last_row) in [
        (family("qwen3_moe"), [11.0, 12.0]),
        (family("gpt_oss"), [10.0, 12.0]),
        (json!({"model_type": "llava", "text_config": family("llama4_text")}), [10.0, 12.0]),
    ] {
        let opened = model.open(&config);
        assert_eq!(Vec::from_iter(opened.checkpoint.layers()), [DOWN]);
        assert_eq!(row(&opened.checkpoint.weights(&Serial, DOWN).unwrap(), 5), last_row);
        assert_eq!(opened.checkpoint.bias(DOWN).unwrap().unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    }
    for config in [Value::Null, family("new"), family("qwen3_vl_moe")] {
        assert_error(model.first_row(&config, DOWN), "may be [n, k] or [k, n]");
    }
    for (gate_up, expected) in [([3, 4, 2], AS_STORED), ([3, 2, 4], TURNED)] {
        let model = model.clone().counting(&DOWN.replace("down", "gate_up"), &gate_up);
        assert_eq!(model.first_row(&family("qwen3_vl_moe"), DOWN).unwrap(), expected);
    }
    let scaled = model.counting(&format!("{DOWN}_scale_inv"), &[3, 1, 1]);
    assert_error(scaled.first_row(&family("qwen3_moe"), DOWN), "it changes its layer");
}

#[test]
fn another_methods_layers_are_refused_and_its_plain_ones_load() {
    let method = json!({"quantization_config": {"quant_method": "bitsandbytes"}});
    for part in ["weight.absmax", "SCB", "weight_scale_inv", "scale_weight", "lora_A", "qweight"] {
        for config in [&method, &Value::Null] {
            let model =
                square("a").counting(&format!("a.{part}"), &[1]).counting("b.weight", &[2, 2]);
            assert_error(model.first_row(config, "a"), &format!("\"a.{part}\""));
            assert_eq!(model.first_row(config, "b").unwrap(), AS_STORED);
        }
    }
    assert_error(square("a").counting("a.rotation", &[2]).first_row(&method, "a"), "bitsandbytes");
    let keys = square("k_proj").floats("k_proj.k_scale", &[], &[0.5]);
    assert_eq!(keys.first_row(&method, "k_proj").unwrap(), AS_STORED);
    let router = square("gate").counting("gate.e_score_correction_bias", &[2]);
    assert_eq!(router.first_row(&method, "gate").unwrap(), AS_STORED);

    let opened = Model::default()
        .counting("a.W_q", &[2, 2])
        .counting("b_blocks", &[1, 1, 1, 1])
        .open(&method);
    assert_eq!(Vec::from_iter(opened.checkpoint.layers()), ["a", "b"]);
    assert_error(opened.checkpoint.layer("b"), "quantization is not supported");
}

#[test]
fn norms_and_convolutions_have_a_bias_but_are_no_layers() {
    for (name, shape) in [
        ("norm", &[2][..]),
        ("conv1", &[2, 2, 3]),
        ("patches", &[2, 1, 2, 2]),
        ("blk.0.ssm_conv1d", &[2, 4]),
        ("blk.0.shortconv.conv", &[2, 3]),
    ] {
        let opened = square(name).counting(&format!("{name}.weight"), shape).open(&Value::Null);
        assert_eq!(opened.checkpoint.bias(name).unwrap().unwrap(), [1.0, 2.0]);
        assert_eq!(opened.checkpoint.layers().count(), 0);
        assert_error(opened.checkpoint.layer(name), "expected");
    }
    let opened = Model::default().counting("norm.weight", &[2]).open(&Value::Null);
    assert_eq!(opened.checkpoint.bias("norm").unwrap(), None);
    assert_error(opened.checkpoint.bias("typo"), "it is missing");
}

#[test]
fn a_weight_that_is_no_dense_matrix_is_named() {
    for (model, cause) in [
        (square("a").with("a.weight", "U32", &[2, 1], &[0; 8]), "no .scales"),
        (square("a").counting("a.bias", &[8]), "[8], expected [2]"),
        (square("a").counting("a.weight", &[2, 2, 3]), "[2], expected [2, 2]"),
        (square("a").counting("a.weight", &[1 << 40, 0]), "without a 0"),
    ] {
        assert_error(model.first_row(&Value::Null, "a"), cause);
    }
}

#[test]
fn layers_of_any_size_load_at_once_through_reused_buffers() {
    let (mut rng, pool) = (fastrand::Rng::with_seed(1), Pool::new(3));
    let shapes = Vec::from_iter((0..12).map(|_| [rng.usize(1..400), rng.usize(1..400)]));
    let add =
        |model: Model, index: usize| model.counting(&format!("{index}.weight"), &shapes[index]);
    let opened = (0..shapes.len()).fold(Model::default(), add).open(&Value::Null);
    let check = |index: usize| {
        let [n, k] = shapes[index];
        let expected = Vec::from_iter((1..=n * k).map(|value| value as f32));
        let weights = opened.checkpoint.weights(&pool, &index.to_string()).unwrap();
        assert_eq!(Vec::from_iter((0..n).flat_map(|at| row(&weights, at))), expected);
        let tensor = opened.checkpoint.tensor(&format!("{index}.weight")).unwrap();
        assert_eq!(tensor.to_f32().unwrap(), expected);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| (0..shapes.len()).rev().for_each(check));
        (0..shapes.len()).for_each(check);
    });
}

#[test]
fn an_odd_tensor_fails_alone() {
    for (dtype, cause, bytes) in [
        ("F3_NEW", "its type is F3_NEW", Some(vec![7; 3])),
        ("F32", "its 3 bytes do not suit F32 of [2, 4]", None),
    ] {
        let odd = Model::default().with("odd.weight", dtype, &[2, 4], &[7; 3]);
        let opened = odd.counting("a.weight", &[2, 2]).open(&Value::Null);
        assert_error(opened.checkpoint.layer("odd"), cause);
        assert_eq!(opened.checkpoint.tensor("odd.weight").unwrap().bytes().ok(), bytes);
        assert_eq!(row(&opened.checkpoint.weights(&Serial, "a").unwrap(), 0), AS_STORED);
    }
}
