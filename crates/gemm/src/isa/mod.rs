//! The instruction-set axis: which vector operations this CPU has, chosen at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod simd;

use std::fmt;

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;
pub(crate) use simd::{MAX_NARROW_REACH, PairSums, Simd, WHOLE, fold_to_four};
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

/// An instruction set that kernels can use. All give the same bits.
///
/// ```
/// use spinpark_gemm::Isa;
///
/// assert_eq!("portable".parse(), Ok(Isa::Portable));
/// assert!(Isa::selected()?.is_available());
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Portable,
    /// AVX2, FMA and F16C, with AVX-VNNI where the CPU has it.
    Avx2,
    /// AVX-512 F, BW and VL, with VNNI and BF16 where the CPU has them.
    Avx512,
    /// 64-bit Arm's vector instructions, with dotprod and i8mm where the CPU has them.
    Neon,
}

impl Isa {
    /// In the order of their declaration, which is from the least preferred to the most.
    pub(crate) const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Neon];

    /// Those that this CPU can run, from the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// Whether this CPU can run it.
    pub fn is_available(self) -> bool {
        Cpu::new(self, Extensions::None).is_some()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Which of an instruction set's optional dot products to use, where the CPU has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Extensions {
    None,
    /// All but those that are slower than what they replace.
    #[default]
    Faster,
    All,
}

/// Any one token. Two more extensions share a token, since they only add tiles to it.
#[derive(Clone, Copy)]
pub(crate) enum Cpu {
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
    Avx512Bf16(Avx512<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(Neon<true>),
    #[cfg(target_arch = "aarch64")]
    NeonI8mm(Neon<true>),
}

impl Cpu {
    /// Where this is false, what only `multiplies_matrices` needs is not compiled.
    pub(crate) const MAY_MULTIPLY_MATRICES: bool = cfg!(target_arch = "aarch64");

    pub(crate) fn new(isa: Isa, extensions: Extensions) -> Option<Self> {
        let extended = Self::extended(isa, extensions).filter(|_| extensions != Extensions::None);
        extended.or_else(|| match isa {
            Isa::Portable => Some(Self::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Neon::detect().map(Self::Neon),
            _ => None,
        })
    }

    fn extended(isa: Isa, extensions: Extensions) -> Option<Self> {
        match (isa, extensions) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, _) => Avx2::detect().map(Self::Avx2Vnni),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, _) if avx512::uses_bf16(extensions) => {
                Avx512::detect().map(Self::Avx512Bf16)
            }
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, _) => Avx512::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, _) if neon::has_i8mm() => Neon::detect().map(Self::NeonI8mm),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, _) => Neon::detect().map(Self::NeonDot),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn base(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni(token) => Self::Avx2(token.base()),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(token) | Self::Avx512Bf16(token) => Self::Avx512(token.base()),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(token) | Self::NeonI8mm(token) => Self::Neon(token.base()),
            base => base,
        }
    }

    /// Whether unpacked codes are multiplied as matrices of two columns by eight k.
    #[inline(always)]
    pub(crate) fn multiplies_matrices(self) -> bool {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm(_) => true,
            _ => false,
        }
    }

    pub(crate) fn name(self) -> &'static str {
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
            Self::Avx512Bf16(_) => "avx512+vnni+bf16",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(_) => "neon+dotprod",
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm(_) => "neon+i8mm",
        }
    }
}

/// Evaluates `$body` with `$token` bound to the token inside a [`Cpu`].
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
            $crate::isa::Cpu::Avx512Vnni($token) | $crate::isa::Cpu::Avx512Bf16($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::Neon($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::NeonDot($token) | $crate::isa::Cpu::NeonI8mm($token) => $body,
        }
    };
}
pub(crate) use with_simd;

/// As `with_simd`, without the optional extensions, so that `$body` is compiled once for both.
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
pub(crate) use with_base;

/// As `with_base`, in a function that is compiled for the instruction set.
macro_rules! vectorised {
    ($token:ident = $cpu:expr => $body:expr) => {
        $crate::isa::with_base!($token = $cpu => $token.enter(#[inline(always)] || $body))
    };
}
pub(crate) use vectorised;
