//! BitNet's classes, modes and settings.

use serde_json::{Value, json};
use spinpark_checkpoint::{Format, RmsNorm};
use spinpark_gemm::Gemm;
use spinpark_pool::Serial;

use crate::{Model, assert_error, row};

const SIGNS: [f32; 16] = [1., -1., 0., 0., -1., 0., 1., 0., 0., 0., 1., 0., 1., 0., -1., 0.];

/// [`SIGNS`] as eight rows of two, with a `weight_scale` of 4.
fn packed() -> Model {
    let bytes = [0b10_01_00_10, 0b01_01_01_00, 0b00_10_10_01, 0b01_01_01_01];
    Model::default().with("a.weight", "U8", &[2, 2], &bytes).floats("a.weight_scale", &[1], &[4.0])
}

fn config(mut settings: Value) -> Value {
    settings["quant_method"] = "bitnet".into();
    json!({"quantization_config": settings})
}

fn auto() -> Value {
    config(json!({"linear_class": "autobitlinear"}))
}

fn online(unconverted: Value) -> Value {
    config(json!({
        "linear_class": "autobitlinear", "quantization_mode": "online",
        "modules_to_not_convert": unconverted,
    }))
}

#[test]
fn each_class_applies_the_scale_in_its_own_way() {
    let unpacked = packed().floats("a.weight", &[8, 2], &SIGNS);
    let divides: fn(f32, f32) -> f32 = |sum, bias| sum / 4.0 + bias;
    let multiplies: fn(f32, f32) -> f32 = |sum, bias| (sum + bias) * 4.0;
    for (model, config, formula) in [
        (packed(), config(json!({})), divides),
        (packed(), config(json!({"quantization_mode": "online"})), divides),
        (packed(), auto(), multiplies),
        (packed(), json!({"text_config": auto()}), multiplies),
        (unpacked, auto(), multiplies),
    ] {
        let (opened, mut y) = (model.counting("a.bias", &[8]).open(&config), [0.0; 8]);
        let weights = opened.checkpoint.weights(&Serial, "a").unwrap();
        let bias = opened.checkpoint.bias("a").unwrap().unwrap();
        Gemm::new(&[1.0, 10.0], 1, &weights).bias(&bias).run(&Serial, &mut y).unwrap();
        let expected =
            |at: usize| formula(SIGNS[2 * at] + 10.0 * SIGNS[2 * at + 1], at as f32 + 1.0);
        assert_eq!(y, std::array::from_fn(expected), "{config}");
    }
}

#[test]
fn a_layer_with_its_own_norm_comes_only_whole() {
    let model = packed().counting("a.rms_norm.weight", &[2]);
    let opened = model.open(&config(json!({"use_rms_norm": true})));
    assert_error(opened.checkpoint.weights(&Serial, "a"), "use whole_layer");
    let whole = opened.checkpoint.whole_layer(&Serial, "a").unwrap();
    assert_eq!(whole.norm, Some(RmsNorm { weight: vec![1.0, 2.0], epsilon: 1e-6 }));
    assert_eq!(row(&whole.weights, 0), [0.25, -0.25]);
}

#[test]
fn online_layers_are_rounded_unless_transformers_would_skip_them() {
    let names = [
        "lm_head",
        "model.embed_tokens",
        "model.layers.1.mlp.gate_proj",
        "model.layers.1.mlp.up_proj",
        "model.layers.11.mlp.up_proj",
    ];
    let add = |model: Model, name| {
        model.floats(&format!("{name}.weight"), &[1, 4], &[3.0, 0.5, -2.5, 2.0])
    };
    let model = names.into_iter().fold(Model::default(), add);
    for (unconverted, ternary) in [
        (json!(null), [false, false, true, true, true]),
        (json!([]), [true, false, true, true, true]),
        (json!(["lm_head", "model.layers.1"]), [false, false, false, false, true]),
        (json!(["up_proj"]), [true, false, true, false, false]),
        (json!([r"model\.layers\.\d\d", ".*gate"]), [true, false, true, true, false]),
    ] {
        let config = online(unconverted);
        let rounded = |is| if is { [2.0, 0.0, -2.0, 2.0] } else { [3.0, 0.5, -2.5, 2.0] }.to_vec();
        assert_eq!(names.map(|name| model.first_row(&config, name).unwrap()), ternary.map(rounded));
    }
}

#[test]
fn an_offline_models_other_layers_are_dense() {
    let names = ["lm_head", "model.embed_tokens", "layers.0.mlp.gate", "kept"];
    let model = names
        .iter()
        .fold(packed(), |model, name| model.counting(&format!("{name}.weight"), &[2, 2]));
    let opened =
        model.open(&config(json!({"modules_to_not_convert": ["kept"], "use_rms_norm": true})));
    assert_eq!(names.map(|name| opened.checkpoint.layer(name).unwrap().format), [Format::F32; 4]);
}

#[test]
fn a_layer_that_is_not_settled_is_refused() {
    let floats = Model::default().counting("a.weight", &[2, 2]);
    for (model, config, cause) in [
        (packed(), Value::Null, "may multiply or divide"),
        (packed(), json!({"quantization_config": {"quant_method": "fp8"}}), "\"fp8\""),
        (packed(), config(json!({"linear_class": "other"})), "linear_class is \"other\""),
        (packed(), config(json!({"use_rms_norm": "yes"})), "use_rms_norm in config.json"),
        (packed(), config(json!({"use_rms_norm": true})), "\"a.rms_norm.weight\": it is missing"),
        (packed(), config(json!({"modules_to_not_convert": ["a"]})), "names it"),
        (packed(), config(json!({"modules_to_not_convert": ["("]})), "convert in config.json"),
        (packed(), online(json!(null)), "U8, expected F32"),
        (packed().counting("a.rms_norm.weight", &[2]), auto(), "it changes its layer"),
        (packed().counting("a.weight_scale", &[8]), auto(), "[8], expected [1]"),
        (packed().counting("a.weight", &[2, 2]), auto(), "it holds 2, expected -1, 0 or 1"),
        (packed().with("a.weight", "U8", &[1, 1], &[255]), auto(), "codes of 0, 1 or 2"),
        (floats.clone(), auto(), "\"a.weight_scale\": it is missing"),
        (floats.counting("a.rms_norm.weight", &[2]), Value::Null, "it changes its layer"),
    ] {
        assert_error(model.first_row(&config, "a"), cause);
    }
    let router = Model::default().counting("mlp.gate.weight", &[2, 2]);
    assert_error(router.first_row(&online(json!(null)), "mlp.gate"), "dense or ternary");
}
