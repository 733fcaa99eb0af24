//! Moving narrow codes from where files keep them to a byte each.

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

/// Spreads fields of `BITS` bits as ggml lays them out: each run of `RUN` bytes has consecutive
/// codes in its lowest fields, the next `RUN` codes in the fields above those, and so on.
#[inline(always)]
pub(super) fn fields<const BITS: usize, const RUN: usize>(bytes: &[u8], codes: &mut [u8]) {
    merge_fields::<BITS, RUN>(bytes, codes, |_, field| field);
}

/// As [`fields`], for the bits from `shift` up of codes that have their lower ones.
#[inline(always)]
pub(super) fn high_fields<const BITS: usize, const RUN: usize>(
    bytes: &[u8],
    shift: u32,
    codes: &mut [u8],
) {
    merge_fields::<BITS, RUN>(bytes, codes, |low, field| low | field << shift);
}

#[inline(always)]
fn merge_fields<const BITS: usize, const RUN: usize>(
    bytes: &[u8],
    codes: &mut [u8],
    merge: impl Fn(u8, u8) -> u8,
) {
    let (runs, per_byte) = (codes[..bytes.len() * 8 / BITS].as_chunks_mut::<RUN>().0, 8 / BITS);
    for (&bytes, runs) in bytes.as_chunks::<RUN>().0.iter().zip(runs.chunks_exact_mut(per_byte)) {
        for (place, codes) in runs.iter_mut().enumerate() {
            for index in 0..RUN {
                codes[index] =
                    merge(codes[index], bytes[index] >> (place * BITS) & ((1 << BITS) - 1));
            }
        }
    }
}

/// As `fields::<2, 1>`, in a form that vectorises well.
#[inline(always)]
pub(super) fn fours(bytes: &[u8], codes: &mut [u8]) {
    for (&byte, four) in bytes.iter().zip(codes[..4 * bytes.len()].as_chunks_mut().0) {
        let pairs = u32::from(byte) | u32::from(byte) << 12;
        *four = ((pairs | pairs << 6) & 0x0303_0303).to_le_bytes();
    }
}

/// 32 codes: a word of their top bits, and then fields of four.
#[inline(always)]
pub(super) fn five_bits(bytes: &[u8], codes: &mut [u8]) {
    const BIT_OF_EACH_BYTE: u64 = 0x8040_2010_0804_0201;
    let (top, low) = (&bytes[..4], bytes[4..20].as_chunks().0);
    for (index, eight) in codes[..32].as_chunks_mut().0.iter_mut().enumerate() {
        let low = u64::from_le_bytes(low[index % 2]) >> (index / 2 * 4) & (15 * BYTES);
        // A byte that keeps its bit carries into the top one.
        let top = ((BYTES * u64::from(top[index])) & BIT_OF_EACH_BYTE) + 127 * BYTES;
        *eight = (low | top >> 3 & (16 * BYTES)).to_le_bytes();
    }
}

/// Signed bytes, as codes whose zero is 128.
#[inline(always)]
pub(super) fn signed(bytes: &[u8], codes: &mut [u8]) {
    codes[..bytes.len()].iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte ^ 0x80);
}

/// The eight scales and biases in 12 bytes of ggml's K types. The first four of each have a byte's
/// low bits, and the others borrow those bytes' top two.
#[inline(always)]
pub(super) fn six_bit_pairs(bytes: &[u8], pairs: &mut [u8]) {
    let (bytes, pairs) = (&bytes[..12], pairs[..16].as_chunks_mut().0);
    for index in 0..4 {
        let (scale, bias, low_bits) = (bytes[index], bytes[index + 4], bytes[index + 8]);
        pairs[index] = [scale & 63, bias & 63];
        pairs[index + 4] = [low_bits & 15 | scale >> 6 << 4, low_bits >> 4 | bias >> 6 << 4];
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
