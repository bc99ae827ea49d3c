//! The plain results that engines return and reports print.

use std::collections::BTreeMap;

use serde::Serialize;

use super::ReplayResult;
use crate::scenario::{Scenario, Strategy};
use crate::source::Span;
use crate::sql::Condition;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// Nothing broke in this one run.
    #[default]
    Ok,
    /// Nothing breaks in any interleaving within the scope.
    Safe,
    Broken,
    /// Nothing broke, but requests ran out of retries.
    Starved,
    /// The search stopped at a limit.
    Unknown,
    /// The strategy cannot be derived for this scenario.
    #[serde(rename = "n/a")]
    #[strum(serialize = "n/a")]
    NotApplicable,
}

impl Verdict {
    pub fn of_run(findings: &[Finding], has_starved: bool) -> Self {
        match (findings, has_starved) {
            ([], false) => Self::Ok,
            ([], true) => Self::Starved,
            _ => Self::Broken,
        }
    }
}

/// One thing that broke, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The name under which `violations` lists it.
    pub violation: String,
    /// A full sentence, such as "paid_once is false: (SELECT b FROM mytest) is 2."
    pub message: String,
    /// The statement that failed, for an uncaught error.
    #[serde(skip)]
    pub(crate) span: Option<Span>,
    /// The error, if the violation is one.
    #[serde(skip)]
    pub(crate) condition: Option<Condition>,
}

/// One strategy's run under load.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RunResult {
    pub strategy: String,
    pub verdict: Verdict,
    pub violations: Vec<String>,
    pub requests: u64,
    pub ok: u64,
    pub rejected: u64,
    pub failed: u64,
    pub crashed: u64,
    pub lost_updates: u64,
    /// Set if a server could not tell how many updates were lost.
    #[serde(skip)]
    pub is_uncounted: bool,
    pub retries: u64,
    pub deadlocks: u64,
    pub effects: BTreeMap<String, u64>,
    pub elapsed_s: f64,
    pub throughput: f64,
    pub goodput: f64,
    pub latency_s: Latency,
    /// The latency of each kind of request.
    pub request_latency_s: BTreeMap<String, Latency>,
    pub time_s: TimeSpent,
    pub hot_rows: Vec<HotRow>,
    pub findings: Vec<Finding>,
    /// Sentences of advice: why the strategy is `n/a`, what it cannot guard, what to try.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Latency {
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// Where the time of all requests went. The parts add up to the sum of their latencies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct TimeSpent {
    pub working: f64,
    pub lock_wait: f64,
    pub pool_wait: f64,
    pub queue_wait: f64,
    pub backoff: f64,
    /// The working time of attempts that were retried.
    pub wasted: f64,
}

/// A row, or another lock, that requests waited for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotRow {
    pub row: String,
    pub waits: u64,
    pub wait_s: f64,
}

/// One strategy under every interleaving within a scope.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CheckResult {
    pub strategy: String,
    pub verdict: Verdict,
    /// All that were found, also those that the counterexample does not show.
    pub violations: Vec<String>,
    pub states: u64,
    /// How many orders were run on a real server, if the search was on one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orders: Option<u64>,
    pub anomaly: Option<&'static str>,
    pub schedule: Option<String>,
    pub isolation: String,
    pub scope: String,
    /// What a `safe` depends on, such as "retries on deadlock_detected".
    pub rests_on: Vec<String>,
    /// An effect that the retries of a request which ends `ok` can repeat.
    #[serde(skip)]
    pub(crate) repeated_effect: Option<String>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// A line that the load reaches and the search does not.
    #[serde(skip)]
    pub(crate) unexplored: Option<Span>,
    /// The guards that no run has made turn.
    #[serde(skip)]
    pub(crate) missed_guards: Vec<Span>,
    #[serde(skip)]
    pub(crate) counterexample: Option<ReplayResult>,
}

impl CheckResult {
    pub(crate) fn of(scenario: &Scenario, strategy: &Strategy) -> Self {
        let isolation = strategy.isolation.unwrap_or(scenario.databases[0].isolation);
        Self { strategy: strategy.name.clone(), isolation: isolation.to_string(), ..Self::default() }
    }

    /// Whether the search has found nothing against the strategy.
    pub(crate) fn may_be_sound(&self) -> bool {
        matches!(self.verdict, Verdict::Safe | Verdict::Unknown) && self.repeated_effect.is_none()
    }

    pub(crate) fn not_applicable(self, why: impl ToString) -> Self {
        Self { verdict: Verdict::NotApplicable, notes: vec![why.to_string()], ..self }
    }

    pub(crate) fn set_counterexample(&mut self, run: ReplayResult) {
        self.anomaly = run.anomaly.as_ref().map(|anomaly| anomaly.name);
        self.schedule = Some(run.schedule.clone());
        self.findings.clone_from(&run.findings);
        if run.is_serial {
            self.notes.push(
                "This needs no overlap at all: it also happens when the requests run one at a time."
                    .to_owned(),
            );
        }
        self.notes.extend(run.notes.iter().cloned());
        self.counterexample = Some(run);
    }
}
