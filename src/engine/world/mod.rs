//! A scenario without time: any worker may take its next step at any moment. `replay` follows one
//! path through such a world, and `check` follows all.
//!
//! A world is plain data, and a step is a function of it, a [`Move`] and a [`Chooser`]'s answers.

mod actor;
mod canonical;
mod moves;
mod step;
mod trace;

pub use actor::{Actor, Label, State};
pub use step::{Chooser, Report};
pub use trace::Trace;

use super::cluster::Cluster;
use super::schedule::Mark;
use crate::analysis::{Finding, Findings};
use crate::experiment::Experiment;
use crate::fingerprint::Unhashed;
use crate::scenario::{Trigger, When};
use crate::sql::expr::Special;
use crate::worker::EPOCH;
use crate::worker::program::WORKER;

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

/// What holds for all worlds of one experiment.
#[derive(Debug)]
pub struct Rules<'e> {
    pub experiment: &'e Experiment,
    pub reads_clock: bool,
    /// Whether the overlap of two autocommit statements can show even if each touches one row.
    pub overlap_shows: bool,
    pub retries: Option<u32>,
    pub draws_ids: bool,
    pub has_jobs: bool,
    pub has_timeouts: bool,
    /// For each kind of request, whether it can begin before its first step without anyone knowing.
    begins_unseen: Vec<bool>,
    /// For each kind, whether its workers' numbers are ever looked at.
    pub is_numbered: Vec<bool>,
}

/// A strategy that allows fewer retries than this has set a limit of its own, which a search keeps.
const USUAL_RETRIES: u32 = 100;

impl<'e> Rules<'e> {
    pub fn new(experiment: &'e Experiment) -> Self {
        let Experiment { scenario, strategy, programs, .. } = experiment;
        let begins_unseen =
            programs.iter().zip(&scenario.requests).enumerate().map(|(kind, (program, request))| {
                request.trigger == Trigger::Load
                    && !experiment.queues(kind)
                    && strategy.admit.is_none()
                    && program.code[0].op.is_step()
                    && program.inputs.iter().all(|(_, input)| !input.calls(|_| true))
            });
        let triggers = || scenario.requests.iter().map(|request| &request.trigger);
        let tells_apart = experiment.invariants.ledger.tells_workers_apart();
        Self {
            experiment,
            // Only the clock ends a partition.
            reads_clock: experiment.calls(Special::reads_clock)
                || scenario.requests.iter().any(|request| request.faults.unreachable_for.is_some()),
            draws_ids: experiment.calls(|function| function == Special::Uuid),
            has_jobs: triggers().any(|trigger| matches!(trigger, Trigger::Every(_))),
            has_timeouts: triggers()
                .any(|trigger| matches!(trigger, Trigger::Message { when_idle: true, .. })),
            overlap_shows: experiment.is_sensitive_to_overlap(),
            retries: scenario
                .scope
                .retries
                .into_iter()
                .chain(Some(strategy.retries).filter(|&own| own < USUAL_RETRIES))
                .min(),
            begins_unseen: begins_unseen.collect(),
            is_numbered: programs
                .iter()
                .map(|program| tells_apart || program.needed_at_start[WORKER])
                .collect(),
        }
    }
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
