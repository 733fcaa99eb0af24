//! `spinpark report`: result files as one page that needs nothing else.

mod charts;
mod sections;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use html_escape::encode_text;
use itertools::Itertools;

use super::console::{significant, visible};
use super::results::{self, Row, columns};
use super::{files, output};
use sections::Section;

const PAGE_START: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Spinpark results</title>
"#;

const COMMENT: &str = "<!-- Drawn by spinpark ";

const STYLE: &str = "body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 0.2rem } p { color: #555; margin-top: 0 } svg { max-width: 100%; height: auto }
table { border-collapse: collapse; font-size: 13px } th { text-align: left }
td, th { padding: 0.15rem 0.6rem; border-bottom: 1px solid #ddd } td { overflow-wrap: anywhere }
td.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }";

#[derive(Args)]
pub(super) struct Report {
    /// Result files of any subcommands and ranks
    #[arg(required = true, value_name = "CSV")]
    inputs: Vec<PathBuf>,
    /// The page to write
    #[arg(short, long, default_value = "report.html", value_name = "FILE")]
    output: PathBuf,
    /// Also write each chart as an SVG file in this folder
    #[arg(long, value_name = "FOLDER")]
    svg: Option<PathBuf>,
}

impl Report {
    pub(super) fn run(self) -> Result<ExitCode> {
        let rows: Vec<_> =
            self.inputs.iter().map(|input| results::read(input)).flatten_ok().try_collect()?;
        ensure!(!rows.is_empty(), "the files have no rows");
        let sections = sections::all(&rows)?;
        self.check(&self.output)?;
        if let Some(folder) = &self.svg {
            self.write_charts(folder, &sections)?;
        }
        output::replace(&self.output, &page(&sections), COMMENT)?;
        Ok(ExitCode::SUCCESS)
    }

    fn check(&self, output: &Path) -> Result<()> {
        self.inputs.iter().try_for_each(|input| files::refuse_overwriting(input, output))?;
        output::check_writable(output)
    }

    fn write_charts(&self, folder: &Path, sections: &[Section<'_>]) -> Result<()> {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let charts = sections.iter().filter_map(|Section { title, chart, .. }| {
            Some((folder.join(title.to_lowercase().replace(' ', "-") + ".svg"), chart.as_ref()?))
        });
        charts.clone().try_for_each(|(path, _)| self.check(&path))?;
        charts.into_iter().try_for_each(|(path, chart)| output::replace(&path, chart, COMMENT))
    }
}

fn page(sections: &[Section<'_>]) -> String {
    let body = sections.iter().map(|Section { title, caption, chart, columns, rows }| {
        format!(
            "<h2>{title}</h2>\n<p>{caption}</p>\n{}\n{}\n",
            chart.as_deref().unwrap_or_default(),
            table(columns, rows)
        )
    });
    format!(
        "{PAGE_START}<style>\n{STYLE}\n</style>\n<h1>Spinpark results</h1>\n{}</html>\n",
        body.format("")
    )
}

/// Leaves out the columns that no row fills.
fn table(columns: &[&str], rows: &[&Row]) -> String {
    let columns: Vec<_> = columns
        .iter()
        .filter(|column| rows.iter().any(|row| !row.text(column).is_empty()))
        .collect();
    if columns.is_empty() {
        return String::new();
    }
    let cell = |row: &Row, column: &str| match row
        .number(column)
        .filter(|_| columns::numeric().any(|name| name == column))
    {
        Some(count) if columns::COUNTS.contains(&column) => {
            format!("<td class=\"number\">{count}</td>")
        }
        Some(number) => format!("<td class=\"number\">{}</td>", significant(number, 3)),
        None => format!("<td>{}</td>", encode_text(&visible(row.text(column)))),
    };
    let header = columns.iter().map(|column| format!("<th>{column}</th>")).join("");
    let body = rows
        .iter()
        .map(|row| {
            format!("<tr>{}</tr>\n", columns.iter().map(|column| cell(row, column)).join(""))
        })
        .join("");
    format!("<table>\n<tr>{header}</tr>\n{body}</table>")
}
