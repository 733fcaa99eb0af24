//! Which experts the benchmarks' tokens go to. The comparison with peers uses the same.

use spinpark_problems::{Matrix, Problem};

pub const EXPERTS_PER_TOKEN: usize = 8;

#[derive(Clone, Copy)]
pub enum Routing {
    None,
    /// Each token's row goes to its experts. The function gives the `i`-th id.
    TopK(fn(usize) -> usize),
    /// Each output row has its own input row, and the ids are sorted.
    Sorted(fn(usize) -> usize),
}

pub fn of_128(i: usize) -> usize {
    (37 * i + 11 * (i / 8)) % 128
}

pub fn of_64(i: usize) -> usize {
    13 * i % 64
}

impl Routing {
    /// The product for so many `tokens`, from the `first` on.
    pub fn problem(self, matrix: Matrix, first: usize, tokens: usize) -> Problem {
        let positions = first * EXPERTS_PER_TOKEN..(first + tokens) * EXPERTS_PER_TOKEN;
        let ids = |id: fn(usize) -> usize| positions.map(|i| id(i) as u32).collect();
        match self {
            Self::None => Problem::new(matrix, tokens),
            Self::TopK(id) => Problem::new(matrix, tokens).gather(ids(id)),
            Self::Sorted(id) => {
                let mut ids: Vec<_> = ids(id);
                ids.sort_unstable();
                Problem::new(matrix, ids.len()).gather(ids)
            }
        }
    }
}
