//! The instruction-set axis: which vector operations this CPU has, chosen at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod simd;
mod sixteen_rows;

#[cfg(target_arch = "aarch64")]
pub use neon::{HasI8mm, Neon};
pub use portable::Portable;
pub use simd::{MAX_NARROW_REACH, PairSums, Simd, WHOLE, fold_to_four};
#[cfg(target_arch = "x86_64")]
pub use {
    avx2::{Avx2, is_amd},
    avx512::{Avx512, HasBf16},
};

/// Which of an instruction set's optional dot products to use, where the CPU has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extensions {
    None,
    /// All but those that are slower than what they replace.
    #[default]
    Faster,
    All,
}

/// The token of whichever instruction set was chosen. BF16 and i8mm only add tiles, so each has a
/// proof of its own beside the base token.
#[derive(Clone, Copy)]
pub enum Cpu {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2Vnni(Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(Avx512<true>, HasBf16),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(Neon<true>),
    #[cfg(target_arch = "aarch64")]
    NeonI8mm(Neon<true>, HasI8mm),
}

#[cfg(target_arch = "x86_64")]
impl Cpu {
    pub fn avx2(extensions: Extensions) -> Option<Self> {
        let extended = Avx2::detect().filter(|_| extensions != Extensions::None);
        extended.map(Self::Avx2Vnni).or_else(|| Avx2::detect().map(Self::Avx2))
    }

    pub fn avx512(extensions: Extensions) -> Option<Self> {
        // Intel's cores take longer over a bf16 dot product than over the two multiply-adds that
        // it replaces.
        let bf16 = HasBf16::detect().filter(|_| extensions == Extensions::All || is_amd());
        match (Avx512::detect().filter(|_| extensions != Extensions::None), bf16) {
            (Some(token), Some(bf16)) => Some(Self::Avx512Bf16(token, bf16)),
            (Some(token), None) => Some(Self::Avx512Vnni(token)),
            (None, _) => Avx512::detect().map(Self::Avx512),
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Cpu {
    pub fn avx2(_: Extensions) -> Option<Self> {
        None
    }

    pub fn avx512(_: Extensions) -> Option<Self> {
        None
    }
}

impl Cpu {
    pub const PORTABLE: Self = Self::Portable(Portable);

    #[cfg(target_arch = "aarch64")]
    pub fn neon(extensions: Extensions) -> Option<Self> {
        match (Neon::detect().filter(|_| extensions != Extensions::None), HasI8mm::detect()) {
            (Some(token), Some(i8mm)) => Some(Self::NeonI8mm(token, i8mm)),
            (Some(token), None) => Some(Self::NeonDot(token)),
            (None, _) => Neon::detect().map(Self::Neon),
        }
    }

    #[cfg(not(target_arch = "aarch64"))]
    pub fn neon(_: Extensions) -> Option<Self> {
        None
    }

    #[inline(always)]
    pub fn base(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni(token) => Self::Avx2(token.base()),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(token) | Self::Avx512Bf16(token, _) => Self::Avx512(token.base()),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(token) | Self::NeonI8mm(token, _) => Self::Neon(token.base()),
            base => base,
        }
    }

    /// The instruction set whose direct tiles to use. It takes `x` in the same form.
    #[inline(always)]
    pub fn for_direct_tiles(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(token) => Self::Avx2(token.avx2()),
            same => same,
        }
    }

    /// See [`Simd::WIDENS_BYTES`].
    #[inline(always)]
    pub fn widens_bytes(self) -> bool {
        fn of<S: Simd>(_: S) -> bool {
            S::WIDENS_BYTES
        }
        crate::with_simd!(s = self => of(s))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni(_) => "avx2+vnni",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(_) => "avx512+vnni",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(..) => "avx512+vnni+bf16",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(_) => "neon+dotprod",
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm(..) => "neon+i8mm",
        }
    }
}

/// Evaluates `$body` with `$token` bound to the token inside a [`Cpu`].
#[macro_export]
macro_rules! with_simd {
    ($token:ident = $cpu:expr => $body:expr) => {
        match $cpu {
            $crate::isa::Cpu::Portable($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx2($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx2Vnni($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx512($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx512Vnni($token) | $crate::isa::Cpu::Avx512Bf16($token, _) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::Neon($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::NeonDot($token) | $crate::isa::Cpu::NeonI8mm($token, _) => $body,
        }
    };
}
pub use with_simd;

/// As `with_simd`, without the optional extensions, so that `$body` is compiled once for both.
#[macro_export]
macro_rules! with_base {
    ($token:ident = $cpu:expr => $body:expr) => {
        match $cpu.base() {
            $crate::isa::Cpu::Portable($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx2($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx512($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::Neon($token) => $body,
            #[allow(unreachable_patterns)]
            _ => unreachable!("a base has no extensions"),
        }
    };
}
pub use with_base;

/// As `with_base`, in a function that is compiled for the instruction set.
#[macro_export]
macro_rules! vectorised {
    ($token:ident = $cpu:expr => $body:expr) => {
        $crate::isa::with_base!($token = $cpu => $token.enter(#[inline(always)] || $body))
    };
}
pub use vectorised;
