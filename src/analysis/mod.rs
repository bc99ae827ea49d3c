//! What a run amounts to: its counts, its invariants and its verdict.

mod invariant;
mod ledger;
mod result;
mod tally;

pub use invariant::{Invariant, Invariants, Observer};
pub use ledger::{Ledger, Outcome};
pub use result::{Finding, HotRow, Latency, RunResult, TimeSpent, Verdict};
pub use tally::{Findings, LOST_UPDATE, Nanos, STUCK, Tally, Waits, seconds};
