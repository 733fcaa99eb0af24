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
pub(crate) use simd::{MAX_NARROW_REACH, PairSums, Simd};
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
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 F, BW and VL, with VNNI where the CPU has it.
    Avx512,
    /// 64-bit Arm's vector instructions, with `sdot` where the CPU has it.
    Neon,
}

impl Isa {
    /// From the least preferred to the most.
    pub(crate) const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Neon];

    /// Those that this CPU can run, from the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// Whether this CPU can run it.
    pub fn is_available(self) -> bool {
        Cpu::new(self, true).is_some()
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

/// Any one token.
#[derive(Clone, Copy)]
pub(crate) enum Cpu {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(Neon<true>),
}

impl Cpu {
    /// `extensions` allows the optional dot-product instructions.
    pub(crate) fn new(isa: Isa, extensions: bool) -> Option<Self> {
        Self::detect(isa, extensions).or_else(|| Self::detect(isa, false))
    }

    #[inline(always)]
    pub(crate) fn base(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(token) => Self::Avx512(token.base()),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(token) => Self::Neon(token.base()),
            base => base,
        }
    }

    fn detect(isa: Isa, extended: bool) -> Option<Self> {
        match (isa, extended) {
            (Isa::Portable, _) => Some(Self::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, _) => Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, true) => Avx512::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, false) => Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, true) => Neon::detect().map(Self::NeonDot),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, false) => Neon::detect().map(Self::Neon),
            _ => None,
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
            $crate::isa::Cpu::Avx512($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Cpu::Avx512Vnni($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::Neon($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Cpu::NeonDot($token) => $body,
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
