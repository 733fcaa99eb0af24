//! Warm jobs and operations allocate nothing on any thread, and their memory is bounded.
//!
//! The counters see the whole process, so this runs without the test harness and its threads.

mod common;

use std::sync::Barrier;

use common::{Layer, crowded, methods, uniform};
use spinpark_counting::{allocations, live_bytes};
use spinpark_gemm::half::bf16;
use spinpark_gemm::{
    Activation, Attention, Dense, Dtype, Gemm, Heads, KvCache, Packer, Pairing, RowOp, Weights,
    release_workspace,
};
use spinpark_pool::{Executor, Pool, Scratch, Serial};

#[track_caller]
fn assert_only_the_first_call_allocates(mut call: impl FnMut(usize)) {
    call(0);
    let before = allocations();
    (1..20).for_each(call);
    assert_eq!(allocations(), before);
}

fn jobs(pool: &Pool) {
    let (mut scratch, mut data) = (Scratch::<f32>::new(), [0; 64]);
    // The first call has one task, so the workers meet their scratch only later.
    assert_only_the_first_call_allocates(|round| {
        scratch.run(pool, 1 + 8 * round, 5000, |_, buffer| buffer.fill(1.0));
        pool.run_chunks(&mut data, 4, |_, chunk| chunk.fill(round));
        pool.broadcast(|_| ());
        pool.park();
    });
}

fn products(pool: &Pool) {
    let (mut rng, n, k, experts) = (fastrand::Rng::with_seed(1), 200, 512, 40);
    for (format, precision) in methods() {
        let plain = Layer::random(&mut rng, format, 1, n, k).pack(&Packer::new());
        let stack = Layer::random(&mut rng, format, experts, n, k).pack(&Packer::new());
        for m in [1, 50] {
            let (x, mut y, mut ids) =
                (uniform(&mut rng, m * k), vec![0.0; 2 * m * n], vec![0; 2 * m]);
            release_workspace();
            assert_only_the_first_call_allocates(|_| {
                Gemm::new(&x, m, &plain).precision(precision).run(pool, &mut y[..m * n]).unwrap()
            });
            assert_only_the_first_call_allocates(|round| {
                ids.fill_with(|| rng.u32(..=2 * round as u32));
                Gemm::new(&x, m, &stack)
                    .precision(precision)
                    .gather(&ids, 2)
                    .run(pool, &mut y)
                    .unwrap();
            });
        }
    }
}

fn borrowed_products(pool: &Pool) {
    let (mut rng, n, k) = (fastrand::Rng::with_seed(4), 72, 512);
    for (format, precision) in methods() {
        for (experts, m) in [(1, 1), (1, 50), (3, 4)] {
            let layer = Layer::random(&mut rng, format, experts, n, k);
            let Some(bytes) = layer.bytes() else { continue };
            let (x, mut y) = (uniform(&mut rng, m * k), vec![0.0; m * n]);
            let ids = Vec::from_iter((0..m).map(|row| (row % experts) as u32));
            release_workspace();

            let before = allocations();
            assert_eq!(Weights::borrow(layer.source(&bytes, 0)).unwrap().n(), n);
            assert_eq!(allocations(), before, "{format:?}");

            assert_only_the_first_call_allocates(|_| {
                let weights = Weights::borrow(layer.source(&bytes, 0)).unwrap();
                let gemm = Gemm::new(&x, m, &weights).precision(precision);
                if experts > 1 { gemm.gather(&ids, 1) } else { gemm }.run(pool, &mut y).unwrap();
            });
        }
    }
}

fn refills(pool: &Pool) {
    let data = vec![1.0; 100 * 300];
    let mut weights = Weights::dense(pool, &data, 100, 300).unwrap();
    assert_only_the_first_call_allocates(|round| {
        weights.refill(pool, Dense::new(&data, 100 - round, 300).transposed().stride(100)).unwrap();
    });
}

/// One query is shared among threads by keys, and a prompt by rows.
fn attention(pool: &Pool) {
    let (keys, group, size) = (700, 4, 64);
    let data = uniform(&mut fastrand::Rng::with_seed(2), keys * size);
    let heads = |tokens, heads| Heads::new(&data[..tokens * heads * size], tokens, heads, size);
    for queries in [1, 30] {
        let (mut cache, mut y) =
            (KvCache::new(Dtype::F16, 1, size, size), vec![0.0; queries * group * size]);
        cache.reserve(keys + 20).unwrap();
        cache.append(heads(keys, 1), heads(keys, 1)).unwrap();
        release_workspace();
        assert_only_the_first_call_allocates(|_| {
            cache.append(heads(1, 1), heads(1, 1)).unwrap();
            Attention::new(heads(queries, group), cache.keys(), cache.values())
                .causal(true)
                .run(pool, &mut y)
                .unwrap();
        });
    }
}

