//! ggml's quantized types. Each is one descriptor: its sizes and its encoding.

use std::fmt;
use std::str::FromStr;

use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::{Coding, Encoding, Scaling};
use spinpark_kernels::layout::{Codes, ScaleLayout, SmallScales, SubScales};

use crate::error::Error;

pub(super) struct Descriptor {
    id: u32,
    /// The weights in a block, and its size.
    pub(super) len: usize,
    pub(super) bytes: usize,
    pub(super) encoding: Encoding,
    /// Where a block has its f16 scale, and its bias.
    pub(super) floats: &'static [usize],
    /// How many bytes before a block and after it its decoder reads, since it takes 32 at a time.
    pub(super) margins: (usize, usize),
}

impl Descriptor {
    /// For any type but `F8_E4M3`.
    #[inline(always)]
    pub(super) const fn coding(&self) -> &Coding {
        let Encoding::Coded(coding) = &self.encoding else { panic!("floats have no codes") };
        coding
    }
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
        encoding: centred(4, scales(32)),
    },
    /// 4 bits, with a scale and a bias for each 32.
    Q4_1: Descriptor {
        id: 3, len: 32, bytes: 20, floats: &[0, 2], margins: (0, 12),
        encoding: centred(4, SCALES_AND_BIASES),
    },
    /// 5 bits, with a scale for each 32.
    Q5_0: Descriptor {
        id: 6, len: 32, bytes: 22, floats: &[0], margins: (2, 8),
        encoding: centred(5, scales(32)),
    },
    /// 5 bits, with a scale and a bias for each 32.
    Q5_1: Descriptor {
        id: 7, len: 32, bytes: 24, floats: &[0, 2], margins: (0, 8),
        encoding: centred(5, SCALES_AND_BIASES),
    },
    /// 8 bits, with a scale for each 32.
    Q8_0: Descriptor {
        id: 8, len: 32, bytes: 34, floats: &[0], margins: (0, 0),
        encoding: centred(8, scales(32)),
    },
    /// 2 bits, with a 4-bit scale and bias for each 16.
    Q2_K: Descriptor {
        id: 10, len: 256, bytes: 84, floats: &[80, 82], margins: (0, 28),
        encoding: biased_sub_scales(2, 16, 4),
    },
    /// 3 bits, with a 6-bit scale for each 16.
    Q3_K: Descriptor {
        id: 11, len: 256, bytes: 110, floats: &[108], margins: (0, 18),
        encoding: centred(3, sub_scales(16, 6)),
    },
    /// 4 bits, with a 6-bit scale and bias for each 32.
    Q4_K: Descriptor {
        id: 12, len: 256, bytes: 144, floats: &[0, 2], margins: (0, 0),
        encoding: biased_sub_scales(4, 32, 6),
    },
    /// 5 bits, with a 6-bit scale and bias for each 32.
    Q5_K: Descriptor {
        id: 13, len: 256, bytes: 176, floats: &[0, 2], margins: (0, 0),
        encoding: biased_sub_scales(5, 32, 6),
    },
    /// 6 bits, with an 8-bit scale for each 16.
    Q6_K: Descriptor {
        id: 14, len: 256, bytes: 210, floats: &[208], margins: (0, 14),
        encoding: centred(6, sub_scales(16, 8)),
    },
    /// 4 bits that stand for uneven steps, with a scale for each 32.
    IQ4_NL: Descriptor {
        id: 20, len: 32, bytes: 18, floats: &[0], margins: (2, 12),
        encoding: coded(Codes::Table(&UNEVEN), 128, scales(32), MAX_BLOCK),
    },
    /// The same steps, with a 6-bit scale for each 32.
    IQ4_XS: Descriptor {
        id: 23, len: 256, bytes: 136, floats: &[0], margins: (0, 0),
        encoding: coded(Codes::Table(&UNEVEN), 128, sub_scales(32, 6), MAX_BLOCK),
    },
    /// Ternary weights in 2 bits, with a scale for each 256.
    TQ2_0: Descriptor {
        id: 35, len: 256, bytes: 66, floats: &[64], margins: (0, 30),
        encoding: coded(Codes::Bits(2), 1, scales(256), MAX_BLOCK),
    },
    /// 4-bit floats, with a power of two for each 32.
    MXFP4: Descriptor {
        id: 39, len: 32, bytes: 17, floats: &[], margins: (3, 12),
        encoding: coded(Codes::Table(&FP4), 12, POWERS_OF_TWO, MAX_BLOCK),
    },
    /// 2 bits, with a scale for each 64.
    Q2_0: Descriptor {
        id: 42, len: 64, bytes: 18, floats: &[0], margins: (2, 12),
        encoding: coded(Codes::Bits(2), 1, scales(64), 32),
    },
    /// 1.56 bits: eight ternary weights from a grid, with a 3-bit scale for each 32.
    IQ1_S: Descriptor {
        id: 19, len: 256, bytes: 50, floats: &[0], margins: (0, 12),
        encoding: lattice(&IQ1, 32, 3),
    },
    /// 1.75 bits: the same grid, with a 3-bit scale for each 16.
    IQ1_M: Descriptor {
        id: 29, len: 256, bytes: 56, floats: &[], margins: (0, 8),
        encoding: lattice(&IQ1, 16, 3),
    },
    /// 2.06 bits: eight weights from a grid of 256, with a 4-bit scale for each 32.
    IQ2_XXS: Descriptor {
        id: 16, len: 256, bytes: 66, floats: &[0], margins: (0, 0),
        encoding: lattice(&IQ2, 32, 3),
    },
    /// 2.31 bits: eight weights from a grid of 512, with a 4-bit scale for each 16.
    IQ2_XS: Descriptor {
        id: 17, len: 256, bytes: 74, floats: &[0], margins: (0, 24),
        encoding: lattice(&IQ2, 16, 3),
    },
    /// 2.56 bits: eight weights from a grid of 1,024, with a 4-bit scale for each 16.
    IQ2_S: Descriptor {
        id: 22, len: 256, bytes: 82, floats: &[0], margins: (0, 16),
        encoding: lattice(&IQ2, 16, 3),
    },
    /// 3.06 bits: four weights from a grid of 256, with a 4-bit scale for each 32.
    IQ3_XXS: Descriptor {
        id: 18, len: 256, bytes: 98, floats: &[0], margins: (0, 0),
        encoding: lattice(&signed([2, 6, 10, 14, 18, 22, 26, 31]), 32, 1),
    },
    /// 3.44 bits: four weights from a grid of 512, with a 4-bit scale for each 32.
    IQ3_S: Descriptor {
        id: 21, len: 256, bytes: 110, floats: &[0], margins: (0, 28),
        encoding: lattice(&signed([1, 3, 5, 7, 9, 11, 13, 15]), 32, 0),
    },
    /// Five ternary weights in a byte, with a scale for each 256.
    TQ1_0: Descriptor {
        id: 34, len: 256, bytes: 54, floats: &[52], margins: (0, 10),
        encoding: coded(Codes::Bits(2), 1, scales(256), MAX_BLOCK),
    },
    /// Signs, with a scale for each 128.
    Q1_0: Descriptor {
        id: 41, len: 128, bytes: 18, floats: &[0], margins: (2, 12),
        encoding: coded(Codes::Bits(2), 1, scales(128), 32),
    },
    /// 4-bit floats, with an 8-bit float for each 16.
    NVFP4: Descriptor {
        id: 40, len: 64, bytes: 36, floats: &[], margins: (0, 0),
        encoding: coded(Codes::Table(&FP4), 12, Scaling::Small(SmallScales::E4M3 { group: 16 }), MAX_BLOCK),
    },
    /// 8-bit floats. Products take them as bf16, so `Int8` means `Bf16`.
    F8_E4M3: Descriptor {
        id: 43, len: 1, bytes: 1, floats: &[], margins: (0, 0),
        encoding: Encoding::Dense(Dtype::Bf16),
    },
}

