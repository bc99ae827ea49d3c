//! The things that requests queue for, besides locks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::ClientId;
use crate::analysis::Nanos;

/// A number of places, given out in order of arrival: a connection pool, a waiting room, a queue.
#[derive(Clone, Debug)]
pub struct Places {
    free: usize,
    waiting: VecDeque<ClientId>,
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { free: count, waiting: VecDeque::new() }
    }

    /// Takes a place, or joins the line and returns false.
    pub fn take(&mut self, client: ClientId) -> bool {
        let Some(left) = self.free.checked_sub(1) else {
            self.waiting.push_back(client);
            return false;
        };
        self.free = left;
        true
    }

    pub fn has_line(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Gives a place back, and returns who has it now.
    pub fn leave(&mut self) -> Option<ClientId> {
        let next = self.waiting.pop_front();
        self.free += usize::from(next.is_none());
        next
    }
}

/// A database's processors, which take work in order of arrival.
#[derive(Clone, Debug)]
pub struct Cores {
    count: usize,
    busy_until: BinaryHeap<Reverse<Nanos>>,
}

impl Cores {
    pub fn new(count: usize) -> Self {
        Self { count, busy_until: BinaryHeap::new() }
    }

    /// When work that arrives `now` is done.
    pub fn work(&mut self, now: Nanos, length: Nanos) -> Nanos {
        let has_spare = self.busy_until.len() < self.count;
        if let Some(mut first) = self.busy_until.peek_mut().filter(|first| first.0 <= now || !has_spare) {
            first.0 = first.0.max(now).saturating_add(length);
            return first.0;
        }
        self.busy_until.push(Reverse(now.saturating_add(length)));
        now.saturating_add(length)
    }
}
