//! Moving narrow codes from a stream of bits to a byte each.

/// One in each byte.
pub(super) const BYTES: u64 = u64::MAX / 0xff;

/// The eight bytes from `start` on, with zeros past the end.
#[inline(always)]
pub(super) fn eight_bytes(bytes: &[u8], start: usize) -> u64 {
    let rest = bytes.get(start..).unwrap_or_default();
    match rest.first_chunk() {
        Some(whole) => u64::from_le_bytes(*whole),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Moves each of the eight lowest fields of `bits` bits to a byte of its own.
#[inline(always)]
pub(super) fn spread(fields: u64, bits: u32) -> u64 {
    let mask = |fields: u32| (1u64 << (fields * bits)) - 1;
    let (twos, ones) = (mask(2) * 0x1_0000_0001, mask(1) * 0x1_0001_0001_0001);
    let by_four = fields & mask(4) | (fields >> (4 * bits) & mask(4)) << 32;
    let by_two = by_four & twos | (by_four >> (2 * bits) & twos) << 16;
    by_two & ones | (by_two >> bits & ones) << 8
}

/// Spreads a stream of `BITS`-bit codes, first code lowest, over whole runs of 32 in `codes`.
pub(super) fn stream<const BITS: usize>(words: &[u32], codes: &mut [u8]) {
    let spread_run = |words: &[u32; BITS], codes: &mut [u8; 32]| {
        for (index, eight) in codes.as_chunks_mut().0.iter_mut().enumerate() {
            // Eight codes are `BITS` bytes, which never reach into a third word.
            let (byte, word) =
                (index * BITS, |at: usize| words.get(at).map_or(0, |&word| u64::from(word)));
            *eight =
                spread((word(byte / 4) | word(byte / 4 + 1) << 32) >> (byte % 4 * 8), BITS as u32)
                    .to_le_bytes();
        }
    };
    let ((whole, rest), runs) = (words.as_chunks(), codes.as_chunks_mut().0);
    whole.iter().zip(&mut *runs).for_each(|(words, codes)| spread_run(words, codes));
    if !rest.is_empty() {
        let mut padded = [0; BITS];
        padded[..rest.len()].copy_from_slice(rest);
        spread_run(&padded, &mut runs[whole.len()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spread_moves_each_field_to_its_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for bits in 2..=8 {
            let fields = rng.u64(..);
            let expected =
                std::array::from_fn(|i| (fields >> (i as u32 * bits) & ((1 << bits) - 1)) as u8);
            assert_eq!(spread(fields, bits).to_le_bytes(), expected);
        }
    }
}
