//! Engines decide who goes next and what time means. All else is the workers' and the model's.

mod cluster;
mod load;
pub mod replay;
pub mod schedule;
pub mod sim;
pub mod threads;
pub mod world;

use std::sync::atomic::{AtomicU64, Ordering};

/// How far a run has got, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
}

impl Progress {
    /// The requests that have ended, or the states that a search has seen.
    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    fn report(&self, done: u64) {
        self.done.store(done, Ordering::Relaxed);
    }
}
