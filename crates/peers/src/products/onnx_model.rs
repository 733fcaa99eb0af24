//! ONNX models of one node, from the input `x` to the output `y`.

use prost::Message;
use rayon::prelude::*;
use spinpark_bench::{Format, Matrix};

use super::dense::transpose;

const FLOAT: i32 = 1;
const UINT8: i32 = 2;

/// `MatMul` with the constant weights `rows`, which ONNX Runtime packs when it loads them.
pub fn mat_mul(rows: &[f32], n: usize, k: usize) -> Vec<u8> {
    let weights = float_tensor("w", &[k, n], &transpose(rows, n, k));
    model(Node { op_type: "MatMul".into(), ..Node::default() }, vec![weights])
}

/// `MatMulNBits` with symmetric blocks, its fastest kind. Accuracy level 1 keeps activations in
/// f32, and 4 rounds them to 8 bits.
pub fn mat_mul_n_bits(matrix: &Matrix, rows: &[f32], accuracy_level: usize) -> Vec<u8> {
    let Matrix { n, k, .. } = *matrix;
    let (bits, block) = match matrix.format {
        Format::Affine { bits, group } => (bits as usize, group),
        _ => (2, 128),
    };
    let zero = (1 << (bits - 1)) as f32;
    let range = |block: &[f32]| block.iter().fold(f32::MIN_POSITIVE, |range, w| range.max(w.abs()));
    let scales: Vec<_> = rows.par_chunks(block).map(|block| range(block) / (zero - 1.0)).collect();
    let byte = |(index, weights): (usize, &[f32])| {
        let code = |weight: &f32| (weight / scales[index * 8 / bits / block] + zero).round() as u32;
        weights.iter().rev().fold(0, |byte, weight| byte << bits | code(weight)) as u8
    };
    let codes = rows.par_chunks(8 / bits).enumerate().map(byte).collect();
    let attributes = [
        ("K", k),
        ("N", n),
        ("bits", bits),
        ("block_size", block),
        ("accuracy_level", accuracy_level),
    ];
    let node = Node {
        op_type: "MatMulNBits".into(),
        domain: "com.microsoft".into(),
        attribute: attributes
            .map(|(name, i)| Attribute { name: name.into(), i: i as i64, kind: 2 })
            .into(),
        ..Node::default()
    };
    let codes = tensor("w", UINT8, &[n, k / block, block * bits / 8], codes);
    model(node, vec![codes, float_tensor("scales", &[n, k / block], &scales)])
}

fn tensor(name: &str, data_type: i32, dims: &[usize], raw_data: Vec<u8>) -> Tensor {
    Tensor {
        dims: dims.iter().map(|&dim| dim as i64).collect(),
        data_type,
        name: name.into(),
        raw_data,
    }
}

fn float_tensor(name: &str, dims: &[usize], values: &[f32]) -> Tensor {
    tensor(name, FLOAT, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn model(mut node: Node, initializer: Vec<Tensor>) -> Vec<u8> {
    node.input = ["x".into()]
        .into_iter()
        .chain(initializer.iter().map(|tensor| tensor.name.clone()))
        .collect();
    node.output = vec!["y".into()];
    let value = |name: &str| Value {
        name: name.into(),
        kind: Type { tensor: TensorType { element: FLOAT } },
    };
    let graph =
        Graph { node, name: "product".into(), initializer, input: value("x"), output: value("y") };
    let opsets = [("", 17), ("com.microsoft", 1)]
        .map(|(domain, version)| Opset { domain: domain.into(), version });
    Model { ir_version: 8, graph, opsets: opsets.into() }.encode_to_vec()
}

// The fields of ONNX's protocol buffers that these models need.

#[derive(Message)]
struct Model {
    #[prost(int64, tag = 1)]
    ir_version: i64,
    #[prost(message, required, tag = 7)]
    graph: Graph,
    #[prost(message, repeated, tag = 8)]
    opsets: Vec<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(string, tag = 1)]
    domain: String,
    #[prost(int64, tag = 2)]
    version: i64,
}

#[derive(Message)]
struct Graph {
    #[prost(message, required, tag = 1)]
    node: Node,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(message, repeated, tag = 5)]
    initializer: Vec<Tensor>,
    #[prost(message, required, tag = 11)]
    input: Value,
    #[prost(message, required, tag = 12)]
    output: Value,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = 1)]
    input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    output: Vec<String>,
    #[prost(string, tag = 4)]
    op_type: String,
    #[prost(message, repeated, tag = 5)]
    attribute: Vec<Attribute>,
    #[prost(string, tag = 7)]
    domain: String,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, tag = 3)]
    i: i64,
    /// 2 for an integer.
    #[prost(int32, tag = 20)]
    kind: i32,
}

#[derive(Message)]
struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    data_type: i32,
    #[prost(string, tag = 8)]
    name: String,
    #[prost(bytes = "vec", tag = 9)]
    raw_data: Vec<u8>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    kind: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = 1)]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    element: i32,
}
