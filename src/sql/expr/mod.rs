//! Scalar expressions: bound once against [`Names`], then evaluated against an [`Env`].

mod aggregate;
mod arithmetic;
mod bind;
mod compare;
mod eval;
mod function;
#[cfg(test)]
mod tests;

use sqlparser::ast::{self, Ident};

pub use aggregate::{Accumulator, Aggregate, RunningTotal};
pub use arithmetic::{Arithmetic, Operator};
pub use bind::{UNNAMED_COLUMN, bind, bind_binary, bind_condition, column_name, evaluate_constant};
pub use compare::{CompareRules, Comparison};
pub use eval::truth_of;
pub use function::Call;

use super::{Collation, Dialect, Row, SqlError, Type, Value};
use crate::source::Diagnostic;

/// A script variable's index among its request's values.
pub type VariableId = usize;
/// A subquery's index in its statement.
pub type QueryId = usize;
/// A sequence's index in its catalog.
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
    /// `value op ANY (array)`.
    AnyElement {
        op: Comparison,
        value: Box<Expr>,
        array: Box<Expr>,
        rules: CompareRules,
    },
    Arithmetic(Arithmetic, Box<Expr>, Box<Expr>),
    Cast(Box<Cast>),
    Case(Box<Case>),
    Coalesce(Vec<Expr>),
    /// A pure function, or an operator that has no variant of its own.
    Call(Call, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    value: Typed,
    to: Type,
    /// Whether this is a `COLLATE` clause.
    explicit_collation: bool,
    dialect: Dialect,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    /// The `x` of `CASE x WHEN …`, which is evaluated only once.
    operand: Option<(Expr, CompareRules)>,
    branches: Vec<(Expr, Expr)>,
    otherwise: Expr,
}

/// What an expression wants from a subquery's rows.
#[derive(Clone, Debug, PartialEq)]
pub enum SubqueryUse {
    Scalar,
    Exists,
    /// `ARRAY(SELECT …)`.
    Array,
    /// `(a, b) op ANY (SELECT …)`, which is also `IN` and, negated twice, `ALL`.
    Any(Comparison, Vec<(Expr, CompareRules)>),
    /// `(a, b) op (SELECT …)`.
    Row(Comparison, Vec<(Expr, CompareRules)>),
}

impl Expr {
    /// Calls `visitor` on this node and on every node below it.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expr)) {
        visitor(self);
        self.for_each_child(&mut |child| child.visit(visitor));
    }

    /// The patterns name every field, so that a new one does not compile until it is listed here.
    fn for_each_child(&self, each: &mut dyn FnMut(&Expr)) {
        match self {
            Self::Const(_)
            | Self::Column(_)
            | Self::Variable(_)
            | Self::Subquery(_, SubqueryUse::Scalar | SubqueryUse::Exists | SubqueryUse::Array) => {}
            Self::Subquery(_, SubqueryUse::Any(_, row) | SubqueryUse::Row(_, row)) => {
                row.iter().for_each(|(value, _)| each(value));
            }
            Self::Compare { op: _, left, right, rules: _ }
            | Self::AnyElement { op: _, value: left, array: right, rules: _ }
            | Self::Arithmetic(_, left, right) => {
                each(left);
                each(right);
            }
            Self::InList { value, list, rules: _ } => {
                each(value);
                list.iter().for_each(each);
            }
            Self::IsNull(value) | Self::Not(value) => each(value),
            Self::And(list)
            | Self::Or(list)
            | Self::Coalesce(list)
            | Self::Special(_, list)
            | Self::Call(_, list) => list.iter().for_each(each),
            Self::Cast(cast) => {
                let Cast { value, to: _, explicit_collation: _, dialect: _ } = &**cast;
                each(&value.expr);
            }
            Self::Case(case) => {
                let Case { operand, branches, otherwise } = &**case;
                operand.iter().for_each(|(operand, _)| each(operand));
                for (when, then) in branches {
                    each(when);
                    each(then);
                }
                each(otherwise);
            }
        }
    }

    /// Constant folding: replaces this node by its value, if its children are constants and it does not fail.
    fn folded(self) -> Self {
        let mut constant = !matches!(
            self,
            Self::Const(_) | Self::Column(_) | Self::Variable(_) | Self::Subquery(..) | Self::Special(..)
        );
        constant &= !self.hides_digits();
        self.for_each_child(&mut |child| constant &= matches!(child, Self::Const(_)));
        match constant.then(|| self.eval_on(&[])) {
            Some(Ok(value)) => Self::Const(value),
            _ => self,
        }
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self.folded()))
    }
}

/// A function that is not pure: it depends on a clock, a random source, a sequence or a lock.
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
    /// A fresh UUID: a random one, or with the argument 7, one that is larger than all before it.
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

impl Typed {
    fn new(expr: Expr, ty: Type) -> Self {
        Self { expr: expr.folded(), ty }
    }

    fn constant(value: impl Into<Value>, ty: Type) -> Self {
        Self { expr: Expr::Const(value.into()), ty }
    }

    fn boolean(expr: Expr) -> Self {
        Self::new(expr, Type::Bool)
    }

    /// `CAST(self AS to)`.
    pub fn cast(self, to: Type, dialect: Dialect) -> Self {
        if self.ty == to || to == Type::Unknown {
            return self;
        }
        Self::new(
            Expr::Cast(Box::new(Cast { value: self, to: to.clone(), explicit_collation: false, dialect })),
            to,
        )
    }
}

/// What the names in an expression mean. Each method refuses by default.
pub trait Names {
    fn dialect(&self) -> Dialect;

    /// Whether the statement changes rows. MySQL's division by zero then fails instead of giving NULL.
    fn writes(&self) -> bool {
        false
    }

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

    /// The value of `value IN (query)`, if there is a quicker way to it than through all rows.
    fn look_up(&mut self, _query: QueryId, _value: &Value, _rules: CompareRules) -> Option<Value> {
        None
    }
}

impl Expr {
    /// The operand of a cast that only makes a text compare byte for byte.
    pub fn made_exact(&self) -> Option<&Self> {
        let Self::Cast(cast) = self else { return None };
        (cast.value.ty.is_text() && cast.to == Type::text(Collation::EXACT)).then_some(&cast.value.expr)
    }

    /// The expression under any casts.
    pub fn uncast(&self) -> &Self {
        if let Self::Cast(cast) = self { cast.value.expr.uncast() } else { self }
    }

    /// The columns that the expression names, outside its subqueries.
    pub fn columns(&self) -> Vec<ColumnRef> {
        let mut columns = Vec::new();
        self.visit(&mut |node| {
            if let Self::Column(column) = node {
                columns.push(*column);
            }
        });
        columns
    }

    /// Whether the expression calls a function that `is_it` picks, outside its subqueries.
    pub fn calls(&self, is_it: impl Fn(Special) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |node| found |= matches!(node, Self::Special(function, _) if is_it(*function)));
        found
    }
}

impl Special {
    pub fn reads_clock(self) -> bool {
        matches!(self, Self::Now | Self::Clock)
    }

    pub fn takes_lock(self) -> bool {
        matches!(self, Self::Lock { .. } | Self::GetLock)
    }
}
