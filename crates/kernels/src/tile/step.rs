//! The pieces of a kernel's inner loop. Many exist only to prevent register spills.

use super::dots::has_many_registers;
use crate::isa::Simd;
use crate::line::LINE_BYTES;
use crate::unroll::{each, opaque, reused, unroll};

/// Updates every sum once: `sums[r][p] = add(sums[r][p], weights(p), r)`, where `add` loads the
/// row's activation. The order is the one that needs the fewest registers. If `TRIMMED`, the
/// last panel's upper half is not needed.
#[inline(always)]
pub(super) fn accumulate<S: Simd, const TRIMMED: bool, const R: usize, const P: usize>(
    s: S,
    sums: &mut [[S::I32; P]; R],
    weights: impl Fn(usize) -> S::I32 + Copy,
    add: impl Add<S>,
) {
    if const { TRIMMED || R > P && R * P + P < S::VECTORS } {
        let [mut panels] = zeros::<S, 1, P>(s);
        unroll!(p in 4 below P => { panels[p] = weights(p); });
        // A tall tile takes two loops. The compiler would not unroll one of 12 rows, and would then
        // keep the sums in memory, which is four times as slow.
        unroll!(part in 2 below R.div_ceil(MAX_RUNS) => {
            add_by_rows::<S, TRIMMED, R, P>(s, sums, part * MAX_RUNS, &panels, add);
        });
    } else {
        each!(p in P => { add_panel(s, sums, p, weights(p), add); });
        // One sum cannot spill, and unpinned, its tile loads each line of codes only once.
        if const { R * P > 1 || !has_many_registers::<S>() } {
            pin_all(s, sums);
        }
    }
}

/// From a sum, a panel's weights and a row, makes the new sum. To be [reused](Simd::reuse), its
/// type must not depend on the kernel's.
pub(super) trait Add<S: Simd>: Fn(S::I32, S::I32, usize) -> S::I32 + Copy {}
impl<S: Simd, F: Fn(S::I32, S::I32, usize) -> S::I32 + Copy> Add<S> for F {}

#[inline(always)]
fn add_by_rows<S: Simd, const TRIMMED: bool, const R: usize, const P: usize>(
    s: S,
    sums: &mut [[S::I32; P]; R],
    first_row: usize,
    panels: &[S::I32; P],
    add: impl Add<S>,
) {
    reused!(s => {
        let mut r = if const { R > MAX_RUNS } { first_row } else { 0 };
        let end = R.min(r + MAX_RUNS);
        while r < end {
            let row = &mut sums[r];
            each!(p in P => { row[p] = add(row[p], panels[p], r); });
            each!(p in P => {
                let is_half = const { TRIMMED } && p == P - 1;
                row[p] = if is_half { s.pin_lower(row[p]) } else { s.pin(row[p]) };
            });
            r += 1;
        }
    })
}

#[inline(always)]
fn add_panel<S: Simd, const R: usize, const P: usize>(
    s: S,
    sums: &mut [[S::I32; P]; R],
    p: usize,
    panel: S::I32,
    add: impl Add<S>,
) {
    reused!(s => {
        each!(r in R => { sums[r][p] = add(sums[r][p], panel, r); });
        // Pinning makes the next panel reload the activations. Otherwise the compiler keeps them,
        // and spills, since no register is free.
        if const { R > P } {
            each!(r in R => { sums[r][p] = s.pin(sums[r][p]); });
        }
    })
}

#[inline(always)]
fn pin_all<S: Simd, const R: usize, const P: usize>(s: S, sums: &mut [[S::I32; P]; R]) {
    reused!(s => each!(r in R => { each!(p in P => { sums[r][p] = s.pin(sums[r][p]); }); }))
}

/// A tile of zeros. An array expression would be a loop, and where the compiler fails to unroll
/// that, it keeps the sums in memory.
#[inline(always)]
pub(super) fn zeros<S: Simd, const R: usize, const P: usize>(_: S) -> [[S::I32; P]; R] {
    // SAFETY: by `Simd`'s contract, any bits make a valid vector.
    unsafe { std::mem::zeroed() }
}

