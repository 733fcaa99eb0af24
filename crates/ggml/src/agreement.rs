//! Nothing says what an op or a type means in a host that we have never seen. So a small graph of
//! each runs with us and without, and we take only those whose results agree.

use std::ptr::null_mut;
use std::sync::OnceLock;

use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;
use spinpark_gemm::half::{bf16, f16};
use spinpark_gemm::{BlockType, Dtype};

use crate::Result;
use crate::backend::compute_alone;
use crate::graph::Taking;
use crate::host::{Context, F16, F32, I32, Kind, SUCCESS, Tensor, host};
use crate::log::guarded;
use crate::ops::recurrent::{SNAPSHOTS, snapshots};
use crate::ops::{Left, Node, Op, Verdict};

/// The squared error, over the results' squares. Rounding activations to 8 bits gives under 1e-4.
const MOST_ERROR: f32 = 1e-3;

/// No type that we have has a higher number.
const TYPES: usize = 64;

const DISAGREES: &str = "its results differ from ours";

struct Agreed {
    scaling: bool,
    experts: bool,
    attention: bool,
    sinks: bool,
    cells: bool,
}

static AGREED: OnceLock<Agreed> = OnceLock::new();

/// Names the ops that we take. Without plain products we take none.
pub(crate) fn check_ops() -> Result<&'static str> {
    let api = &host().api;
    if !agrees(|trial| trial.product(F32)) {
        return Err("ggml's products differ from ours".into());
    }
    let agreed = AGREED.get_or_init(|| Agreed {
        scaling: agrees(|trial| trial.scaling()),
        experts: agrees(|trial| trial.experts()),
        attention: agrees(|trial| trial.attention(false, false)),
        sinks: api.flash_attn_ext_add_sinks.is_some()
            && agrees(|trial| trial.attention(true, false)),
        cells: api.flash_attn_ext_rows.is_some() && agrees(|trial| trial.attention(false, true)),
    });
    Ok(match (agreed.experts, agreed.attention) {
        (true, true) => "products, experts and attention",
        (true, false) => "products and experts",
        (false, true) => "products and attention",
        (false, false) => "products",
    })
}

/// A type is checked when it is first met, since only then is the host known to have it.
pub(crate) fn type_agrees(tensor: &Tensor) -> bool {
    static VERDICTS: [OnceLock<bool>; TYPES] = [const { OnceLock::new() }; TYPES];
    let (type_id, Some(kind)) = (tensor.type_id, tensor.kind()) else { return false };
    *VERDICTS[type_id as usize].get_or_init(|| {
        // SAFETY: the host has the type.
        let size = unsafe { (host().api.type_size)(type_id) };
        size == kind.block().1 && agrees(|trial| trial.product(type_id))
    })
}

/// For a node that we can compute.
pub(crate) fn check(node: &Node<'_>) -> Verdict {
    let (agreed, has) = (AGREED.get().expect("the ops are checked first"), |index| {
        node.tensor.source(index).is_some()
    });
    let (what, op_agrees, typed_inputs) = match node.op {
        Op::Mul => ("multiplications", agreed.scaling, 0..0),
        Op::MulMat => ("products", true, 0..1),
        Op::MulMatId => ("experts", agreed.experts, 0..1),
        Op::FlashAttnExt => (
            "attention",
            agreed.attention && (agreed.sinks || !has(4)) && (agreed.cells || !has(5)),
            1..3,
        ),
        Op::SsmConv => {
            static AGREES: OnceLock<bool> = OnceLock::new();
            (
                "short convolutions",
                *AGREES.get_or_init(|| agrees(|trial| trial.convolution(node))),
                0..0,
            )
        }
        Op::GatedDeltaNet => {
            static AGREES: [OnceLock<bool>; 2] = [const { OnceLock::new() }; _];
            let verdict = &AGREES[usize::from(snapshots(node) > 1)];
            (
                "the delta rule",
                *verdict.get_or_init(|| agrees(|trial| trial.delta_rule(node))),
                0..0,
            )
        }
    };
    match typed_inputs.map(|index| node.input(index)).find(|input| !type_agrees(input)) {
        Some(input) => Err(Left::named(input.type_name(), DISAGREES)),
        None if op_agrees => Ok(()),
        None => Err(Left::named(what, DISAGREES)),
    }
}

