//! The dispatch table, on executors whose behaviour is known.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use spinpark_pool::{Executor, Serial};
use spinpark_timing::dispatch::{Row, Table};

/// Runs the first task on another thread, as worker 0, and then the rest on the caller.
struct LendsOneTask;

// SAFETY: each task runs once, one after another, and the scope waits for its thread.
unsafe impl Executor for LendsOneTask {
    fn threads(&self) -> usize {
        2
    }

    fn concurrency(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        std::thread::scope(|scope| _ = scope.spawn(|| (0..tasks.min(1)).for_each(|i| task(i, 0))));
        (1..tasks).for_each(|index| task(index, 1));
    }
}

/// Writes its name and the key into a log whenever they differ from the last job's.
struct Logged<'a>(char, &'a Mutex<Vec<(char, usize)>>);

// SAFETY: `Serial` runs the tasks.
unsafe impl Executor for Logged<'_> {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.run_keyed(0, tasks, task);
    }

    fn run_keyed(&self, key: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let mut log = self.1.lock().unwrap();
        if log.last() != Some(&(self.0, key)) {
            log.push((self.0, key));
        }
        Serial.run(tasks, task);
    }
}

fn table(task_us: &[f64], max_jobs: usize) -> Table {
    let max_time = Duration::from_secs(3600);
    Table { tasks: vec![4], task_us: task_us.into(), gap_us: vec![0.0], max_jobs, max_time }
}

#[test]
fn the_share_is_of_tasks_on_other_threads_whatever_their_index() {
    let rows: Vec<Row> =
        table(&[0.0], 30).measure(&[("a", &Serial), ("b", &LendsOneTask)]).flatten().collect();
    let seen = rows.iter().map(|row| (&*row.pool, row.latency.calls(), row.by_workers));
    assert_eq!(Vec::from_iter(seen), [("a", 30, 0.0), ("b", 30, 0.25)]);

    let line = rows[1].to_string();
    let cells = Vec::from_iter(line.split_whitespace());
    assert!(cells[6].parse::<f64>().is_ok(), "{line}");
    assert_eq!((&cells[7..11], &cells[12..14]), (&["-"; 4][..], &["25%", "never"][..]));
}

#[test]
fn contenders_alternate_and_each_size_has_its_own_key() {
    let log = Mutex::default();
    let [a, b] = ['a', 'b'].map(|name| Logged(name, &log));
    assert_eq!(table(&[0.0, 1.0], 3).measure(&[("a", &a), ("b", &b)]).count(), 2);
    let (names, keys): (String, HashSet<_>) = log.into_inner().unwrap().into_iter().unzip();
    assert_eq!((names, keys.len()), ("ab".repeat(2 * 3), 2));
}

#[test]
fn one_pools_settings_make_one_row() {
    let contenders: [(_, &dyn Executor); 3] = [("a", &Serial), ("b", &Serial), ("b", &Serial)];
    let pools = Vec::from_iter(table(&[0.0], 1).measure(&contenders).flatten().map(|row| row.pool));
    assert_eq!(pools, ["a", "b"]);
}

#[test]
#[should_panic(expected = "finite times of at least 0")]
fn a_time_that_is_no_number_is_refused() {
    _ = table(&[f64::NAN], 1).measure(&[]);
}
