//! One result.

use std::fmt::Display;

use super::columns::{MEAN, MEDIAN, STATUS};
use crate::cli::console::significant;

/// Each cell with its column's name, in order. Numbers have a decimal point.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::cli) struct Row(pub(super) Vec<(&'static str, String)>);

impl Row {
    pub(in crate::cli) fn with_text(mut self, column: &'static str, text: impl Display) -> Self {
        self.0.push((column, text.to_string()));
        self
    }

    pub(in crate::cli) fn with_number(
        self,
        column: &'static str,
        number: impl Into<Option<f64>>,
    ) -> Self {
        let number = number.into().filter(|number| number.is_finite());
        self.with_text(column, number.map(|number| significant(number, 6)).unwrap_or_default())
    }

    /// Empty if there is no such column.
    pub(in crate::cli) fn text(&self, column: &str) -> &str {
        self.0.iter().find(|(name, _)| *name == column).map_or("", |(_, text)| text)
    }

    pub(in crate::cli) fn number(&self, column: &str) -> Option<f64> {
        self.text(column).parse().ok().filter(|number| (0.0..=1e30).contains(number))
    }

    /// The median, or in kbench's own files the mean.
    pub(in crate::cli) fn seconds(&self) -> Option<f64> {
        Some(self.number(MEDIAN).or(self.number(MEAN))? / 1e3)
    }

    pub(in crate::cli) fn passed(&self) -> bool {
        self.has_status("PASSED")
    }

    pub(in crate::cli) fn failed(&self) -> bool {
        self.has_status("FAILED")
    }

    pub(in crate::cli) fn skipped(&self) -> bool {
        self.has_status("SKIPPED")
    }

    fn has_status(&self, status: &str) -> bool {
        self.text(STATUS).eq_ignore_ascii_case(status)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|&(column, _)| column)
    }
}
