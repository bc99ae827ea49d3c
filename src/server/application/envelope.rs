//! The strategies that put an application's request in one transaction, of which it knows nothing.
//!
//! The application's own transactions become savepoints, and it is told the status that it expects.
//! `pessimistic` locks the rows of a read before the read runs. `occ` remembers them, and locks and
//! compares them before their table is first overwritten.

use std::collections::VecDeque;

use super::rehearsal::Habits;
use super::statement::{Role, Sent, Source};
use super::step::{Reason, Step};
use crate::proxy::{Connection, Failure, Rows, Statement, Status};
use crate::scenario::Base;
use crate::script::{Control, Sql};
use crate::server::{Error, Result};
use crate::sql::{Condition, Dialect, Isolation, Value, WaitPolicy};

/// Where the application's own transaction began, and where its latest autocommit statement did.
const OWN: &str = "racelab";
const LONE: &str = "racelab_statement";

pub struct Envelope<'s> {
    base: &'s Base,
    habits: &'s Habits,
    dialect: Dialect,
    connection: Option<Connection>,
    /// Whether the application takes itself to be in a transaction.
    pub is_inside: bool,
    /// Whether it has turned MySQL's autocommit on, which would commit and so must wait.
    owes_autocommit: bool,
    /// For `occ`, the reads that have yet to be validated.
    reads: Vec<(Sent, Source, Vec<Vec<Value>>)>,
    /// Why the transaction has been rolled back. The rest of the attempt gets only errors.
    pub doom: Option<Failure>,
    pub has_ended: bool,
}

fn not_applicable(why: impl std::fmt::Display) -> Error {
    Error::NotApplicable(format!("the request cannot be put in one transaction: {why}"))
}

impl<'s> Envelope<'s> {
    pub fn new(base: &'s Base, habits: &'s Habits, dialect: Dialect) -> Option<Self> {
        (!matches!(base, Base::Naive | Base::Queue { .. })).then(|| Self {
            base,
            habits,
            dialect,
            connection: None,
            is_inside: false,
            owes_autocommit: false,
            reads: Vec::new(),
            doom: None,
            has_ended: false,
        })
    }

    pub fn holds(&self, connection: &Connection) -> bool {
        self.connection.as_ref() == Some(connection) && !self.has_ended
    }

    /// Answers a statement, or adds the steps that stand for it.
    pub fn plan(&mut self, statement: Statement, sent: Sent, steps: &mut VecDeque<Step>) -> Result<()> {
        if self.doom.is_some() {
            self.turn_away(statement, sent.role);
            return Ok(());
        }
        let connection = statement.connection().clone();
        let inject = |sql: String, reason| Step::Inject(connection.clone(), sql, reason);
        self.refuse_the_unsound(&sent, &connection)?;
        let has_begun = self.connection.is_some();
        let substitute = match sent.role {
            Role::Autocommit(true) if has_begun => {
                self.owes_autocommit |= !connection.autocommits();
                connection.show_autocommit(Some(true));
                self.is_inside.then(|| format!("RELEASE SAVEPOINT {OWN}"))
            }
            Role::Autocommit(_) => {
                self.owes_autocommit = false;
                connection.show_autocommit(None);
                super::gate::pass(statement);
                return Ok(());
            }
            Role::SetTransaction => None,
            Role::Commit | Role::Rollback if !self.is_inside => None,
            Role::Commit if connection.status() != Status::Failed => Some(format!("RELEASE SAVEPOINT {OWN}")),
            Role::Commit | Role::Rollback => {
                self.reads.clear();
                Some(format!("ROLLBACK TO SAVEPOINT {OWN}"))
            }
            Role::Begin => {
                steps.extend(self.begin(&connection).into_iter().map(|sql| inject(sql, Reason::Guard)));
                Some(format!("SAVEPOINT {OWN}"))
            }
            _ => {
                steps.extend(self.begin(&connection).into_iter().map(|sql| inject(sql, Reason::Guard)));
                if !self.is_inside && !connection.autocommits() && !self.owes_autocommit {
                    self.set_inside(true);
                    steps.push_back(inject(format!("SAVEPOINT {OWN}"), Reason::Guard));
                }
                let guards = self.guards(&sent, statement.is_exact())?;
                steps.extend(guards.into_iter().map(|(sql, reason)| inject(sql, reason)));
                steps.push_back(Step::Send(statement, sent));
                return Ok(());
            }
        };
        match substitute {
            Some(sql) => {
                self.set_inside(sent.role == Role::Begin);
                steps.push_back(inject(sql, Reason::Substitute(statement)));
            }
            None => statement.pretend(),
        }
        Ok(())
    }

