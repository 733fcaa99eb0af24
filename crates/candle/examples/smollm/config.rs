//! A model's sizes and the names of its tensors, which differ between the two kinds of file.

use anyhow::{Context, Result, ensure};
use spinpark_checkpoint::Checkpoint;

const ONLY_PLAIN: &str = "this example runs only Llamas with tied embeddings and plain RoPE";

#[derive(serde::Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: f32,
    pub eos_token_id: u32,
    #[serde(skip)]
    pub is_gguf: bool,
}

pub struct Names {
    pub embedding: &'static str,
    pub norm: &'static str,
    /// Before a block's number.
    pub block: &'static str,
    pub norms: [&'static str; 2],
    pub attention: [&'static str; 4],
    pub mlp: [&'static str; 3],
}

pub const HUGGING_FACE: Names = Names {
    embedding: "model.embed_tokens",
    norm: "model.norm",
    block: "model.layers",
    norms: ["input_layernorm", "post_attention_layernorm"],
    attention: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"],
    mlp: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
};

pub const GGUF: Names = Names {
    embedding: "token_embd",
    norm: "output_norm",
    block: "blk",
    norms: ["attn_norm", "ffn_norm"],
    attention: ["attn_q", "attn_k", "attn_v", "attn_output"],
    mlp: ["ffn_gate", "ffn_up", "ffn_down"],
};

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        if let Some(architecture) = checkpoint.metadata("general.architecture") {
            ensure!(architecture.as_str() == Some("llama"), ONLY_PLAIN);
            return Self::from_metadata(checkpoint);
        }
        let json: serde_json::Value =
            serde_json::from_str(checkpoint.config().context("there is no config.json")?)?;
        let is_plain = json["model_type"] == "llama"
            && json["tie_word_embeddings"] == true
            && json["rope_scaling"].is_null();
        ensure!(is_plain, ONLY_PLAIN);
        serde_json::from_value(json).context("config.json")
    }

    fn from_metadata(checkpoint: &Checkpoint) -> Result<Self> {
        let scaling = checkpoint.metadata("llama.rope.scaling.type");
        let is_plain = scaling.is_none_or(|scaling| scaling.as_str() == Some("none"))
            && !checkpoint
                .tensors()
                .any(|name| ["output.weight", "rope_freqs.weight"].contains(&name));
        ensure!(is_plain, ONLY_PLAIN);
        let missing = |key: &str| format!("the file gives no number for {key}");
        let whole = |key| {
            let value = checkpoint.metadata(key).and_then(|value| value.as_integer::<u32>());
            value.map(|value| value as usize).with_context(|| missing(key))
        };
        let real = |key| {
            checkpoint.metadata(key).and_then(|value| value.as_f64()).with_context(|| missing(key))
        };
        Ok(Self {
            hidden_size: whole("llama.embedding_length")?,
            num_hidden_layers: whole("llama.block_count")?,
            num_attention_heads: whole("llama.attention.head_count")?,
            max_position_embeddings: whole("llama.context_length")?,
            rms_norm_eps: real("llama.attention.layer_norm_rms_epsilon")?,
            rope_theta: real("llama.rope.freq_base")? as f32,
            eos_token_id: whole("tokenizer.ggml.eos_token_id")? as u32,
            is_gguf: true,
        })
    }

    pub fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }

    /// llama.cpp's converter reorders the rows of q and k, so that each rotated pair is adjacent.
    pub fn has_adjacent_pairs(&self) -> bool {
        self.is_gguf
    }

    pub fn names(&self) -> Names {
        if self.is_gguf { GGUF } else { HUGGING_FACE }
    }
}
