//! What a model says about its own structure.

use serde_json::Value;

use crate::config::{Config, count};

/// Each family has its own word for it.
const EXPERTS_PER_TOKEN: [&str; 7] = [
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_k",
    "moe_topk",
    "moe_top_k",
];

/// How a model's layers are put together, as far as its settings tell.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mlx");
/// let checkpoint = spinpark_checkpoint::Checkpoint::open(folder)?;
/// assert_eq!(checkpoint.architecture().experts_per_token, Some(2));
/// # Ok::<(), spinpark_checkpoint::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Architecture {
    /// The class that saved it, such as `LlamaForCausalLM`.
    pub class: Option<String>,
    /// How many blocks a token passes through.
    pub blocks: Option<usize>,
    /// How many experts a token is sent to, if it is the same in every block.
    pub experts_per_token: Option<usize>,
    /// Whether the tokens' embedding also serves as the head.
    pub ties_head: Option<bool>,
    /// Whether a decoder attends to an encoder.
    pub is_encoder_decoder: bool,
}

impl Architecture {
    pub(crate) fn new(config: &Config) -> Self {
        let first = |keys: &[&str]| keys.iter().find_map(|key| uniform(config.of_text(key)));
        Self {
            class: config.get("architectures")[0].as_str().map(String::from),
            blocks: first(&["num_hidden_layers", "n_layer"]),
            experts_per_token: first(&EXPERTS_PER_TOKEN),
            ties_head: config.of_text("tie_word_embeddings").as_bool(),
            is_encoder_decoder: config.get("is_encoder_decoder") == true,
        }
    }
}

/// A count, or a list that repeats one for each block.
fn uniform(value: &Value) -> Option<usize> {
    match value.as_array() {
        Some(list) => {
            list.first().filter(|&first| list.iter().all(|item| item == first)).and_then(count)
        }
        None => count(value),
    }
}
