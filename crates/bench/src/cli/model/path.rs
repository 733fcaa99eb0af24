//! Which layers a token passes through, as far as the names and the settings tell.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use regex::Regex;
use spinpark_checkpoint::{Architecture, Checkpoint};

pub(super) struct TokenPath<'a> {
    /// The layers that it is multiplied by.
    pub(super) products: Vec<&'a str>,
    /// Tensors of two or more axes that are no part of those.
    pub(super) left_out: Vec<&'a str>,
    /// Why it may pass through other products, or through these more or less than once.
    pub(super) doubt: Option<String>,
}

impl<'a> TokenPath<'a> {
    pub(super) fn trace(checkpoint: &'a Checkpoint) -> Result<Self> {
        let model = Model::new(checkpoint)?;
        let on_path = checkpoint.layers().filter(|name| !model.is_beside_path(name));
        let mut products = on_path.filter(|name| model.is_product(name)).collect_vec();
        let tied = model.tied_head(&products);
        products.extend(tied.clone().unwrap_or_default());

        let counted: HashSet<_> = products.iter().copied().collect();
        let is_left_out = |name: &&str| {
            let layer = name.strip_suffix("_bias").filter(|layer| counted.contains(layer));
            let layer = layer.or(name.rsplit_once('.').map(|(layer, _)| layer)).unwrap_or(name);
            model.shape(name).len() > 1 && !counted.contains(name) && !counted.contains(layer)
        };
        let left_out = checkpoint.tensors().filter(is_left_out).collect_vec();
        let doubt = model.doubt(&products, &left_out).or(tied.err());
        Ok(Self { products, left_out, doubt })
    }
}

struct Model<'a> {
    checkpoint: &'a Checkpoint,
    architecture: Architecture,
    head: Regex,
    token_table: Regex,
    table: Regex,
    /// GGUF's other weights of several axes that multiply no matrix.
    elementwise: Regex,
    /// Parts that do not run for each token of text.
    aside: Regex,
    /// Tensors with several axes that are no linear layer's weights.
    no_product: Regex,
    /// Its groups are a stack's name and a block's number.
    block: Regex,
}

impl<'a> Model<'a> {
    fn new(checkpoint: &'a Checkpoint) -> Result<Self> {
        Ok(Self {
            checkpoint,
            architecture: checkpoint.architecture(),
            head: Regex::new(r"^([a-z_]+\.)*(lm_head|output|embed_out|head)$")?,
            token_table: Regex::new(
                r"(embed_tokens|tok_embeddings|word_embeddings|embed_in|tokens_embed|wte|shared|\.embeddings?|^token_embd)$",
            )?,
            table: Regex::new(
                r"(embed(dings?|_tokens\w*|_positions|_in)?|wte|wpe|shared|attention_bias|_embd|token_types|attn_rel_b|_ape|tid2eid)$",
            )?,
            elementwise: Regex::new(r"^blk\.\d+\..*(norm|lerp_\w+|time_mix_first)$")?,
            aside: Regex::new(r"vision|visual|audio|multi_modal|mm_projector|(^|\.)mtp")?,
            no_product: Regex::new(
                r"(?i)conv|embe?d|bias|A_log|token|position|norm|lerp|ssm_[ad]$|(wte|wpe|shared|rel_b|_ape|tid2eid|mix_first)\.",
            )?,
            block: Regex::new(r"^(.*?)\.(\d+)\.")?,
        })
    }

    fn shape(&self, tensor: &str) -> &[usize] {
        self.checkpoint.tensor(tensor).map_or(&[], |tensor| tensor.shape())
    }

    fn is_product(&self, layer: &str) -> bool {
        !self.table.is_match(layer) && !self.elementwise.is_match(layer)
    }

    fn block<'n>(&self, name: &'n str) -> Option<(&'n str, usize)> {
        let (_, [stack, number]) = self.block.captures(name)?.extract();
        Some((stack, number.parse().ok()?))
    }

    /// A pooler runs once for a text. Blocks past the last one draft further tokens.
    fn is_beside_path(&self, name: &str) -> bool {
        let is_decoder =
            self.architecture.generates == Some(true) && !self.architecture.is_encoder_decoder;
        let is_extra = || {
            let numbers = self.block(name).zip(self.architecture.blocks);
            numbers.is_some_and(|((_, number), blocks)| number >= blocks)
        };
        name.contains("pooler.") || is_decoder && (self.aside.is_match(name) || is_extra())
    }

    /// The tokens' embedding, if it also serves as the head.
    fn tied_head(&self, products: &[&str]) -> Result<Option<&'a str>, String> {
        if self.architecture.generates == Some(false)
            || products.iter().any(|name| self.head.is_match(name))
        {
            return Ok(None);
        }
        let mut tables = self.checkpoint.layers().filter(|name| self.token_table.is_match(name));
        // Without a head around it, a model's names have no such prefix.
        let has_head = |table: &str| {
            self.architecture.generates.is_some()
                || table.starts_with("model.")
                || table.starts_with("transformer.")
        };
        match tables.find(|name| !self.is_beside_path(name)) {
            None if self.architecture.generates.is_none() => Ok(None),
            Some(table) if !has_head(table) => {
                Err(format!("no architectures setting says whether {table:?} is also a head"))
            }
            Some(table) if self.architecture.ties_head != Some(false) => Ok(Some(table)),
            _ => Err("its head is not among these layers".into()),
        }
    }

    fn doubt(&self, products: &[&str], left_out: &[&str]) -> Option<String> {
        let blocks = products.iter().filter_map(|name| self.block(name)).unique().collect_vec();
        let stacks = blocks.iter().map(|block| block.0).unique().collect_vec();
        let attends_across = |name: &&str| name.contains("cross_att") || name.contains("crossatt");
        if self.architecture.is_encoder_decoder || products.iter().any(attends_across) {
            return Some("its encoder and its decoder see different tokens".into());
        }
        if let [first, second, ..] = stacks[..] {
            return Some(format!("{first:?} and {second:?} may see different tokens"));
        }
        if let Some(stated) = self.architecture.blocks.filter(|&stated| stated != blocks.len()) {
            return Some(format!("it has {stated} blocks, but these layers make {}", blocks.len()));
        }
        let outside = products.iter().find(|name| self.block(name).is_none());
        if let (Some(false), Some(name)) = (self.architecture.generates, outside) {
            return Some(format!("{name:?} may run for each token, or once for an input"));
        }
        let is_unknown = |name: &&&str| {
            let is_matrix = self.shape(name).iter().filter(|&&size| size > 1).count() > 1;
            is_matrix && !self.no_product.is_match(name) && !self.is_beside_path(name)
        };
        left_out.iter().find(is_unknown).map(|name| format!("{name:?} may be a product too"))
    }
}
