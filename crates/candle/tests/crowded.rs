//! Alone in its binary, because candle reads the environment once.

use std::sync::Mutex;
use std::thread;

use spinpark_candle::CandleThreads;
use spinpark_pool::Executor;

#[test]
fn candles_threads_get_no_task_if_they_outnumber_the_cpus() {
    let cpus = thread::available_parallelism().unwrap().get();
    // SAFETY: no other test runs in this process.
    unsafe { std::env::set_var("CANDLE_NUM_THREADS", (cpus + 2).to_string()) };
    let (executor, caller) = (CandleThreads::default(), thread::current().id());
    assert_eq!((executor.threads(), executor.concurrency()), (cpus + 2, cpus));

    let done = Mutex::new(0);
    executor.run(64, &|_, _| {
        let this = thread::current();
        assert!(
            this.id() == caller || this.name().is_some_and(|name| name.starts_with("spinpark"))
        );
        thread::sleep(std::time::Duration::from_micros(200));
        *done.lock().unwrap() += 1;
    });
    assert_eq!(done.into_inner().unwrap(), 64);
}
