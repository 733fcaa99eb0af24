//! Spin-then-park worker threads for compute kernels.
//!
//! A job is a number of tasks and a closure. The caller starts on the tasks at once and the
//! workers take what it has not reached. A job that a plain loop would finish sooner stays with its
//! caller, and idle workers help with jobs inside tasks.
//!
//! ```
//! use spinpark_pool::Pool;
//!
//! let pool = Pool::new(4);
//! let mut squares = vec![0; 1000];
//! pool.run_chunks(&mut squares, 100, |task, chunk| {
//!     for (i, square) in chunk.iter_mut().enumerate() {
//!         *square = (task * 100 + i).pow(2);
//!     }
//! });
//! assert_eq!(squares[999], 999 * 999);
//! ```
//!
//! Code that should also run on a host's own threads takes an [`Executor`]. [`Scratch`] gives
//! each worker of any executor a buffer of its own. [`for_each`], [`PerWorker`] and [`Reduction`]
//! loop over ranges, slices and tiles without `unsafe`. With the feature `rayon`, `OnPool` runs
//! rayon's indexed parallel iterators on any executor.

mod affinity;
mod builder;
mod dispatch;
mod error;
mod executor;
mod float_mode;
mod fork;
#[cfg(feature = "rayon")]
mod from_rayon;
mod global;
mod hosts;
mod join;
mod launch;
mod loops;
mod panics;
mod place;
mod placement;
mod pool;
mod protocol;
mod scratch;
mod sync;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(not(unix), path = "system/other.rs")]
mod system;
mod timing;
mod topology;

pub use builder::Builder;
pub use error::{BuildError, OutOfMemory};
pub use executor::{Executor, Serial};
pub use float_mode::FloatMode;
#[cfg(feature = "rayon")]
pub use from_rayon::{On, OnPool};
pub use hosts::{Hosted, Lent, Work};
pub use loops::{
    Chunks, Parts, PerWorker, Ranges, Reduction, Shape, Tile, Tiles, for_each, run_chunks,
};
pub use pool::Pool;
pub use scratch::Scratch;
pub use topology::{Cpu, Topology};

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/pool.md")]
struct Manual;
