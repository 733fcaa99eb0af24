//! Inputs that are the same in every run.

/// Uniform between −2 and 2, so that attention's scores are as spread as a model's.
pub fn floats(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| 4.0 * rng.f32() - 2.0).collect()
}
