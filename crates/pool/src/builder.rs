//! A pool's settings.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::num::NonZero;
use std::time::Duration;

use crate::launch::{HEADROOM, Launcher};
use crate::placement::Placement;
use crate::protocol::{Crew, Neighbours};
use crate::{BuildError, Pool, system};

/// Long enough to bridge the serial steps between a model's products.
pub(crate) const DEFAULT_SPIN_TIME: Duration = Duration::from_micros(250);

/// The settings of a [`Pool`].
///
/// ```
/// use std::time::Duration;
///
/// let pool = spinpark_pool::Pool::builder()
///     .threads(4)
///     .spin_time(Duration::from_micros(50))
///     .thread_name("matmul")
///     .build()?;
/// assert_eq!(pool.threads(), 4);
/// # Ok::<(), spinpark_pool::BuildError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    threads: usize,
    concurrency: usize,
    spin_time: Duration,
    pin: bool,
    cpus: Option<Vec<usize>>,
    thread_name: Cow<'static, str>,
    stack_size: Option<usize>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            threads: 0,
            concurrency: 0,
            spin_time: DEFAULT_SPIN_TIME,
            pin: false,
            cpus: None,
            thread_name: "spinpark".into(),
            stack_size: None,
        }
    }
}

impl Builder {
    /// The number of threads, the caller included. The default, 0, is one for each physical core,
    /// within the caller's affinity mask and the container's CPU quota.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The most threads that may spin and run tasks; the rest wake only for a broadcast. The
    /// default, 0, is the number of CPUs that the caller may use.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// How long a thread with nothing to do polls before it parks: 250 µs by default.
    pub fn spin_time(self, spin_time: Duration) -> Self {
        Self { spin_time, ..self }
    }

    /// Keeps the workers to these CPUs, which then also decide the default size. Without it they
    /// get the caller's affinity mask, or all of OpenMP's places if it has bound the caller to one.
    /// On systems other than Linux and Windows it needs [`pin`](Self::pin).
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Self { cpus: Some(Vec::from_iter(BTreeSet::from_iter(cpus))), ..self }
    }

    /// Pins worker `i` to the `i`-th of the pool's CPUs, in the order of
    /// [`Topology::cpus`](crate::Topology::cpus), wrapping around. Callers are never pinned. Off by
    /// default, and an error where the system cannot pin (Apple Silicon).
    pub fn pin(self, pin: bool) -> Self {
        Self { pin, ..self }
    }

    /// Worker `i` is named `{name}-{i}`. The default is `spinpark`.
    pub fn thread_name(self, name: impl Into<String>) -> Self {
        Self { thread_name: Cow::Owned(name.into()), ..self }
    }

    /// Each worker's stack, in bytes. The default is 8 MiB, or more if new threads of
    /// the C library or of [`std::thread`] get more.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Starts the workers, and returns when all are running.
    pub fn build(self) -> Result<Pool, BuildError> {
        if self.threads > Pool::MAX_THREADS {
            return Err(BuildError::TooManyThreads(self.threads));
        }
        if self.thread_name.contains('\0') {
            return Err(BuildError::InvalidName(self.thread_name.into_owned()));
        }
        system::check_room(HEADROOM).map_err(BuildError::Spawn)?;
        let placement = Placement::new(self.cpus, self.pin)?;
        let cores = || placement.cores().clamp(1, Pool::MAX_THREADS);
        let threads = NonZero::new(self.threads).map_or_else(cores, NonZero::get);
        let concurrency =
            NonZero::new(self.concurrency).map_or(placement.parallelism(), NonZero::get);
        let caches = (0..threads.min(concurrency)).map(|worker| placement.cache_of(worker));
        let crew = Crew::new(threads, Neighbours::new(caches), self.spin_time);
        let mut launcher = Launcher::new(&self.thread_name, self.stack_size, placement);
        let pool = Pool::start(crew, &mut launcher).map_err(BuildError::Spawn)?;
        if launcher.pin_refused() { Err(BuildError::Pin) } else { Ok(pool) }
    }
}
