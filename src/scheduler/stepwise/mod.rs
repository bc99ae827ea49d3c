//! A scenario without time: any worker may take its next step at any moment. `replay` follows one
//! path through such a world, and `check` follows all.
//!
//! A world is plain data, and a step is a function of it, a [`Move`] and a [`Chooser`]'s answers.

mod actor;
mod canonical;
mod moves;
mod rules;
mod step;
mod trace;

use std::time::Duration;

pub use actor::{Actor, Label, State};
pub use rules::Rules;
pub use step::{Chooser, Report};
pub use trace::Trace;

use super::cluster::Cluster;
use super::schedule::Mark;
use crate::analysis::{Finding, Findings};
use crate::experiment::Experiment;
use crate::fingerprint::Unhashed;
use crate::handler::EPOCH;
use crate::scenario::{Trigger, When};

#[derive(Clone, Debug, Hash)]
pub struct World<'e> {
    pub rules: Unhashed<&'e Rules<'e>>,
    pub cluster: Cluster<'e>,
    pub actors: Vec<Actor>,
    /// Microseconds since the start. It stays at 0 if nothing reads it.
    pub clock: i64,
    faults_left: u32,
    ids_drawn: u64,
    /// How many messages of each kind have been sent.
    sent: Vec<usize>,
    wind_down: Option<WindDown>,
}

/// The end of a run, when background jobs go round until they change nothing.
#[derive(Clone, Copy, Debug, Default, Hash)]
struct WindDown {
    leaps: u32,
    /// Whether this round has changed anything, and whether any since the last leap did.
    has_changed: bool,
    leap_helped: bool,
}

/// What can happen next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// An actor's next step, perhaps with a fault or a timeout, and perhaps only part of it.
    Actor { actor: usize, mark: Option<Mark>, part: bool },
    /// A replica applies its next commit.
    Replica(usize),
}

fn micros(length: Duration) -> i64 {
    length.as_micros().try_into().unwrap_or(i64::MAX)
}

impl<'e> World<'e> {
    pub fn new(rules: &'e Rules<'e>) -> Self {
        let scenario = &rules.experiment.scenario;
        let mut actors = Vec::new();
        for (kind, request) in scenario.requests.iter().enumerate() {
            let (workers, requests) = match request.trigger {
                Trigger::Load => (request.load.workers, request.load.repeat),
                Trigger::Every(_) => (request.load.workers, scenario.scope.ticks.into()),
                Trigger::Message { .. } => (0, 0),
            };
            actors.extend((1..=workers).map(|number| Actor::new(rules, Label { kind, number }, requests)));
        }
        Self {
            rules: Unhashed(rules),
            cluster: Cluster::new(rules.experiment),
            actors,
            clock: 0,
            faults_left: scenario.scope.faults,
            ids_drawn: 0,
            sent: vec![0; scenario.requests.len()],
            wind_down: None,
        }
    }

    pub fn experiment(&self) -> &'e Experiment {
        self.rules.0.experiment
    }

    pub fn now(&self) -> i64 {
        EPOCH + self.clock
    }

    /// The clock, unless it has leapt for the background jobs.
    pub fn clock_before_leaps(&self) -> i64 {
        if self.wind_down.is_some() { 0 } else { self.clock }
    }

    /// The sum of all counts whose values someone may see.
    pub fn counters(&self) -> u64 {
        let seen = self.sent.iter().zip(&self.rules.is_numbered).filter(|(_, is_numbered)| **is_numbered);
        self.ids_drawn + seen.map(|(&sent, _)| sent as u64).sum::<u64>()
    }

    pub fn name_of(&self, label: Label) -> String {
        self.experiment().worker_name(label.kind, label.number)
    }

    pub fn is_message(&self, actor: usize) -> bool {
        let request = &self.experiment().scenario.requests[self.actors[actor].label.kind];
        matches!(request.trigger, Trigger::Message { .. })
    }

    /// Whether all work has ended.
    pub fn is_finished(&self) -> bool {
        self.actors.iter().all(|actor| matches!(actor.state, State::Done | State::Resting))
    }

    /// The invariants of one kind that do not hold now.
    pub fn broken(&mut self, when: When) -> Vec<Finding> {
        self.cluster.broken(when, self.now(), |_| false)
    }

    /// What is wrong with a world that goes no further: its invariants, or that it is not finished.
    pub fn judge_end(&mut self, findings: &mut Findings) {
        let unfinished =
            self.actors.iter().filter(|actor| !matches!(actor.state, State::Done | State::Resting));
        let Some(actor) = unfinished.min_by_key(|actor| !matches!(actor.state, State::Waiting)) else {
            return self.broken(When::End).into_iter().for_each(|finding| findings.add(finding));
        };
        let name = self.name_of(*actor.label);
        findings.add_stuck(&match (actor.awaited(&self.cluster), &actor.state) {
            (Some(resource), _) => format!("{name} waits for ever for {resource}"),
            (None, State::Queued) => format!("{name} waits for ever for its turn"),
            (None, _) => format!("{name} goes round a loop for ever"),
        });
    }
}
