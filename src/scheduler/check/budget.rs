//! Keeps a search within its limits, and reports its progress.

use std::time::Instant;

use super::Options;
use crate::scheduler::Progress;

/// A search that gets this deep goes on only if a simulation shows that the work does end.
pub const USUAL_DEPTH: usize = 500;

/// The share of the memory limit that is kept for what a search allocates between two looks at it.
const SHARE_IN_RESERVE: usize = 8;

/// Why a search stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Limit {
    #[strum(to_string = "at `--max-states`")]
    States,
    #[strum(to_string = "at `--timeout`")]
    Time,
    #[strum(to_string = "at `--max-memory`")]
    Memory,
    #[strum(to_string = "because a value or the clock seems to grow for ever")]
    Depth,
    #[strum(to_string = "because it was interrupted")]
    Interrupt,
}

pub struct Budget<'a> {
    pub options: &'a Options,
    progress: &'a Progress,
    start: Instant,
    /// The longest path to follow.
    pub depth: usize,
    /// The states of the scopes that have been searched already.
    pub spent: usize,
}

impl<'a> Budget<'a> {
    pub fn new(options: &'a Options, progress: &'a Progress) -> Self {
        Self { options, progress, start: Instant::now(), depth: USUAL_DEPTH, spent: 0 }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.start.checked_add(self.options.timeout)
    }

    /// Fails with the limit that a search with so many `states` has reached, or would if it took `more_bytes` at once.
    pub fn allows(&self, states: usize, more_bytes: usize) -> Result<(), Limit> {
        let states = self.spent + states;
        self.progress.report(states as u64);
        let allowed = self.options.max_memory - self.options.max_memory / SHARE_IN_RESERVE;
        let in_use = || memory_stats::memory_stats().map_or(0, |usage| usage.physical_mem);
        match () {
            () if self.progress.is_cancelled() => Err(Limit::Interrupt),
            () if states >= self.options.max_states => Err(Limit::States),
            () if self.start.elapsed() >= self.options.timeout => Err(Limit::Time),
            () if in_use() + more_bytes > allowed => Err(Limit::Memory),
            () => Ok(()),
        }
    }
}

/// The bytes that a collection of `T` asks for if `more` items come, since it then moves to twice the room.
pub fn growth<T>(len: usize, capacity: usize, more: usize) -> usize {
    if len + more > capacity { 2 * capacity * size_of::<T>() } else { 0 }
}
