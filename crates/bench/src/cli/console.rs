//! Results on stdout; notes on stderr, and progress too if it is a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Like `println!`, but a closed pipe is an error to return and not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        $crate::cli::console::print(format_args!($($text)*))
    };
}
pub(super) use say;

pub(super) fn print(line: impl Display) -> io::Result<()> {
    io::stdout().write_all(as_lines(line).as_bytes())
}

/// With a line end, and with nothing else that a terminal would act on.
fn as_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| visible(line) + "\n").collect()
}

/// Spells out the characters that would steer a terminal, reorder a line or spoil an SVG file.
pub(super) fn visible(text: &str) -> String {
    let spell = |letter: char| {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if letter.is_control() || reorders || matches!(letter, '\u{fffe}' | '\u{ffff}') {
            letter.escape_default().to_string()
        } else {
            letter.to_string()
        }
    };
    text.chars().map(spell).collect()
}

/// Tells the user something that is no result.
pub(super) fn note(text: impl Display) {
    // In one piece, since ranks share the stream; and no work should end because it is closed.
    let _ = io::stderr().write_all(as_lines(format_args!("spinpark: {text}")).as_bytes());
}

pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")
            .expect("a valid template");
        let bar =
            ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.tick();
        Self(bar)
    }

    /// Prints a step's result above the bar.
    pub(super) fn step(&self, line: impl Display) -> io::Result<()> {
        self.0.inc(1);
        self.0.suspend(|| print(line))
    }
}

/// `value` to at least `digits` significant digits, without an exponent.
pub(super) fn significant(value: f64, digits: i32) -> String {
    let whole_digits =
        if value.is_normal() { value.abs().log10().floor() as i32 + 1 } else { digits };
    format!("{value:.*}", (digits - whole_digits).clamp(0, 12) as usize)
}

/// A time in the unit that suits it.
pub(super) fn time(seconds: f64) -> String {
    let (scale, unit) = match seconds {
        ..1e-3 => (1e6, "us"),
        ..1.0 => (1e3, "ms"),
        _ => (1.0, "s"),
    };
    format!("{} {unit}", significant(seconds * scale, 3))
}
