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
//!
//! What is documented here is the library's interface. The hidden modules serve the command and its
//! tests, and may change in any release.

mod lab;
mod play;

#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod experiment;
mod fingerprint;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod scenario;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod script;
#[doc(hidden)]
pub mod server;
#[doc(hidden)]
pub mod source;
#[doc(hidden)]
pub mod sql;
#[doc(hidden)]
pub mod strategy;
#[doc(hidden)]
pub mod worker;

pub use analysis::{CheckResult, Finding, HotRow, Latency, RunResult, TimeSpent, Verdict};
pub use lab::{Error, Lab};
