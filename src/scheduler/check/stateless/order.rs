//! One order of steps on the server.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::access::{Access, Footprint, Mode, Resource};
use super::commits::Commits;
use super::finds_lost_updates_by_text;
use super::stage::Stage;
use super::transactions::{Habits, Transactions};
use super::tree::{self, Taken};
use crate::analysis::outcome::Table;
use crate::analysis::{Ledger, shows_lost_update};
use crate::backend::{Connection, Lockstep, Logged, Progress};
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::runtime::{State, Worker, WorkerId};
use crate::scenario::{Trigger, When};
use crate::scheduler::check::choices::{Gaps, Odometer};
use crate::scheduler::replay::Replay;
use crate::scheduler::schedule::Mark;
use crate::scheduler::stepwise::{History, Move, Report, Rules, World};
use crate::server::Result;
use crate::sql::Value;

/// An order that is longer than this is given up.
const MOST_STEPS: usize = 5_000;

/// A script that is back in one state this often, while nothing has changed, is waiting in a loop. An
/// application's state cannot be seen, so it has to repeat a statement far more often than that.
const SCRIPT_REPEATS: u8 = 2;
const APPLICATION_REPEATS: u8 = 50;

/// Requests can deadlock, retry and deadlock again for ever, and each round multiplies the orders. So after this
/// many deadlocks in an order, a loser retries only once no other request can move. Little is lost by that:
/// an attempt that was rolled back leaves its worker as if it had not begun, and those orders are all run.
const FREE_RETRIES: usize = 1;

pub struct Order<'a, 'e, 's, 'scope> {
    stage: &'a mut Stage<'s, 'scope>,
    pub replay: Replay<'e, Lockstep<'s, 'scope>>,
    pub transactions: Transactions,
    /// If not, the commit of every autocommit write is a step of its own.
    is_shown: bool,
    last: WorkerId,
    /// The connections whose statements wait for a lock.
    blocked: Vec<Connection>,
    /// How often each worker has been in each state since anything changed.
    visits: FxHashMap<(WorkerId, Fingerprint), u8>,
    is_over: bool,
    pub gaps: Gaps,
    pub ended_ok: bool,
    /// Whether it has had a fault that could not strike, and so is no run of the scenario.
    pub is_void: bool,
    /// How many deadlocks requests have lost that retry without a limit, and the losers who wait their turn.
    deadlocks: usize,
    benched: Vec<WorkerId>,
    /// The workers that wait for the one before them to begin, since nothing tells the two apart.
    twins: Vec<WorkerId>,
}

/// Which of a worker's moves, and the answers to the questions in it.
#[derive(Clone)]
pub struct Way(usize, Odometer);

impl<'a, 'e, 's, 'scope> Order<'a, 'e, 's, 'scope> {
    /// An order for a person to read has a timeline, and splits only what its schedule does.
    pub fn new(
        stage: &'a mut Stage<'s, 'scope>,
        rules: &'e Rules<'e>,
        habits: Habits,
        seed: u64,
        is_shown: bool,
    ) -> Result<Self> {
        let keeps_timeline = is_shown || finds_lost_updates_by_text(rules.experiment);
        let mut replay = Replay::new(World::new(rules, stage.reset(false)?), seed, keeps_timeline);
        stage.note_all(&mut replay.world.runtime.backend);
        Ok(Self {
            transactions: Transactions::new(stage.structure(), stage.sandbox.kind(), habits),
            stage,
            replay,
            is_shown,
            last: 0,
            blocked: Vec::new(),
            visits: FxHashMap::default(),
            is_over: false,
            gaps: Gaps::default(),
            ended_ok: false,
            is_void: false,
            deadlocks: 0,
            benched: Vec::new(),
            twins: Vec::new(),
        })
    }

    /// Leaves out the orders that differ only in which of two equal workers is which, and joins `commits` to
    /// their statements. Not for an application, whose transactions and state are its own.
    pub fn take_shortcuts(&mut self, commits: Commits) {
        let World { rules, runtime, .. } = &self.replay.world;
        if self.stage.sandbox.application.is_some() {
            return;
        }
        let is_twin = |&id: &WorkerId| {
            let (before, this) = (&runtime.workers[id - 1], &runtime.workers[id]);
            (before.kind, before.requests_left) == (this.kind, this.requests_left)
                && runtime.request(id).trigger == Trigger::Load
                && !rules.is_numbered[this.kind]
        };
        self.twins = (1..runtime.workers.len()).filter(is_twin).collect();
        // A write that finds nothing takes effect before its commit, but its request ends only then.
        let sees_ends = runtime.ledger.keeps(Ledger::REQUESTS)
            && rules.experiment.invariants.at(When::Always).next().is_some();
        self.transactions.commits = (!sees_ends && !rules.reads_clock).then_some(commits);
    }

    pub fn is_cut_short(&self) -> bool {
        self.replay.taken.entries.len() >= MOST_STEPS
    }

