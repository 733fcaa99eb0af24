//! `FLASH_ATTN_EXT`, as one [`Attention`] for each stream, or for each sequence in a shared cache.

mod cache;
mod visible;

use bytemuck::cast_slice;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, Dtype, Heads};
use spinpark_pool::Executor;

use self::cache::{Gathered, Stream};
use self::visible::{Finder, Mask};
use super::Node;
use crate::Result;
use crate::tensor::Tensor;

#[derive(Default)]
pub(super) struct Workspace {
    finder: Finder,
    keys: Gathered,
    values: Gathered,
    mask: Vec<f16>,
}

pub(super) fn is_supported(node: &Node) -> bool {
    let [queries, keys, values, mask, sinks, cells] = &node.inputs;
    let [_, alibi_bias, soft_cap] = node.parameters;
    let has_vectors = |tensor: &Tensor| {
        tensor.dtype().is_some_and(|dtype| tensor.strides[0] == dtype.bytes())
            && !tensor.shape.contains(&0)
    };
    let columns = if cells.present { cells.shape[0] } else { keys.shape[1] };
    let mask_fits = mask.dtype() == Some(Dtype::F16)
        && mask.contiguous
        && mask.shape[0] == columns
        && mask.shape[1] >= queries.shape[1]
        && mask.shape[2] == 1;
    node.inputs.iter().all(|input| input.store.is_none())
        && [queries, keys, values].into_iter().all(has_vectors)
        && keys.shape[1..] == values.shape[1..]
        && alibi_bias == 0.0
        && (soft_cap == 0.0 || soft_cap.is_normal() && soft_cap > 0.0)
        && (mask_fits || !mask.present && !cells.present)
        && (!sinks.present || sinks.dtype() == Some(Dtype::F32) && sinks.contiguous)
        && (!cells.present || cells.contiguous)
        && node.result.dtype() == Some(Dtype::F32)
        && node.result.contiguous
}

pub(super) fn compute(
    node: &mut Node,
    executor: &dyn Executor,
    workspace: &mut Workspace,
) -> Result<()> {
    let [queries, keys, values, mask, sinks, cells] = &node.inputs;
    let ([scale, _, soft_cap], [_, tokens, heads, streams]) = (node.parameters, queries.shape);
    let attend = |[queries, keys, values]: [Heads; 3], mask: Option<Mask>, y: &mut [f32]| {
        let mut attention = Attention::new(queries, keys, values).scale(scale);
        if let Some(mask) = mask {
            attention = attention.mask(mask.entries, mask.stride);
        }
        if soft_cap != 0.0 {
            attention = attention.soft_cap(soft_cap);
        }
        if sinks.present {
            attention = attention.sinks(cast_slice::<_, f32>(sinks.bytes()));
        }
        attention.run(executor, y)
    };

    let token_len = heads * values.shape[0];
    let results = node.result.floats_mut().chunks_exact_mut(tokens * token_len);
    for (stream, y) in results.enumerate() {
        let [queries, keys, values] = [queries, keys, values]
            .map(|tensor| Stream::of(tensor, stream / (streams / tensor.shape[3])));
        let mask = mask.present.then(|| Mask::of(mask, stream % mask.shape[3]));
        let Some(mask) = mask.filter(|_| cells.present) else {
            attend([queries.whole(), keys.whole(), values.whole()], mask, y)?;
            continue;
        };

        let cells = &cast_slice::<_, i32>(cells.bytes())[stream * mask.columns..][..mask.columns];
        let mut done = 0;
        while done < tokens {
            let sequence = mask.first_sequence(done..tokens);
            let visible = workspace.finder.find(mask, sequence.clone(), cells);
            let inputs = [
                queries.tokens(sequence.clone()),
                keys.select(visible.cells, &mut workspace.keys, executor)?,
                values.select(visible.cells, &mut workspace.values, executor)?,
            ];
            let mask = mask.select(sequence.clone(), visible.columns, &mut workspace.mask)?;
            attend(inputs, Some(mask), &mut y[done * token_len..sequence.end * token_len])?;
            done = sequence.end;
        }
    }
    Ok(())
}
