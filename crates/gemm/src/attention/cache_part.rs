//! All of a cache's keys, or all of its values, and writing to them.

use bytemuck::{cast_slice, cast_slice_mut};
use spinpark_kernels::element::Float;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::{DenseLayout, widen_row};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line};
use spinpark_kernels::ranges::ranges;

use super::heads::Cached;
use super::quantize::{BLOCK_LEN, to_q4_0, to_q8_0};
use super::segments::Segments;
use super::squares::{Role, block_lines};
use super::{BLOCK, Heads};
use crate::error::Error;
use crate::shape::product;
use crate::weights::format::{BlockType, Format};
use crate::with_dtype;

/// A vector is widened so many elements at a time, on its way to a row.
const PIECE: usize = 8 * BLOCK_LEN;

pub(super) struct Part {
    pub(super) role: Role,
    pub(super) format: Format,
    pub(super) size: usize,
    /// Floats are kept in panels, unless they serve as both keys and values.
    pub(super) is_in_rows: bool,
    /// Each has every head in turn.
    pub(super) blocks: Segments,
}

impl Part {
    pub(super) fn new(role: Role, format: Format, size: usize) -> Self {
        Self {
            role,
            format,
            size,
            is_in_rows: format.dtype().is_none(),
            blocks: Segments::default(),
        }
    }

    /// The bytes of so many elements in a row.
    fn bytes(&self, elements: usize) -> usize {
        match self.format {
            Format::Blocks(block_type) => {
                (elements / BLOCK_LEN).saturating_mul(block_type.block_bytes())
            }
            dense => elements.saturating_mul(dense.bytes() as usize),
        }
    }

    pub(super) fn reserve(&mut self, tokens: usize, heads: usize) -> Result<(), Error> {
        let head_lines = match self.format.dtype().filter(|_| !self.is_in_rows) {
            Some(dtype) => {
                product("the cache", self.size.div_ceil(LANES), block_lines(dtype, LANES))
            }
            None => product("the cache", self.bytes(self.size), BLOCK / LINE_BYTES),
        };
        self.blocks.reserve(tokens.div_ceil(BLOCK), product("the cache", heads, head_lines?)?)
    }

    pub(super) fn view(&self, role: Role, shape: [usize; 3]) -> Heads<'_> {
        let row_bytes = self.is_in_rows.then(|| self.bytes(self.size));
        Heads::cached(Cached { role, blocks: &self.blocks, row_bytes }, self.format, shape)
    }

    /// Stores `new` from the token `first` on. There is room for it.
    pub(super) fn write(&mut self, cpu: Cpu, new: &Heads<'_>, first: usize) {
        match self.format.dtype() {
            _ if new.heads == 0 || self.size == 0 => {}
            Some(dtype) if !self.is_in_rows => {
                with_dtype!(T = dtype => self.write_panels::<T>(cpu, new, first))
            }
            _ => self.write_rows(cpu, new, first),
        }
    }

    fn write_rows(&mut self, cpu: Cpu, new: &Heads<'_>, first: usize) {
        let (row_bytes, piece_bytes) = (self.bytes(self.size), self.bytes(PIECE));
        let mut widened = [Line::default(); PIECE / LANES];
        for token in first..first + new.tokens {
            let rows = cast_slice_mut::<_, u8>(self.blocks.block_mut(token / BLOCK));
            for head in 0..new.heads {
                let row = &mut rows[(head * BLOCK + token % BLOCK) * row_bytes..][..row_bytes];
                for (piece, out) in ranges(0..self.size, PIECE).zip(row.chunks_mut(piece_bytes)) {
                    widen_row(cpu, new.vector(token - first, head).slice(piece), &mut widened);
                    encode(cpu, self.format, &widened, out);
                }
            }
        }
    }

    fn write_panels<T: DenseLayout>(&mut self, cpu: Cpu, new: &Heads<'_>, first: usize) {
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

/// Fills `out` with the first of the `floats`.
fn encode(cpu: Cpu, format: Format, floats: &[Line], out: &mut [u8]) {
    let Format::Blocks(block_type) = format else {
        let mut rounded = [Line::default(); PIECE / LANES];
        with_dtype!(T = format.dtype().unwrap_or_default() => {
            T::narrow_row(cpu, floats, &mut T::in_lines_mut(&mut rounded)[..out.len() / size_of::<T>()])
        });
        return out.copy_from_slice(&cast_slice(&rounded)[..out.len()]);
    };
    let quantize = if block_type == BlockType::Q8_0 { to_q8_0 } else { to_q4_0 };
    for (x, out) in
        cast_slice(floats).as_chunks().0.iter().zip(out.chunks_exact_mut(block_type.block_bytes()))
    {
        quantize(x, out);
    }
}
