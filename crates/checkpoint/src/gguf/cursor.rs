//! Reading a header of unknown length, without trusting any length in it.

use std::fs::File;
use std::io;

use crate::storage::read_at;

/// The largest vocabularies take a few tens of megabytes.
const MAX_HEADER_BYTES: usize = 128 << 20;

/// Enough to hide the system call.
const READ_AHEAD: usize = 256 << 10;

/// ggml's own names are under 64 bytes, and other writers' not much longer.
const MAX_NAME_BYTES: u64 = 512;

pub(super) struct Cursor<'a> {
    file: &'a File,
    file_len: u64,
    /// The start of the file, as far as it has been read.
    bytes: Vec<u8>,
    position: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(file: &'a File, file_len: u64) -> Self {
        Self { file, file_len, bytes: Vec::new(), position: 0 }
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    /// All that it has passed.
    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        self.bytes.truncate(self.position);
        self.bytes.shrink_to_fit();
        self.bytes
    }

    /// The position after `len` more bytes, if there can be so many.
    pub(super) fn expect_room(&self, len: u64) -> io::Result<usize> {
        let (position, left) = (self.position, self.file_len - self.position as u64);
        if len > left {
            return Err(io::Error::other(format!(
                "it is truncated or damaged: {len} bytes are needed at byte {position}, and {left} are left"
            )));
        }
        if len > (MAX_HEADER_BYTES - position) as u64 {
            let cause = format!("its header is over the limit of {MAX_HEADER_BYTES} bytes");
            return Err(io::Error::other(cause));
        }
        Ok(position + len as usize)
    }

    pub(super) fn take(&mut self, len: u64) -> io::Result<&[u8]> {
        let (start, end, loaded) = (self.position, self.expect_room(len)?, self.bytes.len());
        if end > loaded {
            let wanted = self.file_len.min((end + READ_AHEAD) as u64) as usize;
            self.bytes.try_reserve(wanted - loaded)?;
            self.bytes.resize(wanted, 0);
            read_at(self.file, loaded as u64, &mut self.bytes[loaded..])?;
        }
        self.position = end;
        Ok(&self.bytes[start..end])
    }

    pub(super) fn u32(&mut self) -> io::Result<u32> {
        self.take(4).map(bytemuck::pod_read_unaligned)
    }

    pub(super) fn u64(&mut self) -> io::Result<u64> {
        self.take(8).map(bytemuck::pod_read_unaligned)
    }

    /// A key, or a tensor's name. ggml takes any bytes for one, so a stray byte is no error.
    pub(super) fn name(&mut self) -> io::Result<String> {
        let (start, len) = (self.position, self.u64()?);
        if !(1..=MAX_NAME_BYTES).contains(&len) {
            return Err(io::Error::other(format!(
                "the name at byte {start} has {len} bytes, expected 1 to {MAX_NAME_BYTES}"
            )));
        }
        Ok(String::from_utf8_lossy(self.take(len)?).into())
    }
}
