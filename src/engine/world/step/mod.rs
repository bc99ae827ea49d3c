//! One step of a world, with everything that it sets off: woken statements, deadlock victims, the
//! local code up to each worker's next step, and the ends of requests.

mod gates;

use std::time::Duration;

use super::{Actor, Label, Move, State, Trace, World};
use crate::analysis::{Findings, Outcome};
use crate::engine::cluster::connection_failure;
use crate::engine::schedule::Mark;
use crate::model::{RowChange, RowId, SessionId, Status};
use crate::plan::Command;
use crate::scenario::{Request, Trigger, When};
use crate::schema::TableId;
use crate::sql::expr::VariableId;
use crate::sql::{Condition, SqlError, Value};
use crate::worker::{Action, Draw, Ending, Outside, Program, Scratch, Worker, batch};

/// Answers the questions that come up in the middle of a step.
pub trait Chooser {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64;

    /// The value that an input gets, given the one that its expression came to.
    fn input(&mut self, _name: &str, value: Value) -> Value {
        value
    }

    /// Which member of a deadlock loses. The server's own choice is the first.
    fn victim(&mut self, cycle: &[Label]) -> usize;
}

/// What a step came to.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub findings: Findings,
    /// The move could not be made: its fault found nothing to strike.
    pub is_void: bool,
    /// Its actor has to wait for its turn.
    pub is_queued: bool,
    pub could_pause: bool,
    pub ended_ok: bool,
    pub starved: bool,
    /// Whether it changed what an `always` invariant looks at.
    pub was_judged: bool,
    /// The actors that ran a statement or ended an attempt, and whether that may have freed a lock.
    pub moved: Vec<(usize, bool)>,
    /// The kind and the state of each worker as it went into a statement.
    pub statements: Vec<(usize, Worker)>,
}

impl Report {
    /// Whether a search counts it as a move.
    pub fn is_possible(&self) -> bool {
        !self.is_void && !self.is_queued
    }
}

struct Turn<'t, 'e> {
    world: &'t mut World<'e>,
    senses: Senses<'t>,
    report: Report,
}

struct Senses<'t> {
    chooser: &'t mut dyn Chooser,
    trace: Option<&'t mut Trace>,
    now: i64,
    ids_drawn: u64,
    is_beginning: bool,
    splits: bool,
    could_pause: bool,
    has_changed_rows: bool,
}

impl Outside for Senses<'_> {
    fn now(&self) -> i64 {
        self.now
    }

    fn pick(&mut self, draw: Draw) -> i64 {
        self.chooser.pick(draw, self.is_beginning)
    }

    fn fresh_id(&mut self) -> u128 {
        self.ids_drawn += 1;
        xxhash_rust::xxh3::xxh3_128(&self.ids_drawn.to_le_bytes())
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        self.chooser.input(name, value)
    }

    fn is_stepwise(&self) -> bool {
        true
    }

    fn pauses(&mut self) -> bool {
        self.could_pause = true;
        self.splits
    }

    fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        if let Some(trace) = &mut self.trace {
            trace.matched(table, id, row);
        }
    }

    fn wrote(&mut self, change: &RowChange) {
        self.has_changed_rows |= change.alters_values();
        if let Some(trace) = &mut self.trace {
            trace.wrote(change);
        }
    }
}

impl<'e> World<'e> {
    pub fn step(&mut self, step: Move, chooser: &mut dyn Chooser, trace: Option<&mut Trace>) -> Report {
        let splits = matches!(step, Move::Actor { part: true, .. });
        let trace = trace.map(|trace| &mut *trace);
        let senses = Senses {
            chooser,
            trace,
            now: 0,
            ids_drawn: self.ids_drawn,
            is_beginning: false,
            splits,
            could_pause: false,
            has_changed_rows: false,
        };
        let mut turn = Turn { world: self, senses, report: Report::default() };
        match step {
            Move::Actor { actor, mark, .. } => turn.take(actor, mark),
            Move::Replica(replica) => turn.replicate(replica),
        }
        turn.finish()
    }
}

fn micros(length: Duration) -> i64 {
    length.as_micros().try_into().unwrap_or(i64::MAX)
}

