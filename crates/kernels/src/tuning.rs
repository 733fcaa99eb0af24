//! All that differs in speed between families of CPUs: a table of figures and of tiles for each.

use crate::element::Dtype;
use crate::encoding::Coding;
use crate::isa::{self, Cpu, Simd, with_base, with_simd};
use crate::layout::{Bits, Codes, InLongBlocks, Looked, NarrowBytes, Quantizing, Signs, WideBytes};
use crate::tile::{
    DecodingKernel, FloatKernel, IntegerKernel, Kernel, SubScaledKernel, TileSet, Trimmed, tiles,
};

pub struct Tuning {
    /// The cycles to multiply one row by one panel over 512 k, in floats and in integers.
    pub float_cycles: usize,
    pub integer_cycles: usize,
    /// The bytes that a core reads in a cycle from L2, and from further away.
    pub near_bytes_per_cycle: usize,
    pub far_bytes_per_cycle: usize,
    /// Enough float rows in a task to hide the fetching of its weights. More would push `x` out of
    /// L2.
    pub task_rows: usize,
    /// Up to this many rows, widening halves in each tile beats widening them once into scratch.
    pub max_widening_rows: usize,
    /// Up to this many rows, each tile unpacks codes in registers; more rows unpack them once into
    /// scratch. One limit is for codes of two or four bits, and one for the other widths.
    max_unpacking_rows: usize,
    max_other_unpacking_rows: usize,
    /// How many tiles, one below another, may each convert the same codes to f32. Taller tasks
    /// convert them once into scratch.
    decoding_passes: usize,
    /// From this many rows on, all codes go to the staged tiles, where the CPU has those.
    min_staged_rows: usize,
    /// The size of a strip once its codes are unpacked to bytes, in cache lines: half of L1.
    pub byte_strip_lines: usize,
    /// The prefetch distance in cache lines, for a streaming tile of 1 to 4 panels. With one panel
    /// it must cover memory's whole latency; with several, the hardware prefetcher helps.
    pub stream_leads: [usize; 4],
    /// Up to this many rows, codes that are prefetched are read a panel at a time.
    pub max_one_panel_rows: usize,
}

/// Measured on Zen 3, which converts f16 and bf16 on pipes that multiplying leaves idle.
const AVX2: Tuning = Tuning {
    float_cycles: 512,
    integer_cycles: 192,
    near_bytes_per_cycle: 26,
    far_bytes_per_cycle: 10,
    task_rows: 48,
    max_widening_rows: usize::MAX,
    max_unpacking_rows: 24,
    max_other_unpacking_rows: 4,
    decoding_passes: 1,
    min_staged_rows: usize::MAX,
    byte_strip_lines: 256,
    stream_leads: [64, 16, 8, 8],
    max_one_panel_rows: 0,
};

/// Measured on Skylake, which widens and unpacks on the two pipes that multiply.
#[cfg(target_arch = "x86_64")]
const AVX512: Tuning = Tuning {
    float_cycles: 256,
    integer_cycles: 96,
    near_bytes_per_cycle: 52,
    task_rows: 96,
    max_widening_rows: 48,
    max_unpacking_rows: 24,
    max_other_unpacking_rows: 24,
    stream_leads: [64, 64, 32, 32],
    ..AVX2
};

/// Measured on Zen 5, which unpacks on pipes that multiplying leaves idle. It reads one panel at a
/// time from memory a quarter faster than four side by side, and from cache a sixth slower.
#[cfg(target_arch = "x86_64")]
const ZEN_AVX512: Tuning = Tuning {
    max_unpacking_rows: usize::MAX,
    max_other_unpacking_rows: 48,
    decoding_passes: 2,
    stream_leads: [144, 64, 32, 32],
    max_one_panel_rows: 4,
    ..AVX512
};

/// From models of Neoverse cores, where unpacking and widening take the pipes that multiply.
#[cfg(target_arch = "aarch64")]
const NEON: Tuning = Tuning {
    float_cycles: 1024,
    max_widening_rows: 18,
    max_unpacking_rows: 8,
    max_other_unpacking_rows: 2,
    min_staged_rows: 8,
    byte_strip_lines: 512,
    ..AVX2
};

