//! Line and bar charts, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Axis;
use crate::ratio::Spread;

const WIDTH: i32 = 600;
const LINES_HEIGHT: i32 = 300;
const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(225, 229, 236);
/// Okabe and Ito's colours, which readers with colour blindness can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];

#[derive(Clone, Debug)]
pub struct Chart {
    pub title: String,
    pub is_more_better: bool,
    pub plot: Plot,
}

#[derive(Clone, Debug)]
pub enum Plot {
    Lines {
        x: Axis,
        y: Axis,
        curves: Vec<Curve>,
        /// A moment to point out, and what happened then.
        marker: Option<(f64, String)>,
    },
    /// Horizontal bars, each with its range as a whisker.
    Bars(Vec<Bar>),
    /// Bars with a line at 1×.
    Ratios(Vec<Bar>),
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub name: String,
    /// Curves and bars of one group share a colour.
    pub group: usize,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Debug)]
pub struct Bar {
    pub name: String,
    pub value: Spread,
    /// Written after the bar.
    pub text: String,
    pub group: usize,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

impl Chart {
    /// Its title, and which way is better.
    pub fn caption(&self) -> String {
        let better = match (&self.plot, self.is_more_better) {
            (Plot::Ratios(_), _) => "past the 1× line",
            (Plot::Bars(_), true) => "longer",
            (Plot::Bars(_), false) => "shorter",
            (Plot::Lines { .. }, true) => "higher",
            (Plot::Lines { .. }, false) => "lower",
        };
        format!("{} ({better} is better)", self.title)
    }

    /// A curve needs two points to show anything.
    pub fn is_empty(&self) -> bool {
        match &self.plot {
            Plot::Lines { curves, .. } => curves.iter().all(|curve| curve.points.len() < 2),
            Plot::Bars(bars) | Plot::Ratios(bars) => bars.is_empty(),
        }
    }

    /// The chart without its caption.
    pub fn to_svg(&self) -> Result<String> {
        let height = match &self.plot {
            Plot::Lines { .. } => LINES_HEIGHT,
            Plot::Bars(bars) => 28 * bars.len() as i32 + 8,
            Plot::Ratios(bars) => 28 * bars.len() as i32 + 30,
        };
        let mut svg = String::new();
        let size = (WIDTH as u32, height as u32);
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        match &self.plot {
            Plot::Lines { x, y, curves, marker } => draw_lines(&area, [*x, *y], curves, marker)?,
            Plot::Bars(bars) => draw_bars(&area, bars, false)?,
            Plot::Ratios(bars) => draw_bars(&area, bars, true)?,
        }
        area.present()?;
        drop(area);
        Ok(svg)
    }
}

/// One axis, laid over a range of pixels.
struct Ruler {
    axis: Axis,
    ticks: Vec<(f64, String)>,
    pixels: [i32; 2],
}

impl Ruler {
    fn new(axis: Axis, values: impl Iterator<Item = f64> + Clone, pixels: [i32; 2]) -> Self {
        let places = values.map(|value| axis.place(value));
        let [least, most] = [f64::min, f64::max].map(|pick| places.clone().reduce(pick));
        Self { axis, ticks: axis.ticks(least.unwrap_or(0.0), most.unwrap_or(1.0)), pixels }
    }

    fn pixel_at(&self, place: f64) -> i32 {
        let (first, last) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0);
        let [start, end] = self.pixels;
        start + ((place - first) / (last - first) * f64::from(end - start)).round() as i32
    }

    fn pixel_of(&self, value: f64) -> i32 {
        self.pixel_at(self.axis.place(value))
    }
}

fn draw_lines(
    area: &Area<'_>,
    [x, y]: [Axis; 2],
    curves: &[Curve],
    marker: &Option<(f64, String)>,
) -> Result<()> {
    let (left, right, top, bottom) = (76, WIDTH - 34, 34, LINES_HEIGHT - 28);
    let points = curves.iter().flat_map(|curve| &curve.points);
    let x = Ruler::new(x, points.clone().map(|point| point.0), [left, right]);
    let y = Ruler::new(y, points.map(|point| point.1), [bottom, top]);
    for (at, text) in x.ticks.iter().map(|(place, text)| (x.pixel_at(*place), text)) {
        area.draw(&PathElement::new([(at, top), (at, bottom)], GRID))?;
        area.draw_text(text, &label(HPos::Center), (at, bottom + 16))?;
    }
    for (at, text) in y.ticks.iter().map(|(place, text)| (y.pixel_at(*place), text)) {
        area.draw(&PathElement::new([(left, at), (right, at)], GRID))?;
        area.draw_text(text, &label(HPos::Right), (left - 8, at))?;
    }
    if let Some((moment, text)) = marker {
        let at = x.pixel_of(*moment);
        area.draw(&PathElement::new([(at, top), (at, bottom)], BLACK))?;
        area.draw_text(text, &label(HPos::Right), (at - 6, bottom - 12))?;
    }
    let mut legend_at = left;
    for Curve { name, group, points } in curves {
        let colour = COLOURS[group % COLOURS.len()];
        let path: Vec<_> = points.iter().map(|&(a, b)| (x.pixel_of(a), y.pixel_of(b))).collect();
        area.draw(&PathElement::new(path, colour.stroke_width(2)))?;
        if curves.len() > 1 {
            area.draw(&Rectangle::new([(legend_at, 7), (legend_at + 12, 13)], colour.filled()))?;
            area.draw_text(name, &label(HPos::Left), (legend_at + 17, 10))?;
            legend_at += 28 + width_of(name);
        }
    }
    Ok(())
}

fn draw_bars(area: &Area<'_>, bars: &[Bar], are_ratios: bool) -> Result<()> {
    let widest = |text: fn(&Bar) -> &String| bars.iter().map(|bar| width_of(text(bar))).max();
    let start = 16 + widest(|bar| &bar.name).unwrap_or(0);
    let room = WIDTH - start - 16 - widest(|bar| &bar.text).unwrap_or(0);
    let least = if are_ratios { 1.0 } else { f64::MIN_POSITIVE };
    let longest = bars.iter().map(|bar| bar.value.max).fold(least, f64::max);
    let at = |value: f64| start + (value / longest * f64::from(room)) as i32;
    for (Bar { name, value, text, group }, row) in bars.iter().zip(0..) {
        let (middle, colour) = (18 + 28 * row, COLOURS[group % COLOURS.len()]);
        area.draw_text(name, &label(HPos::Right), (start - 8, middle))?;
        area.draw(&Rectangle::new(
            [(start, middle - 9), (at(value.median), middle + 9)],
            colour.filled(),
        ))?;
        area.draw(&PathElement::new([(at(value.min), middle), (at(value.max), middle)], BLACK))?;
        area.draw_text(text, &label(HPos::Left), (at(value.max.max(least)) + 6, middle))?;
    }
    if are_ratios {
        let bottom = 28 * bars.len() as i32 + 8;
        area.draw(&PathElement::new([(at(1.0), 2), (at(1.0), bottom)], BLACK))?;
        area.draw_text("1×", &label(HPos::Center), (at(1.0), bottom + 10))?;
    }
    Ok(())
}

/// In pixels, with room to spare in common fonts.
fn width_of(text: &str) -> i32 {
    8 + 15 * text.chars().count() as i32 / 2
}

fn label(side: HPos) -> TextStyle<'static> {
    TextStyle::from(FONT.into_font()).pos(Pos::new(side, VPos::Center))
}
