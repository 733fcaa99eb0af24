//! Writing small ONNX models.

use prost::Message;

const FLOAT: i32 = 1;
const UINT8: i32 = 2;
const INTEGER_ATTRIBUTE: i32 = 2;
const INTEGERS_ATTRIBUTE: i32 = 7;

/// From f32 `inputs`, each with a name and perhaps a fixed shape, to the output `y`.
pub fn model(
    inputs: &[(&str, Option<&[usize]>)],
    constants: Vec<Tensor>,
    nodes: Vec<Node>,
) -> Vec<u8> {
    let graph = Graph {
        node: nodes,
        name: "peer".into(),
        initializer: constants,
        input: inputs.iter().map(|&(name, shape)| value(name, shape)).collect(),
        output: value("y", None),
    };
    let opsets = [("", 23), ("com.microsoft", 1)]
        .map(|(domain, version)| Opset { domain: domain.into(), version });
    Model { ir_version: 10, graph, opsets: opsets.into() }.encode_to_vec()
}

fn value(name: &str, shape: Option<&[usize]>) -> Value {
    let shape = shape.map(|sizes| Shape {
        dims: sizes.iter().map(|&size| Dimension { size: size as i64 }).collect(),
    });
    Value { name: name.into(), kind: Type { tensor: TensorType { element: FLOAT, shape } } }
}

impl Node {
    pub fn new(operator: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            op_type: operator.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..Self::default()
        }
    }

    /// The operator is ONNX Runtime's own, and not the standard's.
    pub fn microsoft(self) -> Self {
        Self { domain: "com.microsoft".into(), ..self }
    }

    pub fn integer(mut self, name: &str, value: usize) -> Self {
        let (name, i) = (name.into(), value as i64);
        self.attribute.push(Attribute { name, i, ints: Vec::new(), kind: INTEGER_ATTRIBUTE });
        self
    }

    pub fn integers(mut self, name: &str, values: &[i64]) -> Self {
        let (name, ints) = (name.into(), values.into());
        self.attribute.push(Attribute { name, i: 0, ints, kind: INTEGERS_ATTRIBUTE });
        self
    }
}

pub fn byte_tensor(name: &str, dims: &[usize], raw_data: Vec<u8>) -> Tensor {
    let dims = dims.iter().map(|&dim| dim as i64).collect();
    Tensor { dims, data_type: UINT8, name: name.into(), raw_data }
}

pub fn float_tensor(name: &str, dims: &[usize], values: &[f32]) -> Tensor {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Tensor { data_type: FLOAT, ..byte_tensor(name, dims, bytes) }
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
    #[prost(message, repeated, tag = 1)]
    node: Vec<Node>,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(message, repeated, tag = 5)]
    initializer: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    input: Vec<Value>,
    #[prost(message, required, tag = 12)]
    output: Value,
}

#[derive(Message)]
pub struct Node {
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
    #[prost(int64, repeated, tag = 8)]
    ints: Vec<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

#[derive(Message)]
pub struct Tensor {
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
    #[prost(message, optional, tag = 2)]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    dims: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, tag = 1)]
    size: i64,
}
