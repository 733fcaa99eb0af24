//! ggml's quantized types. Each is one descriptor: its sizes and its coding.

use std::fmt;
use std::str::FromStr;

use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::{Coding, Scaling};
use spinpark_kernels::layout::{Codes, ScaleLayout, SmallScales, SubScales};

use crate::error::Error;

pub(super) struct Descriptor {
    id: u32,
    /// The weights in a block, and its size.
    pub(super) len: usize,
    pub(super) bytes: usize,
    pub(super) coding: Coding,
    /// Where a block has its f16 scale, and its bias.
    pub(super) floats: &'static [usize],
    /// How many bytes before a block and after it its decoder reads, since it takes 32 at a time.
    pub(super) margins: (usize, usize),
}

macro_rules! block_types {
    ($($(#[$doc:meta])* $name:ident: $descriptor:expr,)*) => {
        /// One of ggml's quantized types, under its name there.
        ///
        /// ```
        /// use spinpark_gemm::BlockType;
        ///
        /// let q4_k: BlockType = "q4_k".parse()?;
        /// assert_eq!(BlockType::from_id(12), Some(q4_k));
        /// assert_eq!((q4_k.block_len(), q4_k.block_bytes()), (256, 144));
        /// # Ok::<(), spinpark_gemm::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(non_camel_case_types)]
        pub enum BlockType {
            $($(#[$doc])* $name,)*
        }

        impl BlockType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// As ggml spells it.
            pub fn name(self) -> &'static str {
                [$(stringify!($name)),*][self as usize]
            }

            #[inline(always)]
            pub(super) const fn descriptor(self) -> &'static Descriptor {
                const DESCRIPTORS: &[Descriptor] = &[$($descriptor),*];
                &DESCRIPTORS[self as usize]
            }
        }
    };
}

block_types! {
    /// 4 bits, with a scale for each 32.
    Q4_0: Descriptor {
        id: 2, len: 32, bytes: 18, floats: &[0], margins: (2, 12),
        coding: centred(4, scales(32)),
    },
    /// 4 bits, with a scale and a bias for each 32.
    Q4_1: Descriptor {
        id: 3, len: 32, bytes: 20, floats: &[0, 2], margins: (0, 12),
        coding: centred(4, SCALES_AND_BIASES),
    },
    /// 5 bits, with a scale for each 32.
    Q5_0: Descriptor {
        id: 6, len: 32, bytes: 22, floats: &[0], margins: (2, 8),
        coding: centred(5, scales(32)),
    },
    /// 5 bits, with a scale and a bias for each 32.
    Q5_1: Descriptor {
        id: 7, len: 32, bytes: 24, floats: &[0, 2], margins: (0, 8),
        coding: centred(5, SCALES_AND_BIASES),
    },
    /// 8 bits, with a scale for each 32.
    Q8_0: Descriptor {
        id: 8, len: 32, bytes: 34, floats: &[0], margins: (0, 0),
        coding: centred(8, scales(32)),
    },
    /// 2 bits, with a 4-bit scale and bias for each 16.
    Q2_K: Descriptor {
        id: 10, len: 256, bytes: 84, floats: &[80, 82], margins: (0, 28),
        coding: biased_sub_scales(2, 16, 4),
    },
    /// 3 bits, with a 6-bit scale for each 16.
    Q3_K: Descriptor {
        id: 11, len: 256, bytes: 110, floats: &[108], margins: (0, 18),
        coding: centred(3, sub_scales(16, 6)),
    },
    /// 4 bits, with a 6-bit scale and bias for each 32.
    Q4_K: Descriptor {
        id: 12, len: 256, bytes: 144, floats: &[0, 2], margins: (0, 0),
        coding: biased_sub_scales(4, 32, 6),
    },
    /// 5 bits, with a 6-bit scale and bias for each 32.
    Q5_K: Descriptor {
        id: 13, len: 256, bytes: 176, floats: &[0, 2], margins: (0, 0),
        coding: biased_sub_scales(5, 32, 6),
    },
    /// 6 bits, with an 8-bit scale for each 16.
    Q6_K: Descriptor {
        id: 14, len: 256, bytes: 210, floats: &[208], margins: (0, 14),
        coding: centred(6, sub_scales(16, 8)),
    },
    /// 4 bits that stand for uneven steps, with a scale for each 32.
    IQ4_NL: Descriptor {
        id: 20, len: 32, bytes: 18, floats: &[0], margins: (2, 12),
        coding: Coding::new(Codes::Table(&UNEVEN), 128, scales(32), MAX_BLOCK),
    },
    /// The same steps, with a 6-bit scale for each 32.
    IQ4_XS: Descriptor {
        id: 23, len: 256, bytes: 136, floats: &[0], margins: (0, 0),
        coding: Coding::new(Codes::Table(&UNEVEN), 128, sub_scales(32, 6), MAX_BLOCK),
    },
    /// Ternary weights in 2 bits, with a scale for each 256.
    TQ2_0: Descriptor {
        id: 35, len: 256, bytes: 66, floats: &[64], margins: (0, 30),
        coding: Coding::new(Codes::Bits(2), 1, scales(256), MAX_BLOCK),
    },
    /// 4-bit floats, with a power of two for each 32.
    MXFP4: Descriptor {
        id: 39, len: 32, bytes: 17, floats: &[], margins: (3, 12),
        coding: Coding::new(Codes::Table(&FP4), 12, POWERS_OF_TWO, MAX_BLOCK),
    },
    /// 2 bits, with a scale for each 64.
    Q2_0: Descriptor {
        id: 42, len: 64, bytes: 18, floats: &[0], margins: (2, 12),
        coding: Coding::new(Codes::Bits(2), 1, scales(64), 32),
    },
}

/// Half of ggml's longest run of activations with one step, so that `Int8` is more accurate.
/// Types with sub-scales take ggml's own 256.
const MAX_BLOCK: usize = 128;

const UNEVEN: [u8; 16] =
    raised([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], 128);
/// Twice the values of E2M1.
const FP4: [u8; 16] = raised([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], 12);

const POWERS_OF_TWO: Scaling = Scaling::Small(SmallScales::Powers { group: 32 });
const SCALES_AND_BIASES: Scaling =
    Scaling::Floats(ScaleLayout { dtype: Dtype::F16, biased: true, group: 32 });

const fn scales(group: usize) -> Scaling {
    Scaling::Floats(ScaleLayout { dtype: Dtype::F16, biased: false, group })
}

const fn sub_scales(group: usize, bits: usize) -> Scaling {
    Scaling::Small(SmallScales::Multiples(SubScales {
        group,
        biased: false,
        bits,
        zero: 1 << (bits - 1),
    }))
}

/// Codes of `code_bits`, with a scale and a bias of `bits` for each group.
const fn biased_sub_scales(code_bits: usize, group: usize, bits: usize) -> Coding {
    let scales = SmallScales::Multiples(SubScales { group, biased: true, bits, zero: 0 });
    Coding::new(Codes::Bits(code_bits), 0, Scaling::Small(scales), MAX_BLOCK)
}

const fn centred(bits: usize, scaling: Scaling) -> Coding {
    Coding::new(Codes::Bits(bits), 1 << (bits - 1), scaling, MAX_BLOCK)
}

const fn raised(values: [i8; 16], zero: u8) -> [u8; 16] {
    let (mut table, mut index) = ([0; 16], 0);
    while index < table.len() {
        table[index] = zero.wrapping_add_signed(values[index]);
        index += 1;
    }
    table
}

impl BlockType {
    /// The type with this `ggml_type` number, which GGUF files use too, if it is one of these.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.id() == id)
    }

    /// Its `ggml_type` number.
    pub fn id(self) -> u32 {
        self.descriptor().id
    }

    /// The weights in one block.
    #[inline]
    pub fn block_len(self) -> usize {
        self.descriptor().len
    }

    /// The size of one block.
    #[inline]
    pub fn block_bytes(self) -> usize {
        self.descriptor().bytes
    }

    /// Overwrites the floats of one `block`, so that its weights reach about ±`size`. That makes
    /// random bytes fit for tests and timing.
    ///
    /// # Panics
    /// If `block` is not [`block_bytes`](Self::block_bytes) long.
    #[doc(hidden)]
    pub fn rescale(self, block: &mut [u8], size: f32) {
        let Descriptor { bytes, coding, floats, .. } = *self.descriptor();
        assert_eq!(block.len(), bytes, "the size of a {self} block");
        // Codes reach about as far above their middle as below it.
        let middle =
            f32::from(if coding.zero > 0 { coding.zero } else { 1 << (coding.codes.bits() - 1) });
        let step = size / middle;
        let values = match coding.scaling {
            Scaling::Small(SmallScales::Powers { .. }) => {
                return block[0] = (step.log2().round() + 128.0) as u8;
            }
            Scaling::Small(small) => {
                let factor = step / (1 << (small.bits() - 1)) as f32;
                [factor, factor * middle]
            }
            _ => [step, -step * middle],
        };
        for (&at, value) in floats.iter().zip(values) {
            block[at..at + 2].copy_from_slice(&half::f16::from_f32(value).to_le_bytes());
        }
    }
}

impl fmt::Display for BlockType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Takes a name in any letter case.
impl FromStr for BlockType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut all = Self::ALL.iter().copied();
        all.find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid(
                "the block type",
                format_args!("{name:?}"),
                format_args!("one of {:?}", Self::ALL),
            )
        })
    }
}
