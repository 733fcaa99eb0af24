//! Choosing an instruction set by name.

use std::str::FromStr;

use crate::error::Error;
use crate::isa::{Cpu, Extensions, Isa};
use crate::once::OnceByte;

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
        Ok((isa, Cpu::new(isa, extensions).ok_or(Error::Unavailable(isa))?))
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
