//! The messages that are on their way, and the count of the work that has yet to end.

use std::collections::VecDeque;

use super::timing::{Timing, Wait};
use crate::runtime::{Message, WorkerId};

#[derive(Clone)]
pub struct Envelope {
    pub message: Message,
    /// How many messages led to this one.
    pub hops: u32,
}

#[derive(Clone, Default)]
pub struct Mailbox {
    pub outgoing: Vec<Envelope>,
    /// The messages that wait until nothing else can move.
    pub timeouts: VecDeque<Envelope>,
    /// The workers whose message is dealt with, and whose place another can take.
    pub vacant: Vec<WorkerId>,
    /// The workers, jobs apart, that are due to move, and those that move only if someone wakes them.
    pub busy: usize,
    blocked: usize,
}

impl Mailbox {
    /// The requests and messages that have yet to end.
    pub fn pending(&self) -> usize {
        self.busy + self.blocked + self.timeouts.len() + self.outgoing.len()
    }

    /// The messages to deliver now. One timeout is among them if nothing else is left to happen.
    pub fn take_due(&mut self, none_is_woken: bool) -> Vec<Envelope> {
        if self.busy == 0 && self.outgoing.is_empty() && none_is_woken {
            self.outgoing.extend(self.timeouts.pop_front());
        }
        std::mem::take(&mut self.outgoing)
    }

    /// Sets what a worker waits for, and keeps the counts in step.
    #[inline]
    pub fn set_wait(&mut self, timing: &mut Timing, wait: Wait) {
        let before = std::mem::replace(&mut timing.wait, wait);
        if !timing.is_job {
            let is_blocked = |wait| usize::from(wait == Wait::Woken);
            let is_busy = |wait| usize::from(Wait::is_due(wait));
            self.busy = self.busy + is_busy(wait) - is_busy(before);
            self.blocked = self.blocked + is_blocked(wait) - is_blocked(before);
        }
    }
}
