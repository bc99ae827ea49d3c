//! Engines decide who goes next and what time means. All else is the workers' and the model's.

pub mod calibrate;
pub mod check;
mod cluster;
pub mod confirm;
pub mod live;
pub mod replay;
pub mod schedule;
pub mod sim;
pub mod stepwise;
pub mod threads;
mod timed;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// How far a run has got, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    cancel: Option<&'static AtomicBool>,
}

impl Progress {
    /// For work that stops early, and tidily, once `flag` is set.
    pub fn cancelled_by(flag: &'static AtomicBool) -> Self {
        Self { cancel: Some(flag), ..Self::default() }
    }

    fn is_cancelled(&self) -> bool {
        self.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// The requests that have ended, or the states that a search has seen.
    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    fn report(&self, done: u64) {
        self.done.store(done, Ordering::Relaxed);
    }
}
