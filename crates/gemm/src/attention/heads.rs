//! Queries, keys or values: a vector for each token and head, in the caller's array or in a cache.

use std::fmt;

use bytemuck::cast_slice;
use spinpark_kernels::element::{Dtype, Element, Float, Floats};
use spinpark_kernels::line::{LINE_BYTES, Line};

use super::BLOCK;
use super::segments::Segments;
use super::squares::{Role, block_lines};
use crate::error::Error;
use crate::shape::product;
use crate::weights::format::{BlockType, Format};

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
    pub(crate) tokens: usize,
    pub(crate) heads: usize,
    pub(crate) size: usize,
    strides: Option<(usize, usize)>,
    /// If these are a cache's, `data` has only their type.
    pub(super) cached: Option<Cached<'a>>,
    /// If the vectors are quantized: how, and their bytes. `data` is then an empty array of f32.
    pub(super) blocks: Option<(BlockType, &'a [u8])>,
    /// If only some of the array's tokens count: which, and how many the array has.
    pub(super) cells: Option<(&'a [u32], usize)>,
    /// The token at which `data` starts.
    origin: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Cached<'a> {
    pub(super) role: Role,
    pub(super) blocks: &'a Segments,
    /// If a head's vectors lie one after another, and not in panels: the bytes that each takes.
    pub(super) row_bytes: Option<usize>,
}

impl<'a> Heads<'a> {
    /// With no gaps, and each token's heads together.
    pub fn new<T: Element>(data: &'a [T], tokens: usize, heads: usize, size: usize) -> Self {
        let (strides, cached, blocks, cells) = (None, None, None, None);
        Self {
            data: T::erase(data),
            tokens,
            heads,
            size,
            strides,
            cached,
            blocks,
            cells,
            origin: 0,
        }
    }

    /// Keys or values in ggml's `Q8_0` or `Q4_0`, of a `size` that is whole blocks. The result is
    /// that of the same vectors in f32. Their [`strides`](Self::strides) are in bytes.
    pub fn quantized(
        block_type: BlockType,
        bytes: &'a [u8],
        tokens: usize,
        heads: usize,
        size: usize,
    ) -> Self {
        Self { blocks: Some((block_type, bytes)), ..Self::new::<f32>(&[], tokens, heads, size) }
    }

    /// Takes only these of the array's tokens, in this order, as a sequence in a shared cache does.
    /// For keys and values.
    pub fn cells(self, cells: &'a [u32]) -> Self {
        Self { tokens: cells.len(), cells: Some((cells, self.stored_tokens())), ..self }
    }

    /// Tokens and heads start so many elements apart, and the slice may go on past the last.
    pub fn strides(self, token: usize, head: usize) -> Self {
        Self { strides: Some((token, head)), ..self }
    }

    pub(super) fn cached(
        cached: Cached<'a>,
        format: Format,
        [tokens, heads, size]: [usize; 3],
    ) -> Self {
        let data = crate::with_dtype!(T = format.dtype().unwrap_or(Dtype::F32) => T::erased(&[]));
        let blocks = if let Format::Blocks(block_type) = format {
            Some((block_type, &[][..]))
        } else {
            None
        };
        Self { data, cached: Some(cached), blocks, ..Self::new::<f32>(&[], tokens, heads, size) }
    }

    /// A cache's rows of one `head`, in the block that starts at the token `first`.
    #[inline]
    pub(super) fn cached_rows(&self, head: usize, first: usize) -> Option<(&'a [Line], usize)> {
        let Cached { blocks, row_bytes: Some(row_bytes), .. } = self.cached? else { return None };
        let lines = BLOCK / LINE_BYTES * row_bytes;
        Some((&blocks.block(first / BLOCK)[head * lines..][..lines], row_bytes))
    }

    /// Whether each vector is the start of the same one of the `keys`, as in latent attention.
    pub(super) fn lie_within(&self, keys: &Self) -> bool {
        let place = |heads: &Self| {
            let (bytes, _, strides) = heads.layout();
            let start = heads
                .cached
                .map_or(bytes.as_ptr(), |cached| std::ptr::from_ref(cached.blocks).cast());
            (start, heads.format(), heads.cached.is_none().then_some(strides))
        };
        place(self) == place(keys)
            && self.size <= keys.size
            && self.cells.map(|(cells, _)| cells.as_ptr())
                == keys.cells.map(|(cells, _)| cells.as_ptr())
    }

    fn format(&self) -> Format {
        self.blocks
            .map_or(Format::dense(self.data.dtype()), |(block_type, _)| Format::Blocks(block_type))
    }

    /// The same, where `lines` have one head's vectors from the token `origin` on, `stride` bytes
    /// apart.
    pub(super) fn staged(&self, lines: &'a [Line], origin: usize, stride: usize) -> Self {
        let (dtype, plain) =
            (self.data.dtype(), Self { cached: None, cells: None, origin, ..*self });
        match self.blocks {
            Some((block_type, _)) => {
                let blocks = Some((block_type, cast_slice(lines)));
                Self { blocks, strides: Some((stride, 0)), ..plain }
            }
            None => {
                let data = crate::with_dtype!(T = dtype => T::erased(T::in_lines(lines)));
                Self { data, strides: Some((stride / dtype.bytes(), 0)), ..plain }
            }
        }
    }

    pub(super) fn are_q8_0(&self) -> bool {
        matches!(self.blocks, Some((BlockType::Q8_0, _)))
    }

    /// The start of each staged vector.
    pub(super) fn shortened(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Whether each block of vectors must be found, copied or dequantized before tiles can read it.
    #[inline(always)]
    pub(super) fn need_staging(&self) -> bool {
        self.blocks.is_some()
            || self.cells.is_some()
            || self.cached.is_some_and(|cached| cached.row_bytes.is_some())
    }

    fn stored_tokens(&self) -> usize {
        self.cells.map_or(self.tokens, |(_, stored)| stored)
    }

    /// A vector's length, in the unit of the strides.
    #[inline(always)]
    fn stored_size(&self) -> usize {
        self.blocks.map_or(self.size, |(block_type, _)| {
            self.size / block_type.block_len() * block_type.block_bytes()
        })
    }

    /// An array's bytes, and in bytes a vector's size and the strides of tokens and of heads.
    #[inline(always)]
    pub(super) fn layout(&self) -> (&'a [u8], usize, (usize, usize)) {
        let (bytes, unit) = self
            .blocks
            .map_or((self.data.bytes(), self.data.dtype().bytes()), |(_, bytes)| (bytes, 1));
        let size = self.stored_size();
        let (token, head) = self.strides.unwrap_or((self.heads * size, size));
        // A stride that is never taken may be anything.
        (bytes, size * unit, (token.wrapping_mul(unit), head.wrapping_mul(unit)))
    }

    pub(crate) fn shape(&self) -> [usize; 3] {
        [self.tokens, self.heads, self.size]
    }

    /// A cache's vectors can have only their own `role`.
    pub(crate) fn check(&self, name: &'static str, role: Option<Role>) -> Result<(), Error> {
        if self.cells.is_some() || self.blocks.is_some() && self.cached.is_none() {
            self.check_staging(name, role)?;
        }
        match self.cached.map(|cached| cached.role) {
            Some(own) if Some(own) == role && self.strides.is_none() => return Ok(()),
            Some(own) => {
                let strides = if self.strides.is_some() { " with strides" } else { "" };
                return Err(Error::invalid(
                    name,
                    format_args!("a cache's {}{strides}", own.name()),
                    "an array",
                ));
            }
            None => {}
        }
        let (tokens, heads, size) = (self.stored_tokens(), self.heads, self.stored_size());
        let expected = match self.strides {
            _ if tokens == 0 || heads == 0 || size == 0 => 0,
            None => product(name, tokens, product(name, heads, size)?)?,
            Some((token, head)) => {
                let last =
                    product(name, tokens - 1, token)?.checked_add(product(name, heads - 1, head)?);
                last.and_then(|last| last.checked_add(size)).ok_or(Error::Overflow { name })?
            }
        };
        match self.blocks.map_or(self.data.len(), |(_, bytes)| bytes.len()) {
            actual if actual < expected || actual > expected && self.strides.is_none() => {
                Err(Error::Length { name, actual, expected })
            }
            _ => Ok(()),
        }
    }

    fn check_staging(&self, name: &'static str, role: Option<Role>) -> Result<(), Error> {
        if role.is_none() || self.cached.is_some() {
            return Err(Error::invalid(
                name,
                "quantized or chosen by cells",
                "that only of keys or values in an array",
            ));
        }
        check_format(name, self.format(), self.size)?;
        let (cells, stored) = self.cells.unwrap_or_default();
        match cells.iter().max() {
            Some(&cell) if cell as usize >= stored => Err(Error::invalid(
                format!("a cell of the {name}"),
                cell,
                format_args!("one below {stored}"),
            )),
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
        self.cached.map(|cached| &cached.blocks.block(token / BLOCK)[head * lines..][..lines])
    }

    /// This and the methods below are for arrays alone.
    #[inline(always)]
    pub(super) fn token_stride(&self) -> usize {
        self.strides.map_or(self.heads * self.size, |(token, _)| token)
    }

    /// One vector, and all that follows it.
    #[inline(always)]
    pub(super) fn starting_at(&self, token: usize, head: usize) -> Floats<'a> {
        let start = (token - self.origin) * self.token_stride()
            + head * self.strides.map_or(self.size, |(_, head)| head);
        self.data.skip(start)
    }

    /// The same in bytes. It is empty for a token outside a block that has been staged.
    #[inline(always)]
    pub(super) fn bytes_from(&self, token: usize, head: usize) -> &'a [u8] {
        let (bytes, _, (token_stride, head_stride)) = self.layout();
        let start =
            token.checked_sub(self.origin).map(|token| token * token_stride + head * head_stride);
        start.and_then(|start| bytes.get(start..)).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn vector(&self, token: usize, head: usize) -> Floats<'a> {
        self.starting_at(token, head).slice(0..self.size)
    }
}

impl fmt::Debug for Heads<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.blocks {
            Some((block_type, _)) => write!(f, "{:?} of {block_type}", self.shape()),
            None => write!(f, "{:?} of {}", self.shape(), self.data.dtype()),
        }
    }
}

/// Whether attention can read vectors of this `size` in this format.
pub(super) fn check_format(name: &str, format: Format, size: usize) -> Result<(), Error> {
    let wrong = |found: &dyn fmt::Debug| {
        Error::invalid(
            format!("the type of the {name}"),
            format_args!("{found:?}"),
            "Q8_0 or Q4_0, or floats",
        )
    };
    match format {
        Format::F32 | Format::F16 | Format::Bf16 => Ok(()),
        Format::Blocks(BlockType::Q8_0 | BlockType::Q4_0) if size.is_multiple_of(32) => Ok(()),
        Format::Blocks(BlockType::Q8_0 | BlockType::Q4_0) => {
            Err(Error::invalid(format!("the size of the {name}"), size, "a multiple of 32"))
        }
        Format::Blocks(other) => Err(wrong(&other)),
        other => Err(wrong(&other)),
    }
}