    /// What to hold against the serial orders, unless nothing can be.
    pub fn history(&self) -> Option<History> {
        let world = &self.replay.world;
        let history = world
            .history
            .as_deref()
            .filter(|history| !history.is_disturbed && world.runtime.is_finished())?;
        let is_judged =
            !finds_lost_updates_by_text(world.experiment()) || shows_lost_update(self.replay.steps());
        is_judged.then(|| history.clone())
    }

    /// The committed rows as they are now.
    pub fn tables(&mut self) -> Result<Vec<Table>> {
        self.stage.note_all(&mut self.replay.world.runtime.backend);
        let changes = self.stage.changes()?;
        self.stage.tables(&changes)
    }

    pub fn close(self) -> Result<()> {
        self.stage.clear(self.replay.world.runtime)
    }

    fn state_of(&self, worker: WorkerId) -> (WorkerId, Fingerprint) {
        let world = &self.replay.world;
        (worker, fingerprint(&(&world.runtime.workers[worker], world.counters.clock)))
    }

    fn is_spinning(&self, worker: WorkerId) -> bool {
        let most = if self.replay.world.runtime.request(worker).endpoint.is_none() {
            SCRIPT_REPEATS
        } else {
            APPLICATION_REPEATS
        };
        self.visits.get(&self.state_of(worker)).is_some_and(|&visits| visits >= most)
    }

    /// Whether some retry was made to wait for the others.
    pub fn has_held_a_retry(&self) -> bool {
        !self.is_shown && self.deadlocks > FREE_RETRIES
    }

    fn bench_losers(&mut self, before: &Before) {
        for (worker, &lost) in before.deadlocks.iter().enumerate() {
            if deadlocks_of(&self.replay.world.runtime.workers[worker]) > lost {
                self.deadlocks += 1;
                self.benched.extend(self.has_held_a_retry().then_some(worker));
            }
        }
    }

    /// Makes one move of a step, and adds it to the step's footprint.
    fn make_move(
        &mut self,
        worker: WorkerId,
        mark: Option<Mark>,
        answers: &mut Odometer,
        footprint: &mut Footprint,
    ) -> (Fingerprint, Report) {
        let before = Before::of(&self.replay.world);
        let report = self.replay.step_with(Move::Worker { worker, mark, part: !self.is_shown }, answers);
        let statements = self.add_statements(footprint);
        self.add_events(footprint, worker, &before, &report);
        self.ended_ok |= report.ended_ok;
        self.is_void |= report.is_void;
        (statements, report)
    }

    /// A worker whose commit is still part of the present step.
    fn next_to_commit(&mut self) -> Option<WorkerId> {
        let runtime = &self.replay.world.runtime;
        (0..runtime.workers.len()).find(|&id| {
            runtime.workers[id].state == State::Committing
                && runtime.connection(id).is_some_and(|held| self.transactions.joins_commit(held))
        })
    }

    /// Adds what a step has done on the server to its footprint, and sums that up without its values.
    fn add_statements(&mut self, footprint: &mut Footprint) -> Fingerprint {
        let mut signature: Fingerprint = 0;
        for logged in self.replay.world.runtime.backend.take_log() {
            let (connection, sql, progress) = match logged {
                Logged::Executed { connection, sql, progress } => (connection, sql, progress),
                Logged::Closed(connection) => {
                    self.transactions.close(footprint, connection);
                    continue;
                }
            };
            let (statement, was_woken) = (self.stage.note(&sql), self.blocked.contains(&connection));
            self.blocked.retain(|&other| other != connection);
            self.blocked.extend((progress == Progress::Blocked).then_some(connection));
            self.transactions.add(footprint, connection, &statement, progress, was_woken);
            signature =
                signature.wrapping_add(fingerprint(&(statement.target.map(|target| target.table), progress)));
        }
        signature
    }

    /// Adds what a step has done in the runtime.
    fn add_events(&self, footprint: &mut Footprint, worker: WorkerId, before: &Before, report: &Report) {
        let (world, after) = (&self.replay.world, Before::of(&self.replay.world));
        let (experiment, (state, _)) = (world.experiment(), &before.workers[worker]);
        let is_at_a_gate = matches!(state, State::Idle | State::Arrived)
            && experiment.controls_admission(world.runtime.workers[worker].kind);
        let has_moved_gates =
            before.workers.iter().zip(&after.workers).any(|(before, after)| before.1 != after.1);
        let is_judged = experiment.invariants.at(When::Always).next().is_some();
        let touched = [
            (Resource::Gates, is_at_a_gate || has_moved_gates),
            (Resource::Messages, after.workers.len() > before.workers.len()),
            (Resource::StandingInvariants, is_judged && report.was_judged),
            (Resource::Clock, after.clock != before.clock),
        ];
        touched
            .into_iter()
            .filter(|(_, is_touched)| *is_touched)
            .for_each(|(resource, _)| footprint.add(Access::whole(resource, Mode::Lock)));
        if world.rules.reads_clock {
            footprint.add(Access::whole(Resource::Clock, Mode::Share));
        }
    }
}

