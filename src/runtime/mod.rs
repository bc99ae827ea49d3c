//! The life of a request, written once for every scheduler: admission, attempts, statements,
//! retries, messages, faults and the end.
//!
//! ```text
//! Idle ─begin─▶ Arrived ─admit─▶ Ready ◀──answer── Executing ⇄ Blocked, Paused, Committing, Pending
//!   ▲                              │ ╰────statement────▶╯
//!   ╰───────────end, or retry──────╯
//! ```
//!
//! The runtime has no clock and makes no choice. A [`Scheduler`] calls its verbs in whatever order
//! and at whatever time it likes, answers its few questions, and hears of all that happens as [`Event`]s.

mod admission;
mod attempt;
mod event;
mod faults;
mod jobs;
mod memo;
mod statement;
mod worker;

use smallvec::SmallVec;

pub use admission::Gate;
pub use event::{Answer, Event, Message};
pub use faults::{Fault, Loss, Reach};
pub use jobs::{LEAP, Round};
pub use memo::Memo;
pub use worker::{Connections, Label, State, Worker, WorkerId};

use crate::analysis::{Finding, Ledger};
use crate::backend::{Backend, Connection, Moment};
use crate::experiment::Experiment;
use crate::fingerprint::Unhashed;
use crate::handler::program::ITERATION;
use crate::handler::{Environment, Program};
use crate::scenario::{Request, Trigger, When};
use admission::Admission;
use jobs::WindDown;

/// What the runtime leaves to whoever drives it.
pub trait Scheduler<B: Backend> {
    type Environment: Environment;

    /// Whether it may want another victim of a deadlock than the server's own.
    const PICKS_VICTIMS: bool;

    /// Time and chance as the moving worker meets them, whose clock is off by `clock_error` microseconds.
    fn environment(&mut self, clock_error: i64) -> &mut Self::Environment;

    /// How often one request may try again. `None` is for ever.
    fn retry_limit(&self) -> Option<u32>;

    /// Takes the next worker out of the line at a gate, if this scheduler keeps lines.
    fn next_in_line(&mut self, gate: Gate) -> Option<WorkerId>;

    /// Which member of a deadlock loses. The server's own choice is the first.
    fn victim(&mut self, cycle: &[Label]) -> usize;

    fn observe(&mut self, runtime: &mut Runtime<B>, worker: WorkerId, event: Event);
}

/// All workers, and all that they share. On the model it is plain data, which a search clones and hashes.
#[derive(Clone, Debug, Hash)]
pub struct Runtime<'e, B> {
    experiment: Unhashed<&'e Experiment>,
    pub backend: B,
    pub workers: Vec<Worker>,
    pub ledger: Ledger,
    /// How many messages of each kind have been delivered.
    pub delivered: Vec<usize>,
    wind_down: Option<WindDown>,
    admission: Unhashed<Admission>,
    /// The worker on each session of each database.
    owners: Unhashed<SmallVec<[SmallVec<[u32; 8]>; 1]>>,
}

impl<'e, B: Backend> Runtime<'e, B> {
    /// `requests` says how many requests each worker of a kind makes.
    pub fn new(experiment: &'e Experiment, backend: B, requests: impl Fn(&Request) -> u64) -> Self {
        let kinds = &experiment.scenario.requests;
        let hired =
            kinds.iter().enumerate().filter(|(_, kind)| !matches!(kind.trigger, Trigger::Message { .. }));
        let mut workers = Vec::with_capacity(hired.clone().map(|(_, request)| request.load.workers).sum());
        for (kind, request) in hired {
            let labels = (1..=request.load.workers).map(|number| Label { kind, number });
            workers.extend(labels.map(|label| Worker::new(experiment, label, requests(request))));
        }
        Self {
            experiment: Unhashed(experiment),
            backend,
            workers,
            ledger: experiment.invariants.ledger.clone(),
            delivered: vec![0; kinds.len()],
            wind_down: None,
            admission: Unhashed::default(),
            owners: Unhashed(smallvec::smallvec![SmallVec::new(); experiment.databases.len()]),
        }
    }

