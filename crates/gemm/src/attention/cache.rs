//! Keys and values that grow as a model generates, kept as the panels that tiles read.

use std::fmt;

use spinpark_kernels::element::Dtype;
use spinpark_kernels::isa::{Cpu, Extensions, Simd, vectorised};
use spinpark_kernels::layout::DenseLayout;
use spinpark_kernels::line::LANES;
use spinpark_kernels::ranges::ranges;

use super::segments::Segments;
use super::squares::{Role, block_lines};
use super::{BLOCK, Heads};
use crate::error::Error;
use crate::isa::Isa;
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
pub struct KvCache {
    dtype: Dtype,
    heads: usize,
    len: usize,
    parts: [Part; 2],
}

/// All keys, or all values.
struct Part {
    role: Role,
    size: usize,
    /// Each has every head in turn.
    blocks: Segments,
}

impl KvCache {
    /// An empty cache, for so many heads with keys and values of these sizes.
    pub fn new(dtype: Dtype, heads: usize, key_size: usize, value_size: usize) -> Self {
        let parts = [(Role::Keys, key_size), (Role::Values, value_size)];
        let parts = parts.map(|(role, size)| Part { role, size, blocks: Segments::default() });
        Self { dtype, heads, len: 0, parts }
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
        self.parts.iter_mut().try_for_each(|part| {
            let lines = [self.heads, part.size.div_ceil(LANES)]
                .into_iter()
                .try_fold(block_lines(self.dtype, LANES), |a, b| product("the cache", a, b));
            part.blocks.reserve(tokens.div_ceil(BLOCK), lines?)
        })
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
        // The values' room is made last, so the keys have at least as much.
        let room = self.parts[1].blocks.blocks().saturating_mul(BLOCK);
        if len > room {
            // A limit on address space may still allow what is needed.
            self.reserve(len.max(room.saturating_mul(2))).or_else(|_| self.reserve(len))?;
        }
        for (new, part) in [keys, values].iter().zip(&mut self.parts) {
            if self.heads > 0 && part.size > 0 {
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
        Heads::cached(part.role, self.dtype, &part.blocks, [self.len, self.heads, part.size])
    }
}

impl Part {
    fn write<T: DenseLayout>(&mut self, cpu: Cpu, new: &Heads<'_>, first: usize) {
        let (role, size, end) = (self.role, self.size, first + new.tokens);
        for block in first / BLOCK..end.div_ceil(BLOCK) {
            let (lines, tokens) = (
                self.blocks.block_mut(block),
                first.max(block * BLOCK)..end.min((block + 1) * BLOCK),
            );
            let heads = lines.chunks_mut(lines.len() / new.heads).enumerate();
            vectorised!(s = cpu => for (head, lines) in heads {
                let squares = T::in_lines_mut(lines).as_chunks_mut().0;
                for token in tokens.clone() {
                    let vector = new.vector(token - first, head);
                    for part in ranges(0..size, LANES) {
                        let square = &mut squares[role.square(size, token, part.start)];
                        let elements = T::store(s, vector.load(s, part.start, part.len()));
                        role.place(square, token, elements);
                    }
                }
            });
        }
    }
}

/// The copy has room only for the tokens that are held.
///
/// # Panics
/// If there is not enough memory.
impl Clone for KvCache {
    fn clone(&self) -> Self {
        let copy = |part: &Part| match part.blocks.copy(self.len.div_ceil(BLOCK)) {
            Ok(blocks) => Part { blocks, ..*part },
            Err(error) => panic!("{error}"),
        };
        Self { parts: self.parts.each_ref().map(copy), ..*self }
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
