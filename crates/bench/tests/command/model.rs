//! `spinpark model`: which layers it counts, and when it gives a total.

use serde_json::{Map, json};

use crate::Folder;

type Tensors<'a> = &'a [(&'a str, &'a [usize])];

const TOTAL: &str = "matmul time per token";
const TABLE: (&str, &[usize]) = ("model.embed_tokens.weight", &[50, 4]);
const UP: (&str, &[usize]) = ("model.layers.0.mlp.up_proj.weight", &[6, 4]);
const EXPERTS: (&str, &[usize]) = ("model.layers.0.mlp.experts.down_proj", &[16, 4, 6]);
const CAUSAL: &str = r#""architectures": ["LlamaForCausalLM"]"#;

/// A model of f32 zeros. `settings` is the inside of its `config.json`.
fn model(settings: &str, tensors: Tensors<'_>) -> Folder {
    let (folder, mut header, mut end) = (Folder::new(), Map::new(), 0);
    for &(name, shape) in tensors {
        let start = end;
        end += 4 * shape.iter().product::<usize>();
        let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]});
        header.insert(name.into(), entry);
    }
    let header = serde_json::to_vec(&header).unwrap();
    let length = (header.len() as u64).to_le_bytes();
    folder.write("model.safetensors", [&length[..], &header, &vec![0; end]].concat());
    folder.write("config.json", format!("{{{settings}}}"));
    folder
}

fn run(settings: &str, tensors: Tensors<'_>) -> String {
    model(settings, tensors).run("model . --rows 1 --max-secs 0.001")
}

/// Each timed kind, as in `2 x shape=1x6x4`.
fn counts(out: &str) -> Vec<&str> {
    let lines = out.lines().filter(|line| line.contains(" x shape="));
    lines.map(|line| line.split(['/', '(']).next().unwrap().trim_end()).collect()
}

