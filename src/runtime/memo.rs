//! What a stepwise scheduler remembers of a worker's present request, beyond its handler's state.

use std::collections::BTreeSet;

use crate::sql::Value;

#[derive(Clone, Debug, Default, Hash)]
pub struct Memo {
    /// The inputs that chance or a schedule gave it.
    pub inputs: Vec<(String, Value)>,
    /// The numbers that its present attempt has drawn.
    pub draws: BTreeSet<i64>,
    /// The effects of its present attempt, and of those that it gave up in order to retry.
    pub effects: BTreeSet<usize>,
    pub earlier_effects: BTreeSet<usize>,
    /// How often it has moved the clock by reading it.
    pub ticks: u8,
    /// How many deadlocks it has lost, if each retry makes a new state.
    pub deadlocks: u8,
}
