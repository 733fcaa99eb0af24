//! Choosing an instruction set.

use std::fmt;
use std::str::FromStr;

use spinpark_kernels::isa::{Cpu, Extensions};
use spinpark_kernels::once::OnceByte;

use crate::error::Error;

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
    const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Neon];

    /// Those that this CPU can run, from the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// Whether this CPU can run it.
    pub fn is_available(self) -> bool {
        self.cpu(Extensions::None).is_some()
    }

    pub(crate) fn cpu(self, extensions: Extensions) -> Option<Cpu> {
        match self {
            Self::Portable => Some(Cpu::PORTABLE),
            Self::Avx2 => Cpu::avx2(extensions),
            Self::Avx512 => Cpu::avx512(extensions),
            Self::Neon => Cpu::neon(extensions),
        }
    }

    fn name(self) -> &'static str {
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

impl Isa {
    /// The one that packing uses by default: the one that `SPINPARK_ISA` names, or else the best
    /// that this CPU has. The variable is read once.
    pub fn selected() -> Result<Self, Error> {
        static SELECTED: OnceByte = OnceByte::new();
        if let Some(index) = SELECTED.get() {
            return Ok(Self::ALL[usize::from(index)]);
        }
        let name = std::env::var_os("SPINPARK_ISA").unwrap_or_default();
        let isa = match name.to_string_lossy().trim() {
            "" => Self::available().last().unwrap_or(Self::Portable),
            name => Self::parse("SPINPARK_ISA", name)?,
        };
        if !isa.is_available() {
            return Err(Error::Unavailable(isa));
        }
        SELECTED.set(isa as u8);
        Ok(isa)
    }

    /// `isa` or else the selected one, with the proof that this CPU has it.
    pub(crate) fn chosen(isa: Option<Self>, extensions: Extensions) -> Result<(Self, Cpu), Error> {
        let isa = isa.map_or_else(Self::selected, Ok)?;
        Ok((isa, isa.cpu(extensions).ok_or(Error::Unavailable(isa))?))
    }

    fn parse(origin: &str, name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name));
        let unknown =
            || Error::invalid(origin, format!("{name:?}"), "portable, avx2, avx512 or neon");
        known.ok_or_else(unknown)
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::parse("the instruction set", name)
    }
}
