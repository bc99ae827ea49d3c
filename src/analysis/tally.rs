//! The running counts of a load, in constant memory, and the verdict that they come to.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::{Findings, Latency, Outcome, RunResult, TimeSpent, Verdict};

/// A length of time, or a time since the run began.
pub type Nanos = u64;

pub fn nanos(length: Duration) -> Nanos {
    length.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// A length of time in the unit of `now()`.
pub fn micros(length: Duration) -> i64 {
    length.as_micros().try_into().unwrap_or(i64::MAX)
}

pub fn seconds(nanos: impl Into<u128>) -> f64 {
    nanos.into() as f64 / 1e9
}

/// Where requests spent their time when they were not getting on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    pub lock: u128,
    pub pool: u128,
    pub queue: u128,
    pub backoff: u128,
    pub wasted: u128,
}

#[derive(Clone, Debug)]
pub struct Tally {
    outcomes: [u64; 4],
    pub starved: u64,
    pub retries: u64,
    pub deadlocks: u64,
    pub lost_updates: i64,
    pub effects: Vec<u64>,
    pub waits: Waits,
    pub findings: Findings,
    first_start: Nanos,
    last_end: Nanos,
    /// For each kind of request.
    latencies: Vec<Latencies>,
}

#[derive(Clone, Debug)]
struct Latencies {
    histogram: Histogram<u64>,
    total: u128,
    least: Nanos,
    most: Nanos,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            histogram: Histogram::new(3).expect("three digits are allowed"),
            total: 0,
            least: Nanos::MAX,
            most: 0,
        }
    }
}

impl Latencies {
    fn merge(mut self, other: &Self) -> Self {
        self.histogram += &other.histogram;
        Self {
            total: self.total + other.total,
            least: self.least.min(other.least),
            most: self.most.max(other.most),
            ..self
        }
    }

    fn summary(&self) -> Latency {
        if self.histogram.is_empty() {
            return Latency::default();
        }
        let at = |quantile| {
            let nanos = self.histogram.median_equivalent(self.histogram.value_at_quantile(quantile));
            seconds(nanos.clamp(self.least, self.most))
        };
        Latency {
            mean: seconds(self.total) / self.histogram.len() as f64,
            p50: at(0.5),
            p99: at(0.99),
            max: seconds(self.most),
        }
    }
}

impl Tally {
    pub fn new(requests: usize, effects: usize) -> Self {
        Self {
            outcomes: [0; 4],
            starved: 0,
            retries: 0,
            deadlocks: 0,
            lost_updates: 0,
            effects: vec![0; effects],
            waits: Waits::default(),
            findings: Findings::default(),
            first_start: Nanos::MAX,
            last_end: 0,
            latencies: vec![Latencies::default(); requests],
        }
    }

    #[inline]
    pub fn request(&mut self, kind: usize, outcome: Outcome, start: Nanos, end: Nanos) {
        self.outcomes[outcome as usize] += 1;
        (self.first_start, self.last_end) = (self.first_start.min(start), self.last_end.max(end));
        let (latency, Latencies { histogram, total, least, most }) = (end - start, &mut self.latencies[kind]);
        if histogram.record(latency).is_err() {
            histogram.saturating_record(latency);
        }
        (*total, *least, *most) = (*total + u128::from(latency), latency.min(*least), latency.max(*most));
    }

    pub fn ended(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    pub fn conclude<'a>(
        mut self,
        requests: impl Iterator<Item = &'a str>,
        effects: &[String],
        allow: &[String],
    ) -> RunResult {
        let [ok, rejected, failed, crashed] = self.outcomes;
        let lost_updates = self.lost_updates.max(0) as u64;
        self.findings.add_lost_updates(lost_updates);
        let findings = self.findings.except(allow);
        let elapsed_s = seconds(self.last_end.saturating_sub(self.first_start));
        let per_second = |count: u64| if elapsed_s > 0.0 { count as f64 / elapsed_s } else { 0.0 };
        let all = self.latencies.iter().fold(Latencies::default(), Latencies::merge);
        let Waits { lock, pool, queue, backoff, wasted } = self.waits;
        let by_kind = requests.zip(&self.latencies).filter(|(_, latencies)| !latencies.histogram.is_empty());
        RunResult {
            verdict: Verdict::of_run(&findings, self.starved > 0),
            violations: findings.iter().map(|finding| finding.violation.clone()).collect(),
            requests: ok + rejected + failed + crashed,
            ok,
            rejected,
            failed,
            crashed,
            lost_updates,
            retries: self.retries,
            deadlocks: self.deadlocks,
            effects: effects.iter().cloned().zip(self.effects).collect(),
            elapsed_s,
            throughput: per_second(ok + rejected),
            goodput: per_second(ok),
            latency_s: all.summary(),
            request_latency_s: by_kind
                .map(|(name, latencies)| (name.to_owned(), latencies.summary()))
                .collect(),
            time_s: TimeSpent {
                working: seconds(all.total.saturating_sub(lock + pool + queue + backoff + wasted)),
                lock_wait: seconds(lock),
                pool_wait: seconds(pool),
                queue_wait: seconds(queue),
                backoff: seconds(backoff),
                wasted: seconds(wasted),
            },
            findings,
            ..RunResult::default()
        }
    }
}
