//! Room for a layer's bytes, between the file and the packer.

use std::io;
use std::sync::{Mutex, MutexGuard};

use memmap2::MmapMut;
use spinpark_pool::Executor;

use super::Tensor;
use crate::Error;

/// Each tensor starts on a cache line, wherever it lies in its file.
const ALIGNMENT: usize = 64;

/// One buffer for each layer that is read at once. They are kept, because fresh pages cost more
/// than reading into them does. They are anonymous mappings, which need no zeroing and go straight
/// back to the system.
#[derive(Default)]
pub(crate) struct Buffers(Mutex<Vec<MmapMut>>);

impl Buffers {
    /// Reads `tensors`, none of them empty, and lends their bytes to `then`.
    pub(crate) fn read<const N: usize, T>(
        &self,
        executor: &dyn Executor,
        tensors: [Tensor<'_>; N],
        then: impl FnOnce([&[u8]; N]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let room = |tensor: &Tensor<'_>| tensor.byte_len().next_multiple_of(ALIGNMENT);
        let len = tensors.iter().map(room).sum();
        let mut buffer = self.take(len).map_err(|_| tensors[0].out_of_memory(len))?;
        let (mut parts, mut rest) = ([&[][..]; N], &mut buffer[..]);
        for (part, tensor) in parts.iter_mut().zip(&tensors) {
            let bytes;
            (bytes, rest) = rest.split_at_mut(room(tensor));
            let bytes = &mut bytes[..tensor.byte_len()];
            tensor.read_into(executor, bytes)?;
            *part = bytes;
        }
        let result = then(parts);
        if let Some(mut idle) = self.idle() {
            idle.push(buffer);
        }
        result
    }

    fn take(&self, len: usize) -> io::Result<MmapMut> {
        let idle = self.idle().and_then(|mut idle| idle.pop());
        idle.filter(|buffer| buffer.len() >= len).map_or_else(|| allocate(len), Ok)
    }

    /// Nobody waits for the lock, so a forked child that inherits it locked cannot hang.
    fn idle(&self) -> Option<MutexGuard<'_, Vec<MmapMut>>> {
        self.0.try_lock().ok()
    }
}

fn allocate(len: usize) -> io::Result<MmapMut> {
    // Linux aligns a mapping for huge pages if it is a whole number of them.
    const HUGE_PAGE: usize = 2 << 20;
    let len = if len < HUGE_PAGE { len } else { len.next_multiple_of(HUGE_PAGE) };
    let buffer = MmapMut::map_anon(len)?;
    // It saves 511 of 512 page faults, and may be refused.
    #[cfg(target_os = "linux")]
    let _ = buffer.advise(memmap2::Advice::HugePage);
    Ok(buffer)
}
