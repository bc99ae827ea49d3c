//! What many seeds of one strategy amount to.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{RunResult, Verdict};

/// The first seed's result, and a summary of them all.
#[derive(Clone, Debug, Serialize)]
pub struct TrialsResult {
    #[serde(flatten)]
    pub first: RunResult,
    /// `None` for a strategy that does not apply.
    pub trials: Option<Trials>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trials {
    pub count: usize,
    pub broken: usize,
    pub starved: usize,
    /// The share of the trials that broke.
    pub broken_rate: f64,
    pub broken_interval: Interval,
    pub first_broken_seed: Option<u64>,
    /// In how many trials each happened.
    pub violations: BTreeMap<String, usize>,
    pub lost_updates: Spread,
    pub retries: Spread,
    pub elapsed_s: Spread,
    pub throughput: Spread,
    pub p99_s: Spread,
    #[serde(skip)]
    pub first_broken: Option<RunResult>,
}

/// Where a chance lies, with 95% confidence.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    /// The sample's standard deviation.
    pub deviation: f64,
}

impl TrialsResult {
    /// `runs` are those of consecutive seeds from `first_seed`, and there is at least one.
    pub fn of(first_seed: u64, runs: &[RunResult]) -> Self {
        let is_broken = |run: &RunResult| run.verdict == Verdict::Broken;
        let broken = runs.iter().filter(|run| is_broken(run)).count();
        let first_broken = runs.iter().position(is_broken);
        let violations = runs.iter().flat_map(|run| run.violations.iter().cloned()).counts();
        let spread = |figure: fn(&RunResult) -> f64| Spread::of(&runs.iter().map(figure).collect_vec());
        let trials = Trials {
            count: runs.len(),
            broken,
            starved: runs.iter().filter(|run| run.verdict == Verdict::Starved).count(),
            broken_rate: broken as f64 / runs.len() as f64,
            broken_interval: Interval::wilson(broken, runs.len()),
            first_broken_seed: first_broken.map(|place| first_seed.wrapping_add(place as u64)),
            violations: violations.into_iter().collect(),
            lost_updates: spread(|run| run.lost_updates as f64),
            retries: spread(|run| run.retries as f64),
            elapsed_s: spread(|run| run.elapsed_s),
            throughput: spread(|run| run.throughput),
            p99_s: spread(|run| run.latency_s.p99),
            first_broken: first_broken.map(|place| runs[place].clone()),
        };
        Self { first: runs[0].clone(), trials: (runs[0].verdict != Verdict::NotApplicable).then_some(trials) }
    }
}

impl Trials {
    /// The worst of any seed.
    pub fn verdict(&self) -> Verdict {
        match (self.broken, self.starved) {
            (0, 0) => Verdict::Ok,
            (0, _) => Verdict::Starved,
            _ => Verdict::Broken,
        }
    }
}

impl Interval {
    /// Wilson's score interval, which is still of use when nothing or everything is a hit.
    fn wilson(hits: usize, tries: usize) -> Self {
        const Z: f64 = 1.959_964;
        let (hits, misses) = (hits as f64, (tries - hits) as f64);
        let reach = Z * (hits * misses / (hits + misses) + Z * Z / 4.0).sqrt();
        let least = |count: f64| (count + Z * Z / 2.0 - reach) / (hits + misses + Z * Z);
        Self { low: least(hits), high: 1.0 - least(misses) }
    }
}

impl Spread {
    fn of(figures: &[f64]) -> Self {
        let (min, max) = figures.iter().copied().minmax().into_option().unwrap_or_default();
        let count = figures.len() as f64;
        // Summing from the least keeps the mean of equal figures exact.
        let mean = min + figures.iter().map(|figure| figure - min).sum::<f64>() / count;
        let squares: f64 = figures.iter().map(|figure| (figure - mean) * (figure - mean)).sum();
        Self { min, mean, max, deviation: (squares / (count - 1.0).max(1.0)).sqrt() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_intervals_solve_the_score_equation() {
        for (hits, tries) in [(81, 263), (1, 29), (0, 20), (20, 20)] {
            let (Interval { low, high }, share) = (Interval::wilson(hits, tries), hits as f64 / tries as f64);
            for bound in [low, high] {
                let allowed = 1.96 * (bound * (1.0 - bound) / tries as f64).sqrt();
                assert!(((share - bound).abs() - allowed).abs() < 1e-5, "{hits} of {tries}: {bound}");
            }
            assert!(low <= share && share <= high && low < high);
        }
    }

    #[test]
    fn a_spread_uses_the_samples_deviation() {
        assert_eq!(Spread::of(&[5.0, 1.0, 3.0]), Spread { min: 1.0, mean: 3.0, max: 5.0, deviation: 2.0 });
        assert_eq!(Spread::of(&[7.0]).deviation, 0.0);
    }
}
