//! What a plan promises, for more threads than a test can have.

use spinpark_kernels::ranges::ranges;
use spinpark_kernels::tile::TileSet;

use super::*;
use crate::product::routing::Routing;
use crate::product::tuning::MAX_TASK_SUMS;

/// A product, with the bits of a weight and whether its sums are integers.
#[derive(Clone, Copy, Debug)]
struct Case {
    n: usize,
    k: usize,
    bits: usize,
    is_integer: bool,
}

/// The widths of tiles, and a row's cycles for 512 k, on AVX2 and on AVX-512.
const FLOAT_PATHS: [(&[usize], usize); 2] = [(&[4, 2, 2, 1, 1, 1], 512), (&[4; 6], 256)];
const INTEGER_PATHS: [(&[usize], usize); 2] = [(&[2, 2, 1, 1], 192), (&[4, 4, 4, 2, 2, 2], 96)];

impl Case {
    fn problems(self, rows: usize, threads: usize) -> [Problem; 2] {
        let Self { n, k, bits, is_integer } = self;
        if is_integer { INTEGER_PATHS } else { FLOAT_PATHS }.map(|(widths, span_cycles)| Problem {
            threads,
            panels: n.div_ceil(16),
            prepared_rows: rows,
            k,
            rows,
            experts: 1,
            tiles: TileSet::with_widths(widths),
            max_task_rows: 48,
            row_lines: k / if is_integer { 52 } else { 16 },
            row_cycles: k * span_cycles / SPAN,
            unpacking_cycles: 0,
            near_cycles: 2 * k * bits / 26,
            far_cycles: 2 * k * bits / 10,
        })
    }

    /// Nanoseconds, by a roofline that shares nothing with the planner's model: 25 GB/s of
    /// weights for each thread, 50 or 150 billion multiplications a second, and half a microsecond
    /// to start.
    fn time(self, task: &Task) -> f64 {
        let weights = (16 * task.panels.len() * task.ks.len()) as f64;
        let multiplying =
            weights * task.rows.len() as f64 / if self.is_integer { 150.0 } else { 50.0 };
        multiplying.max(weights * self.bits as f64 / 200.0) + 500.0
    }

    /// When the last thread finishes, if each takes the next task as it comes free; and the time
    /// of one thread without a plan.
    fn times(self, problem: &Problem, ids: &[u32]) -> (f64, f64) {
        let (mut routing, mut grids) = (Routing::default(), Vec::new());
        let order = routing.order(Some(ids), 128, 1);
        let batch = |rows: Range<usize>| {
            let plan = Plan::new(order.runs(rows), problem, problem.is_deep(), &mut grids);
            let mut busy = vec![0.0; problem.threads];
            for index in 0..plan.tasks() {
                *busy.iter_mut().min_by(|a, b| f64::total_cmp(a, b)).unwrap() +=
                    self.time(&plan.task(index));
            }
            busy.into_iter().fold(0.0, f64::max)
        };
        let whole = |run: Run| {
            self.time(&Task { expert: 0, rows: run.rows, panels: 0..problem.panels, ks: 0..self.k })
        };
        (
            ranges(0..ids.len(), problem.batch_rows()).map(batch).sum(),
            order.runs(0..ids.len()).map(whole).sum(),
        )
    }
}

/// Writing `y` without locks rests on this.
#[test]
fn tasks_cover_every_output_once_and_fit_their_scratch() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let case = Case {
            n: rng.usize(1..11_000),
            k: rng.usize(..5000),
            bits: 32,
            is_integer: rng.bool(),
        };
        let (cut, rows, cuts_k) =
            (rng.usize(1..20), rng.usize(20..400), round % 8 == 0 && case.k > 0);
        let mut problem =
            case.problems(rows, rng.usize(1..130)).into_iter().nth(round % 2).unwrap();
        problem.max_task_rows = rng.usize(12..133);
        let runs = [Run { expert: 0, rows: 0..cut }, Run { expert: 1, rows: cut..rows }];
        let mut grids = Vec::new();
        let plan = Plan::new(runs.into_iter(), &problem, cuts_k, &mut grids);

        // How far along k each output has been summed, and by how many tasks.
        let mut reached = vec![(0, 0); rows * problem.panels];
        for task in (0..plan.tasks()).map(|index| plan.task(index)) {
            assert!((1..=MAX_TASK_SUMS).contains(&(task.rows.len() * task.panels.len())));
            for row in task.rows {
                assert_eq!(task.expert, usize::from(row >= cut));
                for (k, visits) in &mut reached[row * problem.panels..][task.panels.clone()] {
                    assert!(*k == task.ks.start && k.is_multiple_of(SPAN));
                    (*k, *visits) = (task.ks.end, *visits + 1);
                }
            }
        }
        assert!(reached.iter().all(|&(k, visits)| k == case.k && (visits == 1 || cuts_k)));
    }
}

/// `pool_bench`'s and `rows_bench`'s products, with each row's expert.
fn examples() -> Vec<(Case, Vec<u32>)> {
    let float = |n, k, bits| Case { n, k, bits, is_integer: false };
    let f32 = [(60, 1024, 3072), (60, 1024, 1024), (960, 1024, 3072), (960, 2624, 1024)];
    let mut all = Vec::from(f32.map(|(m, k, n)| (float(n, k, 32), vec![0; m])));
    for rows in 1..=16 {
        let ids = |id: fn(u32) -> u32| (0..8 * rows as u32).map(id).collect();
        all.extend([
            (float(151_936, 1024, 16), vec![0; rows]),
            (float(512, 1024, 16), ids(|i| 13 * i % 64)),
        ]);
        for is_integer in [false, true] {
            let codes = |n, k| Case { n, k, bits: 4, is_integer };
            all.extend([4096, 12_288].map(|n| (codes(n, 4096), vec![0; rows])));
            all.push((codes(768, 2048), ids(|i| (37 * i + 11 * (i / 8)) % 128)));
        }
    }
    all
}

#[test]
fn many_threads_get_balanced_work() {
    for (case, ids) in examples() {
        for problem in [64, 128].into_iter().flat_map(|threads| case.problems(ids.len(), threads)) {
            let (shared, alone) = case.times(&problem, &ids);
            let ideal = alone / problem.threads as f64;
            assert!(
                shared <= 1.4 * ideal + 3000.0,
                "{} rows of {case:?} on {}: {shared} for {ideal}",
                ids.len(),
                problem.threads
            );
        }
    }
}

#[test]
fn a_narrow_product_is_shared_along_k() {
    let case = Case { n: 16, k: 1 << 16, bits: 32, is_integer: false };
    for problem in case.problems(1, 8) {
        let (shared, alone) = case.times(&problem, &[0]);
        assert!(shared < alone / 6.0);
    }
}

#[test]
fn ten_times_any_size_is_ten_times_the_critical_path() {
    for threads in [2, 64] {
        let time = |[m, n, k]: [usize; 3]| {
            let case = Case { n, k, bits: 32, is_integer: false };
            case.times(&case.problems(m, threads)[0], &vec![0; m]).0
        };
        for larger in [[9600, 3072, 1024], [960, 30_720, 1024], [960, 3072, 10_240]] {
            assert!(time(larger) <= 11.0 * time([960, 3072, 1024]), "{larger:?} on {threads}");
        }
    }
}
