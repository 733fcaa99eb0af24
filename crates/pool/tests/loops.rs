//! The safe loops, on random shapes and several executors.
#![cfg(not(loom))]

mod common;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use spinpark_counting::allocated_by_this_thread;
use spinpark_pool::{
    Chunks, Executor, PerWorker, Pool, Ranges, Reduction, Serial, Shape, Tiles, for_each,
};

fn on_each_executor(test: impl Fn(&dyn Executor, &mut Rng)) {
    let crowded = common::crowded(5, Duration::from_micros(20));
    for executor in [&Serial as &dyn Executor, &Pool::new(2), &crowded] {
        (0..100).for_each(|seed| test(executor, &mut Rng::with_seed(seed)));
    }
}

fn shape(rng: &mut Rng, sizes: Range<usize>) -> Shape {
    Shape { rows: rng.usize(sizes.clone()), columns: rng.usize(sizes) }
}

#[test]
fn ranges_and_chunks_go_together() {
    on_each_executor(|executor, rng| {
        let (len, grain) = (rng.usize(..200), rng.usize(1..30));
        let start = if rng.bool() { rng.usize(..99) } else { usize::MAX - len };
        let (mut indices, mut pairs) = (vec![0; len], vec![0; 2 * len]);
        let ranges = Ranges::new(start..start + len, grain);
        let parts = (ranges, Chunks::new(&mut indices, grain), Chunks::new(&mut pairs, 2 * grain));
        for_each(executor, parts, |task, (range, indices, pairs)| {
            assert_eq!(range.len(), indices.len());
            indices.iter_mut().zip(range).for_each(|(slot, index)| *slot += index);
            pairs.fill(task);
        });
        assert_eq!(indices, Vec::from_iter(start..start + len));
        assert_eq!(pairs, Vec::from_iter((0..2 * len).map(|i| i / (2 * grain))));
    });
}

#[test]
fn tiles_cover_the_matrix_and_leave_its_gaps() {
    on_each_executor(|executor, rng| {
        let (matrix, tile, gap) = (shape(rng, 0..20), shape(rng, 1..9), rng.usize(..3));
        let stride = matrix.columns + gap;
        let mut data = vec![0; (matrix.rows * stride).saturating_sub(gap)];
        for_each(executor, Tiles::strided(&mut data, matrix, stride, tile), |task, mut tile| {
            for row in tile.rows() {
                tile.row_mut(row).iter_mut().for_each(|element| *element += task + 1);
            }
        });
        for (offset, &element) in data.iter().enumerate() {
            let (row, column) = (offset / stride, offset % stride);
            let task =
                row / tile.rows * matrix.columns.div_ceil(tile.columns) + column / tile.columns;
            assert_eq!(element, if column < matrix.columns { task + 1 } else { 0 });
        }
    });
}

#[test]
fn each_workers_state_is_its_own_and_is_kept() {
    on_each_executor(|executor, rng| {
        let (len, mut seen) = (rng.usize(..100), PerWorker::new(executor, |_| Vec::new()));
        for half in [0..len, len..2 * len] {
            seen.for_each(executor, Ranges::new(half, 3), |_, range, seen| seen.extend(range));
        }
        let mut all: Vec<_> = seen.iter_mut().flat_map(std::mem::take).collect();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..2 * len));
    });
}

#[test]
fn a_reduction_has_the_bits_of_a_plain_loop() {
    on_each_executor(|executor, rng| {
        let values: Vec<_> = (0..rng.usize(..500)).map(|_| (rng.f32() - 0.5) * 1e4).collect();
        let grain = rng.usize(1..20);
        let sum = |_, range: Range<usize>| values[range].iter().sum::<f32>();
        let got =
            Reduction::new().run(executor, Ranges::new(0..values.len(), grain), sum, |a, b| a + b);
        let expected =
            values.chunks(grain).map(|chunk| chunk.iter().sum::<f32>()).reduce(|a, b| a + b);
        assert_eq!(got.map(f32::to_bits), expected.map(f32::to_bits));
    });
}

#[test]
fn warm_loops_allocate_nothing() {
    on_each_executor(|executor, rng| {
        let (mut counts, mut reduction) = (PerWorker::new(executor, |_| 0), Reduction::new());
        let (mut data, matrix, tile) = ([0; 400], shape(rng, 1..20), shape(rng, 1..9));
        let mut bytes_allocated = || {
            let before = allocated_by_this_thread();
            counts
                .for_each(executor, Tiles::new(&mut data, matrix, tile), |_, _, count| *count += 1);
            reduction.run(executor, Chunks::new(&mut data, 7), |task, _| task, usize::max);
            allocated_by_this_thread() - before
        };
        assert!(bytes_allocated() > 0);
        assert_eq!(bytes_allocated(), 0);
    });
}

#[test]
fn a_wrong_argument_is_named() {
    let refused = |expected: &str, call: &dyn Fn()| {
        let payload = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or(payload.downcast_ref::<String>().map(String::as_str)).unwrap();
        assert!(message.starts_with(expected), "{message}");
    };
    let square = |side| Shape { rows: side, columns: side };
    refused("grain is 0", &|| _ = Ranges::new(0..1, 0));
    refused("tile is", &|| _ = Tiles::new(&mut [0; 4], square(2), square(0)));
    refused("data has 3", &|| _ = Tiles::new(&mut [0; 3], square(2), square(1)));
    refused("data has 3", &|| _ = Tiles::new(&mut [0; 3], square(usize::MAX), square(1)));
    refused("row_stride is 1", &|| _ = Tiles::strided(&mut [0; 4], square(2), 1, square(1)));
    refused("row is 1", &|| {
        let mut data = [0; 4];
        let tiles = Tiles::new(&mut data, square(2), square(1));
        for_each(&Serial, tiles, |_, mut tile| _ = tile.row_mut(1));
    });
    refused("parts.1 has 3 parts, expected 2", &|| {
        for_each(&Serial, (Ranges::new(0..2, 1), Ranges::new(0..3, 1)), |_, _| ());
    });
    refused("executor has 2 threads", &|| {
        PerWorker::new(&Serial, |_| ()).for_each(&Pool::new(2), Ranges::new(0..2, 1), |_, _, _| ());
    });
}
