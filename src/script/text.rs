//! SQL as text that its server reads with the same meaning.
//!
//! sqlparser's `Display` guesses whether a string is escaped already and knows nothing of
//! [`RowLock`], so a copy of the tree gets the finished text of both before it is displayed.

use std::convert::Infallible;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::Duration;

use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, ObjectName, Query, Value, ValueWithSpan, VisitMut, VisitorMut};
use sqlparser::keywords::ALL_KEYWORDS;

use super::control::TWO_PHASE;
use super::{Control, RowLock, Sql};
use crate::sql::{Dialect, Isolation, LockStrength, TableLock, WaitPolicy, traverse};

/// Marks the finished text of a lock clause. No SQL can hold this character.
const VERBATIM: char = '\0';

/// The text of a statement, a query, an expression or any other node.
pub fn sql_text<T: Clone + Display + VisitMut>(node: &T, dialect: Dialect) -> String {
    let mut node = node.clone();
    let ControlFlow::Continue(()) = traverse::with_mut(&mut node, &mut Finisher(dialect));
    node.to_string().replace(&format!("FOR UPDATE OF {VERBATIM}"), "")
}

struct Finisher(Dialect);

impl VisitorMut for Finisher {
    type Break = Infallible;

    fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<Infallible> {
        let text = match &value.value {
            Value::SingleQuotedString(text) => quote(text, '\'', self.0),
            Value::DoubleQuotedString(text) => quote(text, '"', self.0),
            Value::NationalStringLiteral(text) => format!("N{}", quote(text, '\'', self.0)),
            _ => return ControlFlow::Continue(()),
        };
        value.value = Value::Placeholder(text);
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Infallible> {
        if let Some(mark) = ident.quote_style.take() {
            ident.value = quote(&ident.value, mark, self.0);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let clauses = RowLock::all_in(query);
        query.locks.clear();
        for clause in clauses {
            let of = vec![Ident::new(format!("{VERBATIM}{}", clause.to_text(self.0)))];
            RowLock { strength: LockStrength::Update, of, wait: WaitPolicy::Wait }.attach(query);
        }
        ControlFlow::Continue(())
    }
}

/// A string or a name between two of `mark`.
pub(super) fn quote(text: &str, mark: char, dialect: Dialect) -> String {
    let mut text = text.replace(mark, &format!("{mark}{mark}"));
    if dialect == Dialect::Mysql && mark != '`' {
        text = text.replace('\\', r"\\").replace('\0', r"\0");
    }
    format!("{mark}{text}{mark}")
}

/// A name from the catalog as SQL must spell it, quoted unless it is surely plain.
pub fn name_ident(name: &str, dialect: Dialect) -> Ident {
    /// Keywords to sqlparser that no server reserves.
    const UNRESERVED: [&str; 5] = ["account", "id", "name", "status", "version"];
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '_'))
        && (UNRESERVED.contains(&name) || !ALL_KEYWORDS.contains(&name.to_uppercase().as_str()));
    match dialect {
        _ if is_plain => Ident::new(name),
        Dialect::Postgres => Ident::with_quote('"', name),
        Dialect::Mysql => Ident::with_quote('`', name),
    }
}

pub fn name_text(name: &str, dialect: Dialect) -> String {
    sql_text(&name_ident(name, dialect), dialect)
}

impl Sql {
    /// The statement's text, with each variable replaced by its value.
    pub fn filled_in(
        &self,
        value_of: &dyn Fn(&str) -> Option<crate::sql::Value>,
        dialect: Dialect,
    ) -> String {
        let fill = |expr: &mut Expr| {
            if let Expr::Value(ValueWithSpan { value: Value::Placeholder(text), .. }) = expr
                && let Some(value) = text.strip_prefix(':').and_then(value_of)
            {
                *text = value.literal(dialect);
            }
            ControlFlow::<Infallible>::Continue(())
        };
        let mut filled = self.clone();
        let ControlFlow::Continue(()) = match &mut filled {
            Self::Data(statement) => traverse::expressions_mut(statement, fill),
            Self::TwoPhase(_, name) => traverse::expressions_mut(name, fill),
            Self::Opaque(statement) => return statement.filled_in(value_of),
            Self::Control(_) | Self::LockTables { .. } => ControlFlow::Continue(()),
        };
        filled.to_text(dialect)
    }

    /// The statement as the server takes it, without a semicolon.
    ///
    /// MySQL's `BEGIN` cannot name a level, so there one that does is two statements.
    pub fn to_text(&self, dialect: Dialect) -> String {
        match self {
            Self::Data(statement) => sql_text(&**statement, dialect),
            Self::Opaque(statement) => statement.text.clone(),
            Self::Control(control) => control_text(control, dialect),
            Self::LockTables { tables, nowait } => lock_text(tables, *nowait, dialect),
            Self::TwoPhase(step, name) => {
                let phrase = TWO_PHASE.iter().filter(|(_, known)| known == step).map(|(phrase, _)| phrase);
                format!("{} {}", phrase.format(""), sql_text(&**name, dialect))
            }
        }
    }
}

