//! `spinpark report`: result files as one page that needs nothing else.

mod charts;
mod sections;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use html_escape::encode_text;
use itertools::Itertools;

use super::files;
use super::results::{self, Row};
use sections::Section;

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
        let mut rows = Vec::new();
        for input in &self.inputs {
            files::refuse_overwriting(input, &self.output)?;
            rows.extend(results::read(input)?);
        }
        ensure!(!rows.is_empty(), "the files have no rows");
        let sections = sections::all(&rows)?;
        if let Some(folder) = &self.svg {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            for (title, chart) in
                sections.iter().filter_map(|section| Some((section.title, section.chart.as_ref()?)))
            {
                files::replace(
                    &folder.join(title.to_lowercase().replace(' ', "-") + ".svg"),
                    chart.as_bytes(),
                )?;
            }
        }
        files::replace(&self.output, page(&sections).as_bytes())?;
        Ok(ExitCode::SUCCESS)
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
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>Spinpark results</title>\n<style>\n{STYLE}\n</style>\n<h1>Spinpark results</h1>\n{}</html>\n",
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
        .filter(|_| column.contains(['(', '/']))
    {
        Some(number) => {
            format!("<td class=\"number\">{}</td>", super::console::significant(number, 3))
        }
        None if row.number(column).is_some() => {
            format!("<td class=\"number\">{}</td>", encode_text(row.text(column)))
        }
        None => format!("<td>{}</td>", encode_text(row.text(column))),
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
