//! The steps that a request to an application has ahead of it.

use super::statement::{Role, Sent};
use crate::proxy::{Connection, Statement, Status};
use crate::sql::Value;

pub enum Step {
    /// Makes the call.
    Start,
    /// Runs a statement of the application's.
    Send(Statement, Sent),
    /// Commits an autocommit write that has run. Only then does the application get the reply.
    Commit(Statement),
    /// Runs a statement of racelab's own.
    Inject(Connection, String, Reason),
    /// Waits for an application that is busy with something other than the database.
    Listen,
}

/// Why a statement is injected.
pub enum Reason {
    /// It begins the strategy's transaction, or takes a lock for it.
    Guard,
    /// It must return these rows, which were read before.
    Validation(Vec<Vec<Value>>),
    /// It takes the place of the application's own.
    Substitute(Statement),
    /// It ends the strategy's transaction, or one that the application has left open.
    End,
    /// It stands for the end of a connection that held a transaction or a lock.
    Disconnection,
}

impl Step {
    pub fn text(&self) -> &str {
        match self {
            Self::Start => unreachable!("nothing comes before the start"),
            Self::Send(_, sent) => &sent.shown,
            Self::Commit(_) => "COMMIT /* autocommit */",
            Self::Inject(_, sql, _) => sql,
            Self::Listen => "waits for something other than the database",
        }
    }

    pub fn connection(&self) -> Option<&Connection> {
        match self {
            Self::Send(statement, _) | Self::Commit(statement) => Some(statement.connection()),
            Self::Inject(connection, ..) => Some(connection),
            Self::Start | Self::Listen => None,
        }
    }

    pub fn is_rollback(&self) -> bool {
        match self {
            Self::Send(statement, sent) => {
                sent.role == Role::Rollback || statement.connection().status() == Status::Failed
            }
            _ => matches!(self, Self::Inject(_, sql, _) if sql.starts_with("ROLLBACK")),
        }
    }

    /// The statement whose client waits for this step.
    pub fn into_held(self) -> Option<Statement> {
        match self {
            Self::Send(statement, _)
            | Self::Commit(statement)
            | Self::Inject(.., Reason::Substitute(statement)) => Some(statement),
            _ => None,
        }
    }
}
