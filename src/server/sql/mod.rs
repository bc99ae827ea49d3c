//! The SQL that is sent. A setup and an opaque statement go as they were written. A bound statement is printed
//! from its syntax tree, which strategies and the count of lost updates have added to.

pub mod instrumentation;
mod names;
mod scripts;
mod template;
mod translate;

use sqlparser::ast::{self, Ident};

pub use names::is_database;
pub use scripts::{Needs, Obstacle, Prepared, Scripts};
pub use template::{Template, Values};
pub use translate::{Origin, Target};

use crate::script::sql_text;
use crate::sql::{Dialect, Type, Value};

/// What stands for `lab.requests` is `racelab_requests`, and so on.
pub const OWN_PREFIX: &str = "racelab_";

/// The view in which scripts find the prepared transactions. On MySQL it is a table of racelab's.
const PREPARED_LIST: &str = "pg_prepared_xacts";

fn quoted_ident(name: &str, dialect: Dialect) -> Ident {
    Ident::with_quote(if dialect == Dialect::Mysql { '`' } else { '"' }, name)
}

pub fn quoted(name: &str, dialect: Dialect) -> String {
    sql_text(&quoted_ident(name, dialect), dialect)
}

/// An expression that prints as this text.
pub fn verbatim(text: impl Into<String>) -> ast::Expr {
    ast::Expr::value(ast::Value::Placeholder(text.into()))
}

/// A value that a server sent, as the model would hold it. Servers send some types as text, and
/// SQLite has only four.
pub fn as_typed(value: Value, ty: &Type, dialect: Dialect) -> Value {
    match (&value, ty) {
        (_, Type::Text { .. }) => value,
        (Value::Int(int), Type::Bool) if dialect == Dialect::Postgres => Value::Bool(*int != 0),
        (Value::Text(_), _) | (Value::Float(_), Type::Decimal { .. }) => {
            ty.assign(value.clone(), dialect).unwrap_or(value)
        }
        _ => value,
    }
}
