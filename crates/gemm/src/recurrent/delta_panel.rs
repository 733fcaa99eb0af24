//! The delta rule on a *panel* of a state: 16 of its rows, with a lane for each row and a line for
//! each element of a key. Rows are independent, so no sum crosses lanes.

use bytemuck::cast_slice;
use spinpark_kernels::ahead::Ahead;
use spinpark_kernels::element::Floats;
use spinpark_kernels::isa::{Cpu, Simd, vectorised};
use spinpark_kernels::layout::{Unpacked, pack_rows};
use spinpark_kernels::line::{LANES, LINE_BYTES, Line};
use spinpark_kernels::math::load as floats;
use spinpark_kernels::unroll::unroll;

/// One token's operands in f32, padded with zeros.
pub(super) struct Token<'a> {
    /// These two have one number in every lane.
    pub(super) decay: &'a mut Line,
    pub(super) beta: &'a mut Line,
    pub(super) key: &'a mut [Line],
    pub(super) query: &'a mut [Line],
    /// A line for each panel, which its results replace.
    pub(super) values: &'a mut [Line],
}

impl<'a> Token<'a> {
    pub(super) fn lines(key_lines: usize, panels: usize) -> usize {
        2 + 2 * key_lines + panels
    }

    #[inline(always)]
    pub(super) fn of(lines: &'a mut [Line], key_lines: usize) -> Self {
        let [decay, beta, rest @ ..] = lines else { unreachable!("a token has its factors") };
        let (key, rest) = rest.split_at_mut(key_lines);
        let (query, values) = rest.split_at_mut(key_lines);
        Self { decay, beta, key, query, values }
    }
}

/// Fills `panels` from rows of `size`.
pub(super) fn load(cpu: Cpu, rows: &[f32], size: usize, panels: &mut [Line]) {
    for (rows, panel) in
        rows.chunks(LANES * size).zip(panels.chunks_mut(size.next_multiple_of(LANES)))
    {
        let bytes = size_of_val(rows);
        let ahead = &mut Ahead::new(rows.as_ptr_range().end.cast(), bytes, bytes);
        pack_rows(
            cpu,
            Unpacked::new(Floats::F32(rows), size),
            (rows.len() / size, size),
            ahead,
            panel,
        );
        panel[size..].fill(Line::default());
    }
}

/// The inverse of [`load`].
pub(super) fn store(cpu: Cpu, panels: &[Line], size: usize, rows: &mut [f32]) {
    let panels = panels.chunks(size.next_multiple_of(LANES));
    vectorised!(s = cpu => for (rows, panel) in rows.chunks_mut(LANES * size).zip(panels) {
        for (half, rows) in rows.chunks_mut(LANES / 2 * size).enumerate() {
            for (index, square) in panel.as_chunks::<LANES>().0.iter().enumerate() {
                // SAFETY: each of the 16 lines has those eight words.
                let words = unsafe { s.transpose(square.as_ptr().cast::<u8>().add(half * LINE_BYTES / 2), LINE_BYTES) };
                for (row, words) in rows.chunks_exact_mut(size).zip(&words) {
                    let (out, elements) = (&mut row[index * LANES..], s.to_array(s.as_float(*words)));
                    match out.first_chunk_mut() {
                        Some(whole) => *whole = elements,
                        None => out.copy_from_slice(&elements[..size % LANES]),
                    }
                }
            }
        }
    });
}

/// Takes the `index`-th panel through some staged tokens, of so many lines each.
///
/// Even and odd elements are summed apart, which hides the multiplier's latency and is part of the
/// result.
#[inline(always)]
pub(super) fn advance<S: Simd>(
    s: S,
    (panel, index): (&mut [Line], usize),
    (staged, token_lines): (&mut [Line], usize),
    scale: f32,
) {
    let (key_lines, pairs) = (panel.len() / LANES, panel.as_chunks_mut::<2>().0);
    let mut tokens = staged.chunks_exact_mut(token_lines);
    let Some(first) = tokens.next() else { return };
    let (mut token, mut recalled) = (Token::of(first, key_lines), [s.splat(0.0); 2]);
    for (pair, key) in pairs.iter().zip(in_pairs(token.key)) {
        unroll!(i in 2 => { recalled[i] = s.mul_add(floats(s, &pair[i]), s.splat(key[i]), recalled[i]); });
    }
    loop {
        let (decay, value) = (floats(s, token.decay), floats(s, &token.values[index]));
        let error = s.mul_add(s.mul(decay, s.splat(-1.0)), s.add(recalled[0], recalled[1]), value);
        let change = s.mul(floats(s, token.beta), error);
        // The same pass finds what the state holds for the next token's key.
        let next = tokens.next().map(|lines| Token::of(lines, key_lines));
        let next_key = in_pairs(next.as_ref().map_or(token.key, |next| next.key));
        let mut result = [s.splat(0.0); 2];
        recalled = result;
        let (key, query, next_key) = (
            &in_pairs(token.key)[..pairs.len()],
            &in_pairs(token.query)[..pairs.len()],
            &next_key[..pairs.len()],
        );
        for at in 0..pairs.len() {
            unroll!(i in 2 => {
                let state = s.mul_add(floats(s, &pairs[at][i]), decay, s.mul(change, s.splat(key[at][i])));
                pairs[at][i] = s.to_line(state);
                result[i] = s.mul_add(state, s.splat(query[at][i]), result[i]);
                recalled[i] = s.mul_add(state, s.splat(next_key[at][i]), recalled[i]);
            });
        }
        token.values[index] = s.to_line(s.mul(s.add(result[0], result[1]), s.splat(scale)));
        let Some(next) = next else { return };
        token = next;
    }
}

#[inline(always)]
fn in_pairs(lines: &[Line]) -> &[[f32; 2]] {
    cast_slice(lines).as_chunks().0
}
