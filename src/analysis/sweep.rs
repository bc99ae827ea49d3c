//! A grid of runs, and where in it one strategy overtakes another.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Metric, RunResult};

/// A setting, and the values that it takes, as `--set` reads them.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub name: String,
    pub values: Vec<String>,
}

/// A value for each axis, by name.
pub type Settings = IndexMap<String, String>;

#[derive(Clone, Debug)]
pub struct Point {
    pub settings: Settings,
    /// The same strategies in the same order, at every point.
    pub results: Vec<RunResult>,
}

#[derive(Clone, Debug)]
pub struct Sweep {
    /// There is at least one.
    pub axes: Vec<Axis>,
    /// In the order of [`Sweep::grid`].
    pub points: Vec<Point>,
    pub metric: Metric,
}

/// Along the first axis, `strategy` is clearly behind `overtaken` at one point and clearly ahead at a later one.
#[derive(Clone, Copy, Debug)]
pub struct Overtaking<'a> {
    pub strategy: &'a str,
    pub overtaken: &'a str,
    pub behind_at: &'a Settings,
    pub ahead_at: &'a Settings,
}

impl Sweep {
    /// Every combination of values. The first axis changes fastest.
    pub fn grid(axes: &[Axis]) -> Vec<Settings> {
        let names = || axes.iter().map(|axis| axis.name.clone());
        let combinations =
            axes.iter().rev().map(|axis| axis.values.iter().cloned()).multi_cartesian_product();
        combinations.map(|values| names().zip(values.into_iter().rev()).collect()).collect()
    }

    pub fn strategies(&self) -> impl Iterator<Item = &str> {
        self.points[0].results.iter().map(|result| result.strategy.as_str())
    }

    /// The points along the first axis, for each combination of the others.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = &[Point]> {
        self.points.chunks(self.axes[0].values.len())
    }

    pub fn overtakings(&self) -> Vec<Overtaking<'_>> {
        let count = self.strategies().count();
        let pairs = (0..count).flat_map(|one| (0..one).map(move |other| (one, other)));
        let duels = self.lines().flat_map(|line| pairs.clone().map(move |pair| (line, pair)));
        duels.flat_map(|(line, pair)| self.changes_of_lead(line, pair)).collect()
    }

    fn changes_of_lead<'a>(&self, line: &'a [Point], (one, other): (usize, usize)) -> Vec<Overtaking<'a>> {
        let lead = |point: &'a Point| {
            let (one, other) = (&point.results[one], &point.results[other]);
            let mut orders = [(one, other), (other, one)].into_iter();
            let (first, second) = orders.find(|(first, second)| self.metric.prefers(first, second))?;
            Some((&point.settings, first.strategy.as_str(), second.strategy.as_str()))
        };
        let changes = line.iter().filter_map(lead).tuple_windows().filter_map(
            |((behind_at, leader, _), (ahead_at, strategy, overtaken))| {
                (strategy != leader).then_some(Overtaking { strategy, overtaken, behind_at, ahead_at })
            },
        );
        changes.collect()
    }
}
