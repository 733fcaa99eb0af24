//! What a model says about its own structure.

use serde_json::Value;

use crate::config::{Config, count};
use crate::gguf::Metadata;
use crate::layer::ties_head;
use crate::storage::Store;

/// How the names end of transformers' classes that predict tokens.
const GENERATORS: [&str; 3] = ["CausalLM", "LMHeadModel", "ConditionalGeneration"];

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
    /// The class that saved it, such as `LlamaForCausalLM`, or a GGUF file's
    /// `general.architecture`.
    pub class: Option<String>,
    /// Whether it predicts the next token.
    pub generates: Option<bool>,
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
    pub(crate) fn from_config(config: &Config) -> Self {
        let first = |keys: &[&str]| keys.iter().find_map(|key| uniform(config.of_text(key)));
        let class = config.get("architectures")[0].as_str();
        Self {
            class: class.map(String::from),
            generates: class.map(|class| GENERATORS.iter().any(|end| class.ends_with(end))),
            blocks: first(&["num_hidden_layers", "n_layer"]),
            experts_per_token: first(&EXPERTS_PER_TOKEN),
            ties_head: config.of_text("tie_word_embeddings").as_bool(),
            is_encoder_decoder: config.get("is_encoder_decoder") == true,
        }
    }

    pub(crate) fn from_gguf(metadata: &Metadata, store: &Store) -> Self {
        let class = metadata.get("general.architecture").and_then(|class| class.as_str());
        let setting = |key| metadata.get(&format!("{}.{key}", class?));
        let number = |key| setting(key)?.as_integer::<usize>();
        let has = |prefix: &str| store.starting_with(prefix.into()).next().is_some();
        let only_encodes = setting("attention.causal").and_then(|flag| flag.as_bool())
            == Some(false)
            || number("pooling_type").is_some_and(|pooling| pooling > 0)
            || has("enc.") && !has("dec.");
        let experts_per_token = setting("expert_used_count").and_then(|used| {
            let Some(mut each) = used.as_array() else { return used.as_integer() };
            // A block without experts has 0.
            let first = each.find(|used| used.as_integer() != Some(0))?.as_integer()?;
            each.all(|used| [Some(0), Some(first)].contains(&used.as_integer())).then_some(first)
        });
        // The count includes the blocks that draft further tokens.
        let drafting = number("nextn_predict_layers").unwrap_or(0);
        Self {
            class: class.map(String::from),
            generates: class.map(|_| has("token_embd.") && !only_encodes),
            blocks: number("block_count").and_then(|all| all.checked_sub(drafting)),
            experts_per_token: experts_per_token.filter(|&count| count > 0),
            ties_head: Some(ties_head(store)),
            is_encoder_decoder: has("enc.") && has("dec."),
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