#[test]
fn experts_count_by_the_configs_number_under_any_of_its_names() {
    for number in [
        r#""num_experts_per_tok": 3, "time_step_limit": [0, Infinity]"#,
        r#""text_config": {"top_k_experts": 3}"#,
        r#""moe_k": 3"#,
        r#""moe_topk": [3, 3]"#,
        r#""num_experts_per_token": 3"#,
    ] {
        let out = run(&format!(r#""model_type": "qwen3_moe", {number}"#), &[EXPERTS]);
        assert!(out.contains("experts=16/top-k=3") && out.contains(TOTAL), "{out}");
    }
    let folder = model(r#""model_type": "qwen3_moe", "moe_topk": [1, 2]"#, &[EXPERTS]);
    let out = folder.run("model . --rows 1 --max-secs 0.001");
    assert!(out.contains("pass --top-k") && !out.contains(TOTAL), "{out}");
    let out = folder.run("model . --rows 1 --max-secs 0.001 --top-k 2");
    assert!(out.contains("top-k=2") && out.contains(TOTAL), "{out}");
}

#[test]
fn a_total_has_just_the_layers_that_each_token_passes() {
    let square = |name| (name, &[4, 4][..]);
    let cases: [(&str, Tensors<'_>, &[&str]); 6] = [
        (CAUSAL, &[TABLE, UP], &["1 x shape=1x6x4", "1 x shape=1x50x4"]),
        (
            CAUSAL,
            &[TABLE, UP, ("lm_head.weight", &[9, 4])],
            &["1 x shape=1x9x4", "1 x shape=1x6x4"],
        ),
        (
            r#""architectures": ["BertModel"]"#,
            &[
                ("embeddings.word_embeddings.weight", &[50, 4]),
                square("encoder.layer.0.output.dense.weight"),
                square("pooler.dense.weight"),
            ],
            &["1 x shape=1x4x4"],
        ),
        (
            r#""architectures": ["LlavaForConditionalGeneration"], "text_config": {"num_hidden_layers": 1}"#,
            &[
                TABLE,
                UP,
                square("vision_tower.layers.0.fc.weight"),
                square("model.layers.1.eh.weight"),
            ],
            &["1 x shape=1x6x4", "1 x shape=1x50x4"],
        ),
        (r#""model_type": "gpt2""#, &[("h.0.mlp.c_fc.weight", &[4, 6])], &["1 x shape=1x6x4"]),
        (
            r#""num_experts_per_tok": 1"#,
            &[square("layers.0.experts.0.w1.weight"), square("layers.0.experts.1.w1.weight")],
            &["1 x shape=1x4x4"],
        ),
    ];
    for (settings, tensors, expected) in cases {
        let out = run(settings, tensors);
        assert!(counts(&out) == expected && out.contains(TOTAL), "{out}");
    }
}

#[test]
fn a_total_that_may_be_untrue_is_not_given() {
    let square = |name| (name, &[4, 4][..]);
    let cases: [(&str, Tensors<'_>, &str); 7] = [
        (r#""is_encoder_decoder": true"#, &[UP], "its encoder and its decoder"),
        (
            "",
            &[square("encoder.block.0.q.weight"), square("decoder.block.0.q.weight")],
            "different",
        ),
        (r#""num_hidden_layers": 12"#, &[UP], "12 blocks"),
        (r#""tie_word_embeddings": false"#, &[TABLE, UP], "its head is not among"),
        ("", &[("embeddings.word_embeddings.weight", &[50, 4]), UP], "is also a head"),
        (
            r#""architectures": ["BertForMultipleChoice"]"#,
            &[UP, square("classifier.weight")],
            "once",
        ),
        (CAUSAL, &[TABLE, UP, square("model.layers.0.attn.in_proj_weight")], "a product too"),
    ];
    for (settings, tensors, cause) in cases {
        let out = run(settings, tensors);
        assert!(out.contains("PASSED") && out.contains(cause) && !out.contains(TOTAL), "{out}");
    }
}

#[test]
fn a_layer_that_the_files_do_not_settle_is_named() {
    model("", &[EXPERTS]).refuses("model .", EXPERTS.0);
    model("broken", &[UP]).refuses("model .", "config.json");
}

#[test]
fn the_other_layers_are_timed_all_the_same() {
    let folder = model("", &[EXPERTS, UP]);
    folder.refuses("model . --rows 1 --max-secs 0.001 -o out.csv", EXPERTS.0);
    assert!(folder.read("out.csv").contains("model.layers.0.mlp.up_proj"));
}

/// A GGUF file of f32 zeros, of the family `m`.
fn gguf(settings: &[(&str, u32)], tensors: Tensors<'_>) -> Folder {
    let long = |number: usize| (number as u64).to_le_bytes().to_vec();
    let short = |number: u32| number.to_le_bytes().to_vec();
    let text = |text: &str| [long(text.len()), text.into()].concat();
    let mut file = vec![b"GGUF".into(), short(3), long(tensors.len()), long(settings.len() + 1)];
    file.extend([text("general.architecture"), short(8), text("m")]);
    file.extend(settings.iter().flat_map(|&(key, value)| [text(key), short(4), short(value)]));
    let mut end = 0;
    for &(name, shape) in tensors {
        file.extend([text(name), short(shape.len() as u32)]);
        file.extend(shape.iter().rev().copied().map(long).chain([short(0), long(end)]));
        end += (4 * shape.iter().product::<usize>()).next_multiple_of(32);
    }
    let (folder, mut file) = (Folder::new(), file.concat());
    file.resize(file.len().next_multiple_of(32) + end, 0);
    folder.write("m.gguf", file);
    folder
}

#[test]
fn a_gguf_file_counts_its_experts_and_its_tied_head() {
    let tensors: Tensors<'_> = &[
        ("token_embd.weight", &[50, 4]),
        ("position_embd.weight", &[9, 4]),
        ("blk.0.attn_k_b.weight", &[5, 2, 4]),
        ("blk.0.ffn_up_exps.weight", &[16, 6, 4]),
        ("blk.0.ssm_a", &[8, 2]),
        ("blk.0.ssm_conv1d.weight", &[8, 4]),
        ("blk.0.ssm_norm.weight", &[2, 4]),
    ];
    let settings = [("m.block_count", 1), ("m.expert_used_count", 3), ("m.pooling_type", 1)];
    let command = "model m.gguf --rows 1 --max-secs 0.001";
    let products = ["1 x shape=1x2x4", "1 x shape=1x6x4", "1 x shape=1x50x4"];
    for (settings, expected) in [(&settings[..2], &products[..]), (&settings, &products[..2])] {
        let out = gguf(settings, tensors).run(command);
        assert!(counts(&out) == expected && out.contains(TOTAL), "{out}");
        assert!(out.contains("experts=16/top-k=3") && out.contains("experts=5/top-k=5"), "{out}");
    }
    let pair: Tensors<'_> =
        &[("enc.blk.0.attn_q.weight", &[4, 4]), ("dec.blk.0.attn_q.weight", &[4, 4])];
    let out = gguf(&[], pair).run(command);
    assert!(out.contains("its encoder and its decoder") && !out.contains(TOTAL), "{out}");
}

#[test]
fn a_matrix_of_one_row_counts_with_or_without_that_axis() {
    for shape in [&[1, 4][..], &[4]] {
        let tensors: Tensors<'_> = &[
            ("blk.0.attn_k.weight", &[6, 4]),
            ("blk.0.attn_k.k_scale", &[1]),
            ("blk.0.attn_norm.weight", &[4]),
            ("blk.0.ffn_gate_inp_shexp.weight", shape),
            ("cls.output.weight", shape),
        ];
        let out = gguf(&[], tensors).run("model m.gguf --rows 1 --max-secs 0.001");
        assert_eq!(counts(&out), ["1 x shape=1x6x4", "2 x shape=1x1x4"], "{out}");
    }
}