fn control_text(control: &Control, dialect: Dialect) -> String {
    match control {
        Control::Begin { immediate: true, .. } => "BEGIN IMMEDIATE".to_owned(),
        &Control::Begin { isolation, read_only, consistent_snapshot, .. } => {
            begin_text(isolation, read_only, consistent_snapshot, dialect)
        }
        Control::Commit => "COMMIT".to_owned(),
        Control::Rollback => "ROLLBACK".to_owned(),
        Control::Savepoint(name) => format!("SAVEPOINT {}", name_text(name, dialect)),
        Control::RollbackTo(name) => format!("ROLLBACK TO SAVEPOINT {}", name_text(name, dialect)),
        Control::Release(name) => format!("RELEASE SAVEPOINT {}", name_text(name, dialect)),
        &Control::SetTransaction { isolation, read_only, session } => {
            let scope = match (session, dialect) {
                (false, _) => "",
                (true, Dialect::Postgres) => "SESSION CHARACTERISTICS AS ",
                (true, Dialect::Mysql) => "SESSION ",
            };
            format!("SET {scope}TRANSACTION {}", modes(isolation, read_only).join(", "))
        }
        &Control::SetLockTimeout { timeout, local, of_statement } => {
            timeout_text(timeout, local, of_statement, dialect)
        }
        Control::SetConstraints { deferred: true } => "SET CONSTRAINTS ALL DEFERRED".to_owned(),
        Control::SetConstraints { deferred: false } => "SET CONSTRAINTS ALL IMMEDIATE".to_owned(),
        Control::UnlockTables => "UNLOCK TABLES".to_owned(),
    }
}

fn modes(isolation: Option<Isolation>, read_only: Option<bool>) -> Vec<String> {
    let level = isolation.map(|level| format!("ISOLATION LEVEL {level}").to_uppercase());
    let access = read_only.map(|read_only| if read_only { "READ ONLY" } else { "READ WRITE" }.to_owned());
    level.into_iter().chain(access).collect()
}

fn begin_text(isolation: Option<Isolation>, read_only: bool, snapshot: bool, dialect: Dialect) -> String {
    if dialect == Dialect::Mysql && isolation.is_some() {
        let level = modes(isolation, None).concat();
        return format!("SET TRANSACTION {level}; {}", begin_text(None, read_only, snapshot, dialect));
    }
    let mut modes = modes(isolation, read_only.then_some(true));
    modes.extend(snapshot.then(|| "WITH CONSISTENT SNAPSHOT".to_owned()));
    match dialect {
        _ if modes.is_empty() => "BEGIN".to_owned(),
        Dialect::Postgres => format!("BEGIN {}", modes.join(", ")),
        Dialect::Mysql => format!("START TRANSACTION {}", modes.join(", ")),
    }
}

fn timeout_text(timeout: Option<Duration>, local: bool, of_statement: bool, dialect: Dialect) -> String {
    /// The longest lock timeout that MariaDB takes: three years.
    const INNODB_FOREVER: u128 = 100_000_000;
    let in_units = |nanos: u128| timeout.map(|timeout| timeout.as_nanos().div_ceil(nanos).max(1));
    match dialect {
        Dialect::Postgres => {
            let scope = if local { "LOCAL " } else { "" };
            let subject = if of_statement { "statement" } else { "lock" };
            format!("SET {scope}{subject}_timeout = '{}ms'", in_units(1_000_000).unwrap_or(0))
        }
        Dialect::Mysql => {
            format!("SET innodb_lock_wait_timeout = {}", in_units(1_000_000_000).unwrap_or(INNODB_FOREVER))
        }
    }
}

fn lock_text(tables: &[(ObjectName, TableLock)], nowait: bool, dialect: Dialect) -> String {
    let name = |table| sql_text(table, dialect);
    match dialect {
        Dialect::Postgres => {
            // One statement has one mode.
            let mode = tables.iter().map(|(_, mode)| *mode).max().unwrap_or(TableLock::AccessExclusive);
            let names = tables.iter().map(|(table, _)| name(table)).join(", ");
            let nowait = if nowait { " NOWAIT" } else { "" };
            format!("LOCK TABLE {names} IN {} MODE{nowait}", mode.to_string().to_uppercase())
        }
        Dialect::Mysql => {
            let access = |mode| if mode == TableLock::Share { "READ" } else { "WRITE" };
            let mut locks = tables.iter().map(|(table, mode)| format!("{} {}", name(table), access(*mode)));
            format!("LOCK TABLES {}", locks.join(", "))
        }
    }
}
