//! Keys and values that grow as a model generates.

use std::fmt;

use spinpark_kernels::element::Dtype;
use spinpark_kernels::isa::Extensions;

use super::cache_part::Part;
use super::heads::check_format;
use super::squares::Role;
use super::{BLOCK, Heads};
use crate::error::Error;
use crate::isa::Isa;
use crate::weights::format::Format;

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
    heads: usize,
    len: usize,
    keys: Part,
    /// `None` if each value is the start of its key.
    values: Option<Part>,
    value_size: usize,
}

impl KvCache {
    /// An empty cache, for so many heads with keys and values of these sizes.
    pub fn new(dtype: Dtype, heads: usize, key_size: usize, value_size: usize) -> Self {
        Self::unchecked([Format::dense(dtype); 2], heads, key_size, value_size)
    }

    /// The same with one format for keys and one for values. Each is floats, `Q8_0` or `Q4_0`.
    ///
    /// ```
    /// use spinpark_gemm::{BlockType, Format, KvCache};
    ///
    /// let cache = KvCache::with_formats([Format::Blocks(BlockType::Q8_0), Format::F16], 8, 64, 64)?;
    /// # Ok::<(), spinpark_gemm::Error>(())
    /// ```
    pub fn with_formats(
        formats: [Format; 2],
        heads: usize,
        key_size: usize,
        value_size: usize,
    ) -> Result<Self, Error> {
        check_format("keys", formats[0], key_size)?;
        check_format("values", formats[1], value_size)?;
        Ok(Self::unchecked(formats, heads, key_size, value_size))
    }

    /// For latent attention (MLA), where a value is the first `value_size` elements of its key. Only
    /// keys are stored, by [`append_latent`](Self::append_latent).
    pub fn latent(
        format: Format,
        heads: usize,
        key_size: usize,
        value_size: usize,
    ) -> Result<Self, Error> {
        if value_size > key_size {
            return Err(Error::invalid(
                "value_size",
                value_size,
                format_args!("at most {key_size}"),
            ));
        }
        let cache = Self::with_formats([format; 2], heads, key_size, value_size)?;
        Ok(Self { keys: Part { is_in_rows: true, ..cache.keys }, values: None, ..cache })
    }

    fn unchecked(formats: [Format; 2], heads: usize, key_size: usize, value_size: usize) -> Self {
        let keys = Part::new(Role::Keys, formats[0], key_size);
        Self {
            heads,
            len: 0,
            keys,
            values: Some(Part::new(Role::Values, formats[1], value_size)),
            value_size,
        }
    }

    /// The type that keys are rounded to, or `F32` if they are quantized.
    pub fn dtype(&self) -> Dtype {
        self.keys.format.dtype().unwrap_or(Dtype::F32)
    }

    /// Whether [`latent`](Self::latent) made it.
    pub fn is_latent(&self) -> bool {
        self.values.is_none()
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
        self.keys.reserve(tokens, self.heads)?;
        self.values.as_mut().map_or(Ok(()), |values| values.reserve(tokens, self.heads))
    }

    /// Adds tokens at the end. An error changes nothing.
    pub fn append(&mut self, keys: Heads<'_>, values: Heads<'_>) -> Result<(), Error> {
        self.add(&keys, Some(&values))
    }

    /// The same for a [`latent`](Self::latent) cache.
    pub fn append_latent(&mut self, keys: Heads<'_>) -> Result<(), Error> {
        self.add(&keys, None)
    }

    fn add(&mut self, keys: &Heads<'_>, values: Option<&Heads<'_>>) -> Result<(), Error> {
        match (values, &self.values) {
            (Some(values), Some(part)) => {
                self.check(keys, &self.keys, keys.tokens)?;
                self.check(values, part, keys.tokens)?
            }
            (None, None) => self.check(keys, &self.keys, keys.tokens)?,
            (Some(_), None) => {
                return Err(Error::invalid("values", "given", "none, as the cache is latent"));
            }
            (None, Some(_)) => {
                return Err(Error::invalid(
                    "values",
                    "missing",
                    "some, as the cache is not latent",
                ));
            }
        }
        let cpu = Isa::chosen(None, Extensions::None)?.1;
        let len = self.len.checked_add(keys.tokens).ok_or(Error::Overflow { name: "the cache" })?;
        // The values' room is made last, so the keys have at least as much.
        let room = self.values.as_ref().unwrap_or(&self.keys).blocks.blocks().saturating_mul(BLOCK);
        if len > room {
            // A limit on address space may still allow what is needed.
            self.reserve(len.max(room.saturating_mul(2))).or_else(|_| self.reserve(len))?;
        }
        self.keys.write(cpu, keys, self.len);
        if let Some((part, values)) = self.values.as_mut().zip(values) {
            part.write(cpu, values, self.len);
        }
        self.len = len;
        Ok(())
    }

    fn check(&self, new: &Heads<'_>, part: &Part, tokens: usize) -> Result<(), Error> {
        let (name, expected) = (part.role.name(), [tokens, self.heads, part.size]);
        new.check(name, None)?;
        if new.shape() == expected {
            return Ok(());
        }
        Err(Error::invalid(
            format_args!("the shape of {name}"),
            format_args!("{:?}", new.shape()),
            format_args!("{expected:?}"),
        ))
    }

    /// All keys, to be those of an [`Attention`](crate::Attention).
    pub fn keys(&self) -> Heads<'_> {
        self.keys.view(Role::Keys, [self.len, self.heads, self.keys.size])
    }

    /// All values, likewise.
    pub fn values(&self) -> Heads<'_> {
        self.values
            .as_ref()
            .unwrap_or(&self.keys)
            .view(Role::Values, [self.len, self.heads, self.value_size])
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
        Self { keys: copy(&self.keys), values: self.values.as_ref().map(copy), ..*self }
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