fn row_operations(pool: &Pool) {
    let columns = 1000;
    for rows in [1, 70] {
        let x = uniform(&mut fastrand::Rng::with_seed(3), rows * columns);
        let (weight, angles, mut y) = (&x[..columns], &x[..rows * 50], vec![bf16::ZERO; x.len()]);
        for op in [
            RowOp::softmax(rows, columns),
            RowOp::rms_norm(rows, weight, 1e-5),
            RowOp::layer_norm(rows, weight, Some(weight), 1e-5),
            RowOp::rotary([rows, 10, 100], angles, angles, Pairing::Halves),
            RowOp::gated(rows, columns, Activation::Silu, &x),
        ] {
            release_workspace();
            assert_only_the_first_call_allocates(|_| {
                op.run(pool, &x, &mut y).unwrap();
                op.run_in_place(pool, &mut y).unwrap();
            });
        }
    }
}

fn bounded_workspace(pool: &Pool) {
    for (m, n, k) in [(200_000, 80, 64), (130, 100_000, 64)] {
        let weights = Weights::dense(pool, &vec![1.0; n * k], n, k).unwrap();
        let (x, mut y) = (vec![1.0; m * k], vec![0.0; m * n]);
        release_workspace();
        let before = live_bytes();
        Gemm::new(&x, m, &weights).run(pool, &mut y).unwrap();
        assert!(live_bytes() - before < pool.threads() * (3 << 19));
        release_workspace();
        assert_eq!(live_bytes(), before);
    }
}

/// Even where `x` is converted, ten times a size takes at most ten times the memory.
fn proportional_memory(pool: &Pool) {
    let bytes = |[m, n, k]: [usize; 3]| {
        let (rows, x, mut y) = (vec![1.0; n * k], vec![bf16::ONE; m * k], vec![0.0; m * n]);
        release_workspace();
        let before = live_bytes();
        let weights = Weights::dense(pool, &rows, n, k).unwrap();
        Gemm::new(&x, m, &weights).run(pool, &mut y).unwrap();
        live_bytes() - before
    };
    let usual = bytes([60, 512, 1024]);
    for larger in [[600, 512, 1024], [60, 5120, 1024], [60, 512, 10_240]] {
        assert!(bytes(larger) <= 10 * usual);
    }
}

/// A call on many threads does not make a later, longer row cost as many times its length.
fn unrelated_calls_do_not_multiply() {
    release_workspace();
    RowOp::softmax(1024, 1024).run_in_place(&crowded(64), &mut vec![0.0; 1 << 20]).unwrap();
    let mut row = vec![bf16::ZERO; 1 << 17];
    let before = live_bytes();
    RowOp::softmax(1, row.len()).run_in_place(&Serial, &mut row).unwrap();
    assert!(live_bytes() - before < 2 << 20);
}

/// Each caller stops inside its job until all have started theirs.
fn callers_share_their_workers_buffers() {
    const CALLERS: usize = 40;
    struct Meeting(Pool, Barrier);
    // SAFETY: the pool runs the tasks.
    unsafe impl Executor for Meeting {
        fn threads(&self) -> usize {
            self.0.threads()
        }

        fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
            self.1.wait();
            Executor::run(&self.0, tasks, task);
        }
    }

    let (meeting, n, k) = (Meeting(crowded(16), Barrier::new(CALLERS)), 2048, 1024);
    let (weights, x) = (Weights::dense(&Serial, &vec![1.0; n * k], n, k).unwrap(), vec![1.0; k]);
    release_workspace();
    let before = live_bytes();
    std::thread::scope(|scope| {
        for _ in 0..CALLERS {
            scope.spawn(|| Gemm::new(&x, 1, &weights).run(&meeting, &mut vec![0.0; n]).unwrap());
        }
    });
    assert!(live_bytes() - before < (CALLERS + meeting.threads()) * (768 << 10));
}

fn main() {
    unrelated_calls_do_not_multiply();
    callers_share_their_workers_buffers();
    for pool in [crowded(4), Pool::new(2)] {
        jobs(&pool);
        products(&pool);
        borrowed_products(&pool);
        refills(&pool);
        attention(&pool);
        row_operations(&pool);
        bounded_workspace(&pool);
        proportional_memory(&pool);
    }
    println!("allocations: ok");
}
