//! The script language: SQL statements with control flow around them, as the user wrote them.

mod control;
mod cursor;
mod delay;
mod foreign;
pub mod lexer;
mod limits;
mod opaque;
mod parse;
mod print;
mod respell;
mod row_lock;
mod split;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tokens;

use std::time::Duration;

use sqlparser::ast::{self, Expr, Ident, ObjectName};

pub use delay::Delay;
pub use opaque::{Opaque, SessionLock};
pub use parse::{parse, parse_opaque};
pub use print::print;
pub use row_lock::RowLock;
pub use split::{Piece, split};
pub use syntax::{parse_expr, parse_query, parse_tokens};
pub use text::{name_ident, name_text, sql_text};
pub use tokens::{tokenize, tokenize_queries};

use crate::source::Span;
use crate::sql::{Condition, Isolation, TableLock};

/// Statements in order: a whole script, or the body of a branch or a loop.
pub type Block = Vec<Statement>;

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub kind: Kind,
    /// The statement's text without its semicolon, or only the head of one with a body, such as `IF c THEN`.
    /// A statement that a rewrite added has the span of the statement that caused it, if any.
    pub span: Option<Span>,
}

/// Variable names are in lower case, without their colon.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Sql(Sql),
    Let { name: String, value: Box<Expr> },
    If { branches: Vec<(Expr, Block)>, otherwise: Block },
    While { condition: Box<Expr>, body: Block },
    ForEach { query: Sql, body: Block },
    Break,
    Continue,
    Try { body: Block, handlers: Vec<Handler> },
    Raise,
    Sleep(Pause),
    Effect { name: String, value: Option<Box<Expr>> },
    Return(Option<Box<Expr>>),
    Reject(Box<Expr>),
    Retry,
    Use(DatabaseName),
    Send { request: Ident, arguments: Vec<(String, Expr)> },
}

impl Kind {
    /// The bodies directly inside, in the order written.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::If { branches, otherwise } => {
                branches.iter().map(|(_, body)| body).chain([otherwise]).collect()
            }
            Self::While { body, .. } | Self::ForEach { body, .. } => vec![body],
            Self::Try { body, handlers } => {
                [body].into_iter().chain(handlers.iter().map(|handler| &handler.body)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The same bodies as [`Kind::blocks`], to change.
    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::If { branches, otherwise } => {
                branches.iter_mut().map(|(_, body)| body).chain([otherwise]).collect()
            }
            Self::While { body, .. } | Self::ForEach { body, .. } => vec![body],
            Self::Try { body, handlers } => {
                [body].into_iter().chain(handlers.iter_mut().map(|handler| &mut handler.body)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The `SELECT`, `INSERT`, `UPDATE` or `DELETE` that this runs, alone or as the head of a loop.
    pub fn data(&self) -> Option<&ast::Statement> {
        match self {
            Self::Sql(Sql::Data(data)) | Self::ForEach { query: Sql::Data(data), .. } => Some(data),
            _ => None,
        }
    }

    pub fn data_mut(&mut self) -> Option<&mut ast::Statement> {
        match self {
            Self::Sql(Sql::Data(data)) | Self::ForEach { query: Sql::Data(data), .. } => Some(data),
            _ => None,
        }
    }

    /// The statement that this runs, alone or as the head of a loop, if only a server reads it.
    pub fn opaque(&self) -> Option<&Opaque> {
        match self {
            Self::Sql(Sql::Opaque(opaque)) | Self::ForEach { query: Sql::Opaque(opaque), .. } => Some(opaque),
            _ => None,
        }
    }

    /// The expressions that the script itself evaluates here, outside any body.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Let { value: expr, .. }
            | Self::While { condition: expr, .. }
            | Self::Sleep(Pause::Computed(expr))
            | Self::Effect { value: Some(expr), .. }
            | Self::Return(Some(expr))
            | Self::Reject(expr)
            | Self::Use(DatabaseName::Computed(expr))
            | Self::Sql(Sql::TwoPhase(_, expr)) => vec![expr],
            Self::If { branches, .. } => branches.iter().map(|(condition, _)| condition).collect(),
            Self::Send { arguments, .. } => arguments.iter().map(|(_, value)| value).collect(),
            _ => Vec::new(),
        }
    }
}

/// Visits every statement in the order written, each before those inside it.
pub fn walk<'a>(block: &'a [Statement], visit: &mut dyn FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        for body in statement.kind.blocks() {
            walk(body, visit);
        }
    }
}

/// One `CATCH` clause.
#[derive(Clone, Debug, PartialEq)]
pub struct Handler {
    /// The error conditions that the clause catches. `None` stands for `others`.
    pub conditions: Option<Vec<Condition>>,
    pub body: Block,
}

/// How long a `SLEEP` lasts.
#[derive(Clone, Debug, PartialEq)]
pub enum Pause {
    Written(Delay),
    Computed(Box<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseName {
    Written(Ident),
    Computed(Box<Expr>),
}

/// A statement that goes to the database.
#[derive(Clone, Debug, PartialEq)]
pub enum Sql {
    /// `SELECT`, `INSERT`, `UPDATE` or `DELETE`.
    Data(Box<ast::Statement>),
    Control(Control),
    LockTables {
        tables: Vec<(ObjectName, TableLock)>,
        nowait: bool,
    },
    /// A step of two-phase commit, with the transaction's name.
    TwoPhase(TwoPhase, Box<Expr>),
    /// Any other statement, in a script that is read for a server alone.
    Opaque(Opaque),
}

/// A statement about the transaction or the session, with no names to resolve.
#[derive(Clone, Debug, PartialEq)]
pub enum Control {
    Begin {
        isolation: Option<Isolation>,
        read_only: bool,
        consistent_snapshot: bool,
        /// SQLite's `BEGIN IMMEDIATE`, which takes the write lock.
        immediate: bool,
    },
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    Release(String),
    /// `SET TRANSACTION …`, or with `session`, the default for the rest of the request.
    SetTransaction {
        isolation: Option<Isolation>,
        read_only: Option<bool>,
        session: bool,
    },
    /// A timeout of `None` waits for ever. A `local` setting ends with the transaction.
    SetLockTimeout {
        timeout: Option<Duration>,
        local: bool,
        /// Whether it is PostgreSQL's `statement_timeout`, which ends a wait with `query_canceled`.
        of_statement: bool,
    },
    /// `SET CONSTRAINTS ALL DEFERRED` or `IMMEDIATE`.
    SetConstraints {
        deferred: bool,
    },
    UnlockTables,
}

impl Control {
    pub const PLAIN_BEGIN: Self =
        Self::Begin { isolation: None, read_only: false, consistent_snapshot: false, immediate: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TwoPhase {
    Prepare,
    Commit,
    Rollback,
}

/// The `SET` list of an upsert, in either dialect.
pub fn upsert_assignments(on: &mut Option<ast::OnInsert>) -> Option<&mut Vec<ast::Assignment>> {
    match on.as_mut()? {
        ast::OnInsert::DuplicateKeyUpdate(assignments) => Some(assignments),
        ast::OnInsert::OnConflict(ast::OnConflict {
            action: ast::OnConflictAction::DoUpdate(update),
            ..
        }) => Some(&mut update.assignments),
        _ => None,
    }
}
