//! What a plan promises, for more threads than a test can have.

use super::cost::MIN_TASK_CYCLES;
use super::*;
use crate::driver::ranges::ranges;
use crate::driver::routing::Routing;
use crate::kernel::Tiling;

/// Writing `y` without locks rests on this.
#[test]
fn tasks_cover_every_output_once_and_fit_their_scratch() {
    let mut rng = fastrand::Rng::with_seed(1);
    let tilings: [&[usize]; 3] = [&[1], &[4, 2, 2, 1, 1, 1], &[4; 6]];
    for _ in 0..300 {
        let tiling = Tiling {
            panels_by_rows: tilings[rng.usize(..3)],
            narrow: false,
            widens: false,
            wide_rows: 0,
        };
        let (panels, depth, threads) = (rng.usize(1..700), rng.usize(..5000), rng.usize(1..130));
        let kernel = KernelTraits {
            tiling,
            row_lines: depth / 16,
            max_rows: rng.usize(12..133),
            max_tall_rows: 0,
            cycles_per_8_k: 8,
            bytes_per_cycle: 26,
        };
        let problem = Problem { panels, depth, threads, copies_x: true, kernel };
        let (cut, rows) = (rng.usize(1..20), rng.usize(20..400));
        let runs = [Run { expert: 0, rows: 0..cut }, Run { expert: 1, rows: cut..rows }];
        let mut grids = Vec::new();
        let plan = Plan::new(runs.into_iter(), &problem, &mut grids);

        let mut visits = vec![0; rows * panels];
        for task in (0..plan.tasks()).map(|index| plan.task(index)) {
            assert!((1..=MAX_TASK_SUMS).contains(&(task.rows.len() * task.panels.len())));
            for row in task.rows {
                assert_eq!(task.expert, usize::from(row >= cut));
                visits[row * panels..][task.panels.clone()]
                    .iter_mut()
                    .for_each(|visits| *visits += 1);
            }
        }
        assert!(visits.iter().all(|&visits| visits == 1));
    }
}

/// The tiles and costs of AVX2 and of AVX-512, with floats or with integers, for tasks of each height.
fn kernels(depth: usize, integer: bool) -> impl Iterator<Item = KernelTraits> {
    let paths: [(&[usize], usize); 2] = if integer {
        [(&[2, 2, 1, 1], 3), (&[4, 4, 4, 2, 2, 2], 1)]
    } else {
        [(&[4, 2, 2, 1, 1, 1], 8), (&[4; 6], 4)]
    };
    let row_lines = if integer { depth / 52 } else { depth / 16 };
    paths.into_iter().flat_map(move |(panels_by_rows, cycles_per_8_k)| {
        [48, 96, 132].map(|max_rows| KernelTraits {
            tiling: Tiling { panels_by_rows, narrow: false, widens: false, wide_rows: 0 },
            row_lines,
            max_rows,
            max_tall_rows: 0,
            cycles_per_8_k,
            bytes_per_cycle: 26,
        })
    })
}

/// When the last thread finishes, if each takes the next task as it comes free.
fn finish_time(costs: impl Iterator<Item = usize>, threads: usize) -> usize {
    let mut busy = vec![0; threads];
    costs.for_each(|cost| *busy.iter_mut().min().unwrap() += cost);
    busy.into_iter().max().unwrap()
}

/// The cycles on the critical path of multiplying and of preparing, and those of all the work.
fn cycles(problem: &Problem, ids: &[u32]) -> [usize; 3] {
    let (mut routing, mut grids) = (Routing::default(), Vec::new());
    let order = routing.order(Some(ids), 128);
    let (mut multiplying, mut preparing) = (0, 0);
    for rows in problem.batches(ids.len()) {
        let plan = Plan::new(order.runs(rows.clone()), problem, &mut grids);
        let tasks = (0..plan.tasks()).map(|index| plan.task(index));
        multiplying += finish_time(
            tasks.map(|task| problem.cycles(task.rows.len()) / problem.panels * task.panels.len()),
            problem.threads,
        );
        let chunks = ranges(rows, problem.rows_per_preparing_task());
        preparing +=
            finish_time(chunks.map(|rows| problem.preparing_cycles(rows.len())), problem.threads);
    }
    [
        multiplying,
        preparing,
        order.runs(0..ids.len()).map(|run| problem.cycles(run.rows.len())).sum(),
    ]
}

/// `pool_bench`'s and `rows_bench`'s products: n, k, whether in integers, and each row's expert.
fn examples() -> Vec<(usize, usize, bool, Vec<u32>)> {
    let f32 = [(60, 1024, 3072), (60, 1024, 1024), (960, 1024, 3072), (960, 2624, 1024)];
    let mut all = Vec::from(f32.map(|(m, k, n)| (n, k, false, vec![0; m])));
    for rows in 1..=16 {
        let ids = |id: fn(u32) -> u32| (0..8 * rows as u32).map(id).collect();
        all.extend([
            (151_936, 1024, false, vec![0; rows]),
            (512, 1024, false, ids(|i| 13 * i % 64)),
        ]);
        for integer in [false, true] {
            all.extend([4096, 12_288].map(|n| (n, 4096, integer, vec![0; rows])));
            all.push((768, 2048, integer, ids(|i| (37 * i + 11 * (i / 8)) % 128)));
        }
    }
    all
}

#[test]
fn many_threads_get_balanced_work_and_no_long_serial_step() {
    for (n, depth, integer, ids) in examples() {
        for (threads, kernel) in [64, 128]
            .into_iter()
            .flat_map(|threads| kernels(depth, integer).map(move |kernel| (threads, kernel)))
        {
            let [multiplying, preparing, work] =
                cycles(&Problem { panels: n / 16, depth, threads, copies_x: true, kernel }, &ids);
            let case = format!(
                "{}x{n}x{depth} on {threads}: {multiplying} and {preparing} of {}",
                ids.len(),
                work / threads
            );
            // No task is cut shorter than it takes to hand it over.
            assert!(multiplying <= work / threads * 13 / 10 + MIN_TASK_CYCLES, "{case}");
            assert!(preparing <= multiplying / 20 + MIN_TASK_CYCLES, "{case}");
        }
    }
}

#[test]
fn ten_times_any_size_is_ten_times_the_critical_path() {
    for threads in [2, 64] {
        let time = |[m, n, depth]: [usize; 3]| {
            let problem = Problem {
                panels: n / 16,
                depth,
                threads,
                copies_x: true,
                kernel: kernels(depth, false).next().unwrap(),
            };
            cycles(&problem, &vec![0; m])[..2].iter().sum::<usize>()
        };
        for larger in [[9600, 3072, 1024], [960, 30_720, 1024], [960, 3072, 10_240]] {
            assert!(time(larger) <= 11 * time([960, 3072, 1024]), "{larger:?} on {threads}");
        }
    }
}