/// The tiles that are compiled for an instruction set. `2 => 4 1` lists tiles of two rows by four
/// panels and by one. A tile's accumulators must fit in registers. Several panels read memory
/// faster than one, and hide the multiplier's latency.
trait Family: Simd {
    const TUNING: &Tuning = &AVX2;

    fn float<K: Kernel<Self>>(self) -> TileSet;

    /// Tiles of two panels that skip the last 8 columns, where that saves whole registers.
    fn trimmed<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [])
    }

    /// Tiles that convert codes to f32, for widths that unpack in an instruction or two.
    fn decoding<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [])
    }

    /// As `decoding`, for the widths that take longer to unpack: 3, 5 and 6 bits.
    fn other_decoding<K: Kernel<Self>>(self) -> TileSet {
        self.decoding::<K>()
    }

    /// Integer tiles for codes that have a byte each.
    fn bytes<K: Kernel<Self>>(self) -> TileSet;

    /// The same for bytes that are only ever in scratch, where few rows need no wide tile.
    fn unpacked_bytes<K: Kernel<Self>>(self) -> TileSet;

    /// The tiles that read `codes`, whose scales are floats.
    fn integer(self, codes: Codes, has_long_blocks: bool) -> TileSet {
        match codes {
            Codes::Bits(2) | Codes::Signs => self.simple_codes::<IntegerKernel<Bits<2>>>(),
            Codes::Bits(3) => self.other_codes::<IntegerKernel<Bits<3>>>(),
            Codes::Bits(4) => self.simple_codes::<IntegerKernel<Bits<4>>>(),
            Codes::Bits(5) if const { Self::WIDENS_BYTES } && !has_long_blocks => {
                self.other_codes::<IntegerKernel<Bits<5>>>()
            }
            Codes::Bits(5) => self.other_codes::<IntegerKernel<InLongBlocks<5>>>(),
            Codes::Bits(6) => self.other_codes::<IntegerKernel<InLongBlocks<6>>>(),
            Codes::Bits(_) if const { !Self::BYTES_ALIKE } => {
                self.bytes::<IntegerKernel<WideBytes>>()
            }
            Codes::Bits(_) | Codes::NarrowBytes if const { Self::BYTES_ALIKE } => {
                self.bytes::<IntegerKernel<NarrowBytes>>()
            }
            Codes::Bits(_) | Codes::NarrowBytes => {
                self.unpacked_bytes::<IntegerKernel<NarrowBytes>>()
            }
            Codes::Table(_) if const { !Self::BYTES_ALIKE } && codes.is_wide() => {
                self.other_codes::<IntegerKernel<Looked<true>>>()
            }
            Codes::Table(_) => self.other_codes::<IntegerKernel<Looked<false>>>(),
        }
    }

    /// The tiles that read `codes` with integer sub-scales, in sub-blocks of `len`. Each width is
    /// compiled only for the length that some format uses with it.
    fn sub_scaled(self, codes: Codes, len: usize) -> TileSet {
        match codes {
            Codes::Bits(2) => self.other_codes::<SubScaledKernel<Bits<2>, 16>>(),
            Codes::Bits(3) => self.other_codes::<SubScaledKernel<Bits<3>, 16>>(),
            Codes::Bits(4) => self.simple_codes::<SubScaledKernel<Bits<4>, 32>>(),
            Codes::Bits(5) => {
                if const { Self::WIDENS_BYTES } {
                    self.other_codes::<SubScaledKernel<Bits<5>, 16>>()
                } else {
                    self.other_codes::<SubScaledKernel<Bits<5>, 32>>()
                }
            }
            Codes::Bits(6) => self.other_codes::<SubScaledKernel<Bits<6>, 16>>(),
            Codes::Table(_) => {
                if const { Self::BYTES_ALIKE } {
                    self.other_codes::<SubScaledKernel<Looked<false>, 32>>()
                } else {
                    self.other_codes::<SubScaledKernel<Looked<true>, 32>>()
                }
            }
            _ if const { !Self::BYTES_ALIKE } && codes.is_wide() => {
                self.unpacked_bytes::<SubScaledKernel<WideBytes, 32>>()
            }
            _ if len == 16 => self.unpacked_bytes::<SubScaledKernel<NarrowBytes, 16>>(),
            _ => self.unpacked_bytes::<SubScaledKernel<NarrowBytes, 32>>(),
        }
    }

    /// Integer tiles for codes that unpack with a shift and a mask.
    fn simple_codes<K: Kernel<Self>>(self) -> TileSet {
        self.bytes::<K>()
    }

    /// Integer tiles for the other codes. Unpacking those in registers pays only for few rows,
    /// which wait for memory anyway.
    fn other_codes<K: Kernel<Self>>(self) -> TileSet;
}

