//! What the report shows. A section without data is left out.

use anyhow::Result;
use itertools::Itertools;

use super::charts::{self, Axis, Series};
use crate::cli::results::Row;
use crate::cli::results::columns::*;

/// More would make a chart unreadable. The tables have every row.
const MAX_BARS: usize = 40;
const MAX_SERIES: usize = 12;

#[derive(Default)]
pub(super) struct Section<'a> {
    pub(super) title: &'static str,
    pub(super) caption: String,
    pub(super) chart: Option<String>,
    pub(super) columns: Vec<&'static str>,
    pub(super) rows: Vec<&'a Row>,
}

fn table<'a>(
    title: &'static str,
    columns: &[&'static str],
    rows: impl IntoIterator<Item = &'a Row>,
) -> Section<'a> {
    Section {
        title,
        columns: columns.into(),
        rows: rows.into_iter().collect(),
        ..Section::default()
    }
}

pub(super) fn all(rows: &[Row]) -> Result<Vec<Section<'_>>> {
    const MACHINE: [&str; 4] = [CPU, THREADS, KERNELS, VERSION];
    let (jobs, products): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| PERCENTILES.iter().any(|(name, _)| row.number(name).is_some()));
    let machines = rows.iter().filter(|row| row.seconds().is_some() && !row.text(CPU).is_empty());
    let labels = Labels::new(&products);
    let sections = [
        table(
            "Machines",
            &MACHINE,
            machines.unique_by(|row| MACHINE.map(|column| row.text(column))),
        ),
        table("Failures", &[NAME, SPEC, REASON], rows.iter().filter(|row| row.failed())),
        slowest(&products, &labels)?,
        throughput(&products, &labels)?,
        roofline(&products)?,
        time_against_rows(&products, &labels)?,
        latency(&jobs)?,
        table(
            "All products",
            &[NAME, RANK, SPEC, STATUS, REASON, MEAN, SPREAD, GFLOPS, GBS, SHARE],
            products,
        ),
    ];
    Ok(sections
        .into_iter()
        .filter(|section| section.chart.is_some() || !section.rows.is_empty())
        .collect())
}

/// Names a row by its spec, and by whatever else tells the rows apart.
struct Labels(Vec<&'static str>);

impl Labels {
    fn new(rows: &[&Row]) -> Self {
        let mut columns = Vec::new();
        let distinct = |columns: &[&str]| {
            rows.iter()
                .unique_by(|row| {
                    columns.iter().chain([&SPEC]).map(|column| row.text(column)).collect_vec()
                })
                .count()
        };
        for column in [NAME, CPU, THREADS, KERNELS, VERSION, RANK] {
            if distinct(&[&columns[..], &[column]].concat()) > distinct(&columns) {
                columns.push(column);
            }
        }
        Self(columns)
    }

    fn of(&self, row: &Row) -> String {
        self.with_spec(row, row.text(SPEC))
    }

    fn with_spec(&self, row: &Row, spec: &str) -> String {
        let spec = spec
            .replace("shape=", "")
            .replace("dtype=", "")
            .replace("matmul ", "")
            .replace("--", "");
        self.0.iter().map(|column| format!("{column} {}: ", row.text(column))).join("")
            + &spec.replace('/', " ")
    }
}

fn shown(shown: usize, all: usize) -> String {
    if shown < all { format!(" The chart has {shown} of {all}.") } else { String::new() }
}

fn bars(rows: &[&Row], column: &str, labels: &Labels) -> Result<Option<String>> {
    let bars = rows
        .iter()
        .take(MAX_BARS)
        .filter_map(|row| Some((labels.of(row), row.number(column)?)))
        .collect_vec();
    (!bars.is_empty()).then(|| charts::bars(column, &bars)).transpose()
}

fn slowest<'a>(rows: &[&'a Row], labels: &Labels) -> Result<Section<'a>> {
    let shares = rows.iter().filter_map(|&row| Some((row.number(SHARE)?, row)));
    let slowest = shares
        .k_smallest_by(MAX_BARS / 2, |a, b| a.0.total_cmp(&b.0))
        .map(|(_, row)| row)
        .collect_vec();
    Ok(Section {
        title: "Slowest shapes",
        caption: "The share of the limit that binds each: the multiplier's peak, or the bandwidth of the memory that holds it.".into(),
        chart: bars(&slowest, SHARE, labels)?,
        ..Section::default()
    })
}

fn throughput<'a>(rows: &[&'a Row], labels: &Labels) -> Result<Section<'a>> {
    // kbench's own files have only times.
    let column = if rows.iter().any(|row| row.number(GFLOPS).is_some()) { GFLOPS } else { MEAN };
    let timed = rows.iter().copied().filter(|row| row.number(column).is_some()).collect_vec();
    let spaced = timed.iter().copied().step_by(timed.len().div_ceil(MAX_BARS).max(1)).collect_vec();
    let caption = format!("In the files' order.{}", shown(spaced.len(), timed.len()));
    Ok(Section {
        title: "Speed",
        caption,
        chart: bars(&spaced, column, labels)?,
        ..Section::default()
    })
}

