//! On other CPUs the mode is left alone.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bits;

pub(super) fn read() -> Bits {
    Bits
}

pub(super) fn flush_to_zero(mode: Bits) -> Bits {
    mode
}

pub(super) fn write(_: Bits) {}
