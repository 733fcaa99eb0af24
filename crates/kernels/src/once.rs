//! A small fact that is worked out once.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const UNKNOWN: u8 = u8::MAX;

/// Unlike a `OnceLock`, it cannot be left locked by a `fork`: threads that race each work it out.
pub struct OnceByte(AtomicU8);

impl OnceByte {
    pub const fn new() -> Self {
        Self(AtomicU8::new(UNKNOWN))
    }

    #[inline]
    pub fn get(&self) -> Option<u8> {
        Some(self.0.load(Relaxed)).filter(|&byte| byte != UNKNOWN)
    }

    #[inline]
    pub fn set(&self, byte: u8) -> u8 {
        self.0.store(byte, Relaxed);
        byte
    }
}