    #[inline]
    pub fn experiment(&self) -> &'e Experiment {
        self.experiment.0
    }

    #[inline]
    pub fn request(&self, worker: WorkerId) -> &'e Request {
        &self.experiment.0.scenario.requests[self.workers[worker].kind]
    }

    #[inline]
    pub fn program(&self, worker: WorkerId) -> &'e Program {
        &self.experiment.0.programs[self.workers[worker].kind]
    }

    pub fn name_of(&self, worker: WorkerId) -> String {
        self.workers[worker].label.name(&self.experiment)
    }

    /// The worker that has a connection. A prepared transaction has none.
    #[inline]
    pub fn owner(&self, connection: Connection) -> Option<WorkerId> {
        let worker = *self.owners[connection.database].get(connection.session)? as WorkerId;
        (self.workers.get(worker)?.connections.to(connection.database) == Some(connection)).then_some(worker)
    }

    #[inline]
    fn set_owner(&mut self, Connection { database, session }: Connection, worker: WorkerId) {
        let owners = &mut self.owners[database];
        match owners.get_mut(session) {
            Some(owner) => *owner = worker as u32,
            None => owners.resize(session + 1, worker as u32),
        }
    }

    /// Works out again who has which session and turn, after the workers have been reordered.
    pub fn reindex(&mut self) {
        *self.admission = Admission::of(&self.workers);
        for worker in 0..self.workers.len() {
            self.workers[worker].connections.clone().iter().for_each(|held| self.set_owner(held, worker));
        }
    }

    /// Adds a worker that has `requests` to make, the first of them being this `iteration`.
    pub fn hire(&mut self, label: Label, iteration: u64, requests: u64) -> WorkerId {
        let is_counted = self.experiment.programs[label.kind].needed_at_start[ITERATION];
        let iteration = if is_counted { iteration - 1 } else { 0 };
        self.workers.push(Worker { iteration, ..Worker::new(&self.experiment, label, requests) });
        self.workers.len() - 1
    }

    /// Gives a message a worker, in the place of a `vacant` one if there is one.
    pub fn deliver(&mut self, Message { kind, arguments }: Message, vacant: Option<WorkerId>) -> WorkerId {
        self.delivered[kind] += 1;
        let label = Label { kind, number: self.delivered[kind] };
        let worker = Worker { arguments, ..Worker::new(&self.experiment, label, 1) };
        match vacant {
            Some(vacant) => self.workers[vacant] = worker,
            None => self.workers.push(worker),
        }
        vacant.unwrap_or(self.workers.len() - 1)
    }

    pub fn is_finished(&self) -> bool {
        self.workers.iter().all(Worker::is_finished)
    }

    /// The invariants of one kind that do not hold at `now`.
    pub fn violations(&mut self, when: When, now: i64) -> Vec<Finding> {
        self.backend.violations(when, Moment { ledger: &self.ledger, now }, &|_| false)
    }

    /// What a worker waits for, in words.
    pub fn awaited(&self, worker: WorkerId) -> Option<String> {
        self.workers[worker].connections.iter().find_map(|connection| self.backend.describe_wait(connection))
    }

    /// Why the work never ends, if nobody is going to move again and some is left.
    pub fn stuck_reason(&self) -> Option<String> {
        let unfinished = (0..self.workers.len()).filter(|&worker| !self.workers[worker].is_finished());
        let worker = unfinished.min_by_key(|&worker| {
            (self.request(worker).is_job(), self.workers[worker].state != State::Blocked)
        })?;
        let name = self.name_of(worker);
        let awaited = match (self.awaited(worker), self.workers[worker].state) {
            (Some(lock), _) => lock,
            (None, State::Pending) => "a lock".to_owned(),
            (None, State::Connecting) => "a connection".to_owned(),
            (None, State::Queued | State::InBatch) => "its turn".to_owned(),
            (None, _) => return Some(format!("{name} goes round a loop for ever")),
        };
        Some(format!("{name} waits for ever for {awaited}"))
    }
}
