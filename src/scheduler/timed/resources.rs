//! The things that requests queue for, besides locks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use crate::analysis::Nanos;
use crate::runtime::{Gate, WorkerId};
use crate::sql::Value;

/// Those who wait at the runtime's gates, in order of arrival.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    at_limit: VecDeque<WorkerId>,
    at_queues: FxHashMap<Value, VecDeque<WorkerId>>,
}

impl Lines {
    pub fn join(&mut self, gate: Gate, worker: WorkerId) {
        match gate {
            Gate::Limit => self.at_limit.push_back(worker),
            Gate::Queue(key) => self.at_queues.entry(key.clone()).or_default().push_back(worker),
        }
    }

    pub fn next(&mut self, gate: Gate) -> Option<WorkerId> {
        let Gate::Queue(key) = gate else { return self.at_limit.pop_front() };
        let next = self.at_queues.get_mut(key)?.pop_front();
        if next.is_none() {
            self.at_queues.remove(key);
        }
        next
    }
}

/// A connection pool: a number of places, given out in order of arrival.
#[derive(Clone, Debug)]
pub struct Semaphore {
    free: usize,
    waiting: VecDeque<WorkerId>,
}

impl Semaphore {
    pub fn new(count: usize) -> Self {
        Self { free: count, waiting: VecDeque::new() }
    }

    /// Takes a place, or joins the line and returns false.
    pub fn acquire(&mut self, worker: WorkerId) -> bool {
        let Some(left) = self.free.checked_sub(1) else {
            self.waiting.push_back(worker);
            return false;
        };
        self.free = left;
        true
    }

    /// Gives a place back, and returns who has it now.
    pub fn release(&mut self) -> Option<WorkerId> {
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
