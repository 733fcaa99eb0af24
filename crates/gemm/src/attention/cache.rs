//! Keys and values that grow as a model generates.

use super::Heads;
use crate::element::{Element, Float, FloatsMut, typed};
use crate::error::Error;
use crate::isa::{Cpu, Extensions, Isa};
use crate::layout::widen_row;
use crate::line::{LANES, Line};
use crate::lines::lengthen;
use crate::ranges::ranges;
use crate::shape::product;

/// One layer's keys and values, kept as `T`. Each head's lie together, as attention reads them.
///
/// ```
/// use spinpark_gemm::half::f16;
/// use spinpark_gemm::{Attention, Heads, KvCache};
///
/// let mut cache = KvCache::<f16>::new(1, 2, 2);
/// cache.append(Heads::new(&[0.0; 4], 2, 1, 2), Heads::new(&[1.0, 2.0, 3.0, 6.0], 2, 1, 2))?;
///
/// let (query, mut y) = (Heads::new(&[1.0, 1.0], 1, 1, 2), [0.0; 2]);
/// Attention::new(query, cache.keys(), cache.values()).run(&spinpark_pool::Serial, &mut y)?;
/// assert_eq!(y, [2.0, 4.0]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct KvCache<T> {
    heads: usize,
    len: usize,
    capacity: usize,
    /// The size of a key, with all keys; and the same for the values.
    parts: [(usize, Vec<T>); 2],
}

impl<T: Element> KvCache<T> {
    /// An empty cache, for so many heads with keys and values of these sizes.
    pub fn new(heads: usize, key_size: usize, value_size: usize) -> Self {
        Self {
            heads,
            len: 0,
            capacity: 0,
            parts: [(key_size, Vec::new()), (value_size, Vec::new())],
        }
    }

    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no tokens.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Keeps only the first `len` tokens, and the room for the others.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes room for `tokens` in all, so that appending up to there allocates nothing.
    pub fn reserve(&mut self, tokens: usize) -> Result<(), Error> {
        if tokens <= self.capacity {
            return Ok(());
        }
        let mut grown = [Vec::new(), Vec::new()];
        for ((size, _), grown) in self.parts.iter().zip(&mut grown) {
            lengthen(
                grown,
                product("the cache", tokens, product("the cache", self.heads, *size)?)?,
            )?;
        }
        for ((size, old), mut new) in self.parts.iter_mut().zip(grown) {
            for head in 0..self.heads {
                let used = self.len * *size;
                new[head * tokens * *size..][..used]
                    .copy_from_slice(&old[head * self.capacity * *size..][..used]);
            }
            *old = new;
        }
        self.capacity = tokens;
        Ok(())
    }

    /// Adds tokens at the end, rounded to `T`. An error changes nothing.
    pub fn append(&mut self, keys: Heads<'_>, values: Heads<'_>) -> Result<(), Error> {
        for ((name, new), (size, _)) in
            [("keys", keys), ("values", values)].into_iter().zip(&self.parts)
        {
            new.check(name)?;
            let (actual, expected) =
                ([new.tokens, new.heads, new.size], [keys.tokens, self.heads, *size]);
            if actual != expected {
                return Err(Error::invalid(
                    format_args!("the shape of {name}"),
                    format_args!("{actual:?}"),
                    format_args!("{expected:?}"),
                ));
            }
        }
        let cpu = Isa::chosen(None, Extensions::None)?.1;
        let len = self.len.checked_add(keys.tokens).ok_or(Error::Overflow { name: "the cache" })?;
        if len > self.capacity {
            self.reserve(len.max(self.capacity.saturating_mul(2)))?;
        }
        for (new, (size, all)) in [keys, values].into_iter().zip(&mut self.parts) {
            copy(cpu, new, T::erase_mut(all), self.len * *size, self.capacity * *size);
        }
        self.len = len;
        Ok(())
    }

    /// All keys, for [`Attention::new`](crate::Attention::new).
    pub fn keys(&self) -> Heads<'_> {
        self.part(0)
    }

    /// All values.
    pub fn values(&self) -> Heads<'_> {
        self.part(1)
    }

    fn part(&self, index: usize) -> Heads<'_> {
        let (size, all) = &self.parts[index];
        Heads::new(all, self.len, self.heads, *size).strides(*size, self.capacity * size)
    }
}

fn copy(cpu: Cpu, new: Heads<'_>, mut all: FloatsMut<'_>, start: usize, head_stride: usize) {
    let mut lines = [Line::default(); 8];
    for token in 0..if new.size > 0 { new.tokens } else { 0 } {
        for head in 0..new.heads {
            let start = start + head * head_stride + token * new.size;
            for part in ranges(0..new.size, lines.len() * LANES) {
                widen_row(cpu, new.vector(token, head).slice(part.clone()), &mut lines);
                typed!(FloatsMut(all) = &mut all => Float::narrow_row(cpu, &lines, &mut all[start..][part]));
            }
        }
    }
}
