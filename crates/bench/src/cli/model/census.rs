//! Which products a token passes through, as far as the tensors' names tell.

use std::collections::HashSet;

use anyhow::{Result, bail};
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;
use spinpark_checkpoint::{Checkpoint, Layer};

use crate::{Format, Matrix};

/// Layers of one format and shape.
pub(super) struct Kind<'a> {
    pub(super) first: &'a str,
    pub(super) matrix: Matrix,
    /// How many of them a token passes through.
    pub(super) uses: f64,
}

pub(super) struct Census<'a> {
    pub(super) kinds: Vec<Kind<'a>>,
    /// Tensors of two or more axes that are no part of those.
    pub(super) left_out: Vec<&'a str>,
}

impl<'a> Census<'a> {
    /// Tables are looked up, but the tokens' embedding also serves as the head if there is no
    /// other. Experts that are separate layers count by the share of tokens that they get.
    pub(super) fn take(checkpoint: &'a Checkpoint, config: &Value, top_k: usize) -> Result<Self> {
        let no_product = Regex::new(r"(embed\w*|wte|wpe|shared|attention_bias|conv\w*)$")?;
        let tokens =
            Regex::new(r"(embed_tokens|tok_embeddings|word_embeddings|embed_in|wte|shared)$")?;
        let head = Regex::new(r"^(\w+\.)?(lm_head|output|embed_out)$")?;
        let expert = Regex::new(r"\.experts\.(\d+)\.")?;

        let has_head = checkpoint.layers().any(|name| head.is_match(name));
        let tied = checkpoint.layers().find(|name| !has_head && tokens.is_match(name));
        let products =
            checkpoint.layers().filter(|name| head.is_match(name) || !no_product.is_match(name));
        let mut layers = Vec::new();
        for name in products.chain(tied) {
            let mut matrix = matrix(checkpoint.layer(name)?)?;
            // GPT-2 stores its projections as [k, n].
            if config["model_type"] == "gpt2" && name.contains(".c_") {
                (matrix.n, matrix.k) = (matrix.k, matrix.n);
            } else {
                checkpoint.bias(name)?;
            }
            layers.push((name, matrix));
        }

        let number = |name: &'a str| Some(expert.captures(name)?.get(1)?.as_str());
        let experts = layers.iter().filter_map(|layer| number(layer.0)).unique().count().max(1);
        let kind = |&(first, matrix): &(_, Matrix)| {
            let alike = layers.iter().filter(|layer| layer.1 == matrix);
            let routed = alike.clone().filter(|layer| number(layer.0).is_some()).count();
            let uses = (alike.count() - routed) as f64
                + (routed * top_k.min(experts)) as f64 / experts as f64;
            Kind { first, matrix, uses }
        };
        let counted: HashSet<_> = layers.iter().map(|layer| layer.0).collect();
        let is_left_out = |name: &&str| {
            let is_matrix = checkpoint.tensor(name).is_ok_and(|tensor| tensor.shape().len() > 1);
            is_matrix && !name.rsplit_once('.').is_some_and(|(layer, _)| counted.contains(layer))
        };
        Ok(Self {
            kinds: layers.iter().unique_by(|layer| layer.1).map(kind).collect(),
            left_out: checkpoint.tensors().filter(is_left_out).collect(),
        })
    }
}

fn matrix(layer: Layer) -> Result<Matrix> {
    use spinpark_checkpoint::Format as Stored;
    let format = match layer.format {
        Stored::F32 => Format::F32,
        Stored::F16 => Format::F16,
        Stored::Bf16 => Format::Bf16,
        Stored::Affine { bits, group, .. } => Format::Affine { bits, group },
        Stored::Ternary => Format::Ternary,
        other => bail!("{other:?} layers cannot be timed"),
    };
    Ok(Matrix::new(format, layer.n, layer.k).experts(layer.experts))
}
