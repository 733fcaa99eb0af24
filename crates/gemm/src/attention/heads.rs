//! Queries, keys or values: a vector for each token and head, in the caller's array or in a cache.

use std::fmt;

use spinpark_kernels::element::{Dtype, Element, Float, Floats};
use spinpark_kernels::line::Line;

use super::BLOCK;
use super::segments::Segments;
use super::squares::{Role, block_lines};
use crate::error::Error;
use crate::shape::product;

/// A `[tokens, heads, size]` array of any [`Element`].
///
/// ```
/// use spinpark_gemm::Heads;
///
/// // 5 of the 100 tokens in an array of [2 heads, 100 tokens, 64].
/// let keys = vec![0.0; 2 * 100 * 64];
/// let keys = Heads::new(&keys, 5, 2, 64).strides(64, 100 * 64);
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Heads<'a> {
    pub(super) data: Floats<'a>,
    pub(super) tokens: usize,
    pub(super) heads: usize,
    pub(super) size: usize,
    strides: Option<(usize, usize)>,
    /// If these are a cache's: what they are there, and its blocks. `data` then has only the type.
    cached: Option<(Role, &'a Segments)>,
}

impl<'a> Heads<'a> {
    /// With no gaps, and each token's heads together.
    pub fn new<T: Element>(data: &'a [T], tokens: usize, heads: usize, size: usize) -> Self {
        Self { data: T::erase(data), tokens, heads, size, strides: None, cached: None }
    }

    /// Tokens and heads start so many elements apart, and the slice may go on past the last.
    pub fn strides(self, token: usize, head: usize) -> Self {
        Self { strides: Some((token, head)), ..self }
    }

    pub(super) fn cached(
        role: Role,
        dtype: Dtype,
        blocks: &'a Segments,
        [tokens, heads, size]: [usize; 3],
    ) -> Self {
        let data = crate::with_dtype!(T = dtype => T::erased(&[]));
        Self { data, tokens, heads, size, strides: None, cached: Some((role, blocks)) }
    }

    /// A cache's vectors can have only their own `role`.
    pub(super) fn check(&self, name: &'static str, role: Option<Role>) -> Result<(), Error> {
        match self.cached {
            Some((own, _)) if Some(own) == role && self.strides.is_none() => return Ok(()),
            Some((own, _)) => {
                let strides = if self.strides.is_some() { " with strides" } else { "" };
                return Err(Error::invalid(
                    name,
                    format_args!("a cache's {}{strides}", own.name()),
                    "an array",
                ));
            }
            None => {}
        }
        let Self { tokens, heads, size, .. } = *self;
        let expected = match self.strides {
            _ if tokens == 0 || heads == 0 || size == 0 => 0,
            None => product(name, tokens, product(name, heads, size)?)?,
            Some((token, head)) => {
                let last =
                    product(name, tokens - 1, token)?.checked_add(product(name, heads - 1, head)?);
                last.and_then(|last| last.checked_add(size)).ok_or(Error::Overflow { name })?
            }
        };
        match self.data.len() {
            actual if actual < expected || actual > expected && self.strides.is_none() => {
                Err(Error::Length { name, actual, expected })
            }
            _ => Ok(()),
        }
    }

    /// Whether these are in an array where each token has several heads together.
    pub(super) fn are_interleaved(&self) -> bool {
        self.cached.is_none()
            && self.heads > 1
            && self.strides.is_none_or(|(token, head)| head < token)
    }

    pub(super) fn are_cached(&self) -> bool {
        self.cached.is_some()
    }

    /// A head's panels in the block that has `token`, if these are a cache's.
    #[inline]
    pub(super) fn block(&self, head: usize, token: usize) -> Option<&'a [Line]> {
        let lines = block_lines(self.data.dtype(), self.size);
        self.cached.map(|(_, blocks)| &blocks.block(token / BLOCK)[head * lines..][..lines])
    }

    /// This and the methods below are for arrays alone.
    #[inline(always)]
    pub(super) fn token_stride(&self) -> usize {
        self.strides.map_or(self.heads * self.size, |(token, _)| token)
    }

    /// One vector, and all that follows it.
    #[inline(always)]
    pub(super) fn starting_at(&self, token: usize, head: usize) -> Floats<'a> {
        let start =
            token * self.token_stride() + head * self.strides.map_or(self.size, |(_, head)| head);
        self.data.skip(start)
    }

    #[inline(always)]
    pub(super) fn vector(&self, token: usize, head: usize) -> Floats<'a> {
        self.starting_at(token, head).slice(0..self.size)
    }
}

impl fmt::Debug for Heads<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { data, tokens, heads, size, .. } = self;
        write!(f, "[{tokens}, {heads}, {size}] of {}", data.dtype())
    }
}
