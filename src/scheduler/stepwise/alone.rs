//! Requests that run one at a time, along a single path.

use std::collections::BTreeSet;

use super::{Chooser, Move, World};
use crate::analysis::Findings;
use crate::backend::Backend;
use crate::handler::program::Address;
use crate::handler::{Draw, Environment, RandomSource};
use crate::runtime::{Label, State, WorkerId};
use crate::scheduler::ladder::Start;
use crate::scheduler::schedule::Mark;
use crate::sql::Value;

/// A request that takes more steps than this is taken to wait for another.
const MOST_STEPS: usize = 2_000;

/// The requests before a start come from workers with these numbers and up, whom no scope has.
const FIRST_EARLY_WORKER: usize = 4;

/// What one request did, with the messages that it sent.
#[derive(Default)]
pub struct Solo {
    /// The kind and the address of each step, and whether it wrote a row.
    pub path: BTreeSet<(usize, Address, bool)>,
    pub ended_ok: bool,
    pub rows_matched: usize,
    pub findings: Findings,
}

/// Gives the inputs that it has, and draws the rest.
pub struct Seeded<'a> {
    inputs: &'a [(String, Value)],
    random: RandomSource,
}

impl<'a> Seeded<'a> {
    pub fn new(inputs: &'a [(String, Value)], seed: u64) -> Self {
        Self { inputs, random: RandomSource::new(seed, 0) }
    }
}

impl Chooser for Seeded<'_> {
    fn pick(&mut self, draw: Draw, _: bool) -> i64 {
        self.random.pick(draw)
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        self.inputs.iter().find(|(given, _)| given == name).map_or(value, |(_, given)| given.clone())
    }

    fn one_of(&mut self, _: Mark, _: &[Label]) -> usize {
        0
    }

    fn purge_lags(&mut self) -> bool {
        false
    }
}

impl<B: Backend> World<'_, B> {
    /// Adds a worker that has `requests` to make, the first of them being this `iteration`.
    pub fn hire(&mut self, label: Label, iteration: u64, requests: u64) -> WorkerId {
        let worker = self.runtime.hire(label, iteration, requests);
        self.rules.begin_if_unseen(&mut self.runtime.workers[worker]);
        worker
    }

    /// Runs one request and its messages, but no background job. `None` means that they do not end.
    pub fn run_alone(&mut self, label: Label, iteration: u64, chooser: &mut dyn Chooser) -> Option<Solo> {
        let (own, mut solo) = (self.hire(label, iteration, 1), Solo::default());
        for taken in 0..MOST_STEPS {
            let workers = &self.runtime.workers;
            let able = (own..workers.len()).filter(|&worker| self.options(worker).contains(&None));
            if let Some(worker) = able.min_by_key(|&worker| self.rules.is_timeout(&workers[worker])) {
                // An application's program has one statement, so only the length of its path tells of a guard.
                let is_script = self.runtime.request(worker).endpoint.is_none();
                let (kind, address) =
                    (workers[worker].kind, if is_script { workers[worker].handler.address() } else { taken });
                let report = self.step(Move::plain(worker), chooser, None);
                solo.path.insert((kind, address, report.has_written));
                solo.ended_ok |= report.ended_ok && worker == own;
                solo.rows_matched += report.rows_matched;
                solo.findings.merge(&report.findings);
            } else if let Some(step) = { self.replica_moves().next() } {
                self.step(step, chooser, None);
            } else {
                let has_ended = workers[own..].iter().all(|worker| worker.state == State::Done);
                self.runtime.workers.retain(|worker| worker.state != State::Done || worker.is_attached());
                self.runtime.reindex();
                return has_ended.then_some(solo);
            }
        }
        None
    }

    /// Runs the requests that lead to a start, one for each item, for as long as they end.
    pub fn approach<'a>(&'a mut self, start: &'a Start) -> impl Iterator<Item = Solo> + 'a {
        let mut chooser = Seeded::new(&start.inputs, 0);
        let labels =
            (FIRST_EARLY_WORKER..).take(start.requests).map(|number| Label { kind: start.kind, number });
        labels.map_while(move |label| self.run_alone(label, 1, &mut chooser))
    }
}
