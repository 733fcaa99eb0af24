//! Finding an MLX layer's bits and group size.

use serde_json::{Value, json};

use crate::{Model, assert_error};

const UP: &str = "language_model.model.layers.0.mlp.up_proj";

/// One row of 128 codes that count up and wrap, with scales of 1 and biases of 0.
fn layer(model: Model, name: &str, bits: usize, group: usize) -> (Model, Vec<f32>) {
    let (codes, groups) = (Vec::from_iter((0..128).map(|code| code % (1 << bits))), 128 / group);
    let mut bytes = vec![0; 16 * bits];
    for at in 0..128 * bits {
        bytes[at / 8] |= (codes[at / bits] >> (at % bits) & 1u16) as u8 * (1 << (at % 8));
    }
    let model = model
        .with(&format!("{name}.weight"), "U32", &[1, 4 * bits], &bytes)
        .floats(&format!("{name}.scales"), &[1, groups], &vec![1.0; groups])
        .floats(&format!("{name}.biases"), &[1, groups], &vec![0.0; groups]);
    (model, codes.into_iter().map(f32::from).collect())
}

fn eight() -> Value {
    json!({"bits": 8, "group_size": 32})
}

/// 4 bits in groups of 64, which have the shapes of [`eight`], and one more entry.
fn four_but(key: &str, entry: Value) -> Value {
    json!({"quantization": {"bits": 4, "group_size": 64, key: entry}})
}

#[test]
fn settings_are_found_wherever_loaders_look() {
    let (model, codes) = layer(Model::default(), UP, 8, 32);
    for config in [
        json!({"quantization": eight()}),
        json!({"quantization_config": eight()}),
        json!({"text_config": {"quantization": eight()}}),
        json!({"quantization": null, "text_config": {"quantization_config": eight()}}),
        json!({"quantization": eight(), "text_config": four_but("mode", json!("affine"))}),
        json!({"quantization": {"bits": 8}}),
        four_but(UP, eight()),
        four_but("model.layers.0.mlp.up_proj", eight()),
        four_but("model.language_model.layers.0.mlp.up_proj", eight()),
    ] {
        assert_eq!(model.first_row(&config, UP).unwrap(), codes, "{config}");
    }
}

#[test]
fn what_an_entry_leaves_out_is_mlxs_default() {
    for (bits, group, entry) in [(8, 64, json!({"bits": 8})), (4, 128, json!({"group_size": 128}))]
    {
        let (model, codes) = layer(Model::default(), UP, bits, group);
        let config =
            json!({"quantization": {"bits": 2, "group_size": 32, "mode": "mxfp4", UP: entry}});
        assert_eq!(model.first_row(&config, UP).unwrap(), codes);
    }
}

#[test]
fn another_layers_entry_is_not_borrowed() {
    let vision = "vision_tower.layers.0.mlp.up_proj";
    let (model, codes) = layer(layer(Model::default(), UP, 8, 32).0, vision, 4, 64);
    for key in [UP, "layers.0.mlp.up_proj"] {
        assert_eq!(model.first_row(&four_but(key, eight()), vision).unwrap(), codes);
    }
}

#[test]
fn a_bare_file_loads_only_if_its_shapes_leave_one_choice() {
    let mut loaded = Vec::new();
    for (bits, group) in
        [2, 3, 4, 5, 6, 8].into_iter().flat_map(|bits| [32, 64, 128].map(|group| (bits, group)))
    {
        let (model, codes) = layer(Model::default(), UP, bits, group);
        match model.first_row(&Value::Null, UP) {
            Ok(row) => loaded.push((bits * group, row == codes)),
            error => assert_error(error, "no quantization setting says which"),
        }
        let opened = model.open(&Value::Null);
        let config = json!({"quantization": {"bits": bits, "group_size": group}}).to_string();
        assert_eq!(opened.checkpoint.with_config(&config).unwrap().layer(UP).unwrap().k, 128);
    }
    assert_eq!(loaded, [96, 160, 320, 640, 768, 1024].map(|product| (product, true)));
}

#[test]
fn settings_that_leave_doubt_are_refused() {
    let (model, _) = layer(Model::default(), UP, 8, 32);
    let aliases = json!({"model.layers.0.mlp.up_proj": eight(), "layers.0.mlp.up_proj": true});
    for (config, cause) in [
        (four_but("thinker.layers.0.mlp.up_proj", eight()), "suggests 8 bits in groups of 32"),
        (json!({"hidden_size": 128, "quantization": {"bits": 4}}), "hidden_size suggests 8 bits"),
        (json!({"quantization": aliases}), "disagree"),
        (four_but(UP, json!(false)), "is false"),
        (four_but(UP, json!(8)), "expected an object"),
        (four_but("bits", json!("8")), "expected a count"),
        (four_but("bits", json!(1)), "it has 1 bits"),
    ] {
        assert_error(model.first_row(&config, UP), cause);
    }
}

#[test]
fn tensors_that_disagree_are_named() {
    let (model, config) = (layer(Model::default(), "a", 8, 128).0, Value::Null);
    let no_biases = Model(model.0[..2].into());
    for (model, cause) in [
        (no_biases, "\"a.biases\": it is missing"),
        (model.clone().with("a.biases", "F16", &[1, 1], &[0; 2]), "F16, expected F32"),
        (model.clone().floats("a.biases", &[1, 1], &[f32::NAN]), "biases[0] is NaN"),
        (model.clone().counting("a.scales", &[1, 3]), "suit no bits"),
        (model.counting("a.global_scale", &[1]), "\"a.global_scale\": it changes its layer"),
    ] {
        assert_error(model.first_row(&config, "a"), cause);
    }
}