impl<'e> Turn<'_, 'e> {
    fn request(&self, actor: usize) -> &'e Request {
        &self.world.experiment().scenario.requests[self.world.actors[actor].kind]
    }

    fn program(&self, actor: usize) -> &'e Program {
        &self.world.experiment().programs[self.world.actors[actor].kind]
    }

    fn read_clock(&mut self, actor: usize) {
        self.senses.now = self.world.now() + self.world.actors[actor].clock_error;
    }

    fn trace(&mut self, record: impl FnOnce(&mut Trace, &mut World)) {
        if let Some(trace) = &mut self.senses.trace {
            record(trace, self.world);
        }
    }

    /// Lets those go on who can, and reports.
    fn finish(mut self) -> Report {
        while let Some(actor) = self.next_woken() {
            self.run(actor, false);
        }
        if let Some(actor) = (0..self.world.actors.len())
            .find(|&actor| matches!(self.world.actors[actor].state, State::Queued) && self.enter(actor))
        {
            self.act(actor, None);
            return self.finish();
        }
        self.world.ids_drawn = self.senses.ids_drawn;
        if self.senses.has_changed_rows {
            self.world.note_change();
        }
        Report { could_pause: self.senses.could_pause, ..self.report }
    }

    /// Purging comes after the statements that a commit woke, and may wake more.
    fn next_woken(&mut self) -> Option<usize> {
        let (database, session) =
            self.world.cluster.databases.iter_mut().enumerate().find_map(|(id, database)| {
                let woken = database.next_woken().or_else(|| {
                    database.purge();
                    database.next_woken()
                });
                Some((id, woken?))
            })?;
        Some(self.owner(database, session))
    }

    fn owner(&self, database: usize, session: SessionId) -> usize {
        let owner =
            self.world.actors.iter().position(|actor| actor.connections.get(database) == Some(session));
        owner.expect("a session that waits has a worker")
    }

    fn replicate(&mut self, replica: usize) {
        let backlog = self.world.cluster.backlogs.iter_mut().find(|(id, _)| *id == replica);
        let Some((_, commit)) = backlog.and_then(|(_, backlog)| backlog.pop_front()) else { return };
        self.world.cluster.databases[replica].apply(&commit);
        self.trace(|trace, world| trace.replicated(world, replica));
        self.judge();
    }

    fn take(&mut self, actor: usize, mark: Option<Mark>) {
        if mark.is_some_and(Mark::is_fault) {
            self.world.faults_left = self.world.faults_left.saturating_sub(1);
        }
        self.trace(|trace, world| trace.open(world, actor));
        match (&self.world.actors[actor].state, mark) {
            (State::Idle, Some(mark @ (Mark::Drop | Mark::Duplicate))) => self.mishandle(actor, mark),
            (State::Idle, _) => self.begin(actor, mark),
            (State::Requeued, _) => self.act_in_turn(actor, mark),
            (State::Ready, _) => self.act(actor, mark),
            (State::Waiting, _) => self.time_out(actor),
            (State::Paused | State::Committing(_), _) => {
                self.trace(|trace, world| trace.statement(world, actor));
                self.run(actor, false);
            }
            (State::Queued | State::InBatch | State::Resting | State::Done, _) => self.report.is_void = true,
        }
    }

    fn mishandle(&mut self, actor: usize, mark: Mark) {
        let Actor { kind, ref arguments, .. } = self.world.actors[actor];
        if mark == Mark::Drop {
            self.world.actors[actor].state = State::Done;
            self.trace(|trace, world| trace.event(world, actor, "the message is lost".to_owned()));
        } else {
            let copy = self.post(kind, arguments.clone());
            self.trace(|trace, world| {
                trace.event(world, actor, format!("the message comes twice, also as {}", world.name_of(copy)))
            });
        }
    }

    fn post(&mut self, kind: usize, arguments: Vec<(VariableId, Value)>) -> Label {
        self.world.sent[kind] += 1;
        let label = Label { kind, number: self.world.sent[kind] };
        self.world.actors.push(Actor { arguments, ..Actor::new(self.world.rules.0, label, 1) });
        label
    }

    fn begin(&mut self, actor: usize, mark: Option<Mark>) {
        if let (Trigger::Every(period), None) = (&self.request(actor).trigger, self.world.wind_down) {
            self.world.pass(micros(*period));
        }
        self.read_clock(actor);
        self.senses.is_beginning = true;
        self.world.actors[actor].begin(self.world.rules.0, &mut self.senses);
        self.senses.is_beginning = false;
        self.act_in_turn(actor, mark);
    }

    fn act_in_turn(&mut self, actor: usize, mark: Option<Mark>) {
        if self.enter(actor) {
            return self.act(actor, mark);
        }
        self.world.actors[actor].state = State::Queued;
        self.report.is_queued = true;
        self.trace(|trace, world| trace.queued(world, actor));
    }

    fn act(&mut self, actor: usize, mark: Option<Mark>) {
        let (faults, program) = (&self.request(actor).faults, self.program(actor));
        match mark {
            Some(Mark::Crash) => {
                self.trace(|trace, world| trace.event(world, actor, "crashes".to_owned()));
                return self.end_attempt(actor, None);
            }
            Some(Mark::Pause) => {
                self.world.pass(micros(faults.pause_for.mean()));
                return self.trace(|trace, world| {
                    trace.event(world, actor, format!("is paused for {}", faults.pause_for))
                });
            }
            Some(Mark::ClockStep) => {
                self.world.actors[actor].clock_error -= micros(faults.clock_step_by);
                return self.trace(|trace, world| {
                    trace.event(world, actor, format!("its clock steps back {:?}", faults.clock_step_by))
                });
            }
            _ => {}
        }
        self.read_clock(actor);
        self.world.actors[actor].worker.settle(program, &mut self.senses);
        self.trace(|trace, world| trace.statement(world, actor));
        let action = self.world.actors[actor].worker.next(program, &mut self.senses);
        self.report.is_void |= mark.is_some() && !matches!(action, Action::Sql { .. });
        match action {
            Action::Sql { database, .. } => return self.issue(actor, database, mark),
            Action::Sleep(length) => {
                self.world.pass(micros(length.mean()));
                self.trace(|trace, world| trace.event(world, actor, format!("SLEEP {length}")));
            }
            Action::Effect { name, value } => {
                let name = &self.world.experiment().effects[name];
                self.world.cluster.ledger.effect(name, self.world.actors[actor].number, &value);
                self.trace(|trace, world| trace.effect(world, actor, name, &value));
                self.judge();
            }
            Action::Send { program: kind, arguments } => {
                let message = self.post(kind, arguments);
                self.trace(|trace, world| trace.sent(world, actor, message));
            }
            Action::JoinBatch | Action::EndBatch(_) => {}
            Action::End(ending) => {
                self.trace(|trace, world| trace.event(world, actor, "has nothing to do".to_owned()));
                return self.end_attempt(actor, Some(ending));
            }
        }
        self.carry_on(actor);
    }

    fn issue(&mut self, actor: usize, database: usize, mark: Option<Mark>) {
        let (faults, clock) = (&self.request(actor).faults, self.world.clock);
        let is_exposed = faults.unreachable_database.is_none_or(|only| only == database);
        let this = &mut self.world.actors[actor];
        let is_cut_off =
            is_exposed && this.cut_off_until.is_some_and(|end| clock < end) && self.world.wind_down.is_none();
        if mark.is_some() {
            self.report.is_void |= !is_exposed || is_cut_off;
            this.cut_off_until =
                faults.unreachable_for.map(|length| clock.saturating_add(micros(length.mean())));
        }
        if this.connections.get(database).is_none() {
            this.connections.add(database, self.world.cluster.databases[database].connect());
        }
        if is_cut_off || mark == Some(Mark::Unreachable) {
            return self.answer(actor, Err(connection_failure()));
        }
        self.run(actor, mark == Some(Mark::UnreachableAfter));
    }

    /// The database and session of an actor's statement.
    fn session(&self, actor: usize) -> (usize, SessionId, &'e Command) {
        let this = &self.world.actors[actor];
        let (database, statement) =
            this.worker.statement(self.program(actor)).expect("the actor is at a statement");
        let form = statement.forms[database].as_ref().expect("the statement fits its database");
        (database, this.connections.get(database).expect("a statement has a connection"), &form.command)
    }

    /// Runs an actor's statement as far as it goes.
    fn run(&mut self, actor: usize, loses_answer: bool) {
        let ((database, session, command), program) = (self.session(actor), self.program(actor));
        self.read_clock(actor);
        self.trace(|trace, world| trace.focus(world, actor));
        let (this, model) = (&mut self.world.actors[actor], &mut self.world.cluster.databases[database]);
        self.report.statements.push((this.kind, this.worker.clone()));
        let (mut scratch, may_pause, status) = match std::mem::replace(&mut this.state, State::Ready) {
            State::Committing(scratch) => (*scratch, false, Ok(Status::Commits { flushes: false })),
            _ => {
                let mut scratch = Scratch::default();
                let status = this.worker.execute(program, model, session, &mut self.senses, &mut scratch);
                let shows = |plan: &crate::plan::Plan| {
                    !plan.never_waits && (plan.divisible || self.world.rules.overlap_shows)
                };
                (scratch, command.plan().is_some_and(shows), status)
            }
        };
        let result = match status {
            Ok(Status::Done) => Ok(()),
            Ok(Status::Commits { .. }) if !(may_pause && self.senses.pauses()) => model.commit(session),
            Err(error) => Err(error),
            Ok(stopped) => {
                this.state = match stopped {
                    Status::Waits => State::Waiting,
                    Status::Paused => State::Paused,
                    _ => State::Committing(Box::new(std::mem::take(&mut scratch))),
                };
                self.report.is_void |= loses_answer;
                self.report.moved.push((actor, false));
                self.trace(|trace, world| trace.stopped(world, actor));
                return self.break_deadlocks(database, session);
            }
        };
        if matches!(command, Command::TwoPhase(..)) {
            self.world.note_change();
        }
        self.answer(actor, if loses_answer { Err(connection_failure()) } else { result.map(|()| scratch) });
    }

    fn break_deadlocks(&mut self, database: usize, session: SessionId) {
        while let Some(cycle) = self.world.cluster.databases[database].find_deadlock(session) {
            let labels: Vec<Label> =
                cycle.iter().map(|&member| *self.world.actors[self.owner(database, member)].label).collect();
            let victim = cycle[self.senses.chooser.victim(&labels)];
            self.world.cluster.databases[database].interrupt(victim, Condition::DeadlockDetected);
        }
    }

    fn time_out(&mut self, actor: usize) {
        let (database, session, _) = self.session(actor);
        self.trace(|trace, _| trace.timed_out());
        self.world.cluster.databases[database].interrupt(session, Condition::LockNotAvailable);
    }

    fn answer(&mut self, actor: usize, mut result: Result<Scratch, SqlError>) {
        let ((database, session, command), program) = (self.session(actor), self.program(actor));
        let model = &mut self.world.cluster.databases[database];
        let is_cut = result.as_ref().is_err_and(|error| error.condition() == Condition::ConnectionFailure);
        let standing = model.take_standing(session, is_cut);
        let (in_transaction, has_committed) = (standing.changes.is_some(), model.take_has_committed());
        let lost_updates = model.take_lost_updates();
        if is_cut || !model.needs_connection(session) {
            model.disconnect(session);
            self.world.actors[actor].connections.remove(database);
        }
        let keeps_locks =
            in_transaction && result.is_ok() && command.plan().is_some_and(|plan| !plan.calls_unlock);
        self.report.moved.push((actor, !keeps_locks));
        self.report.findings.add_lost_updates(lost_updates.max(0) as u64);
        self.world.cluster.ship_commits(database, |_| 0);
        self.trace(|trace, world| {
            trace.answered(world, actor, command, result.as_ref(), has_committed, in_transaction)
        });
        self.world.actors[actor].worker.answer(
            program,
            result.as_mut().map_err(|error| error.clone()),
            standing,
        );
        if has_committed {
            self.judge();
        }
        self.carry_on(actor);
    }

    /// Runs an actor's local code up to its next step, through the end of its attempt if need be.
    fn carry_on(&mut self, actor: usize) {
        let program = self.program(actor);
        self.read_clock(actor);
        let this = &mut self.world.actors[actor];
        this.worker.settle(program, &mut self.senses);
        while self.world.actors[actor].worker.has_ended(program) {
            let worker = &mut self.world.actors[actor].worker;
            match worker.next(program, &mut self.senses) {
                Action::JoinBatch => worker.commit_batch(),
                Action::EndBatch(error) => self.end_batch(actor, error.as_ref()),
                Action::End(ending) => return self.end_attempt(actor, Some(ending)),
                _ => unreachable!("the worker has no step left"),
            }
        }
    }

    /// `None` is a crash.
    fn end_attempt(&mut self, actor: usize, ending: Option<Ending>) {
        let (request, program, rules) = (self.request(actor), self.program(actor), self.world.rules.0);
        let this = &mut self.world.actors[actor];
        for (database, session) in this.connections.clone().iter() {
            let model = &mut self.world.cluster.databases[database];
            if !(Ending::is_orderly(ending.as_ref()) && model.holds_locks(session)) {
                model.disconnect(session);
                this.connections.remove(database);
                self.report.moved.push((actor, true));
            }
        }
        if ending.is_none() && program.is_batched {
            self.end_batch(actor, Some(&batch::rolled_back()));
        }
        let this = &self.world.actors[actor];
        let retries = Ending::wants_retry(ending.as_ref(), &request.faults)
            && rules.retries.is_none_or(|limit| this.retries < limit);
        self.trace(|trace, world| trace.ended(world, actor, ending.as_ref(), retries));
        let this = &mut self.world.actors[actor];
        if retries {
            this.retries += u32::from(rules.retries.is_some());
            if program.is_batched {
                this.state = State::Requeued;
            }
            return this.worker.restart(program);
        }
        self.report.starved |= matches!(ending, Some(Ending::Retry(_)));
        let (outcome, value, error) = self.report.findings.conclude(&request.name, ending);
        if !matches!(request.trigger, Trigger::Every(_)) {
            self.report.ended_ok |= outcome == Outcome::Ok;
            self.world.cluster.ledger.request(&request.name, this.number, outcome, &value, error);
        }
        this.await_next_request(rules);
        self.judge();
    }

    fn judge(&mut self) {
        self.report.was_judged = true;
        let broken = self.world.broken(When::Always);
        self.trace(|trace, world| trace.judged(world, &broken));
        broken.into_iter().for_each(|finding| self.report.findings.add(finding));
    }
}
