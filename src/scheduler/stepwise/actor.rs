//! A worker, a message or a background job, as a world holds it.

use super::Rules;
use crate::fingerprint::Unhashed;
use crate::handler::{Interpreter, RandomSource, Response};
use crate::scenario::Trigger;
use crate::scheduler::cluster::{Cluster, Connections};
use crate::sql::Value;
use crate::sql::expr::VariableId;

/// Which one it is, for people. Nothing that happens depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub kind: usize,
    pub number: usize,
}

#[derive(Clone, Debug, Hash)]
pub struct Actor {
    pub label: Unhashed<Label>,
    pub kind: usize,
    /// Its number in the ledger, or 0 if no invariant looks.
    pub(super) number: usize,
    pub state: State,
    /// The requests that it has yet to begin.
    pub requests_left: u64,
    pub worker: Interpreter,
    pub connections: Connections,
    /// What a message brought, until it begins.
    pub(super) arguments: Vec<(VariableId, Value)>,
    /// Counted only if they are limited.
    pub(super) retries: u32,
    /// Set while it is inside the waiting room or has its queue's turn, to the queue's key.
    pub turn: Option<Value>,
    /// How far its `now()` is off, in microseconds.
    pub(super) clock_error: i64,
    /// The clock's reading at which the partition that it is in ends.
    pub(super) cut_off_until: Option<i64>,
    /// Whether its connection breaks once its statement has acted.
    pub(super) loses_answer: bool,
    /// A job's runs beyond the scope's. Counted only if it reads `:iteration`.
    pub(super) late_runs: u64,
}

#[derive(Clone, Debug, Hash)]
pub enum State {
    /// Its next step begins a request.
    Idle,
    /// It waits for its turn. A search never stays here: it begins a request only when it can.
    Queued,
    Ready,
    /// It tries again, and must first get its turn again.
    Requeued,
    /// It has done its part of a batch, and another has taken over.
    InBatch,
    /// Its statement waits for a lock.
    Waiting,
    /// Its statement has stopped half way.
    Paused,
    /// Its statement is done but for the commit.
    Committing(Box<Response>),
    /// A background job that has no run left.
    Resting,
    Done,
}

impl Actor {
    pub(super) fn new(rules: &Rules, label: Label, requests: u64) -> Self {
        let experiment = rules.experiment;
        let mut actor = Self {
            label: Unhashed(label),
            kind: label.kind,
            number: if experiment.invariants.ledger.tells_workers_apart() { label.number } else { 0 },
            state: State::Idle,
            requests_left: requests,
            worker: Interpreter::new(&experiment.programs[label.kind], label.number),
            connections: Connections::default(),
            arguments: Vec::new(),
            retries: 0,
            turn: None,
            clock_error: experiment.scenario.requests[label.kind].faults.clock_skew,
            cut_off_until: None,
            loses_answer: false,
            late_runs: 0,
        };
        actor.await_next_request(rules);
        actor
    }

    /// A request that can begin unseen does so at once, so that a retry is the same state as a
    /// first try.
    pub(super) fn await_next_request(&mut self, rules: &Rules) {
        (self.retries, self.turn) = (0, None);
        self.state = match self.requests_left {
            0 if self.is_job(rules) => State::Resting,
            0 => State::Done,
            _ => State::Idle,
        };
        if self.requests_left > 0 && rules.begins_unseen[self.kind] {
            self.begin(rules, &mut RandomSource::new(0, 0));
        }
    }

    pub fn begin(&mut self, rules: &Rules, outside: &mut impl crate::handler::Environment) {
        let scenario = &rules.experiment.scenario;
        let request = &scenario.requests[self.kind];
        let total = match request.trigger {
            Trigger::Load => request.load.repeat,
            Trigger::Every(_) => u64::from(scenario.scope.ticks) + self.late_runs,
            Trigger::Message { .. } => 1,
        };
        self.requests_left -= 1;
        self.state = State::Ready;
        let arguments = std::mem::take(&mut self.arguments);
        self.worker.begin(
            &rules.experiment.programs[self.kind],
            total - self.requests_left,
            &arguments,
            outside,
        );
    }

    pub fn is_job(&self, rules: &Rules) -> bool {
        matches!(rules.experiment.scenario.requests[self.kind].trigger, Trigger::Every(_))
    }

    /// Whether it is a timeout, which fires only when nothing but jobs and replicas can move.
    pub fn is_timeout(&self, rules: &Rules) -> bool {
        let trigger = &rules.experiment.scenario.requests[self.kind].trigger;
        matches!((&self.state, trigger), (State::Idle, Trigger::Message { when_idle: true, .. }))
    }

    /// Whether others' steps can depend on it or change it.
    pub fn is_attached(&self) -> bool {
        !self.connections.is_empty() || self.turn.is_some()
    }

    /// What it waits for, in words.
    pub fn awaited(&self, cluster: &Cluster) -> Option<String> {
        self.connections
            .iter()
            .find_map(|(database, session)| cluster.databases[database].describe_wait(session))
    }
}
