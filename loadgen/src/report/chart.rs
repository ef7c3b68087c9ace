//! Line and bar charts, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::ratio::Spread;

const WIDTH: u32 = 600;
const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(225, 229, 236);
/// Okabe and Ito's colours, which readers with colour blindness can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(120, 120, 120),
    RGBColor(230, 159, 0),
];

/// Writes a value on an axis.
pub type Format = fn(f64) -> String;

#[derive(Clone, Debug)]
pub enum Chart {
    Lines {
        title: String,
        x: Format,
        y: Format,
        curves: Vec<Curve>,
    },
    /// Horizontal bars, each with its range as a whisker.
    Bars {
        title: String,
        bars: Vec<Bar>,
    },
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Debug)]
pub struct Bar {
    pub name: String,
    pub value: Spread,
    /// Written after the bar.
    pub text: String,
    /// Bars of one group share a colour.
    pub group: usize,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

impl Chart {
    pub fn title(&self) -> &str {
        let (Self::Lines { title, .. } | Self::Bars { title, .. }) = self;
        title
    }

    /// The chart without its title.
    pub fn to_svg(&self) -> Result<String> {
        let height = match self {
            Self::Lines { .. } => 300,
            Self::Bars { bars, .. } => 28 * bars.len() as u32 + 8,
        };
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        match self {
            Self::Lines { x, y, curves, .. } => draw_lines(&area, *x, *y, curves)?,
            Self::Bars { bars, .. } => draw_bars(&area, bars)?,
        }
        area.present()?;
        drop(area);
        Ok(svg)
    }
}

fn draw_lines(area: &Area<'_>, x: Format, y: Format, curves: &[Curve]) -> Result<()> {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let left = points().map(|point| point.0).reduce(f64::min).unwrap_or(0.0).floor();
    let right = points().map(|point| point.0).fold(left + 1.0, f64::max);
    let top = 1.05 * points().map(|point| point.1).fold(1e-3, f64::max);
    let mut chart = ChartBuilder::on(area)
        .margin_top(26)
        .margin_right(30)
        .x_label_area_size(28)
        .y_label_area_size(76)
        .build_cartesian_2d(left..right, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(FONT)
        .x_labels(9)
        .y_labels(7)
        .x_label_formatter(&|&value| x(value))
        .y_label_formatter(&|&value| y(value))
        .draw()?;
    for ((curve, colour), place) in curves.iter().zip(COLOURS.iter().cycle()).zip(0..) {
        chart.draw_series(LineSeries::new(curve.points.iter().copied(), colour.stroke_width(2)))?;
        if curves.len() > 1 {
            let at = 76 + 104 * place;
            area.draw(&Rectangle::new([(at, 7), (at + 12, 13)], colour.filled()))?;
            area.draw_text(&curve.name, &label(HPos::Left), (at + 17, 10))?;
        }
    }
    Ok(())
}

fn draw_bars(area: &Area<'_>, bars: &[Bar]) -> Result<()> {
    let start = 16 + 8 * bars.iter().map(|bar| bar.name.chars().count()).max().unwrap_or(0) as i32;
    let longest = bars.iter().map(|bar| bar.value.max).fold(f64::MIN_POSITIVE, f64::max);
    let at = |value: f64| start + (value / longest * f64::from(WIDTH as i32 - start - 70)) as i32;
    for (Bar { name, value, text, group }, row) in bars.iter().zip(0..) {
        let (middle, colour) = (18 + 28 * row, COLOURS[group % COLOURS.len()]);
        area.draw_text(name, &label(HPos::Right), (start - 8, middle))?;
        area.draw(&Rectangle::new(
            [(start, middle - 9), (at(value.median), middle + 9)],
            colour.filled(),
        ))?;
        area.draw(&PathElement::new([(at(value.min), middle), (at(value.max), middle)], BLACK))?;
        area.draw_text(text, &label(HPos::Left), (at(value.max) + 6, middle))?;
    }
    Ok(())
}

fn label(side: HPos) -> TextStyle<'static> {
    TextStyle::from(FONT.into_font()).pos(Pos::new(side, VPos::Center))
}
