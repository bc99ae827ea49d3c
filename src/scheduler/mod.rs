//! Schedulers decide who goes next, what time means and which faults strike. All else is the runtime's.
//!
//! `timed` is a load in time, which `sim`, `threads` and `live` drive. `stepwise` moves one step at a
//! time in an order that its caller chooses, as `replay`, `confirm` and `check` do.

pub mod calibrate;
pub mod check;
pub mod confirm;
pub mod heading;
pub mod ladder;
pub mod live;
pub mod replay;
pub mod schedule;
pub mod serial;
pub mod sim;
pub mod stepwise;
pub mod threads;
pub mod timed;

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