/// The same bits, as floats.
#[inline(always)]
pub(super) fn as_floats<S: Simd, const R: usize, const P: usize>(
    _: S,
    words: [[S::I32; P]; R],
) -> [[S::F32; P]; R] {
    // SAFETY: by `Simd`'s contract, both types are 16 lanes with no invalid values.
    unsafe { std::mem::transmute_copy(&words) }
}

/// Pointers to the same k in up to six rows or panels, as a base and offsets. An x86 address can
/// double or quadruple an offset, so three registers hold them; left alone, the compiler takes
/// five.
#[derive(Clone, Copy)]
pub(super) struct Runs<T> {
    first: *const T,
    one: usize,
    three: usize,
    five: usize,
}

pub(super) const MAX_RUNS: usize = 6;

impl<T> Runs<T> {
    /// The runs start so many `bytes` apart.
    #[inline]
    pub(super) fn new(first: *const T, bytes: usize) -> Self {
        Self { first, one: opaque(bytes), three: opaque(3 * bytes), five: opaque(5 * bytes) }
    }

    #[inline]
    pub(super) fn all(&self) -> [*const T; MAX_RUNS] {
        let Self { first, one, three, five } = *self;
        let bytes = first.cast::<u8>();
        [
            first,
            bytes.wrapping_add(one).cast(),
            first.cast::<[u8; 2]>().wrapping_add(one).cast(),
            bytes.wrapping_add(three).cast(),
            first.cast::<[u8; 4]>().wrapping_add(one).cast(),
            bytes.wrapping_add(five).cast(),
        ]
    }

    /// Hides the new address. Otherwise the compiler keeps a pointer for each run, and spills some.
    #[inline(always)]
    pub(super) fn advance(&mut self, count: usize) {
        self.first = self.first.wrapping_add(count).map_addr(opaque);
    }
}

/// Lines to prefetch, the same for each panel, as a tile reads its weights.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub(super) next: *const u8,
    pub(super) panel_bytes: usize,
    pub(super) bytes_per_turn: usize,
}

impl Prefetch {
    /// Call once in each turn of a loop. It prefetches `lines` of each panel, or one line if this
    /// tile's share is no larger. Needless prefetches slow a core that runs two threads.
    #[inline(always)]
    pub(super) fn turn<S: Simd, const P: usize>(&mut self, s: S, lines: usize) {
        let next = self.first_lines::<S, P>(s);
        if lines > 1 && self.bytes_per_turn > LINE_BYTES {
            each!(p in P => {
                let mut line = 1;
                while line < lines {
                    s.prefetch_after(next[p], line);
                    line += 1;
                }
            });
        }
    }

    /// Prefetches each panel's next line, and returns where those are.
    #[inline(always)]
    fn first_lines<S: Simd, const P: usize>(&mut self, s: S) -> [*const u8; MAX_RUNS] {
        reused!(s => {
            let next = Runs::new(self.next, self.panel_bytes).all();
            each!(p in P => { s.prefetch(next[p]); });
            self.next = self.next.wrapping_add(self.bytes_per_turn).map_addr(opaque);
            next
        })
    }

    /// Spreads one `turn`'s prefetches over eight calls, one for each `step`. Prefetching four
    /// panels at once would fill the queue of cache misses, and stall the loads.
    #[inline(always)]
    pub(super) fn eighth<S: Simd, const P: usize>(&mut self, s: S, lines: usize, step: usize) {
        reused!(s => {
            let next = Runs::new(self.next, self.panel_bytes).all();
            // A turn has at most 16 lines, so a step has at most two.
            let (first, end) = ((step * lines).div_ceil(8), ((step + 1) * lines).div_ceil(8));
            each!(p in P => {
                unroll!(line in 2 => {
                    if first + line < end {
                        s.prefetch_after(next[p], first + line);
                    }
                });
            });
            if step == 7 {
                self.next = self.next.wrapping_add(self.bytes_per_turn).map_addr(opaque);
            }
        })
    }
}
