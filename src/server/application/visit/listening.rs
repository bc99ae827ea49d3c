//! The second half of a step: waiting for the application's next statement, or for its answer.

use super::{LINGERING, Pace, Visit, sql_error};
use crate::handler::{self, Ending, Sequel};
use crate::proxy::{Event, Statement, Status};
use crate::server::application::exchange::{Arrival, Standing};
use crate::server::application::gate::pass;
use crate::server::application::lock;
use crate::server::application::statement::{Role, Sent};
use crate::server::application::step::{Reason, Step};
use crate::server::{Error, Result};
use crate::sql::{Condition, SqlError};

impl Visit<'_> {
    /// Lets the application go on until it has a step to take, or has ended.
    pub(super) fn advance(&mut self) -> Result<Sequel> {
        loop {
            if let Some(step) = self.steps.front() {
                let writes = |step: &Step| matches!(step, Step::Send(_, sent) if sent.role == Role::Write);
                let is_delayed = self.steps.iter().any(writes) && std::mem::take(&mut self.is_delay_due);
                return Ok(Sequel::Step { text: step.text().to_owned(), is_delayed });
            } else if self.has_wound_up {
                return Ok(self.end());
            }
            match self.listen()? {
                Some(arrival) => self.take_in(arrival)?,
                None if self.answer.is_some() => self.wind_up(),
                None => {
                    self.note("waits for something other than the database, and that wait was not searched");
                    self.steps.push_back(Step::Listen);
                }
            }
        }
    }

    fn listen(&self) -> Result<Option<Arrival>> {
        let exchange = self.exchange();
        match (&self.answer, self.pace) {
            (None, Pace::Lockstep) => exchange.next_within(self.application.habits.patience()),
            (None, _) => exchange.next().map(Some),
            (Some(_), _) => match exchange.overtaken()? {
                None if self.owes_a_commit() => exchange.next_within(LINGERING),
                None => exchange.next_within(self.lingering),
                arrival => Ok(arrival),
            },
        }
    }

    /// Whether the application has a transaction of its own open.
    fn owes_a_commit(&self) -> bool {
        self.envelope.as_ref().map_or_else(|| self.is_in_transaction(), |envelope| envelope.is_inside)
    }

    pub(super) fn take_in(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::Answer(answer) => self.answer = Some(answer),
            Arrival::Proxy(Event::Statement(statement)) => return self.plan(statement),
            Arrival::Proxy(Event::Closed(connection)) => match &mut self.envelope {
                Some(envelope) if envelope.holds(&connection) => self.steps.extend(envelope.abandon_own()),
                _ if connection.status() != Status::Idle
                    || self.locking.iter().chain(&self.locking_tables).any(|other| *other == connection) =>
                {
                    let text = "ROLLBACK /* disconnects */".to_owned();
                    self.steps.push_back(Step::Inject(connection, text, Reason::Disconnection));
                }
                _ => self.connections.retain(|other| *other != connection),
            },
        }
        Ok(())
    }

    fn plan(&mut self, statement: Statement) -> Result<()> {
        let (sent, connection) = (Sent::read(statement.sql(), self.copy.dialect), statement.connection());
        let is_idle = connection.status() == Status::Idle;
        let is_unseen = match sent.role {
            Role::Housekeeping => true,
            Role::Unlock => !self.locking.contains(connection),
            _ if self.envelope.as_ref().is_some_and(|envelope| envelope.holds(connection)) => false,
            Role::Commit | Role::Rollback => is_idle,
            Role::Autocommit(is_on) => is_idle || !is_on || connection.autocommits(),
            _ => false,
        };
        if is_unseen {
            pass(statement);
            return Ok(());
        }
        if !self.connections.contains(connection) {
            self.connections.push(connection.clone());
            for setting in self.settings.iter().filter(|_| is_idle) {
                connection.inject(setting).map_err(Error::lost)?;
            }
        }
        match &mut self.envelope {
            Some(envelope) => envelope.plan(statement, sent, &mut self.steps)?,
            None => self.steps.push_back(Step::Send(statement, sent)),
        }
        Ok(())
    }

    /// Ends the transactions that are open after the answer.
    fn wind_up(&mut self) {
        self.has_wound_up = true;
        if self.owes_a_commit() && self.envelope.as_ref().is_none_or(|envelope| envelope.doom.is_none()) {
            self.note("leaves a transaction open, which racelab has rolled back");
        }
        let commits = self.answer.as_ref().is_some_and(|answer| answer.standing != Standing::Failed);
        match &mut self.envelope {
            Some(envelope) => {
                self.steps.extend(envelope.abandon_own().into_iter().chain(envelope.end(commits)))
            }
            None => {
                let open = self.connections.iter().filter(|connection| connection.status() != Status::Idle);
                self.steps
                    .extend(open.map(|open| Step::Inject(open.clone(), "ROLLBACK".to_owned(), Reason::End)));
            }
        }
    }

    fn end(&mut self) -> Sequel {
        let answer = self.answer.as_ref().expect("the application has answered");
        let doom = self.envelope.take().and_then(|envelope| envelope.doom.as_ref().map(sql_error));
        let failed = |error| Ending::Failed(handler::Failure { error, span: self.call.span });
        let ending = match (doom.or(self.lost_commit.take()), answer.standing) {
            _ if self.has_conflict => Ending::Retry(None),
            (Some(error), _) => failed(error),
            (None, Standing::Ok) => Ending::Ok(answer.code.as_str().into()),
            (None, Standing::Rejected) => Ending::Rejected(answer.code.as_str().into()),
            (None, Standing::Failed) => failed(self.error.take().unwrap_or_else(|| {
                let message = format!("`{}` {}", self.call.target, answer.describe());
                SqlError::new(Condition::ApplicationError, self.copy.without_password(&message))
            })),
        };
        if let (Some(response), Ending::Ok(_) | Ending::Rejected(_)) = (&answer.response, &ending) {
            response.update(&mut lock(&self.copy.cookies));
        }
        Sequel::End { ending, body: self.copy.without_password(&answer.excerpt()) }
    }

    fn note(&self, what: &str) {
        self.application.note(format!("`{}` {what}.", self.call.target));
    }
}
