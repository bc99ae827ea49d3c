//! A worker's statement: connected, executed, perhaps stopped, committed and answered.

use super::{Answer, Event, Label, Loss, Runtime, Scheduler, State, WorkerId};
use crate::backend::{Backend, Connection, Execution, connection_failure};
use crate::handler::Response;
use crate::plan::Command;
use crate::sql::{Condition, SqlError};

impl<'e, B: Backend> Runtime<'e, B> {
    /// The statement that a worker is at, as it is bound in the database that it goes to.
    pub fn command(&self, worker: WorkerId) -> Option<&'e Command> {
        let (database, statement) = self.workers[worker].handler.statement(self.program(worker))?;
        Some(&statement.forms[database].as_ref()?.command)
    }

    /// The connection that a worker's statement is on.
    #[inline]
    pub fn connection(&self, worker: WorkerId) -> Option<Connection> {
        let this = &self.workers[worker];
        this.connections.to(this.handler.database())
    }

    /// Starts a worker's statement or goes on with it, and answers the handler if it gets done.
    /// One that only has to commit is left to [`Runtime::commit`], now or later.
    #[inline]
    pub fn execute(
        &mut self,
        worker: WorkerId,
        response: &mut Response,
        scheduler: &mut impl Scheduler<B>,
    ) -> Execution {
        let connection = self.connection(worker).unwrap_or_else(|| self.connect(worker));
        if self.workers[worker].loss == Some(Loss::Request) {
            return self.answer(worker, connection, Err(connection_failure()), scheduler);
        }
        scheduler.observe(self, worker, Event::Executing);
        let this = &mut self.workers[worker];
        let environment = scheduler.environment(this.clock_error);
        match self.backend.execute(connection, this.kind, &mut this.handler, environment, response) {
            Ok(Execution::Done) => self.answer(worker, connection, Ok(response), scheduler),
            Err(error) => self.answer(worker, connection, Err(error), scheduler),
            Ok(commits @ Execution::Commits { .. }) => commits,
            Ok(Execution::Pending) => self.await_backend(worker),
            Ok(stop) => {
                this.state = if stop == Execution::Blocked { State::Blocked } else { State::Paused };
                scheduler.observe(self, worker, Event::Stopped);
                stop
            }
        }
    }

    #[inline]
    pub fn commit(&mut self, worker: WorkerId, response: &mut Response, scheduler: &mut impl Scheduler<B>) {
        let connection = self.connection(worker).expect("a statement that commits has a connection");
        let result = self.backend.commit(connection).map(|()| response);
        self.answer(worker, connection, result, scheduler);
    }

    /// Puts a statement's commit off. Its worker keeps the `response` meanwhile.
    #[inline]
    pub fn defer_commit(
        &mut self,
        worker: WorkerId,
        response: Box<Response>,
        scheduler: &mut impl Scheduler<B>,
    ) {
        (self.workers[worker].state, self.workers[worker].response) = (State::Committing, Some(response));
        scheduler.observe(self, worker, Event::Stopped);
    }

    /// Makes the commit that was put off, and gives the response back for reuse.
    #[inline]
    pub fn resume_commit(&mut self, worker: WorkerId, scheduler: &mut impl Scheduler<B>) -> Box<Response> {
        let mut response = self.workers[worker].response.take().expect("a commit has been put off");
        scheduler.observe(self, worker, Event::Executing);
        self.commit(worker, &mut response, scheduler);
        response
    }

    /// Aborts a member of each deadlock that a blocked worker is in.
    pub fn break_deadlocks<S: Scheduler<B>>(&mut self, worker: WorkerId, scheduler: &mut S) {
        let Some(connection) = self.connection(worker) else { return };
        let mut spared = Vec::new();
        while let Some(mut cycle) = self.backend.find_deadlock(connection) {
            let members = cycle.len();
            if S::PICKS_VICTIMS {
                let bystanders = self.backend.bystanders(connection, &cycle);
                cycle.extend(bystanders.into_iter().filter(|session| !spared.contains(session)));
            }
            let member = |&session| Connection { session, ..connection };
            let label =
                |connection| *self.workers[self.owner(connection).expect("a waiter has a worker")].label;
            let victim = scheduler.victim(&cycle.iter().map(member).map(label).collect::<Vec<Label>>());
            // Bystanders may lose in any number, but it makes no difference in which order.
            spared.extend(cycle.iter().take(victim).skip(members));
            self.backend.interrupt(member(&cycle[victim]), Condition::DeadlockDetected);
        }
    }

    /// Ends a blocked worker's wait as its lock timeout does.
    pub fn time_out(&mut self, worker: WorkerId) {
        let connection = self.connection(worker).expect("a blocked statement has a connection");
        self.backend.interrupt(connection, Condition::LockNotAvailable);
    }

    /// A worker whose wait for a lock in this database has ended, so that it can execute again.
    #[inline]
    pub fn next_woken(&mut self, database: usize) -> Option<WorkerId> {
        let connection = self.backend.next_woken(database)?;
        Some(self.owner(connection).expect("a waiter has a worker"))
    }

    #[inline]
    fn connect(&mut self, worker: WorkerId) -> Connection {
        let this = &mut self.workers[worker];
        let connection = self.backend.connect(this.handler.database());
        this.connections.add(connection);
        self.set_owner(connection, worker);
        connection
    }

    #[inline]
    pub(super) fn disconnect(&mut self, worker: WorkerId, connection: Connection) {
        self.workers[worker].connections.remove(connection.database);
        self.backend.disconnect(connection);
    }

    fn await_backend(&mut self, worker: WorkerId) -> Execution {
        self.workers[worker].state = State::Pending;
        Execution::Pending
    }

    #[inline]
    fn answer(
        &mut self,
        worker: WorkerId,
        connection: Connection,
        mut result: Result<&mut Response, SqlError>,
        scheduler: &mut impl Scheduler<B>,
    ) -> Execution {
        if result.as_ref().is_err_and(|error| error.condition() == Condition::DeadlockDetected) {
            scheduler.observe(self, worker, Event::Deadlocked);
        }
        let is_cut = self.workers[worker].loss.take().is_some();
        if is_cut && !self.backend.prepare_to_disconnect(connection) {
            // The statement must not be sent again when the backend is done.
            self.workers[worker].loss = Some(Loss::Request);
            return self.await_backend(worker);
        }
        let mut aftermath = self.backend.take_aftermath(connection);
        let sequel = self.backend.take_sequel(connection);
        if is_cut {
            (result, aftermath.transaction.changes) = (Err(connection_failure()), None);
            aftermath.needs_connection = false;
        }
        if !aftermath.needs_connection {
            self.disconnect(worker, connection);
        }
        if aftermath.transaction.has_altered {
            self.note_change();
        }
        let answer = Answer { database: connection.database, result: result.as_deref(), aftermath };
        scheduler.observe(self, worker, Event::Answered(answer));
        let this = &mut self.workers[worker];
        this.state = State::Ready;
        let program = &self.experiment.programs[this.kind];
        match sequel {
            Some(sequel) => this.handler.follow(program, sequel),
            None => this.handler.answer(program, result, aftermath.transaction),
        }
        if aftermath.has_published {
            scheduler.observe(self, worker, Event::Published);
        }
        Execution::Done
    }
}
