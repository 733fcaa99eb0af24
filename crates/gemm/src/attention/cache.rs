//! Keys and values that grow as a model generates, kept as the panels that tiles read.

use std::fmt;

use super::squares::{Role, block_lines};
use super::{BLOCK, Heads};
use crate::element::Dtype;
use crate::error::Error;
use crate::isa::{Cpu, Extensions, Isa, Simd, vectorised};
use crate::layout::DenseLayout;
use crate::line::{LANES, Line, cast_mut};
use crate::lines::lengthen;
use crate::ranges::ranges;
use crate::shape::product;

/// One layer's keys and values, in the layout that attention reads fastest.
///
/// ```
/// use spinpark_gemm::{Attention, Dtype, Heads, KvCache};
///
/// let mut cache = KvCache::new(Dtype::F16, 1, 2, 2);
/// cache.append(Heads::new(&[0.0; 4], 2, 1, 2), Heads::new(&[1.0, 2.0, 3.0, 6.0], 2, 1, 2))?;
///
/// let (query, mut y) = (Heads::new(&[1.0, 1.0], 1, 1, 2), [0.0; 2]);
/// Attention::new(query, cache.keys(), cache.values()).run(&spinpark_pool::Serial, &mut y)?;
/// assert_eq!(y, [2.0, 4.0]);
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone)]
pub struct KvCache {
    dtype: Dtype,
    heads: usize,
    len: usize,
    /// The room for each head.
    blocks: usize,
    parts: [Part; 2],
}

/// All keys, or all values.
#[derive(Clone)]
struct Part {
    role: Role,
    size: usize,
    lines: Vec<Line>,
}

impl KvCache {
    /// An empty cache, for so many heads with keys and values of these sizes.
    pub fn new(dtype: Dtype, heads: usize, key_size: usize, value_size: usize) -> Self {
        let parts = [(Role::Keys, key_size), (Role::Values, value_size)];
        let parts = parts.map(|(role, size)| Part { role, size, lines: Vec::new() });
        Self { dtype, heads, len: 0, blocks: 0, parts }
    }

    /// The type that keys and values are rounded to.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no tokens.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Keeps at most the first `tokens`, and the room for the others.
    pub fn truncate(&mut self, tokens: usize) {
        self.len = self.len.min(tokens);
    }

    /// Makes room for `tokens` in all, so that appending up to there allocates nothing.
    pub fn reserve(&mut self, tokens: usize) -> Result<(), Error> {
        let blocks = tokens.div_ceil(BLOCK);
        if blocks <= self.blocks {
            return Ok(());
        }
        let mut grown = [Vec::new(), Vec::new()];
        for (part, grown) in self.parts.iter().zip(&mut grown) {
            let factors = [self.heads, blocks, part.size.div_ceil(LANES)];
            let lines = factors
                .into_iter()
                .try_fold(block_lines(self.dtype, LANES), |a, b| product("the cache", a, b));
            lengthen(grown, lines?)?;
        }
        for (part, mut grown) in self.parts.iter_mut().zip(grown) {
            if !part.lines.is_empty() {
                let block = block_lines(self.dtype, part.size);
                for (old, new) in
                    part.lines.chunks(self.blocks * block).zip(grown.chunks_mut(blocks * block))
                {
                    new[..old.len()].copy_from_slice(old);
                }
            }
            part.lines = grown;
        }
        self.blocks = blocks;
        Ok(())
    }

    /// Adds tokens at the end. An error changes nothing.
    pub fn append(&mut self, keys: Heads<'_>, values: Heads<'_>) -> Result<(), Error> {
        for (new, part) in [keys, values].iter().zip(&self.parts) {
            let name = part.role.name();
            new.check(name, None)?;
            let (actual, expected) =
                ([new.tokens, new.heads, new.size], [keys.tokens, self.heads, part.size]);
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
        if len.div_ceil(BLOCK) > self.blocks {
            self.reserve(len.max(self.blocks.saturating_mul(2 * BLOCK)))?;
        }
        for (new, part) in [keys, values].iter().zip(&mut self.parts) {
            if !part.lines.is_empty() {
                crate::with_dtype!(T = self.dtype => part.write::<T>(cpu, new, self.len));
            }
        }
        self.len = len;
        Ok(())
    }

    /// All keys, to be those of an [`Attention`](crate::Attention).
    pub fn keys(&self) -> Heads<'_> {
        self.view(&self.parts[0])
    }

    /// All values, likewise.
    pub fn values(&self) -> Heads<'_> {
        self.view(&self.parts[1])
    }

    fn view<'a>(&self, part: &'a Part) -> Heads<'a> {
        Heads::cached(part.role, self.dtype, &part.lines, [self.len, self.heads, part.size])
    }
}

impl Part {
    fn write<T: DenseLayout>(&mut self, cpu: Cpu, new: &Heads<'_>, first: usize) {
        let (role, size, head_lines) = (self.role, self.size, self.lines.len() / new.heads);
        vectorised!(s = cpu => for (head, lines) in self.lines.chunks_mut(head_lines).enumerate() {
            let squares = cast_mut::<_, T>(lines).as_chunks_mut().0;
            for token in 0..new.tokens {
                let vector = new.vector(token, head);
                for part in ranges(0..size, LANES) {
                    let square = &mut squares[role.square(size, first + token, part.start)];
                    let elements = T::store(s, vector.load(s, part.start, part.len()));
                    role.place(square, first + token, elements);
                }
            }
        });
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KvCache")
            .field("keys", &self.keys())
            .field("values", &self.values())
            .finish()
    }
}
