//! A scenario without time: any worker may take its next step at any moment. `replay` follows one
//! path through such a world, and `check` follows all.
//!
//! A step is a function of the world, a [`Move`] and a [`Chooser`]'s answers. On the model a world
//! is plain data, which can be cloned and hashed. On a server it can only go forward.

mod alone;
mod canonical;
mod clock;
mod context;
mod history;
mod influence;
mod keys;
mod marks;
mod moves;
mod rules;
mod step;
mod trace;

pub use alone::Seeded;
pub use context::{Chooser, Counters, FinishedRow, Report};
pub use history::{Call, DEADLOCKS_FOLLOWED, History};
pub use influence::{Influence, Site, TableUse, TableWrite, row_lock};
pub use keys::Keys;
pub use rules::Rules;
pub use trace::Trace;

use super::schedule::Mark;
use crate::analysis::{Finding, Findings};
use crate::backend::{Backend, Cluster};
use crate::experiment::Experiment;
use crate::fingerprint::{Shared, Unhashed};
use crate::handler::{EPOCH, Headway};
use crate::runtime::{Label, Runtime, WorkerId};
use crate::scenario::When;

#[derive(Clone, Debug, Hash)]
pub struct World<'e, B = Cluster<'e>> {
    pub rules: Unhashed<&'e Rules<'e>>,
    pub runtime: Runtime<'e, B>,
    pub counters: Counters,
    /// Kept only where outcomes are judged, since it tells more states apart.
    pub history: Option<Shared<History>>,
    faults_left: u32,
}

/// What can happen next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// A worker's next step, perhaps with a fault or a timeout, and perhaps only part of it.
    Worker { worker: WorkerId, mark: Option<Mark>, part: bool },
    /// A replica applies its next commit.
    Replica(usize),
}

impl Move {
    /// A worker's ordinary step, taken whole.
    pub fn plain(worker: WorkerId) -> Self {
        Self::Worker { worker, mark: None, part: false }
    }
}

impl<'e> World<'e> {
    pub fn on_model(rules: &'e Rules<'e>) -> Self {
        Self::new(rules, Cluster::new(rules.experiment))
    }

    pub fn without_load_on_model(rules: &'e Rules<'e>) -> Self {
        Self::without_load(rules, Cluster::new(rules.experiment))
    }
}

impl<'e, B: Backend> World<'e, B> {
    pub fn new(rules: &'e Rules<'e>, backend: B) -> Self {
        let mut world = Self::without_load(rules, backend);
        for (kind, crew) in rules.rung.crews.iter().enumerate() {
            for (number, requests) in crew.members() {
                world.hire(Label { kind, number }, 1, requests);
            }
        }
        world.runtime.workers.sort_by_key(|worker| *worker.label);
        world.runtime.reindex();
        world
    }

    /// The world at the start of its scope, with the background jobs as its only workers.
    pub fn without_load(rules: &'e Rules<'e>, backend: B) -> Self {
        let scope = &rules.experiment.scenario.scope;
        let mut runtime = Runtime::new(rules.experiment, backend, |_| scope.ticks.into());
        runtime.workers.retain(|worker| rules.is_job(worker));
        let (counters, faults_left) = (Counters::default(), scope.faults);
        let mut world = Self { rules: Unhashed(rules), runtime, counters, history: None, faults_left };
        rules.rung.start.iter().for_each(|start| world.approach(start).for_each(drop));
        Self { history: rules.keeps_history.then(Shared::default), ..world }
    }

    pub fn experiment(&self) -> &'e Experiment {
        self.rules.0.experiment
    }

    /// How far a worker has got in its request.
    pub fn headway(&self, worker: WorkerId) -> Headway {
        let this = &self.runtime.workers[worker];
        if this.is_running() {
            this.handler.headway(self.runtime.program(worker))
        } else {
            Headway::default()
        }
    }

    /// The rows that a worker's `FOR EACH` has yet to reach, if it is in one.
    pub fn rows_to_come(&self, worker: WorkerId) -> Option<usize> {
        let this = Some(&self.runtime.workers[worker]).filter(|this| this.is_running())?;
        this.handler.rows_to_come(self.runtime.program(worker))
    }

    /// The clock, unless it has leapt for the background jobs.
    pub fn clock_before_leaps(&self) -> i64 {
        if self.runtime.is_winding_down() { 0 } else { self.counters.clock }
    }

    /// How many UUIDs and message numbers have been given out, of those that someone may see.
    pub fn numbers_drawn(&self) -> u64 {
        let seen =
            self.runtime.delivered.iter().zip(&self.rules.is_numbered).filter(|(_, matters)| **matters);
        self.counters.ids_drawn
            + u64::from(self.counters.collisions)
            + seen.map(|(&delivered, _)| delivered as u64).sum::<u64>()
    }

    /// The invariants of one kind that do not hold now.
    pub fn broken(&mut self, when: When) -> Vec<Finding> {
        self.runtime.violations(when, EPOCH + self.counters.clock)
    }

    /// What is wrong with a world that goes no further: its invariants, or that it is not finished.
    pub fn judge_end(&mut self, findings: &mut Findings) {
        match self.runtime.stuck_reason() {
            Some(reason) => findings.add_stuck(&reason),
            None => findings.extend(self.broken(When::End)),
        }
    }
}
