//! Contenders that take problems and copies of the weights in turn, each checked before it runs.

use anyhow::Result;
use spinpark_bench::Problem;
use spinpark_gemm::{Memory, Weights};
use spinpark_pool::Pool;

use super::peer::{Peer, check};
use crate::race::Contender;

/// Our input and verified output, for the first problem.
pub struct Reference {
    x: Vec<f32>,
    pub y: Vec<f32>,
}

pub fn ours<'a>(
    name: &str,
    pool: &'a Pool,
    problems: &[Problem],
    copies: &'a [Weights<impl Memory>],
) -> Result<(Contender<'a>, Reference)> {
    let mut trials: Vec<_> =
        problems.iter().flat_map(|p| copies.iter().map(|weights| p.trial(weights))).collect();
    trials[0].verify(pool)?;
    let reference = Reference { x: trials[0].x(), y: trials[0].y() };
    Ok((rotating(name, trials, |trial| trial.run(pool)), reference))
}

pub fn theirs<'a>(
    peers: &'a [Peer],
    problems: &[Problem],
    Reference { x, y }: &Reference,
) -> Result<Vec<Contender<'a>>> {
    let contender = |(name, copies): &'a Peer| {
        let products =
            problems.iter().flat_map(|p| copies.iter().map(|packed| packed.product(p, x)));
        let mut products = products.collect::<Result<Vec<_>>>()?;
        check(name, problems[0].matrix.format, &mut *products[0], y)?;
        Ok(rotating(name, products, |product| product.run()))
    };
    peers.iter().map(contender).collect()
}

/// Calls `run` on each of `items` in turn.
fn rotating<'a, T: 'a>(name: &str, mut items: Vec<T>, run: impl Fn(&mut T) + 'a) -> Contender<'a> {
    let mut turns = (0..items.len()).cycle();
    Contender::new(name, move || run(&mut items[turns.next().expect("at least one item")]))
}
