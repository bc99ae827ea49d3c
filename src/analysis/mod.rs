//! What a run amounts to: its counts, its invariants and its verdict.

mod result;

pub use result::{Finding, HotRow, Latency, RunResult, TimeSpent, Verdict};