impl Family for isa::Portable {
    fn float<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 1, 2 => 1])
    }

    fn unpacked_bytes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 1])
    }

    fn bytes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 1])
    }

    fn simple_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [])
    }

    fn other_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [])
    }
}

#[cfg(target_arch = "x86_64")]
impl<const VNNI: bool> Family for isa::Avx2<VNNI> {
    fn float<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 4 3 2 1, 2 => 2 1, 3 => 2 1, 4 => 1, 5 => 1, 6 => 1])
    }

    fn trimmed<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => , 2 => 2, 3 => 2, 4 => 2])
    }

    fn decoding<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 2 1, 3 => 1, 4 => 1, 5 => 1, 6 => 1])
    }

    fn other_decoding<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 1, 3 => 1, 4 => 1])
    }

    fn unpacked_bytes<K: Kernel<Self>>(self) -> TileSet {
        if const { VNNI } {
            tiles!(self: Self, K, [1 => 1, 2 => 2 1, 3 => 1, 4 => 1, 5 => 1, 6 => 1])
        } else {
            tiles!(self: Self, K, [1 => 1, 2 => 2 1, 3 => 1, 4 => 1])
        }
    }

    fn bytes<K: Kernel<Self>>(self) -> TileSet {
        if const { VNNI } {
            // VNNI needs no temporary register, which leaves room for taller tiles.
            tiles!(self: Self, K, [1 => 2 1, 2 => 2 1, 3 => 1, 4 => 1, 5 => 1, 6 => 1])
        } else {
            self.simple_codes::<K>()
        }
    }

    fn simple_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 2 1, 3 => 1, 4 => 1])
    }

    fn other_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 1, 3 => 1, 4 => 1])
    }
}

#[cfg(target_arch = "x86_64")]
impl<const VNNI: bool> Family for isa::Avx512<VNNI> {
    const TUNING: &Tuning = &AVX512;

    fn float<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [
            1 => 4 2 1, 2 => 4 2 1, 3 => 4 2 1, 4 => 4 2 1, 5 => 4 2 1, 6 => 4 2 1,
            7 => 2, 8 => 2, 9 => 2, 10 => 2, 11 => 2, 12 => 2 1
        ])
    }

    fn decoding<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 4 1, 2 => 4 1, 3 => 2, 4 => 2, 5 => 2, 6 => 2])
    }

    fn other_decoding<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 2, 3 => 2, 4 => 2, 5 => 2, 6 => 2])
    }

    fn unpacked_bytes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 1, 2 => 1, 3 => 2 1, 4 => 2, 5 => 2, 6 => 2])
    }

    fn bytes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 4 1, 2 => 4 1, 3 => 4 1, 4 => 2, 5 => 2, 6 => 2])
    }

    fn simple_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 4 2 1, 2 => 4 2 1, 3 => 4 2 1, 4 => 2 1, 5 => 2, 6 => 2])
    }

    fn other_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 4 1, 2 => 2, 3 => 2, 4 => 2, 5 => 2, 6 => 2])
    }
}

#[cfg(target_arch = "aarch64")]
impl<const DOT: bool> Family for isa::Neon<DOT> {
    const TUNING: &Tuning = &NEON;

