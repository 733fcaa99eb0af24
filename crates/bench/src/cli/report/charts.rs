//! Two kinds of chart, as SVG.

use anyhow::Result;
use itertools::Itertools;
use plotters::prelude::*;

use crate::cli::console::{significant, visible};

const WIDTH: i32 = 960;
const LINE_HEIGHT: i32 = 18;
const FONT: (&str, i32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(228, 228, 228);

fn colour(index: usize) -> HSLColor {
    // The golden ratio keeps neighbours' hues apart.
    HSLColor((0.59 + 0.382 * index as f64).fract(), 0.62, [0.42, 0.55, 0.32][index / 5 % 3])
}

/// The end of a long label is its shape, so the middle goes.
fn shorten(label: &str, most: usize) -> String {
    let letters = visible(label).chars().collect_vec();
    if letters.len() <= most {
        return letters.iter().collect();
    }
    letters[..most / 2].iter().chain(&['…']).chain(&letters[letters.len() - most / 2..]).collect()
}

pub(super) fn bars(unit: &str, bars: &[(String, f64)]) -> Result<String> {
    let (mut svg, count) = (String::new(), bars.len() as f64);
    let labels = bars.iter().map(|(label, _)| shorten(label, 90)).collect_vec();
    let label_width =
        labels.iter().map(|label| label.chars().count() as i32).max().unwrap_or(0) * 7 + 16;
    let root = SVGBackend::with_string(
        &mut svg,
        (WIDTH as u32, (LINE_HEIGHT * bars.len() as i32 + 50) as u32),
    )
    .into_drawing_area();
    root.fill(&WHITE)?;
    let longest = bars.iter().map(|bar| bar.1).fold(1e-9, f64::max);
    let mut chart = ChartBuilder::on(&root)
        .margin_left(label_width)
        .margin_right(20)
        .x_label_area_size(45)
        .build_cartesian_2d(0.0..1.15 * longest, 0.0..count)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .x_labels(5)
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style(FONT)
        .x_label_formatter(&tick)
        .x_desc(unit)
        .draw()?;
    for (index, (label, &(_, value))) in labels.into_iter().zip(bars).enumerate() {
        let middle = count - index as f64 - 0.5;
        let area = chart.plotting_area();
        area.draw(&Rectangle::new(
            [(0.0, middle - 0.38), (value, middle + 0.38)],
            colour(0).filled(),
        ))?;
        area.draw(
            &(EmptyElement::at((value, middle)) + Text::new(significant(value, 3), (4, -5), FONT)),
        )?;
        root.draw(&Text::new(label, (0, area.map_coordinate(&(0.0, middle)).1 - 5), FONT))?;
    }
    root.present()?;
    drop((chart, root));
    Ok(svg)
}

fn tick(value: &f64) -> String {
    significant(*value, 3).parse::<f64>().unwrap_or(*value).to_string()
}

pub(super) struct Series {
    pub(super) label: String,
    pub(super) points: Vec<(f64, f64)>,
    pub(super) joined: bool,
    pub(super) marked: bool,
}

impl Series {
    /// One for each label, in order of appearance, without the points that a logarithm cannot show.
    pub(super) fn group(
        points: impl Iterator<Item = (String, (f64, f64))>,
        joined: bool,
    ) -> Vec<Self> {
        let points = points.filter(|(_, (x, y))| x.is_finite() && *y > 0.0).collect_vec();
        let labels = points.iter().map(|(label, _)| label.clone()).unique().collect_vec();
        let mut groups = points.into_iter().into_group_map();
        let series = |label| {
            let points = groups
                .remove(&label)
                .into_iter()
                .flatten()
                .sorted_by(|a, b| a.0.total_cmp(&b.0))
                .collect();
            Self { label, points, joined, marked: true }
        };
        labels.into_iter().map(series).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Axis<'a> {
    Log(&'a str),
    /// Powers of two.
    Rows,
    /// At 0, 1, 2 and so on.
    Names(&'a [&'a str]),
}

impl Axis<'_> {
    /// Whole positions are where the ticks go.
    fn position(self, value: f64) -> f64 {
        match self {
            Self::Log(_) => value.max(1e-9).log10(),
            Self::Rows => value.max(1.0).log2(),
            Self::Names(_) => value,
        }
    }

    fn tick(self, position: f64) -> String {
        match self {
            _ if position.fract().abs() > 1e-6 => String::new(),
            Self::Log(_) => tick(&10f64.powf(position)),
            Self::Rows => tick(&position.exp2()),
            Self::Names(names) => names.get(position as usize).copied().unwrap_or_default().into(),
        }
    }

    fn title(&self) -> &str {
        match self {
            Self::Log(title) => title,
            Self::Rows => "rows of x (M)",
            Self::Names(_) => "percentile",
        }
    }
}

/// The vertical axis is logarithmic, and the legend is below.
pub(super) fn scatter(x_axis: Axis<'_>, y_title: &str, series: &[Series]) -> Result<String> {
    const PLOT_HEIGHT: i32 = 400;
    let points = |series: &Series| {
        series.points.iter().map(|&(x, y)| (x_axis.position(x), y.max(1e-9))).collect_vec()
    };
    let (xs, ys): (Vec<_>, Vec<_>) = series.iter().flat_map(points).unzip();
    let [(left, right), (low, high)] =
        [xs, ys].map(|values| values.into_iter().minmax().into_option().unwrap_or((1.0, 1.0)));

    let mut svg = String::new();
    let height = PLOT_HEIGHT + LINE_HEIGHT * series.len().div_ceil(2) as i32 + 10;
    let root = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let (plot, legend) = root.split_vertically(PLOT_HEIGHT);
    let (x_range, y_range) = (left.floor() - 0.1..right.ceil() + 0.1, low / 1.3..1.3 * high);
    let x_ticks = (x_range.end - x_range.start) as usize + 2;
    let mut chart = ChartBuilder::on(&plot)
        .margin(10)
        .x_label_area_size(42)
        .y_label_area_size(70)
        .build_cartesian_2d(x_range, y_range.log_scale())?;
    chart
        .configure_mesh()
        .x_labels(x_ticks)
        .x_max_light_lines(0)
        .bold_line_style(GRID)
        .light_line_style(GRID.mix(0.4))
        .label_style(FONT)
        .x_label_formatter(&|&position| x_axis.tick(position))
        .y_label_formatter(&tick)
        .x_desc(x_axis.title())
        .y_desc(y_title)
        .draw()?;
    for (index, series) in series.iter().enumerate() {
        let (colour, key) = (
            colour(index),
            (80 + index as i32 % 2 * (WIDTH / 2 - 40), index as i32 / 2 * LINE_HEIGHT + 10),
        );
        if series.joined {
            chart.draw_series(LineSeries::new(points(series), colour.stroke_width(2)))?;
            legend.draw(&PathElement::new(
                [(key.0 - 9, key.1), (key.0 + 9, key.1)],
                colour.stroke_width(2),
            ))?;
        }
        if series.marked {
            chart.draw_series(
                points(series)
                    .into_iter()
                    .map(|point| Circle::new(point, 3, colour.mix(0.8).filled())),
            )?;
            legend.draw(&Circle::new(key, 3, colour.filled()))?;
        }
        legend.draw(&Text::new(shorten(&series.label, 60), (key.0 + 15, key.1 - 5), FONT))?;
    }
    root.present()?;
    drop((chart, plot, legend, root));
    Ok(svg)
}
