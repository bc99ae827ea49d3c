//! The figures that strategies are compared by.

use strum::{Display, EnumString, VariantNames};

use super::{RunResult, Verdict};

/// Figures that differ by less than this share are a tie: another seed could turn them round.
const TIE: f64 = 0.03;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    #[default]
    Throughput,
    Goodput,
    P50,
    P99,
    Retries,
}

impl Metric {
    pub fn of(self, run: &RunResult) -> f64 {
        match self {
            Self::Throughput => run.throughput,
            Self::Goodput => run.goodput,
            Self::P50 => run.latency_s.p50,
            Self::P99 => run.latency_s.p99,
            Self::Retries => run.retries as f64,
        }
    }

    /// Whether `one` is clearly better than `other`. Only runs that are `ok` compete.
    pub fn prefers(self, one: &RunResult, other: &RunResult) -> bool {
        let (more, less) = match self {
            Self::Throughput | Self::Goodput => (one, other),
            Self::P50 | Self::P99 | Self::Retries => (other, one),
        };
        one.verdict == Verdict::Ok
            && other.verdict == Verdict::Ok
            && self.of(more) > self.of(less) * (1.0 + TIE)
    }

    /// The runs that are `ok`, and that no other is clearly better than.
    pub fn leaders(self, runs: &[RunResult]) -> Vec<&RunResult> {
        let leads = |run: &&RunResult| !runs.iter().any(|other| self.prefers(other, run));
        runs.iter().filter(|run| run.verdict == Verdict::Ok).filter(leads).collect()
    }
}
