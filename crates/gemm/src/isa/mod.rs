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
use std::str::FromStr;
use std::sync::OnceLock;

pub(crate) use simd::{LANES, PairSums, Simd};

use crate::Error;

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
    const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Neon];

    /// The one that packing uses by default: the one that `SPINPARK_ISA` names, or else the best
    /// that this CPU has. The variable is read once.
    pub fn selected() -> Result<Self, Error> {
        static SELECTED: OnceLock<Result<Isa, Error>> = OnceLock::new();
        let select = || {
            let name = std::env::var_os("SPINPARK_ISA").unwrap_or_default();
            let isa = match name.to_string_lossy().trim() {
                "" => Self::available().last().unwrap_or(Self::Portable),
                name => Self::parse("SPINPARK_ISA", name)?,
            };
            Cpu::new(isa, true).map(|_| isa)
        };
        SELECTED.get_or_init(select).clone()
    }

    /// Those that this CPU can run, from the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// Whether this CPU can run it.
    pub fn is_available(self) -> bool {
        Cpu::new(self, true).is_ok()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        }
    }

    fn parse(origin: &str, name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name));
        let unknown =
            || Error::invalid(origin, format!("{name:?}"), "portable, avx2, avx512 or neon");
        known.ok_or_else(unknown)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::parse("the instruction set", name)
    }
}

/// Any one token.
#[derive(Clone, Copy)]
pub(crate) enum Cpu {
    Portable(portable::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(avx512::Avx512<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(neon::Neon<true>),
}

impl Cpu {
    /// `extensions` allows the optional dot-product instructions.
    pub(crate) fn new(isa: Isa, extensions: bool) -> Result<Self, Error> {
        let cpu = Self::detect(isa, extensions).or_else(|| Self::detect(isa, false));
        cpu.ok_or(Error::Unavailable(isa))
    }

    fn detect(isa: Isa, extended: bool) -> Option<Self> {
        match (isa, extended) {
            (Isa::Portable, _) => Some(Self::Portable(portable::Portable)),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, _) => avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, true) => avx512::Avx512::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, false) => avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, true) => neon::Neon::detect().map(Self::NeonDot),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, false) => neon::Neon::detect().map(Self::Neon),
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
