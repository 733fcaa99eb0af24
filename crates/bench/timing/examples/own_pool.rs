//! Prints the table of `spinpark dispatch` for a pool of your own, beside Spinpark's.

use std::io::{self, Write};

use spinpark_pool::{Executor, Hosted, Pool};
use spinpark_timing::dispatch::Table;
use spinpark_timing::{machine, pause};

/// Put your pool here. This one starts its threads anew for every job.
///
/// `Hosted` needs only a way to run a function on all threads. To time how your pool itself deals
/// out tasks, implement `Executor` for it.
fn own_pool(threads: usize) -> impl Executor {
    Hosted::new(threads, |work| {
        std::thread::scope(|scope| {
            (1..work.threads()).for_each(|thread| _ = scope.spawn(move || work.run(thread)));
            work.run(0);
        });
    })
}

fn print(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let spinpark = Pool::default();
    let own = own_pool(spinpark.threads());
    writeln!(out, "{}", Table::heading())?;
    if let Some(warning) = machine::crowding(own.threads()) {
        writeln!(out, "{warning}")?;
    }
    for row in table.measure(&[("spinpark", &spinpark), ("own", &own)]).flatten() {
        writeln!(out, "{row}")?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    pause::watch();
    print(&Table::default(), &mut io::stdout())
}

#[test]
fn each_job_has_a_line_for_each_pool() {
    let table = Table { tasks: vec![1], gap_us: vec![0.0], max_jobs: 1, ..Table::default() };
    let mut out = Vec::new();
    print(&table, &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    let pools = out
        .lines()
        .skip(Table::heading().lines().count())
        .flat_map(|line| line.split(' ').next_back());
    assert_eq!(Vec::from_iter(pools), ["spinpark", "own"].repeat(3));
}
