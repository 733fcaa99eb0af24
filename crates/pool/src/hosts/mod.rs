//! Executors on a host's own threads. They start none, and supply the claiming of tasks, the way
//! back for a panic, and the caller's floating-point mode.

mod hosted;
mod lent;

pub use hosted::{Hosted, Work};
pub use lent::Lent;

use crate::Pool;

#[track_caller]
fn check_threads(threads: usize) {
    let most = Pool::MAX_THREADS;
    assert!((1..=most).contains(&threads), "threads is {threads}, expected 1 to {most}");
}