/// What is compared before and after a step: the clock, and each worker's state, place inside the gates and
/// lost deadlocks.
struct Before {
    clock: i64,
    workers: Vec<(State, (bool, Option<Value>))>,
    deadlocks: Vec<u8>,
}

fn deadlocks_of(worker: &Worker) -> u8 {
    worker.memo.as_ref().map_or(0, |memo| memo.deadlocks)
}

impl Before {
    fn of(world: &World<Lockstep>) -> Self {
        let summary = |worker: &Worker| (worker.state, (worker.is_admitted, worker.queue.clone()));
        let workers = world.runtime.workers.iter();
        Self {
            clock: world.counters.clock,
            workers: workers.clone().map(summary).collect(),
            deadlocks: workers.map(deadlocks_of).collect(),
        }
    }
}

impl tree::Order for Order<'_, '_, '_, '_> {
    type Way = Way;

    fn enabled(&mut self) -> Vec<WorkerId> {
        let has_failed =
            self.replay.world.runtime.backend.has_failed() || self.replay.findings.refusal().is_some();
        while !(self.is_over || has_failed || self.is_cut_short()) {
            let world = &self.replay.world;
            let (rules, workers) = (world.rules.0, &world.runtime.workers);
            let mut able = (0..workers.len())
                .filter(|&id| !world.options(id).is_empty() && !self.is_spinning(id))
                .filter(|id| !self.benched.contains(id) && !self.twins.contains(id))
                .collect_vec();
            if able.iter().all(|&id| rules.is_timeout(&workers[id]) || rules.is_job(&workers[id])) {
                able.extend(self.benched.iter().find(|&&id| !world.options(id).is_empty()));
            }
            if able.iter().any(|&id| !rules.is_timeout(&workers[id]) && !rules.is_job(&workers[id])) {
                able.retain(|&id| !rules.is_timeout(&workers[id]));
            }
            if !able.is_empty() {
                able.sort_by_key(|&id| (self.is_fleeting(id), id != self.last));
                return able;
            }
            self.visits.retain(|&(id, _), _| !rules.is_job(&workers[id]));
            self.is_over = !self.replay.world.start_round();
        }
        Vec::new()
    }

    /// A blocked worker's only step is its timeout.
    fn is_fleeting(&self, worker: WorkerId) -> bool {
        self.replay.world.runtime.workers[worker].state == State::Blocked
    }

    fn take(&mut self, worker: WorkerId, way: Option<Way>) -> Taken<Way> {
        let world = &self.replay.world;
        let (marks, before, fresh) = (world.options(worker), Before::of(world), Odometer::new(world, None));
        let Way(option, mut answers) = way.unwrap_or_else(|| Way(0, fresh.clone()));
        let mut footprint = self.transactions.begin_step(world.runtime.workers[worker].connections.iter());
        let is_timeout = world.rules.is_timeout(&world.runtime.workers[worker]);
        *self.visits.entry(self.state_of(worker)).or_default() += 1;

        let mark = marks[option.min(marks.len() - 1)];
        let (statements, mut report) = self.make_move(worker, mark, &mut answers, &mut footprint);
        while let Some(writer) = self.next_to_commit() {
            report.moved.extend(self.make_move(writer, None, &mut answers, &mut footprint).1.moved);
        }
        footprint.is_unbounded |= is_timeout;
        if footprint.lets_others_on() {
            self.visits.retain(|&(other, _), _| other == worker && !footprint.changes_rows());
        }
        self.last = worker;
        let twin = self.twins.extract_if(.., |twin| *twin == worker + 1).next();
        self.benched.retain(|&other| other != worker);
        self.bench_losers(&before);

        let workers = &self.replay.world.runtime.workers;
        let has_moved = |&other: &WorkerId| {
            before.workers.get(other).is_none_or(|(state, _)| *state != workers[other].state)
                || report.moved.iter().any(|&(moved, _)| moved == other)
        };
        let places =
            workers.iter().map(|worker| (worker.state, worker.handler.address(), worker.requests_left));
        let way = Way(option, answers.rewound());
        self.gaps |= answers.gaps;
        let next_way = match answers.advance() {
            true => Some(Way(option, answers)),
            false => (option + 1 < marks.len()).then_some(Way(option + 1, fresh)),
        };
        Taken {
            way,
            next_way,
            footprint,
            woken: (0..workers.len())
                .filter(|&other| other != worker)
                .filter(has_moved)
                .chain(twin)
                .collect(),
            is_servers_choice: before.workers.iter().filter(|(state, _)| *state == State::Blocked).count()
                > 1,
            is_void: self.is_void,
            signature: fingerprint(&(statements, places.collect_vec())),
        }
    }
}
