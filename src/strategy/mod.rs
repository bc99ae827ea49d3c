//! Strategies as pure rewrites of a scenario's scripts.

use crate::scenario::SetupStatement;
use crate::script::Block;

/// A scenario's scripts under one strategy.
#[derive(Clone, Debug)]
pub struct Rewrite {
    /// One for each request, in the scenario's order.
    pub scripts: Vec<Block>,
    /// For each database, the statements to run after its own setup and the strategy's.
    pub setup: Vec<Vec<SetupStatement>>,
    /// Plain sentences on what the rewrite cannot guard, or puts at risk.
    pub caveats: Vec<String>,
}

/// Why a strategy cannot be derived for a scenario.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotApplicable(pub String);
