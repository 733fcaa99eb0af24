//! Markdown tables, printed as their rows are measured.

use std::fmt::Display;

pub fn head(caption: impl Display, columns: impl IntoIterator<Item: Display>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!("\n{caption}\n");
    row(&columns);
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row(cells: impl IntoIterator<Item: Display>) {
    println!("|{}", cells.into_iter().map(|cell| format!(" {cell} |")).collect::<String>());
}

pub fn times(ratio: f64) -> String {
    format!("{ratio:.2}×")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// To at least three digits.
pub fn micros(seconds: f64) -> String {
    let micros = seconds * 1e6;
    format!("{micros:.*}", (2.0 - micros.log10().floor()).clamp(0.0, 3.0) as usize)
}

pub fn shape(m: usize, n: usize, k: usize) -> String {
    format!("{m}×{n}×{k}")
}
