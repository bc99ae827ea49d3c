//! Scalar expressions: bound once against [`Names`], then evaluated against an [`Env`].

use sqlparser::ast::{self, Ident};

use super::{Dialect, Row, SqlError, Type, Value};
use crate::source::Diagnostic;

/// A script variable's place among its worker's values.
pub type VariableId = usize;
/// A subquery's place in its statement.
pub type QueryId = usize;
/// A sequence's place in its catalog.
pub type SequenceId = usize;

/// A column of the current row of one of a statement's relations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnRef {
    pub slot: usize,
    pub column: usize,
}

/// An expression whose names are resolved.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Const(Value),
    Column(ColumnRef),
    Variable(VariableId),
    Compare {
        op: Comparison,
        left: Box<Expr>,
        right: Box<Expr>,
        rules: CompareRules,
    },
    /// `value IN (list)`.
    InList {
        value: Box<Expr>,
        list: Vec<Expr>,
        rules: CompareRules,
    },
    IsNull(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Subquery(QueryId, SubqueryUse),
    Special(Special, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

/// The coercions and collation under which two values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompareRules;

/// What an expression wants from a subquery's rows.
#[derive(Clone, Debug, PartialEq)]
pub enum SubqueryUse {
    Scalar,
    Exists,
}

/// A function whose answer comes from the world, not from its arguments alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    /// `now()`: on PostgreSQL the start of the transaction, on MySQL that of the statement.
    Now,
    /// `clock_timestamp()`, `statement_timestamp()`, `sysdate()`.
    Clock,
    /// `random(lo, hi)`, with integer arguments.
    Random,
    /// `zipf(n, s)`, with an integer and a float.
    Zipf,
    /// A fresh UUID.
    Uuid,
    NextVal(SequenceId),
    CurrVal(SequenceId),
    /// `setval(sequence, value, is_called)`, with the last two as arguments.
    SetVal(SequenceId),
    /// `lastval()`, or `LAST_INSERT_ID()` with an optional integer to remember.
    LastId,
    /// Takes the advisory lock that the arguments name.
    Lock {
        shared: bool,
        until_commit: bool,
        wait: bool,
    },
    /// `GET_LOCK(name, seconds)`, with text and a float.
    GetLock,
    /// `pg_advisory_unlock`, `RELEASE_LOCK`.
    Unlock {
        shared: bool,
    },
    UnlockAll,
}

/// An expression, with what is known of its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

/// One call of an aggregate function.
#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate;

/// What the names in an expression mean. Each method refuses by default.
pub trait Names {
    fn dialect(&self) -> Dialect;

    /// A column, by its possibly qualified name.
    fn column(&mut self, name: &[Ident]) -> Result<Typed, Diagnostic> {
        let name = name.last().map_or("", |ident| &ident.value);
        Err(Diagnostic::new(format!("there is no column `{name}` here"))
            .help(format!("a variable is written `:{name}`")))
    }

    /// `:name`, given in lower case without its colon.
    fn variable(&mut self, name: &str) -> Result<Typed, Diagnostic> {
        Err(Diagnostic::new(format!("`:{name}` cannot be used here")))
    }

    /// A subquery, with the types of its columns.
    fn subquery(&mut self, _query: &ast::Query) -> Result<(QueryId, Vec<Type>), Diagnostic> {
        Err(Diagnostic::new("this expression cannot read tables")
            .help("run the query as a statement, and use its columns as variables"))
    }

    /// Takes an aggregate call, and returns where its result will be.
    fn aggregate(&mut self, _call: Aggregate) -> Result<ColumnRef, Diagnostic> {
        Err(Diagnostic::new("an aggregate cannot be used here"))
    }

    /// MySQL's `VALUES(column)`.
    fn inserted_value(&mut self, _column: &Ident) -> Result<Typed, Diagnostic> {
        Err(Diagnostic::new("`VALUES(…)` belongs in `ON DUPLICATE KEY UPDATE`"))
    }

    /// A sequence, by the text that `nextval` was given.
    fn sequence(&self, name: &str) -> Result<SequenceId, Diagnostic> {
        Err(Diagnostic::new(format!("the sequence `{name}` can be used only in an SQL statement")))
    }

    /// A type that the schema made, such as an enum.
    fn user_type(&self, _name: &Ident) -> Option<Type> {
        None
    }
}

/// Where a running expression gets what it does not hold itself.
pub trait Env {
    /// Wider than an SQL error, because a subquery may have to wait for a lock.
    type Stop: From<SqlError>;

    fn column(&self, column: ColumnRef) -> &Value;
    fn variable(&self, variable: VariableId) -> &Value;
    /// A subquery's rows, of which the caller needs no more than `enough`.
    fn subquery(&mut self, query: QueryId, enough: usize) -> Result<triomphe::Arc<Vec<Row>>, Self::Stop>;
    fn special(&mut self, function: Special, arguments: &[Value]) -> Result<Value, Self::Stop>;
}
