//! Lines that take no resident memory until they are written.

use std::ops::{Deref, DerefMut};

use spinpark_kernels::line::{LINE_BYTES, Line};

use super::pages::{HUGE_PAGE, Pages};
use crate::error::Error;

/// It holds zeros when it is new, and otherwise whatever was last written.
#[derive(Default)]
pub(crate) struct Buffer(Pages);

impl Buffer {
    /// The most lines that an allocation can hold.
    pub(crate) const MAX_LINES: usize = (isize::MAX as usize - HUGE_PAGE) / LINE_BYTES;

    pub(crate) fn new(lines: usize) -> Result<Self, Error> {
        Pages::new(lines.saturating_mul(LINE_BYTES)).map(Self)
    }

    /// Makes it at least `lines` long. What it held may be lost.
    #[inline]
    pub(crate) fn lengthen(&mut self, lines: usize) -> Result<(), Error> {
        if self.len() < lines {
            // The old lines go first, since there may not be room for both.
            *self = Self::default();
            *self = Self::new(lines)?;
        }
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [Line];

    #[inline]
    fn deref(&self) -> &[Line] {
        // SAFETY: pages are initialised and aligned, and any bits make a line.
        unsafe { std::slice::from_raw_parts(self.0.start().cast(), self.0.bytes() / LINE_BYTES) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Line] {
        // SAFETY: as for `deref`, and this owns them.
        unsafe { std::slice::from_raw_parts_mut(self.0.start().cast(), self.len()) }
    }
}
