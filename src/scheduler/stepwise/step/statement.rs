//! An actor's statement: sent or cut off, stopped for a lock or half way, and answered.

use super::Turn;
use crate::handler::{Environment, Response};
use crate::model::{SessionId, Status};
use crate::plan::{Command, Plan};
use crate::scheduler::cluster::connection_failure;
use crate::scheduler::schedule::Mark;
use crate::scheduler::stepwise::{Label, State, micros};
use crate::sql::{Condition, SqlError};

impl<'e> Turn<'_, 'e> {
    pub(super) fn issue(&mut self, actor: usize, database: usize, mark: Option<Mark>) {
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
        this.loses_answer = mark == Some(Mark::UnreachableAfter);
        self.run(actor);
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
    pub(super) fn run(&mut self, actor: usize) {
        let ((database, session, command), program) = (self.session(actor), self.program(actor));
        self.read_clock(actor);
        self.trace(|trace, world| trace.focus(world, actor));
        let (this, model) = (&mut self.world.actors[actor], &mut self.world.cluster.databases[database]);
        self.report.statements.push((this.kind, this.worker.at_its_statement()));
        let (mut scratch, may_pause, status) = match std::mem::replace(&mut this.state, State::Ready) {
            State::Committing(scratch) => (*scratch, false, Ok(Status::Commits { flushes: false })),
            _ => {
                let mut scratch = Response::default();
                let status = this.worker.execute(program, model, session, &mut self.senses, &mut scratch);
                let shows =
                    |plan: &Plan| !plan.never_waits && (plan.divisible || self.world.rules.overlap_shows);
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
                self.report.moved.push((actor, false));
                self.trace(|trace, world| trace.stopped(world, actor));
                return self.break_deadlocks(database, session);
            }
        };
        let loses_answer = std::mem::take(&mut this.loses_answer);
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

    pub(super) fn time_out(&mut self, actor: usize) {
        let (database, session, _) = self.session(actor);
        self.trace(|trace, _| trace.timed_out());
        self.world.cluster.databases[database].interrupt(session, Condition::LockNotAvailable);
    }

    fn answer(&mut self, actor: usize, mut result: Result<Response, SqlError>) {
        let ((database, session, command), program) = (self.session(actor), self.program(actor));
        let model = &mut self.world.cluster.databases[database];
        let is_cut = result.as_ref().is_err_and(|error| error.condition() == Condition::ConnectionFailure);
        let standing = model.take_transaction_status(session, is_cut);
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
        if standing.has_altered {
            self.world.note_change();
        }
        if has_committed {
            self.judge();
        }
        self.carry_on(actor);
    }
}
