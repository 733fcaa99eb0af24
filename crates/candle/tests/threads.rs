//! Alone in its binary, because candle reads the environment once.

use spinpark_candle::CandleThreads;
use spinpark_pool::Executor;

#[test]
fn candles_own_variable_comes_before_rayons() {
    for (name, count) in [("CANDLE_NUM_THREADS", "3"), ("RAYON_NUM_THREADS", "5")] {
        // SAFETY: no other test runs in this process.
        unsafe { std::env::set_var(name, count) };
    }
    assert_eq!(CandleThreads::default().threads(), 3);
}
