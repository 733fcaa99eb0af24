//! A block's two products on the float tiles. Its keys and values are a cache's panels, or are
//! packed once.

use std::ops::Range;

use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::Dtype;
use spinpark_kernels::isa::Cpu;
use spinpark_kernels::layout::{
    PanelSpan, Unpacked, XRows, dense_to_floats, pack_columns, pack_rows,
};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};
use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::{Fetch, Strip, Sums};

use super::heads::Heads;
use super::squares::Role;
use super::{Attention, BLOCK};

/// One head's keys and values, from the token `first` on.
pub(super) struct Packed<'a> {
    cpu: Cpu,
    first: usize,
    key_size: usize,
    value_size: usize,
    keys: Operand<'a>,
    values: Operand<'a>,
}

#[derive(Clone, Copy)]
struct Operand<'a> {
    dtype: Dtype,
    lines: Strided<'a, Line>,
    /// The same panels of the next block, if those are worth prefetching.
    next: Fetch,
}

impl Attention<'_> {
    /// The lines of a panel of keys and of all panels, and the same for values.
    fn panel_lines(&self) -> [(usize, usize); 2] {
        let (keys, values) = (self.keys.size.next_multiple_of(2) | 1, BLOCK | 1);
        [(keys, keys * BLOCK / LANES), (values, values * self.values.size.div_ceil(LANES))]
    }

    /// What `pack` needs: the keys, the values, and a copy to widen from.
    pub(super) fn packed_lines(&self) -> usize {
        let [(_, keys), (_, values)] = self.panel_lines();
        keys + values + keys.max(values)
    }

    /// Packs `tokens` of one head, and widens halves if that pays for so many `rows`.
    pub(super) fn pack<'a>(
        &'a self,
        cpu: Cpu,
        (head, rows): (usize, usize),
        tokens: Range<usize>,
        room: &'a mut [Line],
    ) -> Packed<'a> {
        let [(key_stride, key_lines), (value_stride, value_lines)] = self.panel_lines();
        let (key_room, room) = room.split_at_mut(key_lines);
        let (value_room, halves) = room.split_at_mut(value_lines);
        let widens = rows > cpu.tuning().max_widening_rows;
        let mut packing = Packing { cpu, head, tokens: tokens.clone(), widens, halves };
        Packed {
            cpu,
            first: tokens.start,
            key_size: self.keys.size,
            value_size: self.values.size,
            keys: packing.panels(&self.keys, Role::Keys, key_room, key_stride),
            values: packing.panels(&self.values, Role::Values, value_room, value_stride),
        }
    }
}

struct Packing<'a> {
    cpu: Cpu,
    head: usize,
    /// From the start of a panel.
    tokens: Range<usize>,
    widens: bool,
    halves: &'a mut [Line],
}

impl Packing<'_> {
    /// What must be packed or widened goes to `room`, in panels that are `stride` apart.
    fn panels<'a>(
        &mut self,
        heads: &Heads<'a>,
        role: Role,
        room: &'a mut [Line],
        stride: usize,
    ) -> Operand<'a> {
        let dtype = heads.data.dtype();
        let (columns, depth) = match role {
            Role::Keys => (self.tokens.len(), heads.size),
            Role::Values => (heads.size, self.tokens.len()),
        };
        let cached = self.cached(heads, role, self.tokens.start);
        let next = match cached {
            Some(lines) if self.tokens.start + BLOCK < heads.tokens => Fetch {
                start: self
                    .cached(heads, role, self.tokens.start + BLOCK)
                    .unwrap_or(lines)
                    .data
                    .as_ptr(),
                panel_stride: lines.stride,
                lines: lines.stride,
            },
            _ => Fetch { start: room.as_ptr(), panel_stride: 0, lines: 0 },
        };
        let widens = self.widens && dtype != Dtype::F32;
        if cached.is_none() {
            let all = Unpacked::new(
                heads.starting_at(self.tokens.start, self.head),
                heads.token_stride(),
            );
            let panels = if widens { &mut *self.halves } else { &mut *room }.chunks_mut(stride);
            for (columns, out) in ranges(0..columns, LANES).zip(panels) {
                let (first, size) = (columns.start, (columns.len(), depth));
                match role {
                    Role::Keys => pack_rows(
                        self.cpu,
                        all.skip(first, 0),
                        size,
                        &mut Ahead::idle(all.bytes),
                        out,
                    ),
                    Role::Values => pack_columns(self.cpu, all.skip(0, first), size, out),
                }
            }
        }
        if !widens {
            return Operand {
                dtype,
                lines: cached.unwrap_or(Strided { data: room, stride }),
                next,
            };
        }
        let weights = cached.unwrap_or(Strided { data: self.halves, stride });
        let span = PanelSpan { weights, panels: columns.div_ceil(LANES) };
        dense_to_floats(self.cpu, dtype, span, 0..depth, room, stride);
        Operand { dtype: Dtype::F32, lines: Strided { data: room, stride }, next }
    }

    /// A cache's panels, from the token `first` to the end of its block.
    fn cached<'a>(&self, heads: &Heads<'a>, role: Role, first: usize) -> Option<Strided<'a, Line>> {
        let square_lines = LANES * heads.data.dtype().bytes() / 4;
        let at = |token, index| role.square(heads.size, token, index) * square_lines;
        let stride = if role == Role::Keys { at(LANES, 0) } else { at(0, LANES) };
        Some(Strided { data: &heads.block(self.head, first)?[at(first, 0)..], stride })
    }
}

impl Packed<'_> {
    /// Writes each row's scores with `keys`, which start at a panel, to a run of lines.
    pub(super) fn scores(
        &self,
        queries: Strided<'_, u32>,
        rows: usize,
        keys: Range<usize>,
        out: (&mut [Line], usize),
    ) {
        let lines = self.keys.lines.skip((keys.start - self.first) / LANES, 0);
        self.multiply(
            queries,
            rows,
            Operand { lines, ..self.keys },
            (keys.len(), self.key_size),
            out,
        );
    }

    /// Writes each row's weighted sum of the values of `keys`.
    pub(super) fn values(
        &self,
        weights: Strided<'_, u32>,
        rows: usize,
        keys: Range<usize>,
        out: (&mut [Line], usize),
    ) {
        let lines =
            self.values.lines.skip(0, (keys.start - self.first) * self.values.dtype.bytes() / 4);
        self.multiply(
            weights,
            rows,
            Operand { lines, ..self.values },
            (self.value_size, keys.len()),
            out,
        );
    }

    fn multiply(
        &self,
        x: Strided<'_, u32>,
        rows: usize,
        Operand { dtype, lines, next }: Operand<'_>,
        (columns, depth): (usize, usize),
        (out, stride): (&mut [Line], usize),
    ) {
        let panels = columns.div_ceil(LANES);
        let tiles = self.cpu.float_tiles(dtype).suiting(rows, panels, dtype != Dtype::F32);
        let out = Sums::in_matrix(out, rows, panels, stride);
        for ks in ranges(0..depth, SPAN) {
            let weights = lines.skip(0, ks.start * dtype.bytes() / 4);
            Strip {
                x: XRows { words: x.skip(0, ks.start), runs: None },
                quantizing: None,
                rows,
                weights,
                coded: None,
                panels,
                depth: ks.len(),
                stream: None,
                earlier: (ks.start > 0).then_some(&out),
                out: &out,
                fetch: next,
            }
            .multiply(&tiles);
        }
    }
}
