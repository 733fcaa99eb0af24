//! Attention's seeded data, and the call on it.

use spinpark_gemm::{Attention, Error, Heads, Isa, with_dtype};
use spinpark_pool::Executor;

use super::problem::Problem;
use crate::array::{Array, widen};
use crate::data::{Stream, noise};

#[derive(Clone)]
pub(super) struct Operands<A = Array> {
    /// `[queries, heads, head_size]`, as is `y`.
    pub(super) queries: A,
    /// `[kv_heads, keys, head_size]`, as a `KvCache` lays them out. So are the values.
    pub(super) keys: A,
    pub(super) values: A,
    pub(super) y: A,
}

impl Operands {
    /// `y` is NaN, to show what a run leaves unwritten.
    pub(super) fn new(problem: &Problem) -> Self {
        let Problem { queries, keys, heads, kv_heads, head_size, dtype, io_dtype, .. } = *problem;
        let (io_len, cache_len) = (queries * heads * head_size, kv_heads * keys * head_size);
        let cached =
            |start| Array::from_fn(dtype, cache_len, |at| noise(Stream::Weights, start + at));
        Self {
            queries: Array::from_fn(io_dtype, io_len, |at| noise(Stream::X, at)),
            keys: cached(0),
            values: cached(cache_len),
            y: Array::from_fn(io_dtype, io_len, |_| f32::NAN),
        }
    }

    pub(super) fn run(
        &mut self,
        executor: &dyn Executor,
        problem: &Problem,
        isa: Option<Isa>,
    ) -> Result<(), Error> {
        let Problem { queries, keys, heads, kv_heads, head_size, causal, window, .. } = *problem;
        let queries = view(&self.queries, [queries, heads, head_size]);
        let [keys, values] = [&self.keys, &self.values].map(|array| {
            view(array, [keys, kv_heads, head_size]).strides(head_size, keys * head_size)
        });
        let call = Attention::new(queries, keys, values).causal(causal);
        let call = window.map_or(call, |tokens| call.window(tokens));
        let call = isa.map_or(call, |isa| call.isa(isa));
        with_dtype!(T = self.y.dtype() => call.run(executor, self.y.get_mut::<T>()))
    }

    pub(super) fn widened(&self) -> Operands<Vec<f32>> {
        let [queries, keys, values, y] = [&self.queries, &self.keys, &self.values, &self.y].map(|array| {
            with_dtype!(T = array.dtype() => array.get::<T>().iter().copied().map(widen).collect())
        });
        Operands { queries, keys, values, y }
    }
}

fn view(array: &Array, [tokens, heads, size]: [usize; 3]) -> Heads<'_> {
    with_dtype!(T = array.dtype() => Heads::new(array.get::<T>(), tokens, heads, size))
}