/// Half of ggml's longest run of activations with one step, so that `Int8` is more accurate.
/// Types with sub-scales take ggml's own 256.
const MAX_BLOCK: usize = 128;

const UNEVEN: [u8; 16] =
    raised([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], 128);
/// Twice the values of E2M1.
const FP4: [u8; 16] = raised([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], 12);

/// Eight times −1, 0 and 1, each with an eighth added and then subtracted.
const IQ1: [u8; 16] = raised([-7, -9, 1, -1, 9, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], 9);
const IQ2: [u8; 16] = signed([8, 25, 43, 0, 0, 0, 0, 0]);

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
        shift: 0,
    }))
}

/// Codes of `code_bits`, with a scale and a bias of `bits` for each group.
const fn biased_sub_scales(code_bits: usize, group: usize, bits: usize) -> Encoding {
    let scales = SmallScales::Multiples(SubScales { group, biased: true, bits, zero: 0, shift: 0 });
    coded(Codes::Bits(code_bits), 0, Scaling::Small(scales), MAX_BLOCK)
}

/// Codes that stand for a `table`, which reaches as far above its zero as below it. Each group's
/// scale is an odd multiple of the block's, over `2^shift`.
const fn lattice(table: &'static [u8; 16], group: usize, shift: u8) -> Encoding {
    let scales = SubScales { group, biased: false, bits: 8, zero: 0, shift };
    let zero = (Codes::Table(table).reach(0) / 2) as u8;
    coded(Codes::Table(table), zero, Scaling::Small(SmallScales::Multiples(scales)), MAX_BLOCK)
}

const fn centred(bits: usize, scaling: Scaling) -> Encoding {
    coded(Codes::Bits(bits), 1 << (bits - 1), scaling, MAX_BLOCK)
}

const fn coded(codes: Codes, zero: u8, scaling: Scaling, max_block: usize) -> Encoding {
    Encoding::Coded(Coding::new(codes, zero, scaling, max_block))
}

/// Each magnitude and then its negative, raised by the largest.
const fn signed(magnitudes: [i8; 8]) -> [u8; 16] {
    let (mut values, mut largest, mut index) = ([0; 16], 0, 0);
    while index < magnitudes.len() {
        (values[2 * index], values[2 * index + 1]) = (magnitudes[index], -magnitudes[index]);
        largest = if magnitudes[index] > largest { magnitudes[index] } else { largest };
        index += 1;
    }
    raised(values, largest as u8)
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

    /// Whether packing only copies the rows, since no layout of panels is as small as they are.
    pub(crate) fn stays_in_rows(self) -> bool {
        use BlockType::*;
        matches!(self, IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S)
            || matches!(self, TQ1_0 | Q1_0 | NVFP4 | F8_E4M3)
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