fn agrees(build: impl FnOnce(&mut Trial<'_>) -> *mut Tensor) -> bool {
    let api = &host().api;
    // SAFETY: the graph and its tensors are in the context, and the result is contiguous f32.
    guarded(|| unsafe {
        let mut trial = Trial { context: Context::new(api, true)?, rng: Rng::with_seed(1) };
        let (result, graph) =
            (build(&mut trial), (api.new_graph_custom)(trial.context.handle, 16, false));
        (api.build_forward_expand)(graph, result);
        let run = |taking| -> Result<Vec<f32>> {
            (*result).data.write_bytes(0, (*result).len());
            if compute_alone(graph, taking)? == SUCCESS {
                Ok(cast_slice((*result).bytes()).to_vec())
            } else {
                Err("".into())
            }
        };
        let node = Op::of(&*result).map(|op| Node {
            op,
            tensor: &*result,
            parameters: &(*result).parameters,
        });
        if node.is_none_or(|node| node.check().is_err()) {
            return Ok(false);
        }
        let (theirs, ours) = (run(Taking::OnlyPacked)?, run(Taking::All)?);
        let error: f32 =
            theirs.iter().zip(&ours).map(|(theirs, ours)| (theirs - ours).powi(2)).sum();
        Ok(error < MOST_ERROR * theirs.iter().map(|theirs| theirs * theirs).sum::<f32>())
    })
    .unwrap_or(false)
}

/// Builds nodes on random inputs. Their shapes all differ, so that swapped axes would show.
struct Trial<'a> {
    context: Context<'a>,
    rng: Rng,
}