/// The weights' type, and the precision if it is not the default.
fn kind(row: &Row) -> String {
    let options = row.text(SPEC).split(['/', ' ']).filter_map(|option| option.split_once('='));
    let types = options.filter(|(name, _)| ["dtype", "precision", "--dt"].contains(name));
    let kind = types.map(|(_, value)| value.split(':').nth(1).unwrap_or(value)).join(" ");
    if kind.is_empty() { "f32".into() } else { kind }
}

fn roofline<'a>(rows: &[&'a Row]) -> Result<Section<'a>> {
    let point = |row: &&Row| {
        Some((kind(row), (row.number(GFLOPS)? / row.number(GBS)?, row.number(GFLOPS)?)))
    };
    let mut series = Series::group(rows.iter().filter_map(point), false);
    series.truncate(MAX_SERIES);
    let intensities = series.iter().flat_map(|series| &series.points).map(|point| point.0);
    let mut chart = None;
    if let Some((least, most)) = intensities.minmax().into_option() {
        let limits = rows.iter().filter_map(|row| row.number(PEAK).zip(row.number(BANDWIDTH)));
        // Limits within about a quarter of each other are one roof, measured twice.
        let bucket = |limit: f64| (3.0 * limit.log2()).round() as i64;
        for (peak, bandwidth) in
            limits.unique_by(|&(peak, bandwidth)| (bucket(peak), bucket(bandwidth))).take(6)
        {
            let ridge = peak / bandwidth;
            let points = [least.min(ridge / 2.0), ridge, most.max(2.0 * ridge)]
                .map(|x| (x, peak.min(x * bandwidth)));
            let label = format!("{peak:.0} GFLOP/s, {bandwidth:.0} GB/s");
            series.push(Series { label, points: points.into(), joined: true, marked: false });
        }
        chart = Some(charts::scatter(Axis::Log("operations per byte"), GFLOPS, &series)?);
    }
    Ok(Section {
        title: "Roofline",
        caption: "The lines are the limits measured in the same runs.".into(),
        chart,
        ..Section::default()
    })
}

fn time_against_rows<'a>(rows: &[&'a Row], labels: &Labels) -> Result<Section<'a>> {
    let point = |row: &&Row| {
        let (m, rest) = row.text(SPEC).strip_prefix("shape=")?.split_once('x')?;
        Some((labels.with_spec(row, &format!("Mx{rest}")), (m.parse().ok()?, 1e6 * row.seconds()?)))
    };
    let mut series = Series::group(rows.iter().filter_map(point), true);
    series.retain(|series| !series.points.iter().map(|point| point.0).all_equal());
    let caption = format!("Medians.{}", shown(MAX_SERIES, series.len()));
    series.truncate(MAX_SERIES);
    let chart = (!series.is_empty())
        .then(|| charts::scatter(Axis::Rows, "microseconds", &series))
        .transpose()?;
    Ok(Section { title: "Time against rows", caption, chart, ..Section::default() })
}

fn latency<'a>(rows: &[&'a Row]) -> Result<Section<'a>> {
    let (labels, percentiles) = (Labels::new(rows), PERCENTILES.map(|(column, _)| column));
    // Another pool's row follows ours for the same job, and the chart has both or neither.
    let jobs = rows.chunk_by(|_, next| next.text(SPEC).contains("/pool="));
    let spaced = jobs.step_by(rows.len().div_ceil(MAX_SERIES).max(1)).flatten();
    let points = spaced.cartesian_product(0..percentiles.len()).filter_map(|(row, index)| {
        Some((labels.of(row), (index as f64, row.number(percentiles[index])?)))
    });
    let series = Series::group(points, true);
    let names = percentiles.map(|column| column.trim_end_matches(" (us)"));
    let after = [BY_WORKERS, RATIO, PAYS_FROM, PAYS_LOW, PAYS_HIGH];
    let columns = [&[RANK, SPEC, CALLS, SERIAL][..], &percentiles, &after].concat();
    let crowded = rows.iter().filter_map(|row| row.number(THREADS).zip(row.number(CPUS)));
    let crowded = crowded
        .filter(|(threads, cpus)| threads > cpus)
        .map(|(threads, cpus)| {
            format!(" Some rows have more threads than CPUs: {threads} on {cpus}.")
        })
        .unique()
        .join("");
    Ok(Section {
        caption: format!(
            "The time of one job on the pool.{}{crowded}",
            shown(series.len(), rows.len())
        ),
        chart: (!series.is_empty())
            .then(|| charts::scatter(Axis::Names(&names), "microseconds", &series))
            .transpose()?,
        ..table("Latency percentiles", &columns, rows.iter().copied())
    })
}
