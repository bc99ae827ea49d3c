//! What a run amounts to: its counts, its invariants and its verdict.

mod advice;
mod dependencies;
mod diagnosis;
mod findings;
mod invariant;
mod ledger;
mod metric;
mod monitor;
pub mod outcome;
mod remedy;
mod result;
pub mod row_history;
mod sweep;
mod tally;
mod timeline;
mod trials;
mod vacuity;

pub use advice::{Candidate, advise};
pub use dependencies::{Dependencies, Operand, Search, StepKind, Touch, Verb, Write};
pub use diagnosis::{
    Anomaly, Diagnosis, Relevance, Subject, Symptom, diagnose, guess_stale_writes, shows_lost_update,
};
pub use findings::{Findings, LOST_UPDATE, STUCK, refuse_past_limits};
pub use invariant::{Invariant, Invariants, Observer};
pub use ledger::{Ledger, Outcome};
pub use metric::Metric;
pub use monitor::Monitor;
pub use remedy::{Remedy, Technique};
pub use result::{CheckResult, Finding, HotRow, Latency, RunResult, TimeSpent, Verdict};
pub use sweep::{Axis, Overtaking, Point, Settings, Sweep};
pub use tally::{Nanos, Tally, micros, nanos, seconds};
pub use timeline::{Confirmation, ReplayResult, Step, StepOutcome};
pub use trials::{Interval, Spread, Trials, TrialsResult};
