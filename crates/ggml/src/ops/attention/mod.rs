//! `FLASH_ATTN_EXT`, as one [`Attention`] for each stream, or for each sequence in a shared cache.

mod visible;

use bytemuck::cast_slice;
use spinpark_gemm::half::f16;
use spinpark_gemm::{Attention, BlockType, Dtype, Heads};
use spinpark_pool::Executor;

use self::visible::{Finder, Mask};
use super::stream::Stream;
use super::{Left, Node, Verdict};
use crate::Result;
use crate::host::{I32, Kind, Tensor, host};

#[derive(Default)]
pub(super) struct Workspace {
    finder: Finder,
    mask: Vec<f16>,
}

/// After the three floats come a precision and a bound on the keys seen, which are only hints.
pub(super) fn known_parameters() -> &'static [usize] {
    if host().api.flash_attn_ext_set_n_kv_max.is_some() { &[0, 1, 2, 3, 4] } else { &[0, 1, 2, 3] }
}

/// The scale, ALiBi's bias, and the soft cap.
fn floats(node: &Node<'_>) -> [f32; 3] {
    [0, 1, 2].map(|index| f32::from_bits(node.parameters[index]))
}

pub(super) fn check(node: &Node<'_>) -> Verdict {
    let ([queries, keys, values], [scale, alibi_bias, soft_cap]) =
        ([0, 1, 2].map(|index| node.input(index)), floats(node));
    let [mask, sinks, cells] = [3, 4, 5].map(|index| node.tensor.source(index));
    let has_known_type = |cache: &Tensor| {
        matches!(
            cache.kind(),
            Some(Kind::Dense(_) | Kind::Blocks(BlockType::Q8_0 | BlockType::Q4_0))
        )
    };
    let has_vectors =
        |tensor: &Tensor| tensor.is_plain() && tensor.row_bytes().is_some() && !tensor.is_empty();
    let columns = cells.map_or(keys.shape[1], |cells| cells.shape[0]);
    let mask_fits = |mask: &Tensor| {
        mask.dtype() == Some(Dtype::F16)
            && mask.is_contiguous()
            && mask.shape[0] == columns
            && mask.shape[1] >= queries.shape[1]
    };
    let is_usual = queries.dtype().is_some()
        && [queries, keys, values].into_iter().all(has_vectors)
        && keys.shape[1..] == values.shape[1..]
        && scale.is_finite()
        && (soft_cap == 0.0 || soft_cap.is_normal() && soft_cap > 0.0)
        && mask.map_or(cells.is_none(), mask_fits)
        && sinks.is_none_or(|sinks| sinks.dtype() == Some(Dtype::F32) && sinks.is_contiguous())
        && cells.is_none_or(|cells| {
            cells.type_id == I32 && cells.len() == size_of::<i32>() * columns * queries.shape[3]
        });
    let why = match () {
        _ if !has_known_type(keys) || !has_known_type(values) => {
            "we take a cache of floats, q8_0 or q4_0"
        }
        _ if alibi_bias != 0.0 => "we do not have ALiBi",
        _ if mask.is_some_and(|mask| mask.shape[2] > 1) => "its mask differs by head",
        _ if !is_usual => "its operands have a form that we do not know",
        _ => return Ok(()),
    };
    Err(Left::named("attention", why))
}

pub(super) fn compute(
    node: &Node<'_>,
    executor: &dyn Executor,
    workspace: &mut Workspace,
    y: &mut [f32],
) -> Result<()> {
    let [queries, keys, values] = [0, 1, 2].map(|index| node.input(index));
    let [mask, sinks, cells] = [3, 4, 5].map(|index| node.tensor.source(index));
    let ([scale, _, soft_cap], [_, tokens, heads, streams]) = (floats(node), queries.shape);
    let attend = |[queries, keys, values]: [Heads; 3], mask: Option<Mask>, y: &mut [f32]| {
        let mut attention = Attention::new(queries, keys, values).scale(scale);
        if let Some(mask) = mask {
            attention = attention.mask(mask.entries, mask.stride);
        }
        if soft_cap != 0.0 {
            attention = attention.soft_cap(soft_cap);
        }
        if let Some(sinks) = sinks {
            attention = attention.sinks(cast_slice::<_, f32>(sinks.bytes()));
        }
        attention.run(executor, y)
    };

    let token_len = heads * values.shape[0];
    for (stream, y) in y.chunks_exact_mut(tokens * token_len).enumerate() {
        let [queries, keys, values] = [queries, keys, values]
            .map(|tensor| Stream::of(tensor, stream / (streams / tensor.shape[3])));
        let mask = mask.map(|mask| Mask::of(mask, stream % mask.shape[3]));
        let Some((mask, cells)) = mask.zip(cells) else {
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
                keys.select(visible.cells)?,
                values.select(visible.cells)?,
            ];
            let mask = mask.select(sequence.clone(), visible.columns, &mut workspace.mask)?;
            attend(inputs, Some(mask), &mut y[done * token_len..sequence.end * token_len])?;
            done = sequence.end;
        }
    }
    Ok(())
}
