//! What a run amounts to: its counts, its invariants and its verdict.

mod anomaly;
mod findings;
mod invariant;
mod ledger;
mod result;
mod tally;
mod timeline;

pub use anomaly::{Anomaly, name as name_anomaly};
pub use findings::{Findings, LOST_UPDATE, STUCK};
pub use invariant::{Invariant, Invariants, Observer};
pub use ledger::{Ledger, Outcome};
pub use result::{CheckResult, Finding, HotRow, Latency, RunResult, TimeSpent, Verdict};
pub use tally::{Nanos, Tally, Waits, seconds};
pub use timeline::{Dependencies, ReplayResult, Step, Touch, Write};
