//! A cache's blocks, in allocations that are never moved.

use spinpark_kernels::line::Line;

use crate::error::Error;
use crate::memory::Buffer;

/// Blocks of equal length. Room is added as a new segment, so growing copies nothing, and blocks
/// are filled in the order of memory, so room that is unused stays untouched.
#[derive(Default)]
pub(super) struct Segments {
    /// Each with the number of its first block.
    segments: Vec<(usize, Buffer)>,
    block_lines: usize,
    blocks: usize,
}

impl Segments {
    pub(super) fn blocks(&self) -> usize {
        self.blocks
    }

    /// Makes room for `blocks` in all. `block_lines` is the same in every call.
    pub(super) fn reserve(&mut self, blocks: usize, block_lines: usize) -> Result<(), Error> {
        if blocks > self.blocks {
            let lines = crate::shape::product("the cache", blocks - self.blocks, block_lines)?;
            let refused = Error::OutOfMemory { bytes: size_of::<(usize, Buffer)>() };
            self.segments.try_reserve(1).map_err(|_| refused)?;
            self.segments.push((self.blocks, Buffer::new(lines)?));
            (self.blocks, self.block_lines) = (blocks, block_lines);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn block(&self, block: usize) -> &[Line] {
        let (segment, start) = self.find(block);
        &self.segments[segment].1[start..][..self.block_lines]
    }

    #[inline]
    pub(super) fn block_mut(&mut self, block: usize) -> &mut [Line] {
        let (segment, start) = self.find(block);
        &mut self.segments[segment].1[start..][..self.block_lines]
    }

    /// A copy of the first `blocks`.
    pub(super) fn copy(&self, blocks: usize) -> Result<Self, Error> {
        let mut copy = Self::default();
        copy.reserve(blocks, self.block_lines)?;
        (0..blocks).for_each(|block| copy.block_mut(block).copy_from_slice(self.block(block)));
        Ok(copy)
    }

    #[inline]
    fn find(&self, block: usize) -> (usize, usize) {
        let segment = self.segments.partition_point(|&(first, _)| first <= block) - 1;
        (segment, (block - self.segments[segment].0) * self.block_lines)
    }
}
