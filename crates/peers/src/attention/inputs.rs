//! What every contender is given.

use spinpark_gemm::half::f16;

use crate::random;

#[derive(Clone, Copy)]
pub struct Shape {
    pub queries: usize,
    pub keys: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub size: usize,
}

impl Shape {
    /// The elements of the queries, and of the result.
    pub fn outputs(self) -> usize {
        self.queries * self.heads * self.size
    }

    /// The elements of one token's keys, and of its values.
    pub fn kv_width(self) -> usize {
        self.kv_heads * self.size
    }

    pub fn f16_cache_bytes(self) -> usize {
        2 * self.keys * self.kv_width() * size_of::<f16>()
    }

    /// Of both products, if each head sees so many pairs of a query and a key.
    pub fn operations(self, pairs: usize) -> f64 {
        (4 * pairs * self.heads * self.size) as f64
    }

    pub fn causal_pairs(self) -> usize {
        (0..self.queries).map(|later| self.keys - later).sum()
    }
}

/// Each array is `[tokens, heads, size]`, as a layer's products leave it.
pub struct Inputs {
    pub shape: Shape,
    pub q: Vec<f32>,
    pub k: Vec<f32>,
    pub v: Vec<f32>,
}

impl Inputs {
    pub fn new(shape: Shape) -> Self {
        let [k, v] = [1, 2].map(|seed| random::floats(seed, shape.keys * shape.kv_width()));
        Self { shape, q: random::floats(0, shape.outputs()), k, v }
    }

    pub fn f16_keys_and_values(&self) -> [Vec<f16>; 2] {
        [&self.k, &self.v].map(|floats| floats.iter().copied().map(f16::from_f32).collect())
    }
}
