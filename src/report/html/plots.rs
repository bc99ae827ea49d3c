//! Plots of a report's records: bars for one load, lines for a sweep.

use itertools::Itertools;
use maud::{Markup, html};
use serde_json::Value;

use crate::report::Report;
use crate::report::units::{duration, three_digits};
use crate::source::printable;

/// A figure of a run: its name, where the record has it, and how it is written.
type Measure = (&'static str, &'static str, fn(f64) -> String);

const MEASURES: [Measure; 3] = [
    ("Requests per second", "/throughput", three_digits),
    ("Median latency", "/latency_s/p50", duration),
    ("p99 latency", "/latency_s/p99", duration),
];

const TIME_PARTS: [&str; 6] = ["working", "lock_wait", "pool_wait", "queue_wait", "backoff", "wasted"];

/// The colours that the style sheet has.
const COLOURS: usize = 8;
const MOST_SWEEP_LINES: usize = 4;

pub fn all(report: &Report) -> Markup {
    let runs = report.results.iter().map(|record| record.get("load").unwrap_or(record));
    let runs = runs.filter(|run| run.get("throughput").is_some() && run["verdict"] != "n/a").collect_vec();
    match runs.first() {
        None => html! {},
        Some(run) if run.get("point").is_some() => sweep(&runs),
        Some(_) => html! {
            div.plots { @for measure in MEASURES { (bars(&runs, measure)) } }
            (time_spent(&runs))
        },
    }
}

fn number(run: &Value, pointer: &str) -> f64 {
    run.pointer(pointer).and_then(Value::as_f64).unwrap_or(0.0)
}

fn text(value: &Value) -> String {
    printable(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn colour(place: usize) -> String {
    format!("c{}", place % COLOURS)
}

fn bars(runs: &[&Value], (title, pointer, format): Measure) -> Markup {
    let most = runs.iter().map(|run| number(run, pointer)).fold(0.0, f64::max);
    html! {
        figure {
            figcaption { (title) }
            div.bars {
                @for run in runs {
                    @let is_sound = run["verdict"] == "ok";
                    span.bad[!is_sound] { (text(&run["strategy"])) @if !is_sound { " ✗" } }
                    div.track { i.c0.unsound[!is_sound] style={ "width:" (format!("{:.1}", 100.0 * share(number(run, pointer), most))) "%" } {} }
                    span.number { (format(number(run, pointer))) }
                }
            }
        }
    }
}

fn time_spent(runs: &[&Value]) -> Markup {
    let part = |run: &Value, name: &str| number(&run["time_s"], &format!("/{name}"));
    let total = |run: &Value| TIME_PARTS.iter().map(|name| part(run, name)).sum::<f64>();
    html! {
        figure {
            figcaption { "Where the time of all requests went" }
            div.bars {
                @for run in runs {
                    span { (text(&run["strategy"])) }
                    div.track {
                        @for (place, name) in TIME_PARTS.iter().enumerate() {
                            i.(colour(place)) title={ (name.replace('_', " ")) ": " (duration(part(run, name))) }
                                style={ "width:" (format!("{:.1}", 100.0 * share(part(run, name), total(run)))) "%" } {}
                        }
                    }
                    span.number { (duration(total(run))) }
                }
            }
            (legend(TIME_PARTS.iter().map(|name| name.replace('_', " "))))
        }
    }
}

fn legend(names: impl Iterator<Item = String>) -> Markup {
    html! { p.legend { @for (place, name) in names.enumerate() { span { i.(colour(place)) {} (name) } } } }
}

/// Along the first axis, once for each setting of the others.
fn sweep(runs: &[&Value]) -> Markup {
    let settings = |run: &Value| {
        run["point"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), text(value)))
            .collect_vec()
    };
    let others = |run: &Value| {
        settings(run).iter().skip(1).map(|(name, value)| format!(", {name} = {value}")).join("")
    };
    html! {
        @for setting in runs.iter().map(|run| others(run)).unique().take(MOST_SWEEP_LINES) {
            @let line = runs.iter().filter(|run| others(run) == setting).map(|&run| (settings(run).swap_remove(0), run)).collect_vec();
            div.plots { @for measure in MEASURES { (lines(&line, &setting, measure)) } }
        }
    }
}

fn lines(points: &[((String, String), &Value)], setting: &str, (title, pointer, format): Measure) -> Markup {
    const MOST_LABELS: usize = 6;
    let (left, right, top, bottom) = (64.0, 340.0, 12.0, 180.0);
    let places = points.iter().map(|((_, value), _)| value).unique().collect_vec();
    let strategies = points.iter().map(|(_, run)| text(&run["strategy"])).unique().collect_vec();
    let most = points.iter().map(|(_, run)| number(run, pointer)).fold(0.0, f64::max);
    let x = |value: &String| {
        left + (right - left)
            * share(
                places.iter().take_while(|&&other| other != value).count() as f64,
                places.len() as f64 - 1.0,
            )
    };
    let y = |height: f64| bottom - (bottom - top) * share(height, most);
    html! {
        figure {
            figcaption { (title) " by " (points[0].0.0) (setting) }
            svg viewBox="0 0 360 204" role="img" {
                @for height in [0.0, most / 2.0, most] {
                    line.grid x1=(left) x2=(right) y1=(y(height)) y2=(y(height)) {}
                    text x=(left - 6.0) y=(y(height) + 4.0) text-anchor="end" { (format(height)) }
                }
                @for value in places.iter().step_by(places.len().div_ceil(MOST_LABELS)) {
                    text x=(x(value)) y="198" text-anchor="middle" { (value) }
                }
                @for (place, strategy) in strategies.iter().enumerate() {
                    @let own = points.iter().filter(|(_, run)| text(&run["strategy"]) == *strategy).collect_vec();
                    g.(colour(place)) {
                        polyline points=(own.iter().map(|((_, value), run)| format!("{:.1},{:.1}", x(value), y(number(run, pointer)))).join(" ")) {}
                        @for ((_, value), run) in own {
                            circle.unsound[run["verdict"] != "ok"] cx=(x(value)) cy=(y(number(run, pointer))) r="4" {
                                title { (strategy) ": " (format(number(run, pointer))) ", " (text(&run["verdict"])) }
                            }
                        }
                    }
                }
            }
            (legend(strategies.into_iter()))
            @if points.iter().any(|(_, run)| run["verdict"] != "ok") { p.legend { "A hollow point breaks or starves." } }
        }
    }
}
