//! rayon's iterators on our executors, against the standard library's.
#![cfg(all(feature = "rayon", not(loom)))]

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use common::{BRIEF, crowded, message};
use rayon::prelude::*;
use spinpark_pool::{OnPool, Pool, Serial};

const LENGTHS: [usize; 7] = [0, 1, 2, 17, 128, 129, 10_007];

fn pools() -> [Pool; 3] {
    [Pool::new(1), crowded(2, BRIEF), crowded(7, BRIEF)]
}

#[test]
fn loops_visit_each_item_once_and_start_none_of_rayons_threads() {
    for (pool, len) in pools().iter().flat_map(|pool| LENGTHS.map(|len| (pool, len))) {
        let (rows, mut sums) = (Vec::from_iter(0..3 * len), vec![0; len]);
        let expected = Vec::from_iter(rows.chunks(3).map(|row| row.iter().sum::<usize>()));
        let add = |(sum, row): (&mut usize, &[usize])| *sum += row.iter().sum::<usize>();
        sums.par_iter_mut().zip(rows.par_chunks(3)).on(pool).for_each(add);
        assert_eq!(sums, expected);

        let texts: Vec<_> =
            sums.into_par_iter().rev().map(|sum| sum.to_string()).on(pool).collect();
        assert_eq!(texts, Vec::from_iter(expected.iter().rev().map(usize::to_string)));
    }
    // Building the global pool fails if anything has started it.
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global().unwrap();
}

#[test]
fn collecting_into_a_vector_replaces_its_items_and_keeps_its_buffer() {
    for (pool, len) in pools().iter().flat_map(|pool| LENGTHS.map(|len| (pool, len))) {
        let old = Arc::new(usize::MAX);
        let mut target = vec![Arc::clone(&old); 128];
        let buffer = target.as_ptr();
        (0..len).into_par_iter().map(Arc::new).on(pool).collect_into_vec(&mut target);
        assert_eq!(target, Vec::from_iter((0..len).map(Arc::new)));
        assert_eq!(Arc::strong_count(&old), 1);
        assert!(len > 128 || target.as_ptr() == buffer);
    }
}

#[test]
fn pieces_keep_within_the_iterators_limits() {
    let pieces = |items: usize, least: usize, most: usize| {
        let made = AtomicUsize::new(0);
        let limited = (0..items).into_par_iter().with_min_len(least).with_max_len(most);
        limited.on(&crowded(2, BRIEF)).for_each_init(|| made.fetch_add(1, Relaxed), |_, _| ());
        made.into_inner()
    };
    assert_eq!([pieces(0, 1, 9), pieces(100, 40, 100), pieces(100, 1, 2)], [0, 2, 50]);
}

#[test]
fn the_error_is_that_of_the_first_item_that_fails() {
    for pool in pools() {
        let check = |item: usize| if item % 1000 == 777 { Err(item) } else { Ok(()) };
        assert_eq!((0..10_000).into_par_iter().on(&pool).try_for_each(check), Err(777));
        assert_eq!((0..777).into_par_iter().on(&pool).try_for_each(check), Ok(()));
    }
}

#[test]
fn reductions_have_the_same_bits_on_any_executor_and_keep_the_order() {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in LENGTHS {
        let values = Vec::from_iter((0..len).map(|_| rng.f32() * 2f32.powi(rng.i32(-10..10))));
        let alone: f32 = values.par_iter().on(&Serial).sum();
        let exact: f64 = values.iter().copied().map(f64::from).sum();
        assert!((f64::from(alone) - exact).abs() <= exact * 1e-5);
        for pool in pools() {
            assert_eq!(values.par_iter().on(&pool).sum::<f32>().to_bits(), alone.to_bits());
            let lists = (0..len).into_par_iter().map(|item| vec![item]);
            assert_eq!(
                lists.on(&pool).reduce(Vec::new, |a, b| [a, b].concat()),
                Vec::from_iter(0..len)
            );
        }
    }
}

#[test]
fn a_panic_drops_every_item_and_every_result_once() {
    for pool in pools() {
        let counted = Arc::new(());
        let items = vec![Arc::clone(&counted); 500].into_par_iter().enumerate();
        let results = items.inspect(|(index, _)| assert!(*index != 300, "item failed"));
        let job = AssertUnwindSafe(|| drop(results.on(&pool).collect::<Vec<_>>()));
        assert_eq!(
            (message(catch_unwind(job)).as_str(), Arc::strong_count(&counted)),
            ("item failed", 1)
        );
    }
}
