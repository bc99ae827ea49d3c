//! Line charts in text. Each series has a small panel of its own, all to one scale, so none needs a colour.

use itertools::Itertools;
use textplots::{Chart, Plot, Shape};

/// The size of a panel in characters, each of which holds two dots by four.
const COLUMNS: usize = 26;
/// The most characters of a label at either end of the axis.
const HALF: usize = COLUMNS / 2 - 1;
const ROWS: usize = 6;
const PANELS_ABREAST: usize = 3;

pub struct Series<'a> {
    pub name: &'a str,
    /// Evenly spaced. The line is drawn only through those that are sound; the others are lone dots.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub height: f64,
    pub is_sound: bool,
}

/// `ends` name the first and the last sample, and `unit` writes a height.
pub fn draw(series: &[Series], ends: [&str; 2], unit: impl Fn(f64) -> String) -> String {
    let top =
        series.iter().flat_map(|series| &series.samples).map(|sample| sample.height).fold(0.0, f64::max);
    let mut scale = vec![String::new(); ROWS + 2];
    (scale[1], scale[ROWS]) = (unit(top), "0".to_owned());
    let margin = scale[1].chars().count();
    let band = |series: &[Series]| {
        let panels = series.iter().map(|series| panel(series, top, ends)).collect_vec();
        let line = |(row, label): (usize, &String)| {
            let cells = panels.iter().map(|panel| format!("{:COLUMNS$.COLUMNS$}", panel[row])).join("   ");
            format!(" {label:>margin$} {cells}").trim_end().to_owned()
        };
        scale.iter().enumerate().map(line).join("\n")
    };
    series.chunks(PANELS_ABREAST).map(band).join("\n\n")
}

/// Its name, the rows of its plot, and its axis.
fn panel(series: &Series, top: f64, [first, last]: [&str; 2]) -> Vec<String> {
    let share = |sample: &Sample| if top > 0.0 { (sample.height / top) as f32 } else { 0.0 };
    let dots =
        series.samples.iter().enumerate().map(|(place, sample)| (place as f32, share(sample))).collect_vec();
    let joined = dots.windows(2).zip(series.samples.windows(2));
    let joined = joined.filter(|(_, pair)| pair.iter().all(|sample| sample.is_sound));
    let shapes = joined.map(|(pair, _)| Shape::Lines(pair)).chain([Shape::Points(&dots)]).collect_vec();

    let (width, height) = ((COLUMNS as u32 - 1) * 2 - 1, ROWS as u32 * 4 - 1);
    let mut chart = Chart::new_with_y_range(width, height, 0.0, (dots.len() - 1) as f32, 0.0, 1.0);
    let chart = shapes.iter().fold(&mut chart, |chart, shape| chart.lineplot(shape));
    chart.figures();
    let frame = chart.frame();
    let plot = frame.lines().pad_using(ROWS, |_| "").take(ROWS).map(|row| format!("│{row}"));
    let axis = format!(
        "└{first:.HALF$}{:─>1$}",
        format!("{last:.HALF$}"),
        COLUMNS - 1 - first.chars().count().min(HALF)
    );
    [series.name.to_owned()].into_iter().chain(plot).chain([axis]).collect()
}
