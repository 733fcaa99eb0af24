//! The row operations, beside a copy that moves as many bytes.

use std::iter::once;
use std::sync::Mutex;

use spinpark_gemm::{Activation, Pairing, RowOp};
use spinpark_pool::Pool;

use crate::race::{Contender, burst, fastest, race};
use crate::table::{self, micros, percent};
use crate::{Options, random};

/// Tokens, and a model's width.
const SHAPES: [(usize, usize); 2] = [(128, 2048), (512, 4096)];
const HEAD_SIZE: usize = 128;
/// Softmax runs over the same elements in rows of this length, as over a head's scores.
const SOFTMAX_COLUMNS: usize = 512;
const EPSILON: f32 = 1e-5;

#[derive(Clone, Copy)]
enum Kind {
    Softmax,
    RmsNorm,
    LayerNorm,
    Rotary(Pairing),
    SwiGlu,
}

const KINDS: [(&str, Kind); 6] = [
    ("softmax, in rows of 512", Kind::Softmax),
    ("RMS norm", Kind::RmsNorm),
    ("layer norm", Kind::LayerNorm),
    ("rotary, adjacent", Kind::Rotary(Pairing::Adjacent)),
    ("rotary, halves", Kind::Rotary(Pairing::Halves)),
    ("SwiGLU", Kind::SwiGlu),
];

impl Kind {
    /// The lengths of the arrays that it reads besides `x`.
    fn operand_lengths(self, rows: usize, columns: usize) -> [usize; 2] {
        match self {
            Self::Softmax => [0, 0],
            Self::RmsNorm => [columns, 0],
            Self::LayerNorm => [columns; 2],
            Self::Rotary(_) => [rows * HEAD_SIZE / 2; 2],
            Self::SwiGlu => [rows * columns, 0],
        }
    }

    fn operation(self, rows: usize, columns: usize, [first, second]: &[Vec<f32>; 2]) -> RowOp<'_> {
        match self {
            Self::Softmax => RowOp::softmax(rows * columns / SOFTMAX_COLUMNS, SOFTMAX_COLUMNS),
            Self::RmsNorm => RowOp::rms_norm(rows, first, EPSILON),
            Self::LayerNorm => RowOp::layer_norm(rows, first, Some(second), EPSILON),
            Self::Rotary(pairing) => {
                RowOp::rotary([rows, columns / HEAD_SIZE, HEAD_SIZE], first, second, pairing)
            }
            Self::SwiGlu => RowOp::gated(rows, columns, Activation::Silu, first),
        }
    }
}

pub fn compare(options: &Options, pool: &Pool) {
    table::head(
        "Row operations in f32, as a share of the speed of a copy of the same bytes (our µs):",
        once("Operation".into()).chain(SHAPES.map(|(rows, columns)| format!("{rows}×{columns}"))),
    );
    for (name, kind) in KINDS.into_iter().filter(|(name, _)| options.wants(name)) {
        let cells = SHAPES.map(|(rows, columns)| cell(options, pool, kind, rows, columns));
        table::row(once(name.into()).chain(cells));
    }
}

fn cell(options: &Options, pool: &Pool, kind: Kind, rows: usize, columns: usize) -> String {
    let operands = kind.operand_lengths(rows, columns).map(|length| random::floats(1, length));
    let operation = kind.operation(rows, columns, &operands);
    let (x, mut y) = (random::floats(0, rows * columns), vec![0.0f32; rows * columns]);
    // A copy reads one half of what it moves, and writes the other.
    let source = random::floats(0, (x.len() + y.len() + operands[0].len() + operands[1].len()) / 2);

    let ours =
        Contender::new("spinpark", || operation.run(pool, &x, &mut y).expect("shapes agree"));
    // The C library copies long pieces in other ways than short ones, and either may be faster.
    let copies = [1, 16].map(|pieces| copy(pool, &source, pieces * pool.threads()));
    let laps = race(options.rounds, once(ours).chain(copies).collect());
    let (ours, copy) = (&laps[0], fastest(&laps[0], &laps[1..]));
    format!("{} ({})", percent(ours.speed_up_over(copy)), micros(ours.median()))
}

fn copy<'a>(pool: &'a Pool, source: &'a [f32], pieces: usize) -> Contender<'a> {
    let (mut target, length) = (vec![0.0; source.len()], source.len().div_ceil(pieces));
    Contender::with_burst("copy", move || {
        let pieces =
            Vec::from_iter(source.chunks(length).zip(target.chunks_mut(length).map(Mutex::new)));
        burst(|| {
            pool.run(pieces.len(), |index, _| {
                let (from, to) = &pieces[index];
                to.lock().expect("no task panics").copy_from_slice(from);
            })
        })
    })
}