    fn refuse_the_unsound(&self, sent: &Sent, connection: &Connection) -> Result<()> {
        const ENDS_IT: [&str; 3] = [
            "; BEGIN|START|COMMIT|END|ROLLBACK",
            "BEGIN|COMMIT|ROLLBACK|TRANSACTION ;",
            "PREPARE TRANSACTION",
        ];
        let commits =
            self.dialect == Dialect::Mysql && sent.starts("CREATE|ALTER|DROP|RENAME|TRUNCATE|LOCK|UNLOCK");
        if self.connection.as_ref().is_some_and(|own| own != connection) {
            Err(not_applicable("it uses more than one connection"))
        } else if sent.role == Role::Other && (commits || ENDS_IT.iter().any(|phrase| sent.has(phrase))) {
            Err(not_applicable(format!("`{}` would end it", sent.shown)))
        } else if sent.isolation() > self.habits.isolation && *self.base != Base::Serializable {
            Err(not_applicable("it asks for another isolation level than it does when it runs alone"))
        } else {
            Ok(())
        }
    }

    /// The statements that begin the transaction, unless it has begun.
    fn begin(&mut self, connection: &Connection) -> Vec<String> {
        if self.connection.replace(connection.clone()).is_some() {
            return Vec::new();
        }
        self.set_inside(false);
        let isolation = match (self.base, self.dialect) {
            (Base::Serializable, _) => Some(Isolation::Serializable),
            // The read after the lock must see the locked rows, and not an older snapshot.
            (Base::Pessimistic { .. }, Dialect::Mysql)
                if self.habits.isolation < Some(Isolation::Serializable) =>
            {
                Some(Isolation::ReadCommitted)
            }
            _ => self.habits.isolation,
        };
        let begin =
            Control::Begin { isolation, read_only: false, consistent_snapshot: false, immediate: false };
        Sql::Control(begin).to_text(self.dialect).split(';').map(|sql| sql.trim().to_owned()).collect()
    }

    fn set_inside(&mut self, is_inside: bool) {
        self.is_inside = is_inside;
        if let Some(connection) = &self.connection {
            connection.show_status((!is_inside).then_some(Status::Idle));
        }
    }

    fn source(&self, sent: &Sent) -> Option<Source> {
        sent.source(&|table| self.habits.written.contains(table))
    }

    /// The locking reads that go before a statement.
    fn guards(&mut self, sent: &Sent, is_exact: bool) -> Result<Vec<(String, Reason)>> {
        let source =
            self.source(sent).filter(|_| matches!(self.base, Base::Pessimistic { .. } | Base::Occ { .. }));
        if source.is_some() && !is_exact {
            return Err(Error::NotApplicable(format!(
                "`{}` has a value that racelab cannot write as SQL",
                sent.shown
            )));
        }
        Ok(match (self.base, source) {
            (Base::Pessimistic { wait, .. }, Some(Source { query, lock })) => {
                let policy = if *wait == WaitPolicy::NoWait { " NOWAIT" } else { "" };
                vec![(format!("{query} {lock}{policy}"), Reason::Guard)]
            }
            (Base::Occ { .. }, _) if sent.overwrites() => {
                let tables = sent.written_tables();
                let due =
                    self.reads.extract_if(.., |(read, ..)| tables.iter().any(|table| read.names(table)));
                due.map(|(_, Source { query, lock }, rows)| {
                    (format!("{query} {lock}"), Reason::Validation(rows))
                })
                .collect()
            }
            _ => Vec::new(),
        })
    }

