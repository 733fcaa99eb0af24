//! Results on stdout; notes on stderr, and progress too if it is a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Like `println!`, but a closed pipe is an error to return and not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_all(&mut std::io::stdout(), (format!($($text)*) + "\n").as_bytes())
    };
}
pub(super) use say;

/// Tells the user something that is no result.
pub(super) fn note(text: impl Display) {
    // In one piece, since ranks share the stream; and no work should end because it is closed.
    let _ = io::stderr().write_all(format!("spinpark: {text}\n").as_bytes());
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
        self.0.suspend(|| io::stdout().write_all(format!("{line}\n").as_bytes()))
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
