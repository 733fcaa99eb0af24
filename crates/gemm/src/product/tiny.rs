//! A product of about a microsecond, which planning tasks and taking a workspace would double. It
//! runs as one strip on the caller's thread, with its temporaries on the stack.

use std::mem::MaybeUninit;

use bytemuck::cast_slice;
use spinpark_kernels::element::Dtype;
use spinpark_kernels::encoding::Encoding;
use spinpark_kernels::layout::{Coded, XRows};
use spinpark_kernels::line::{LANES, Line, SPAN, Strided};
use spinpark_kernels::tile::{Fetch, Strip, Sums, TileSet};

use super::Product;
use super::method::{Method, Reading, trimmed_tiles};
use super::routing::Order;
use super::tuning::{MAX_TINY_LINES, MAX_TINY_WORK, TILE_START_DEPTH};
use crate::weights::panels::Storage;

impl Product<'_> {
    /// Returns whether it has run the product.
    #[inline(always)]
    pub(super) fn run_if_tiny(&self) -> bool {
        let (geometry, rows) = (self.weights.geometry, self.rows);
        let (Storage::Packed(lines), None, 1..=SPAN) =
            (self.weights.storage, self.ids, geometry.shape.k)
        else {
            return false;
        };
        if (rows * geometry.panels).saturating_mul(geometry.depth + TILE_START_DEPTH)
            > MAX_TINY_WORK
        {
            return false;
        }
        if let (&Encoding::Dense(dtype), Some(x), Some(y)) =
            (&geometry.encoding, self.x_in_place(), self.y_for_sums())
        {
            let tiles = match geometry.panels {
                2 => trimmed_tiles(geometry, rows),
                _ => None,
            };
            let tiles = tiles.unwrap_or_else(|| {
                geometry.cpu.float_tiles(dtype).suiting(rows, geometry.panels, dtype != Dtype::F32)
            });
            // SAFETY: there is no other task.
            let out = unsafe { y.as_sums(0..rows, 0..geometry.shape.n) };
            self.multiply_strip(
                &tiles,
                x,
                (Strided { data: lines, stride: geometry.panel_stride }, None),
                &out,
            );
            return true;
        }
        self.run_on_stack(lines)
    }

    #[inline(never)]
    fn run_on_stack(&self, lines: &[Line]) -> bool {
        let (geometry, rows) = (self.weights.geometry, self.rows);
        let (tiles, reading) = self.method.tiles_suiting(geometry, rows, geometry.panels);
        let (x, y, row_lines) =
            (self.x_in_place(), self.y_for_sums(), self.method.x_lines(geometry));
        let x_lines = if x.is_some() { 0 } else { rows * row_lines };
        let len = x_lines + if y.is_some() { 0 } else { rows * geometry.panels };
        let needs_more =
            matches!(self.method, Method::Pairs) || geometry.encoding.small_scales().is_some();
        if reading != Reading::Packed || needs_more || len > MAX_TINY_LINES {
            return false;
        }
        let mut room = [const { MaybeUninit::uninit() }; MAX_TINY_LINES];
        room[..len].fill(MaybeUninit::new(Line::default()));
        // SAFETY: these have just been filled.
        let (prepared, sums) = unsafe { room[..len].assume_init_mut() }.split_at_mut(x_lines);
        let x = x.unwrap_or_else(|| {
            self.rows_of_x().prepare(0..rows, prepared, row_lines);
            XRows {
                words: Strided { data: cast_slice(prepared), stride: row_lines * LANES },
                runs: None,
            }
        });
        let out = match y {
            // SAFETY: there is no other task.
            Some(y) => unsafe { y.as_sums(0..rows, 0..geometry.shape.n) },
            None => Sums::in_lines(sums, rows, geometry.panels),
        };
        let (weights, coded) = geometry.split_span(
            Strided { data: lines, stride: geometry.panel_stride },
            0,
            geometry.matrix_scale(lines, 0),
        );
        self.multiply_strip(&tiles, x, (weights, coded.as_ref()), &out);
        if y.is_none() {
            // SAFETY: there is no other task.
            unsafe { self.finish(&self.as_one_task(), Order::PLAIN, sums) };
        }
        true
    }

    #[inline(always)]
    fn multiply_strip(
        &self,
        tiles: &TileSet,
        x: XRows<'_>,
        (weights, coded): (Strided<'_, Line>, Option<&Coded<'_>>),
        out: &Sums<'_>,
    ) {
        let geometry = self.weights.geometry;
        Strip {
            x,
            quantizing: coded.and(self.method.quantizing()),
            rows: self.rows,
            weights,
            coded,
            panels: geometry.panels,
            depth: if coded.is_some() { geometry.depth } else { geometry.shape.k },
            stream: None,
            earlier: None,
            out,
            fetch: Fetch { start: weights.data.as_ptr(), panel_stride: 0, lines: 0 },
        }
        .multiply_inline(tiles);
    }
}
