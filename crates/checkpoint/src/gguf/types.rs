//! ggml's element types, whether or not we can pack them.

use spinpark_gemm::Dtype;

use crate::storage::ElementType;

/// Id, name, and a block's elements and bytes, as in ggml 1.0.
const TYPES: [(u32, &str, usize, usize); 36] = [
    (0, "F32", 1, 4),
    (1, "F16", 1, 2),
    (2, "Q4_0", 32, 18),
    (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34),
    (9, "Q8_1", 32, 36),
    (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1),
    (25, "I16", 1, 2),
    (26, "I32", 1, 4),
    (27, "I64", 1, 8),
    (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56),
    (30, "BF16", 1, 2),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
    (42, "Q2_0", 64, 18),
    (43, "F8_E4M3", 1, 1),
];

/// Forks of ggml have given the ids after BF16's to types of their own.
pub(super) fn may_mean_another(id: u32) -> bool {
    id > 30
}

fn find(id: u32) -> Option<&'static (u32, &'static str, usize, usize)> {
    TYPES.iter().find(|row| row.0 == id)
}

pub(super) fn element_type(id: u32) -> ElementType {
    match find(id).map(|row| row.1) {
        Some("F32") => ElementType::Float(Dtype::F32),
        Some("F16") => ElementType::Float(Dtype::F16),
        Some("BF16") => ElementType::Float(Dtype::Bf16),
        name => ElementType::Ggml { id, name },
    }
}

/// The size of a tensor, unless the id is new to us.
pub(super) fn byte_len(id: u32, shape: &[usize]) -> Result<Option<u64>, String> {
    let Some(&(_, name, block_len, block_bytes)) = find(id) else { return Ok(None) };
    let (&k, outer) = shape.split_last().unwrap_or((&1, &[]));
    if !k.is_multiple_of(block_len) {
        return Err(format!("its rows have {k} elements, expected {name}'s blocks of {block_len}"));
    }
    let mut factors = outer.iter().copied().chain([k / block_len]);
    let bytes = factors.try_fold(block_bytes, usize::checked_mul);
    bytes.map(|bytes| Some(bytes as u64)).ok_or_else(|| format!("its shape {shape:?} is too large"))
}