impl Trial<'_> {
    /// For a type that both we and the host have.
    fn random(&mut self, type_id: u32, shape: [usize; 4]) -> *mut Tensor {
        let rng = &mut self.rng;
        // SAFETY: the first axis is whole blocks, and the tensor is new.
        let (tensor, bytes) = unsafe {
            let tensor = self.context.tensor(type_id, shape);
            (tensor, std::slice::from_raw_parts_mut((*tensor).data, (*tensor).len()))
        };
        let mut float = || 2.0 * rng.f32() - 1.0;
        match Kind::of(type_id).expect("we have the type") {
            Kind::Dense(Dtype::F32) => cast_slice_mut(bytes).fill_with(float),
            Kind::Dense(Dtype::F16) => {
                cast_slice_mut(bytes).fill_with(|| f16::from_f32(float()).to_bits())
            }
            Kind::Dense(Dtype::Bf16) => {
                cast_slice_mut(bytes).fill_with(|| bf16::from_f32(float()).to_bits())
            }
            Kind::Blocks(block_type) => {
                bytes.fill_with(|| rng.u8(..));
                // No quantizer writes −128, and ggml's kernels for x86 take it for +128.
                if block_type == BlockType::Q8_0 {
                    bytes.iter_mut().for_each(|byte| *byte |= 1);
                }
                bytes
                    .chunks_mut(block_type.block_bytes())
                    .for_each(|block| block_type.rescale(block, 1.0));
            }
        }
        tensor
    }

    fn ids(&self, shape: [usize; 4], ids: &[u32]) -> *mut Tensor {
        assert_eq!(shape.iter().product::<usize>(), ids.len());
        // SAFETY: every host has the type, and the tensor has room for the ids.
        unsafe {
            let tensor = self.context.tensor(I32, shape);
            (*tensor).data.cast::<u32>().copy_from(ids.as_ptr(), ids.len());
            tensor
        }
    }

    fn product(&mut self, type_id: u32) -> *mut Tensor {
        let (weights, x) = (self.random(type_id, [256, 5, 2, 1]), self.random(F32, [256, 3, 4, 1]));
        // SAFETY: the shapes suit the op.
        unsafe { (host().api.mul_mat)(self.context.handle, weights, x) }
    }

    fn scaling(&mut self) -> *mut Tensor {
        let (x, factors) = (self.random(F32, [5, 3, 2, 1]), self.random(F32, [1, 3, 2, 1]));
        // SAFETY: the shapes suit the op.
        unsafe { (host().api.mul)(self.context.handle, x, factors) }
    }

    fn experts(&mut self) -> *mut Tensor {
        let (weights, x) = (self.random(F32, [32, 5, 4, 1]), self.random(F32, [32, 2, 3, 1]));
        // SAFETY: the shapes suit the op.
        unsafe {
            (host().api.mul_mat_id)(
                self.context.handle,
                weights,
                x,
                self.ids([2, 3, 1, 1], &[3, 0, 1, 2, 0, 1]),
            )
        }
    }

    /// A node of the same op as one that has passed our check, and of the same form. ggml's own
    /// builders of newer ops have changed their arguments, and abort on wrong ones.
    fn like(&mut self, node: &Node<'_>, inputs: &[[usize; 4]], result: [usize; 4]) -> *mut Tensor {
        // SAFETY: every host has the type, and the tensor is new.
        let tensor = unsafe { &mut *self.context.tensor(F32, result) };
        (tensor.op, tensor.parameters) = (node.tensor.op, *node.parameters);
        for (source, &shape) in tensor.sources.iter_mut().zip(inputs) {
            *source = self.random(F32, shape);
        }
        tensor
    }

    fn convolution(&mut self, node: &Node<'_>) -> *mut Tensor {
        self.like(node, &[[8, 3, 2, 1], [4, 3, 1, 1]], [3, 5, 2, 1])
    }

    fn delta_rule(&mut self, node: &Node<'_>) -> *mut Tensor {
        let (keys, gates, kept) = ([16, 2, 3, 5], [1, 4, 3, 5], snapshots(node).min(2));
        let inputs = [keys, keys, [16, 4, 3, 5], gates, gates, [16, 16, 4, 5]];
        let tensor = self.like(node, &inputs, [16 * 4, (3 + kept * 16) * 5, 1, 1]);
        // SAFETY: the tensor is new.
        unsafe { (*tensor).parameters[SNAPSHOTS] = node.parameters[SNAPSHOTS].min(2) };
        tensor
    }

    fn attention(&mut self, has_sinks: bool, has_cells: bool) -> *mut Tensor {
        /// Older hosts want a mask padded to so many rows.
        const MASK_ROWS: usize = 64;
        let (api, handle, (scale, soft_cap)) = (&host().api, self.context.handle, (0.7, 1.5));
        let (queries, mask) =
            (self.random(F32, [32, 3, 4, 1]), self.random(F16, [5, MASK_ROWS, 1, 1]));
        let (keys, values) = (self.random(F16, [32, 5, 2, 1]), self.random(F16, [64, 5, 2, 1]));
        // SAFETY: the shapes suit the op.
        unsafe {
            let node = match api.flash_attn_ext_rows.filter(|_| has_cells) {
                Some(build) => build(
                    handle,
                    queries,
                    keys,
                    values,
                    mask,
                    self.ids([5, 1, 1, 1], &[4, 2, 0, 1, 3]),
                    scale,
                    0.0,
                    soft_cap,
                ),
                None => {
                    (api.flash_attn_ext)(handle, queries, keys, values, mask, scale, 0.0, soft_cap)
                }
            };
            if let Some(add_sinks) = api.flash_attn_ext_add_sinks {
                add_sinks(
                    node,
                    if has_sinks { self.random(F32, [4, 1, 1, 1]) } else { null_mut() },
                );
            }
            node
        }
    }
}
