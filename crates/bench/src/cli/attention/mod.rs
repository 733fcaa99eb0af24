//! `spinpark bench attention`.

mod operands;
mod problem;
mod reference;
mod workload;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{RangedU64ValueParser, TypedValueParser};

use super::runner::Method;
use super::settings::{MethodOptions, dense_formats, one_of};
use super::spec::{format_name, join_with_method};
use crate::{Dtype, Format};
use problem::Problem;

#[derive(Args)]
pub(super) struct AttentionSettings {
    /// Tokens that attend: the last ones among the keys
    #[arg(long, default_value_t = 1, value_parser = size())]
    queries: usize,
    /// Tokens in the cache, the queries' own included
    #[arg(long, value_parser = size())]
    keys: usize,
    /// Query heads
    #[arg(long, value_parser = size())]
    heads: usize,
    /// Heads of keys and values, a divisor of --heads [default: as many]
    #[arg(long, value_parser = size())]
    kv_heads: Option<usize>,
    /// The size of a query, a key and a value
    #[arg(long, value_parser = size())]
    head_size: usize,
    /// The type of the cached keys and values
    #[arg(long, default_value = "f32", ignore_case = true, value_parser = float_type())]
    dtype: Dtype,
    /// The type of the queries and the result
    #[arg(long, default_value = "f32", ignore_case = true, value_parser = float_type())]
    io_dtype: Dtype,
    /// A query sees no later token
    #[arg(long)]
    causal: bool,
    /// A query sees only tokens that are fewer than this many away
    #[arg(long, value_parser = size())]
    window: Option<usize>,
    #[command(flatten)]
    method: MethodOptions,
}

fn size() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u32::MAX.into())
}

fn float_type() -> impl TypedValueParser<Value = Dtype> {
    one_of(dense_formats()).map(|format| format.dtype().expect("a dense format"))
}

impl AttentionSettings {
    pub(super) fn method(&self) -> Method {
        self.method.method()
    }

    pub(super) fn spec(&self) -> String {
        let name = |dtype| format_name(Format::dense(dtype));
        let options = [
            ("queries", true, self.queries.to_string()),
            ("keys", true, self.keys.to_string()),
            ("heads", true, self.heads.to_string()),
            ("kv-heads", self.kv_heads() != self.heads, self.kv_heads().to_string()),
            ("head-size", true, self.head_size.to_string()),
            ("dtype", true, name(self.dtype)),
            ("io-dtype", self.io_dtype != Dtype::F32, name(self.io_dtype)),
            ("causal", self.causal, "true".into()),
            ("window", self.window.is_some(), self.window.unwrap_or_default().to_string()),
        ];
        join_with_method(&options, &self.method())
    }

    pub(super) fn problem(&self) -> Result<Problem> {
        let Self { queries, keys, heads, head_size, dtype, io_dtype, causal, window, .. } = *self;
        let kv_heads = self.kv_heads();
        ensure!(
            heads.is_multiple_of(kv_heads),
            "--kv-heads is {kv_heads}, expected a divisor of the {heads} heads"
        );
        ensure!(
            queries <= keys || !causal && window.is_none(),
            "--queries is {queries}, expected at most the {keys} keys with --causal or --window"
        );
        Ok(Problem { queries, keys, heads, kv_heads, head_size, dtype, io_dtype, causal, window })
    }

    fn kv_heads(&self) -> usize {
        self.kv_heads.unwrap_or(self.heads)
    }
}
