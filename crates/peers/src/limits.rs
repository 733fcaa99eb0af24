//! The machine's limits, as contenders that take the time a perfect kernel would.

use spinpark_bench::Limit;
use spinpark_pool::Pool;

use crate::race::{Contender, timer};

/// The time of `amount` operations or bytes, with nothing else to do.
pub fn at_limit<'a>(name: &str, limit: &'a Limit, pool: &'a Pool, amount: f64) -> Contender<'a> {
    Contender::with_burst(name, move || amount / limit.rate(pool, &timer()))
}
