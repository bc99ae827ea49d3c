//! Finds, proves and prices the race conditions in a SQL request handler.
//!
//! Most people use the `racelab` command. [`Lab`] does the same from a test of your own:
//!
//! ```
//! fn checkout_cannot_oversell() {
//!     racelab::Lab::open("inventory").unwrap().assert_safe("pessimistic");
//! }
//! # checkout_cannot_oversell();
//! ```

mod analysis;
mod backend;
mod cli;
mod experiment;
mod fingerprint;
mod handler;
mod lab;
mod limits;
mod loading;
mod model;
mod paged;
mod plan;
mod play;
mod proxy;
mod refusal;
mod report;
mod runtime;
mod scenario;
mod scheduler;
mod schema;
mod script;
mod server;
mod source;
mod sql;
mod strategy;
#[cfg(test)]
mod tests;

pub use analysis::{CheckResult, Finding, HotRow, Latency, RunResult, TimeSpent, Verdict};
pub use cli::main;
pub use lab::{Error, Lab};