    /// Runs a statement of the application's so that an error costs it no more than it would have.
    pub fn run(
        &mut self,
        statement: &mut Statement,
        sent: &Sent,
        rows: usize,
    ) -> std::result::Result<Rows, Failure> {
        let connection = statement.connection().clone();
        let is_lone = self.dialect == Dialect::Postgres && !self.is_inside;
        if is_lone {
            connection.inject(&format!("SAVEPOINT {LONE}"))?;
        }
        let mut read = Ok(());
        // Read first: should the rows change in between, the validation fails, and errs on the safe side.
        if let (Base::Occ { .. }, Some(source)) = (self.base, self.source(sent)) {
            read = connection.inject(&source.query).map(|found| {
                self.reads.extend((!found.rows.is_empty()).then(|| (sent.clone(), source, found.rows)));
            });
        }
        let result = read.and_then(|()| statement.run(rows));
        if is_lone {
            let verb = if result.is_ok() { "RELEASE" } else { "ROLLBACK TO" };
            connection.inject(&format!("{verb} SAVEPOINT {LONE}"))?;
        }
        result
    }

    /// Whether no savepoint can mend this.
    pub fn is_fatal(failure: &Failure) -> bool {
        matches!(failure.condition, Some(Condition::DeadlockDetected | Condition::SerializationFailure))
    }

    /// Rolls the transaction back.
    pub fn abort(&mut self, failure: Failure) {
        self.doom = Some(failure);
        if let Some(connection) = &self.connection {
            connection.inject("ROLLBACK").ok();
            let has_failed = self.is_inside && self.dialect == Dialect::Postgres;
            connection.show_status(Some(if has_failed { Status::Failed } else { Status::Idle }));
        }
    }

    pub fn turn_away(&mut self, statement: Statement, role: Role) {
        match (role, &self.doom) {
            (Role::Read | Role::Write | Role::Begin, Some(doom)) => statement.fail(doom),
            (Role::Commit | Role::Rollback, _) => {
                self.set_inside(false);
                statement.pretend();
            }
            (Role::Autocommit(_), _) => {
                self.owes_autocommit = false;
                statement.connection().show_autocommit(None);
                super::gate::pass(statement);
            }
            _ => statement.pretend(),
        }
    }

    /// The application's connection has gone, or it has answered, with its own transaction open.
    pub fn abandon_own(&mut self) -> Option<Step> {
        let connection = self.connection.clone().filter(|_| self.is_inside)?;
        self.set_inside(false);
        self.doom
            .is_none()
            .then(|| Step::Inject(connection, format!("ROLLBACK TO SAVEPOINT {OWN}"), Reason::Guard))
    }

    /// The step that ends the transaction.
    pub fn end(&mut self, commits: bool) -> Option<Step> {
        let connection = self.connection.clone().filter(|_| self.doom.is_none() && !self.has_ended);
        self.has_ended = true;
        Some(Step::Inject(connection?, if commits { "COMMIT" } else { "ROLLBACK" }.to_owned(), Reason::End))
    }
}

impl Drop for Envelope<'_> {
    fn drop(&mut self) {
        let Some(connection) = &self.connection else { return };
        // A connection that is lost has nothing to put back.
        if connection.status() != Status::Idle {
            connection.inject("ROLLBACK").ok();
        }
        if self.owes_autocommit {
            connection.inject("SET autocommit = 1").ok();
        }
        connection.show_status(None);
        connection.show_autocommit(None);
    }
}
