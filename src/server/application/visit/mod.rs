//! One attempt of a request to an application, taken a step at a time. Each step ends when the
//! application has sent its next statement, or has answered.

mod listening;
mod sending;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::envelope::Envelope;
use super::exchange::{Answer, Exchange};
use super::statement::Role;
use super::step::{Reason, Step};
use super::values::Values;
use super::{Application, Copy, GLANCE};
use crate::handler::{Response, Sequel};
use crate::model::TransactionStatus;
use crate::proxy::{Connection, Failure, Status};
use crate::scenario::application::{Call, Target};
use crate::server::Result;
use crate::sql::{Condition, SqlError};

/// How long an application that has answered may take over its next statement, if one is expected.
const LINGERING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Nothing else runs, and no strategy applies.
    Alone,
    Load,
    Lockstep,
}

pub struct Visit<'s> {
    application: &'s Application<'s>,
    copy: &'s Copy<'s>,
    call: &'s Call,
    values: Values,
    pace: Pace,
    /// What each connection is sent before the request's first statement there.
    settings: &'s [String],
    pub(super) steps: VecDeque<Step>,
    envelope: Option<Envelope<'s>>,
    exchange: Option<Exchange<'s>>,
    connections: Vec<Connection>,
    /// The connections that have taken a named lock, and those under MySQL's `LOCK TABLES`.
    locking: Vec<Connection>,
    locking_tables: Vec<Connection>,
    /// How long it waits for more statements after the answer.
    pub(super) lingering: Duration,
    pub(super) answer: Option<Answer>,
    /// Whether its next statement leaves its commit to a step of its own.
    pub holds_commit: bool,
    has_wound_up: bool,
    /// The latest error, and the one that kept the strategy's transaction from committing.
    error: Option<SqlError>,
    lost_commit: Option<SqlError>,
    has_conflict: bool,
    has_written: bool,
    is_delay_due: bool,
    /// Whether the step that is running waits for the application, and not for the server.
    is_listening: Arc<AtomicBool>,
    status: TransactionStatus,
    result: Option<std::result::Result<Response, SqlError>>,
    sequel: Option<Sequel>,
}

impl<'s> Visit<'s> {
    pub(super) fn new(
        application: &'s Application<'s>,
        copy: &'s Copy<'s>,
        call: &'s Call,
        values: Values,
    ) -> Self {
        Self {
            application,
            copy,
            call,
            values,
            pace: Pace::Alone,
            settings: &[],
            steps: [Step::Start].into(),
            envelope: None,
            exchange: None,
            connections: Vec::new(),
            locking: Vec::new(),
            locking_tables: Vec::new(),
            lingering: Duration::ZERO,
            answer: None,
            holds_commit: false,
            has_wound_up: false,
            error: None,
            lost_commit: None,
            has_conflict: false,
            has_written: false,
            is_delay_due: false,
            is_listening: Arc::default(),
            status: TransactionStatus::default(),
            result: None,
            sequel: None,
        }
    }

    /// Puts it among other requests, under the experiment's strategy.
    pub(super) fn among_others(mut self, pace: Pace) -> Self {
        let Application { experiment, habits, settings, .. } = self.application;
        self.envelope = Envelope::new(&experiment.strategy.base, habits, self.copy.dialect);
        self.lingering = if habits.lingers { LINGERING } else { Duration::ZERO };
        self.is_delay_due = pace == Pace::Load && !self.copy.app.delay.is_zero();
        (self.pace, self.settings) = (pace, settings);
        self
    }

    /// What the server's lock views call the connection of its next step.
    pub fn id(&self) -> Option<i64> {
        self.steps.front()?.connection().map(Connection::id)
    }

    /// Set while its next step has nothing at the server.
    pub fn listening_flag(&self) -> Arc<AtomicBool> {
        self.is_listening.store(self.id().is_none(), SeqCst);
        self.is_listening.clone()
    }

    /// Whether its next step is a write that would commit by itself, and need not.
    pub fn autocommits(&self) -> bool {
        let Some(Step::Send(statement, sent)) = self.steps.front() else { return false };
        let connection = statement.connection();
        sent.role == Role::Write
            && connection.status() == Status::Idle
            && connection.autocommits()
            && !self.locking_tables.contains(connection)
    }

    /// Whether the application has gone quiet, and has yet to [come back](Self::comes_back).
    pub fn is_away(&self) -> bool {
        matches!(self.steps.front(), Some(Step::Listen)) && self.result.is_none()
    }

    /// Takes the step of one that is away, if the application stirs. It has been looked for `since` then.
    pub fn comes_back(&mut self, since: Instant) -> Result<bool> {
        let Some(arrival) = self.exchange().next_within(GLANCE / 4)? else {
            return if since.elapsed() < self.copy.app.timeout {
                Ok(false)
            } else {
                Err(self.exchange().hang())
            };
        };
        self.steps.pop_front();
        self.take_in(arrival)?;
        (self.result, self.sequel) = (Some(Ok(Response::default())), Some(self.advance()?));
        Ok(true)
    }

    pub fn take_result(&mut self) -> Option<std::result::Result<Response, SqlError>> {
        self.result.take()
    }

    pub fn take_sequel(&mut self) -> Option<Sequel> {
        self.sequel.take()
    }

    pub fn is_over(&self) -> bool {
        self.steps.is_empty()
    }

    /// How the steps since the last call have left its transactions.
    pub fn take_status(&mut self) -> TransactionStatus {
        TransactionStatus {
            changes: self.is_in_transaction().then_some(0),
            ..std::mem::take(&mut self.status)
        }
    }

    fn is_in_transaction(&self) -> bool {
        self.connections.iter().any(|connection| connection.status() != Status::Idle)
    }

    pub(super) fn exchange(&self) -> &Exchange<'s> {
        self.exchange.as_ref().expect("the request has started")
    }
}

/// A request that is given up goes on by itself.
impl Drop for Visit<'_> {
    fn drop(&mut self) {
        (self.envelope, self.exchange) = (None, None);
        if matches!(self.call.target, Target::Command(_)) {
            // The command has been killed, and its connections may not have heard yet.
            return self.connections.iter().for_each(Connection::close);
        }
        for step in self.steps.drain(..) {
            match step {
                Step::Commit(statement) => {
                    statement.connection().inject("ROLLBACK").ok();
                    statement.deliver();
                }
                Step::Inject(connection, _, Reason::End) => drop(connection.inject("ROLLBACK")),
                other => {
                    other.into_held().into_iter().for_each(|statement| self.copy.gate.release(statement))
                }
            }
        }
    }
}

fn sql_error(failure: &Failure) -> SqlError {
    let condition = failure.condition.filter(|condition| !condition.is_a_refusal());
    SqlError::new(condition.unwrap_or(Condition::ApplicationError), &failure.message)
}
