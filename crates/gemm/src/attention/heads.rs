//! Queries, keys or values: a vector for each token and head, in the caller's array.

use crate::element::{Element, Floats};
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
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Heads<'a> {
    pub(super) data: Floats<'a>,
    pub(super) tokens: usize,
    pub(super) heads: usize,
    pub(super) size: usize,
    strides: Option<(usize, usize)>,
}

impl<'a> Heads<'a> {
    /// With no gaps, and each token's heads together.
    pub fn new<T: Element>(data: &'a [T], tokens: usize, heads: usize, size: usize) -> Self {
        Self { data: T::erase(data), tokens, heads, size, strides: None }
    }

    /// Tokens and heads start so many elements apart, and the slice may go on past the last.
    pub fn strides(self, token: usize, head: usize) -> Self {
        Self { strides: Some((token, head)), ..self }
    }

    pub(super) fn check(&self, name: &'static str) -> Result<(), Error> {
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