    fn float<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 4 2 1, 2 => 2 1, 3 => 1, 4 => 1, 5 => 1, 6 => 1])
    }

    fn decoding<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 1])
    }

    fn unpacked_bytes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 1, 2 => 1, 3 => 1, 4 => 1])
    }

    fn bytes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 1, 3 => 1, 4 => 1])
    }

    fn other_codes<K: Kernel<Self>>(self) -> TileSet {
        tiles!(self: Self, K, [1 => 2 1, 2 => 1])
    }
}

impl Cpu {
    #[inline]
    pub fn tuning(self) -> &'static Tuning {
        fn of<S: Family>(_: S) -> &'static Tuning {
            S::TUNING
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(_) | Self::Avx512Bf16(..) if isa::is_amd() => &ZEN_AVX512,
            _ => with_base!(s = self => of(s)),
        }
    }

    #[inline(never)]
    pub fn float_tiles(self, dtype: Dtype) -> TileSet {
        with_base!(s = self => crate::with_dtype!(T = dtype => s.float::<FloatKernel<T>>()))
    }

    #[inline(never)]
    pub fn trimmed_tiles(self, dtype: Dtype) -> TileSet {
        with_base!(s = self => crate::with_dtype!(T = dtype => s.trimmed::<Trimmed<T>>()))
    }

    /// The tiles that make f32 of `codes` in registers, if that is best for so many rows.
    #[inline(never)]
    pub fn decoding_tiles(self, codes: Codes, rows: usize) -> Option<TileSet> {
        let tiles = with_base!(s = self => match codes {
            Codes::Bits(2) => s.decoding::<DecodingKernel<Bits<2>>>(),
            Codes::Bits(3) => s.other_decoding::<DecodingKernel<Bits<3>>>(),
            Codes::Bits(4) => s.decoding::<DecodingKernel<Bits<4>>>(),
            Codes::Bits(5) => s.other_decoding::<DecodingKernel<Bits<5>>>(),
            Codes::Bits(6) => s.other_decoding::<DecodingKernel<Bits<6>>>(),
            Codes::Bits(_) => s.decoding::<DecodingKernel<WideBytes>>(),
            Codes::Signs => s.decoding::<DecodingKernel<Signs>>(),
            Codes::Table(_) | Codes::NarrowBytes => return None,
        });
        (rows <= self.tuning().decoding_passes * tiles.max_rows()).then_some(tiles)
    }

    /// The tiles that read codes as they are packed, if that is best for so many rows.
    #[inline(never)]
    pub fn code_tiles(
        self,
        coding: &Coding,
        quantizing: &Quantizing,
        rows: usize,
    ) -> Option<TileSet> {
        let (codes, tuning) = (coding.codes, self.tuning());
        if let Some(staged) =
            self.staged_tiles(quantizing).filter(|_| rows >= tuning.min_staged_rows)
        {
            return (codes.bits() == 8 && !staged.reads.in_eights).then_some(staged);
        }
        let most = match codes {
            Codes::Bits(8) | Codes::NarrowBytes => usize::MAX,
            // Never unpack these: the byte tiles' 16-bit accumulators would overflow.
            _ if quantizing.wide_sums && !codes.is_wide() => usize::MAX,
            Codes::Bits(2 | 4) | Codes::Signs => tuning.max_unpacking_rows,
            _ => tuning.max_other_unpacking_rows,
        };
        let tiles = self.integer_tiles(codes, coding.has_long_blocks, quantizing);
        (rows <= most && tiles.max_rows() > 0).then_some(tiles)
    }

    /// The tiles that read `codes` once they are unpacked to bytes.
    #[inline(never)]
    pub fn byte_tiles(self, codes: Codes, quantizing: &Quantizing) -> TileSet {
        self.staged_tiles(quantizing)
            .unwrap_or_else(|| self.integer_tiles(codes.in_bytes(), false, quantizing))
    }

    fn integer_tiles(
        self,
        codes: Codes,
        has_long_blocks: bool,
        quantizing: &Quantizing,
    ) -> TileSet {
        with_simd!(s = self => match quantizing.sub_blocks {
            Some(sub_blocks) => s.sub_scaled(codes, sub_blocks.len),
            None => s.integer(codes, has_long_blocks),
        })
    }
}
