//! Where one worker of a load stands in time.

use crate::analysis::Nanos;
use crate::handler::{Action, RandomSource, Response};
use crate::model::Resource;
use crate::runtime::Label;
use crate::scenario::Request;

/// What a worker waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Until(Nanos),
    Woken,
    /// To be woken, or at the latest for this time.
    WokenBy(Nanos),
    /// For its thread to carry out the backend's calls.
    Backend,
    Done,
}

#[derive(Clone)]
pub struct Timing {
    /// What it does when it is resumed.
    pub phase: Phase,
    pub wait: Wait,
    /// Its own clock, which may be ahead of the run's.
    pub time: Nanos,
    /// Draws its inputs, so that every strategy meets the same ones.
    pub random: RandomSource,
    /// The watchdog's count of steps when it last took one.
    pub last_step: u64,
    /// When its request arrived.
    pub arrived: Nanos,
    /// When its attempt began, plus all that it has waited since.
    pub idle_until: Nanos,
    /// Its wait before the last retry.
    pub backoff: Nanos,
    /// How many messages led to its request.
    pub hops: u32,
    /// What it does once the run's clock has caught up with its own.
    pub deferred: Option<Box<Action>>,
    pub trip: Trip,
    pub is_job: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Arriving,
    /// At the limit that `admit` sets, and then at its queue.
    Entering,
    Queueing,
    Starting,
    /// Between two steps of its handler.
    Ready,
    /// It has a deferred action to perform.
    Due,
    /// The phases of one statement.
    Connecting,
    Connected,
    Delivered,
    Executing,
    Blocked,
    Committing,
    HangingUp,
    Done,
}

/// One statement's way to the database and back.
#[derive(Clone, Default)]
pub struct Trip {
    pub database: usize,
    /// When its present wait began.
    pub since: Nanos,
    pub way_back: Nanos,
    pub lock_wait: Option<Box<LockWait>>,
    /// A buffer to swap for the response while that waits for the flush.
    pub spare: Option<Box<Response>>,
}

#[derive(Clone)]
pub struct LockWait {
    pub lock: Resource,
    /// When the statement looks for a deadlock, and when it gives up.
    pub search_at: Option<Nanos>,
    pub give_up_at: Option<Nanos>,
}

impl Wait {
    /// Whether it ends by itself.
    pub fn is_due(self) -> bool {
        matches!(self, Self::Until(_) | Self::WokenBy(_) | Self::Backend)
    }
}

impl Timing {
    pub fn new(request: &Request, Label { kind, number }: Label, seed: u64, start: Nanos) -> Self {
        Self {
            phase: Phase::Arriving,
            wait: Wait::Until(start),
            time: start,
            random: RandomSource::new(seed, (kind as u64) << 48 | number as u64),
            last_step: 0,
            arrived: start,
            idle_until: start,
            backoff: 0,
            hops: 0,
            deferred: None,
            trip: Trip::default(),
            is_job: request.is_job(),
        }
    }

    #[inline]
    pub fn pass(&mut self, length: Nanos) {
        self.time = self.time.saturating_add(length);
    }

    /// Notes a wait that began at `since`, and returns how much it adds to the requests' waits.
    #[inline]
    pub fn waited(&mut self, since: Nanos) -> u128 {
        self.idle_until += self.time - since;
        if self.is_job { 0 } else { (self.time - since).into() }
    }
}
