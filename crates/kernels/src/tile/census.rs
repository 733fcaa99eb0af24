//! Notes which tiles have run, for the test that proves that products reach them all.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::Tile;
use crate::element::Dtype;
use crate::encoding::{Coding, Scaling};
use crate::isa::Cpu;
use crate::layout::{Codes, Quantizing, SmallScales, SubScales};

thread_local! {
    pub static EXECUTED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
}

pub(super) fn record(tile: &Tile) {
    EXECUTED.with_borrow_mut(|executed| executed.insert((tile.name)()));
}

/// Every tile that a CPU's tables have.
pub fn compiled(cpu: Cpu) -> Vec<&'static str> {
    let floats = Dtype::ALL.map(|dtype| [cpu.float_tiles(dtype), cpu.trimmed_tiles(dtype)]);
    let mut sets = Vec::from_iter(floats.into_iter().flatten().chain(cpu.pair_tiles()));
    let others =
        [Codes::NarrowBytes, Codes::Signs, Codes::Table(&[0; 16]), Codes::Table(&[255; 16])];
    for codes in [2, 3, 4, 5, 6, 8].map(Codes::Bits).into_iter().chain(others) {
        sets.extend(cpu.decoding_tiles(codes, 1));
        let plain = Coding {
            codes,
            zero: 128,
            scaling: Scaling::Matrix,
            block: 32,
            has_long_blocks: false,
            safe_x: 127,
        };
        let sub_scaled = |group: usize| {
            let scales = SmallScales::Multiples(SubScales {
                group,
                biased: false,
                bits: 8,
                zero: 0,
                shift: 0,
            });
            Coding { scaling: Scaling::Small(scales), ..plain }
        };
        let long = Coding { has_long_blocks: matches!(codes, Codes::Bits(5 | 6)), ..plain };
        for coding in [plain, long, sub_scaled(16), sub_scaled(32)] {
            let quantizing = Quantizing::new(cpu, &coding);
            sets.extend(cpu.code_tiles(&coding, &quantizing, 1));
            sets.push(cpu.byte_tiles(codes, &quantizing));
        }
    }
    sets.iter()
        .flat_map(|set| set.by_rows.iter().copied().flatten())
        .map(|tile| (tile.name)())
        .collect()
}
