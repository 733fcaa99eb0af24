//! ONNX Runtime's attention with no mask, in each form that a model may have it.

use anyhow::Result;

use super::inputs::{Inputs, Shape};
use crate::Options;
use crate::call::Call;
use crate::onnx::Onnx;
use crate::onnx::model::{Node, float_tensor, model};

const INPUTS: [&str; 3] = ["q", "k", "v"];

/// There are as many queries as keys, and as many heads of each.
pub fn peers(options: &Options, inputs: &Inputs) -> Result<Vec<(&'static str, Box<dyn Call>)>> {
    let Shape { queries: tokens, heads, size, .. } = inputs.shape;
    let bind = |shape: &[usize], constants, nodes| {
        let model = model(&INPUTS.map(|name| (name, Some(shape))), constants, nodes);
        let Inputs { q, k, v, .. } = inputs;
        Onnx::new(options, &model)?
            .bind(&[("q", shape, q), ("k", shape, k), ("v", shape, v)], shape)
    };
    let fused = |node| bind(&[1, tokens, heads * size], Vec::new(), vec![node]);
    let own = Node::new("MultiHeadAttention", &INPUTS, "y").microsoft().integer("num_heads", heads);
    let standard = Node::new("Attention", &INPUTS, "y")
        .integer("q_num_heads", heads)
        .integer("kv_num_heads", heads);
    let scale = float_tensor("scale", &[], &[(size as f32).sqrt().recip()]);
    Ok(vec![
        ("`MultiHeadAttention`", fused(own)?),
        ("`Attention`", fused(standard)?),
        ("unfused", bind(&[1, tokens, heads, size], vec![scale], unfused())?),
    ])
}

/// As an exporter writes it. ONNX Runtime folds what it can into the products.
fn unfused() -> Vec<Node> {
    let transpose =
        |from, order: [i64; 4], to| Node::new("Transpose", &[from], to).integers("perm", &order);
    vec![
        transpose("q", [0, 2, 1, 3], "q_by_head"),
        transpose("k", [0, 2, 3, 1], "k_by_head"),
        transpose("v", [0, 2, 1, 3], "v_by_head"),
        Node::new("MatMul", &["q_by_head", "k_by_head"], "scores"),
        Node::new("Mul", &["scores", "scale"], "scaled"),
        Node::new("Softmax", &["scaled"], "shares"),
        Node::new("MatMul", &["shares", "v_by_head"], "y_by_head"),
        transpose("y_by_head", [0, 2, 1, 3], "y"),
    ]
}
