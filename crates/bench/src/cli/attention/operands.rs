//! Attention's seeded data, and the call on it.

use spinpark_gemm::{Attention, Error, Heads, Isa, KvCache, with_dtype};
use spinpark_pool::Executor;
use spinpark_problems::internals::{Array, Stream, noise, widen};

use super::problem::Problem;

#[derive(Clone)]
pub(super) struct Operands {
    queries: Array,
    cache: KvCache,
    y: Array,
}

/// The same in f32, for the reference.
#[derive(Clone)]
pub(super) struct Widened {
    /// `[queries, heads, head_size]`, as is `y`.
    pub(super) queries: Vec<f32>,
    /// `[kv_heads, keys, head_size]`, as are the values.
    pub(super) keys: Vec<f32>,
    pub(super) values: Vec<f32>,
    pub(super) y: Vec<f32>,
}

impl Operands {
    /// `y` is NaN, to show what a run leaves unwritten.
    pub(super) fn new(problem: &Problem) -> Result<Self, Error> {
        let Problem { queries, keys, heads, kv_heads, head_size, dtype, io_dtype, .. } = *problem;
        let (mut cache, arrays) =
            (KvCache::new(dtype, kv_heads, head_size, head_size), keys_and_values(problem));
        let [keys, values] = arrays.each_ref().map(|array| {
            view(array, [keys, kv_heads, head_size]).strides(head_size, keys * head_size)
        });
        cache.append(keys, values)?;
        let len = queries * heads * head_size;
        let queries = Array::from_fn(io_dtype, len, |at| noise(Stream::X, at));
        Ok(Self { queries, cache, y: Array::from_fn(io_dtype, len, |_| f32::NAN) })
    }

    pub(super) fn run(
        &mut self,
        executor: &dyn Executor,
        problem: &Problem,
        isa: Option<Isa>,
    ) -> Result<(), Error> {
        let Problem { queries, heads, head_size, causal, window, .. } = *problem;
        let queries = view(&self.queries, [queries, heads, head_size]);
        let call = Attention::new(queries, self.cache.keys(), self.cache.values()).causal(causal);
        let call = window.map_or(call, |tokens| call.window(tokens));
        let call = isa.map_or(call, |isa| call.isa(isa));
        with_dtype!(T = self.y.dtype() => call.run(executor, self.y.get_mut::<T>()))
    }

    pub(super) fn widened(self, problem: &Problem) -> Widened {
        drop(self.cache);
        let [keys, values] = keys_and_values(problem);
        let [queries, keys, values, y] = [self.queries, keys, values, self.y].map(|array| {
            with_dtype!(T = array.dtype() => array.get::<T>().iter().copied().map(widen).collect())
        });
        Widened { queries, keys, values, y }
    }
}

fn keys_and_values(problem: &Problem) -> [Array; 2] {
    let len = problem.kv_heads * problem.keys * problem.head_size;
    [0, len]
        .map(|start| Array::from_fn(problem.dtype, len, |at| noise(Stream::Weights, start + at)))
}

fn view(array: &Array, [tokens, heads, size]: [usize; 3]) -> Heads<'_> {
    with_dtype!(T = array.dtype() => Heads::new(array.get::<T>(), tokens, heads, size))
}
