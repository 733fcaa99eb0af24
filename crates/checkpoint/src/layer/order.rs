//! Whether a dense matrix is stored as `[n, k]` or as `[k, n]`. The tables follow transformers 5.27.

use super::stored::Stored;
use crate::config::Config;

/// The order of a stored matrix's two axes, for
/// [`Checkpoint::with_order`](crate::Checkpoint::with_order).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// `[n, k]`, as in PyTorch's `Linear`.
    OutputsFirst,
    /// `[k, n]`, as in GPT-2's `Conv1D`.
    InputsFirst,
}

use Order::{InputsFirst, OutputsFirst};

/// GPT-2's names for its `Conv1D` layers. Other families use them for ordinary ones.
const CONV1D_LAYERS: &str = "c_attn q_attn c_proj c_fc";
const CONV1D_FAMILIES: &str =
    "clvp clvp_decoder decision_transformer gpt-sw3 gpt2 imagegpt openai-gpt";
const LINEAR_FAMILIES: &str = "gpt_bigcode gpt_neo starcoder2";

const FUSED_LAYERS: &str = "gate_up_proj gate_proj up_proj down_proj";
const FUSED_INPUTS_FIRST: &str = "aria ergo gpt_oss llama4 openai_privacy_filter";
const FUSED_OUTPUTS_FIRST: &str = "
    afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2 deepseek_v2 deepseek_v3
    deepseek_v32 deepseek_v4 diffusion_gemma dots1 dots3_note ernie4_5_moe ernie4_5_vl_moe
    exaone_moe flex_olmo flint gemma4 glm4_moe glm4_moe_lite glm4v_moe glm5_next glm_moe_dsa
    granitemoe granitemoe_swa granitemoehybrid granitemoeshared hunyuan_v1_moe hy_v3 hy_v4 hy_v4_vl
    inkling inkling2 inkling2_loop jamba kimi_linear kolibri1 kolibri1_1 laguna lara_mini lfm2_moe
    longcat_flash mellum mimo_v2_flash minicpm5_moe minimax minimax_m2 minimax_m3_vl mistral4
    mistral_large4 mixtral muse_spark nemotron_h olmoe phimoe qwen2_moe qwen3_5_moe qwen3_moe
    qwen3_next qwen3_omni_moe qwen4_exp qwen4_moe solar_open step3p7 unlimited_ocr zaya";

/// The error says why the files leave it open.
pub(super) fn settle(config: &Config, stored: Stored<'_>) -> Result<Order, String> {
    let families = Families(config.families(stored.name));
    let order = if stored.is_fused() {
        of_fused_experts(&families, stored)
    } else if has_conv1d_name(stored) {
        of_conv1d_name(&families, stored)
    } else {
        Some(of_other(&families, stored))
    };
    order.ok_or_else(|| match families.0.first() {
        Some(family) => format!("it may be [n, k] or [k, n] in a model of type {family:?}"),
        None => "it may be [n, k] or [k, n], and no model_type says which".into(),
    })
}

fn has_conv1d_name(stored: Stored<'_>) -> bool {
    !stored.is_stack() && lists(CONV1D_LAYERS, stored.leaf())
}

fn of_conv1d_name(families: &Families, stored: Stored<'_>) -> Option<Order> {
    let bias = stored.part("bias");
    if families.any_of(CONV1D_FAMILIES) {
        // mlx-lm turns GPT-2's layers round, and saves them under this name.
        match stored.name.starts_with("model.h.") {
            false => return Some(InputsFirst),
            true if stored.store.saved_by_mlx => return Some(OutputsFirst),
            true => {}
        }
    } else if families.any_of(LINEAR_FAMILIES) || (!families.0.is_empty() && bias.is_none()) {
        // A `Conv1D` always has a bias.
        return Some(OutputsFirst);
    }
    let outputs = bias?.shape();
    either(outputs == [stored.rows], outputs == [stored.columns])
}

fn of_fused_experts(families: &Families, stored: Stored<'_>) -> Option<Order> {
    if !lists(FUSED_LAYERS, stored.leaf()) {
        return None;
    }
    if !families.any_of("qwen3_vl_moe") {
        return either(families.any_of(FUSED_OUTPUTS_FIRST), families.any_of(FUSED_INPUTS_FIRST));
    }
    // This family is saved both ways. The gate and up halves make one size twice the other.
    let parent = stored.name.strip_suffix(stored.leaf())?;
    let shape = |leaf| stored.store.get(&format!("{parent}{leaf}"))?.shape().first_chunk::<3>();
    let (&[_, up_rows, up_columns], &[_, rows, columns]) =
        (shape("gate_up_proj")?, shape("down_proj")?);
    either(
        (Some(up_rows), up_columns) == (columns.checked_mul(2), rows),
        (Some(up_columns), up_rows) == (rows.checked_mul(2), columns),
    )
}

fn of_other(families: &Families, stored: Stored<'_>) -> Order {
    let is_aria_experts =
        stored.is_stack() && lists("fc1 fc2", stored.leaf()) && families.any_of("aria");
    let is_ernie_router = stored.name.ends_with(".mlp.gate") && families.any_of("ernie4_5_vl_moe");
    let is_turned = (is_aria_experts || is_ernie_router) && !stored.store.saved_by_mlx;
    if is_turned { InputsFirst } else { OutputsFirst }
}

fn either(outputs_first: bool, inputs_first: bool) -> Option<Order> {
    (outputs_first != inputs_first).then_some(if outputs_first {
        OutputsFirst
    } else {
        InputsFirst
    })
}

/// The `model_type`s that may describe a layer.
struct Families(Vec<String>);

impl Families {
    fn any_of(&self, list: &str) -> bool {
        self.0.iter().any(|family| lists(list, family))
    }
}

fn lists(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
