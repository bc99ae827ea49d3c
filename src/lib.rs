//! Finds, proves and prices the race conditions in a SQL request handler.

pub mod analysis;
pub mod cli;
pub mod engine;
pub mod experiment;
mod fingerprint;
pub mod limits;
pub mod model;
pub mod plan;
pub mod report;
pub mod scenario;
pub mod schema;
pub mod script;
pub mod server;
pub mod source;
pub mod sql;
pub mod strategy;
pub mod worker;
