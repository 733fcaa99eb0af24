//! A token's products, counted by format and shape.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use regex::Regex;
use spinpark_checkpoint::{Checkpoint, Error, Layer};

use super::path::TokenPath;
use crate::Matrix;

/// Experts are timed at this many a token if nothing gives the number. There is no total then.
const USUAL_TOP_K: usize = 8;

/// Layers of one format and shape.
pub(super) struct Kind<'a> {
    pub(super) first: &'a str,
    pub(super) matrix: Matrix,
    /// How many of each one's experts a token passes through.
    pub(super) top_k: usize,
    /// How many of them a token passes through.
    pub(super) uses: f64,
}

pub(super) struct Census<'a> {
    pub(super) kinds: Vec<Kind<'a>>,
    /// Tensors of two or more axes that are no part of those.
    pub(super) left_out: Vec<&'a str>,
    /// Why the kinds' sum may not be a token's time.
    pub(super) doubt: Option<String>,
    /// Why each of the layers that are in no kind cannot be read.
    pub(super) faults: Vec<Error>,
}

impl<'a> Census<'a> {
    /// Experts that are separate layers count by the share of tokens that they get.
    pub(super) fn take(checkpoint: &'a Checkpoint, top_k: Option<usize>) -> Result<Self> {
        let expert = Regex::new(r"\.experts\.(?:expert_)?(\d+)\.")?;
        let unrouted =
            Regex::new(r"shared_expert|embed_q$|unembed_out$|attn_[kv]_b$|altup|time_mix")?;
        let number = |name: &'a str| Some(expert.captures(name)?.get(1)?.as_str());

        let TokenPath { products, left_out, doubt } = TokenPath::trace(checkpoint)?;
        let known_top_k = top_k.or(checkpoint.architecture().experts_per_token);
        let top_k = known_top_k.unwrap_or(USUAL_TOP_K);
        let separate = HashSet::<_>::from_iter(products.iter().copied().filter_map(number)).len();
        let (mut layers, mut is_routed) = (Vec::new(), separate > 1);
        let (readable, faults): (Vec<_>, _) = products
            .into_iter()
            .map(|name| checkpoint.layer(name).map(|layer| (name, layer)))
            .partition_result();
        for (first, Layer { format, experts, n, k, .. }) in readable {
            let matrix = Matrix::new(format, n, k).experts(experts);
            let is_choice = matrix.experts > 1 && !unrouted.is_match(first);
            is_routed |= is_choice;
            let top_k = if is_choice { top_k.min(matrix.experts) } else { matrix.experts };
            layers.push((first, matrix, top_k));
        }

        let kind = |&(first, matrix, each): &(_, Matrix, _)| {
            let alike = layers.iter().filter(|layer| (layer.1, layer.2) == (matrix, each));
            let routed = alike.clone().filter(|layer| number(layer.0).is_some()).count();
            let uses = (alike.count() - routed) as f64
                + (routed * top_k.min(separate)) as f64 / separate.max(1) as f64;
            Kind { first, matrix, top_k: each, uses }
        };
        let unknown_top_k = (is_routed && known_top_k.is_none())
            .then(|| "its settings give no one number of experts for a token: pass --top-k".into());
        Ok(Self {
            kinds: layers.iter().unique_by(|layer| (layer.1, layer.2)).map(kind).collect(),
            left_out,
            doubt: doubt.or(unknown_top_k),
            faults,
        })
    }
}
