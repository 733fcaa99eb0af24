//! llama.cpp gathers a delta rule's states out of its cache, and copies the new ones back. That
//! takes longer than the rule does on one token. Where nothing else could tell the difference, we
//! skip both copies, and advance the states in the cache.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;

use crate::host::{Handle, I32, Tensor, host};
use crate::ops::recurrent::{result_bytes, snapshots};
use crate::ops::{Node, Op};

/// How many nodes before and after the rule are searched.
const REACH: usize = 64;

/// The places of the two copies in the graph, and the states in the cache.
pub(crate) struct Detour {
    pub(crate) copies: [usize; 2],
    pub(crate) states: *mut [f32],
}

/// A graph that is about to run, and its nodes.
pub(crate) struct Graph<'a> {
    pub(crate) handle: Handle,
    pub(crate) nodes: &'a [&'a Tensor],
}

impl Graph<'_> {
    /// For a node that we take, which is at `place`. Only a delta rule has one.
    pub(crate) fn detour(&self, rule: &Node<'_>, place: usize) -> Option<Detour> {
        if rule.op != Op::GatedDeltaNet || snapshots(rule) > 1 {
            return None;
        }
        let near = place.saturating_sub(REACH)..self.nodes.len().min(place + REACH);
        let (before, gathered) = (rule.input(5), rule.input(5).whole());
        let after = addresses(rule.tensor).start + result_bytes(rule)..addresses(rule.tensor).end;
        let gather = (near.start..place).find(|&at| ptr::eq(self.nodes[at], gathered))?;
        let copy = (place..near.end).find(|&at| {
            let source = self.nodes[at].source(0);
            source.is_some_and(|source| addresses(source) == after && source.is_contiguous())
                && self.nodes[at].op_name() == "CPY"
        })?;
        let states = self.nodes[copy];
        let is_detour = addresses(before) == addresses(gathered)
            && (0..5).all(|input| !ptr::eq(rule.input(input).whole(), gathered))
            && self.gathers(gather, states)
            && !self.nodes[gather + 1..copy].iter().any(|node| touches(node, states))
            && self.is_private(rule, near, [gather, place, copy]);
        is_detour.then(|| Detour {
            copies: [gather, copy],
            states: ptr::slice_from_raw_parts_mut(states.data.cast(), states.len() / 4),
        })
    }

    /// Whether the node at `place` gathers exactly the memory of `states`, in order.
    fn gathers(&self, place: usize, states: &Tensor) -> bool {
        let node = self.nodes[place];
        let (Some(cache), Some(ids)) = (node.source(0), node.source(1)) else { return false };
        let is_flat = |tensor: &Tensor| {
            tensor.is_plain() && tensor.type_id == node.type_id && tensor.is_contiguous()
        };
        let writes_ids = |other: &&Tensor| ptr::eq(other.whole(), ids.whole()) && computes(other);
        let row_start = |id: u32| cache.data.addr() + id as usize * cache.strides[1];
        node.op_name() == "GET_ROWS"
            && [node, cache, states].into_iter().all(is_flat)
            && ptr::eq(cache.whole(), states.whole())
            && ids.is_plain()
            && (ids.type_id, ids.rows()) == (I32, 1)
            && !self.nodes[..place].iter().any(writes_ids)
            && cache.row_bytes() == Some(cache.strides[1])
            && ids.ids().map(row_start).eq(addresses(states).step_by(cache.strides[1]))
    }

    /// Whether no other node reads the gathered states or the rule's new ones, and neither is an
    /// output. Only ggml knows of readers in the graph's other parts, so we ask it what its own
    /// fusions ask. The `steps` are the places of the gather, the rule and the copy back.
    fn is_private(&self, rule: &Node<'_>, near: Range<usize>, steps: [usize; 3]) -> bool {
        let Some(can_fuse) = host().api.can_fuse_subgraph_ext else { return false };
        let (mut members, mut ops, mut outputs) = (vec![], vec![], vec![steps[2] as c_int]);
        for at in near {
            let node = self.nodes[at];
            let is_part = [self.nodes[steps[0]], rule.tensor]
                .into_iter()
                .any(|whole| ptr::eq(node.whole, whole));
            if steps.contains(&at) || is_part && !computes(node) {
                members.push(at as c_int);
                ops.push(node.op);
                let is_result = ptr::eq(node.whole, rule.tensor)
                    && node.offset + node.len() <= result_bytes(rule);
                outputs.extend((is_result || node.is_empty()).then_some(at as c_int));
            }
        }
        let [count, output_count] = [members.len(), outputs.len()].map(|len| len as c_int);
        // SAFETY: the graph is live, and has those nodes.
        unsafe {
            can_fuse(
                self.handle,
                members.as_ptr(),
                count,
                ops.as_ptr(),
                outputs.as_ptr(),
                output_count,
            )
        }
    }
}

fn addresses(tensor: &Tensor) -> Range<usize> {
    tensor.data.addr()..tensor.data.addr() + tensor.len()
}

fn computes(node: &Tensor) -> bool {
    !node.is_empty() && !matches!(node.op_name(), "VIEW" | "RESHAPE")
}

/// Whether it reads or writes any of `states`.
fn touches(node: &Tensor, states: &Tensor) -> bool {
    let overlaps = |tensor: &Tensor| {
        ptr::eq(tensor.whole(), states.whole()) && {
            let (first, second) = (addresses(tensor), addresses(states));
            first.start < second.end && second.start < first.end
        }
    };
    let sources = (0..node.sources.len()).filter_map(|index| node.source(index));
    sources.chain([node]).any(overlaps) && computes(node)
}
