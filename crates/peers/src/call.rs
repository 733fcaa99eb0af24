//! The work that a contender repeats, and checking its result.

use anyhow::{Result, ensure};

/// One operation, with all done beforehand that a runtime could do at load time.
pub trait Call {
    fn run(&mut self);
    fn output(&mut self) -> Vec<f32>;
}

/// A call that writes to a plain `y`.
pub struct Writes<F> {
    pub y: Vec<f32>,
    pub run: F,
}

impl<F: FnMut(&mut [f32])> Call for Writes<F> {
    fn run(&mut self) {
        (self.run)(&mut self.y);
    }

    fn output(&mut self) -> Vec<f32> {
        self.y.clone()
    }
}

/// Fails unless the call's output differs from `ours` by less than `tolerance` times its norm.
pub fn check(name: &str, call: &mut dyn Call, ours: &[f32], tolerance: f64) -> Result<()> {
    call.run();
    let theirs = call.output();
    let squares =
        |values: &mut dyn Iterator<Item = f32>| values.map(|v| f64::from(v).powi(2)).sum::<f64>();
    let error = squares(&mut ours.iter().zip(&theirs).map(|(a, b)| a - b))
        / squares(&mut ours.iter().copied());
    ensure!(
        theirs.len() == ours.len() && error.sqrt() < tolerance,
        "{name} differs from us by {:.1e}",
        error.sqrt()
    );
    Ok(())
}
