//! Statements about transactions, table locks and the session, in both dialects.

use std::time::Duration;

use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;
use strum::IntoEnumIterator;

use super::cursor::Cursor;
use super::{Control, Delay, Sql, TwoPhase, foreign};
use crate::source::Diagnostic;
use crate::sql::{Dialect, Isolation, TableLock};

pub(super) const TWO_PHASE: [(&str, TwoPhase); 3] = [
    ("PREPARE TRANSACTION", TwoPhase::Prepare),
    ("COMMIT PREPARED", TwoPhase::Commit),
    ("ROLLBACK PREPARED", TwoPhase::Rollback),
];

/// Returns `None` if the next statement is of another kind. An error without a span is about every token read.
pub(super) fn parse(cursor: &mut Cursor) -> Result<Option<Sql>, Diagnostic> {
    if let Some((_, step)) = TWO_PHASE.into_iter().find(|(phrase, _)| cursor.eat(phrase)) {
        return Ok(Some(Sql::TwoPhase(step, cursor.expr()?)));
    }
    if cursor.eat("LOCK") {
        return lock_tables(cursor).map(Some);
    }
    let control = if cursor.eat("BEGIN") {
        // These are SQLite's words. With a write-ahead log, the first two mean the same.
        let immediate = cursor.is_opaque() && cursor.eat_one_of("IMMEDIATE EXCLUSIVE");
        _ = cursor.is_opaque() && cursor.eat("DEFERRED");
        cursor.eat_one_of("WORK TRANSACTION");
        begin(cursor, immediate)?
    } else if cursor.eat("START") {
        cursor.expect("TRANSACTION")?;
        begin(cursor, false)?
    } else if cursor.eat_one_of("COMMIT END") {
        end(cursor, Control::Commit)?
    } else if cursor.eat_one_of("ROLLBACK ABORT") {
        end(cursor, Control::Rollback)?
    } else if cursor.eat("SAVEPOINT") {
        Control::Savepoint(savepoint(cursor)?)
    } else if cursor.eat("RELEASE") {
        cursor.eat("SAVEPOINT");
        Control::Release(savepoint(cursor)?)
    } else if cursor.eat("UNLOCK TABLES") || cursor.eat("UNLOCK TABLE") {
        only_on(Dialect::Mysql, cursor, "UNLOCK TABLES", "remove it, since locks end with the transaction")?;
        Control::UnlockTables
    } else if cursor.eat("SET") {
        set(cursor)?
    } else if cursor.eat("XA") {
        let cure = "write `BEGIN`, `PREPARE TRANSACTION 'name'` and `COMMIT PREPARED 'name'`, which MySQL gets as XA";
        return Err(Diagnostic::unsupported("`XA` statements").help(cure));
    } else if cursor.eat("PREPARE") {
        return Err(Diagnostic::unsupported("prepared statements").help("write the statement where it runs"));
    } else {
        return Ok(None);
    };
    Ok(Some(Sql::Control(control)))
}

fn only_on(owner: Dialect, cursor: &Cursor, what: &str, cure: &str) -> Result<(), Diagnostic> {
    if cursor.dialect == owner { Ok(()) } else { Err(foreign::syntax(what, cursor.dialect, cure)) }
}

#[derive(Default)]
struct Modes {
    isolation: Option<Isolation>,
    read_only: Option<bool>,
    consistent_snapshot: bool,
}

fn modes(cursor: &mut Cursor) -> Result<Modes, Diagnostic> {
    let mut modes = Modes::default();
    loop {
        if cursor.eat("ISOLATION LEVEL") {
            let level = Isolation::iter().find(|level| cursor.eat(&level.to_string()));
            let levels = "`READ UNCOMMITTED`, `READ COMMITTED`, `REPEATABLE READ` or `SERIALIZABLE`";
            modes.isolation = Some(level.ok_or_else(|| cursor.expected(levels))?);
        } else if cursor.eat("READ ONLY") {
            modes.read_only = Some(true);
        } else if cursor.eat("READ WRITE") {
            modes.read_only = Some(false);
        } else if cursor.eat("WITH CONSISTENT SNAPSHOT") {
            only_on(Dialect::Mysql, cursor, "WITH CONSISTENT SNAPSHOT", "take the snapshot with a query")?;
            modes.consistent_snapshot = true;
        } else if cursor.at_one_of("DEFERRABLE") {
            let error = Diagnostic::unsupported("`DEFERRABLE` transactions").at(cursor.next_span());
            return Err(error.help("remove it, and retry on `serialization_failure`"));
        } else if !cursor.eat("NOT DEFERRABLE") {
            return Ok(modes);
        }
        cursor.eat_token(&Token::Comma);
    }
}

fn begin(cursor: &mut Cursor, immediate: bool) -> Result<Control, Diagnostic> {
    let Modes { isolation, read_only, consistent_snapshot } = modes(cursor)?;
    if isolation.is_some() {
        let cure = "put `SET TRANSACTION ISOLATION LEVEL …;` before `BEGIN;`";
        only_on(Dialect::Postgres, cursor, "BEGIN ISOLATION LEVEL", cure)?;
    }
    Ok(Control::Begin { isolation, read_only: read_only == Some(true), consistent_snapshot, immediate })
}

fn end(cursor: &mut Cursor, ending: Control) -> Result<Control, Diagnostic> {
    cursor.eat_one_of("WORK TRANSACTION");
    if ending == Control::Rollback && cursor.eat("TO") {
        cursor.eat("SAVEPOINT");
        return Ok(Control::RollbackTo(savepoint(cursor)?));
    }
    if cursor.eat("AND CHAIN") {
        return Err(Diagnostic::unsupported("`AND CHAIN`").help("start the next transaction with `BEGIN;`"));
    }
    cursor.eat("AND NO CHAIN");
    Ok(ending)
}

fn savepoint(cursor: &mut Cursor) -> Result<String, Diagnostic> {
    let name = cursor.ident("the savepoint's name")?;
    Ok(match cursor.dialect {
        Dialect::Postgres => cursor.dialect.name_of(&name),
        Dialect::Mysql => name.value.to_lowercase(),
    })
}

fn set(cursor: &mut Cursor) -> Result<Control, Diagnostic> {
    if cursor.eat("SESSION CHARACTERISTICS AS TRANSACTION") {
        only_on(
            Dialect::Postgres,
            cursor,
            "SET SESSION CHARACTERISTICS",
            "write `SET SESSION TRANSACTION …`",
        )?;
        return set_transaction(cursor, true);
    }
    if cursor.eat("CONSTRAINTS") {
        only_on(Dialect::Postgres, cursor, "SET CONSTRAINTS", "remove it")?;
        let deferred = cursor.eat("ALL DEFERRED");
        if !deferred && !cursor.eat("ALL IMMEDIATE") {
            return Err(cursor.expected("`ALL DEFERRED` or `ALL IMMEDIATE`"));
        }
        return Ok(Control::SetConstraints { deferred });
    }
    let local = cursor.eat("LOCAL");
    let scoped = local || cursor.eat("SESSION");
    if cursor.eat("TRANSACTION") {
        // On PostgreSQL a scope changes nothing here. On MySQL both scopes mean the session.
        return set_transaction(cursor, scoped && cursor.dialect == Dialect::Mysql);
    }
    if cursor.eat("@@SESSION") {
        cursor.expect_token(&Token::Period)?;
    }
    let name = cursor.ident("a setting")?.value.to_lowercase();
    let cure = match name.trim_start_matches("@@") {
        "lock_timeout" | "statement_timeout" => {
            only_on(Dialect::Postgres, cursor, &name, "set `innodb_lock_wait_timeout`, in seconds")?;
            let timeout = timeout(cursor, "ms")?;
            // The server keeps whole milliseconds, and 0 turns the timeout off.
            let timeout = Duration::from_millis((timeout.as_secs_f64() * 1e3).round() as u64);
            return Ok(Control::SetLockTimeout {
                timeout: Some(timeout).filter(|time| !time.is_zero()),
                local,
                of_statement: name == "statement_timeout",
            });
        }
        "innodb_lock_wait_timeout" => {
            only_on(Dialect::Mysql, cursor, &name, "set `lock_timeout`, such as to '2s'")?;
            let timeout = timeout(cursor, "s")?;
            if timeout.is_zero() || timeout.subsec_nanos() != 0 {
                return Err(Diagnostic::new(
                    "`innodb_lock_wait_timeout` is a whole number of seconds, from 1",
                )
                .help("to fail at once, lock with `NOWAIT`"));
            }
            return Ok(Control::SetLockTimeout { timeout: Some(timeout), local: false, of_statement: false });
        }
        "autocommit" => "open a transaction with `BEGIN;`",
        isolation if isolation.ends_with("_isolation") => "write `SET TRANSACTION ISOLATION LEVEL …;`",
        variable if name.starts_with('@') && variable == name => "set a variable with `LET x = …;`",
        _ => "remove it if it changes no result; `LET x = …;` sets a variable",
    };
    Err(Diagnostic::unsupported(format!("`SET {name}`")).help(cure))
}

fn set_transaction(cursor: &mut Cursor, session: bool) -> Result<Control, Diagnostic> {
    match modes(cursor)? {
        Modes { isolation, read_only, consistent_snapshot: false }
            if isolation.is_some() || read_only.is_some() =>
        {
            Ok(Control::SetTransaction { isolation, read_only, session })
        }
        _ => Err(cursor.expected("`ISOLATION LEVEL`, `READ ONLY` or `READ WRITE`")),
    }
}

/// `= value`, where a bare number counts in `unit`.
fn timeout(cursor: &mut Cursor, unit: &str) -> Result<Duration, Diagnostic> {
    if !cursor.eat("TO") {
        cursor.expect_token(&Token::Eq)?;
    }
    let (Token::Number(text, _) | Token::SingleQuotedString(text)) = cursor.peek() else {
        return Err(cursor.expected("a number or a quoted duration"));
    };
    cursor.position += 1;
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { unit } else { "" };
    match format!("{text}{unit}").parse().map_err(Diagnostic::new)? {
        Delay::Fixed(timeout) => Ok(timeout),
        _ => Err(Diagnostic::new("a lock timeout is a fixed duration").help("for example '2s'")),
    }
}

fn lock_tables(cursor: &mut Cursor) -> Result<Sql, Diagnostic> {
    const POSTGRES_FORM: &str = "write `LOCK TABLE t IN EXCLUSIVE MODE`";
    if cursor.eat("TABLES") {
        only_on(Dialect::Mysql, cursor, "LOCK TABLES", POSTGRES_FORM)?;
    } else {
        cursor.eat("TABLE");
    }
    if cursor.dialect == Dialect::Mysql {
        return Ok(Sql::LockTables { tables: cursor.list(mysql_table_lock)?, nowait: false });
    }
    let names = cursor.list(|cursor| {
        cursor.eat("ONLY");
        table_name(cursor)
    })?;
    if cursor.eat_one_of("READ WRITE") {
        return Err(foreign::syntax("LOCK TABLE … READ or WRITE", cursor.dialect, POSTGRES_FORM));
    }
    let mut mode = TableLock::AccessExclusive;
    if cursor.eat("IN") {
        let written = TableLock::iter().find(|mode| cursor.eat(&format!("{mode} MODE")));
        mode =
            written.ok_or_else(|| cursor.expected("a lock mode such as `SHARE MODE` or `EXCLUSIVE MODE`"))?;
    }
    let tables = names.into_iter().map(|name| (name, mode)).collect();
    Ok(Sql::LockTables { tables, nowait: cursor.eat("NOWAIT") })
}

fn mysql_table_lock(cursor: &mut Cursor) -> Result<(ObjectName, TableLock), Diagnostic> {
    let name = table_name(cursor)?;
    if cursor.eat("READ LOCAL") || cursor.eat("READ") {
        Ok((name, TableLock::Share))
    } else if cursor.eat("WRITE") {
        Ok((name, TableLock::AccessExclusive))
    } else if cursor.eat("IN") {
        Err(foreign::syntax("LOCK TABLE … IN … MODE", cursor.dialect, "write `LOCK TABLES t WRITE`"))
    } else if cursor.eat("AS") {
        Err(Diagnostic::unsupported("aliases in `LOCK TABLES`").help("use the table under its own name"))
    } else {
        Err(cursor.expected("`READ` or `WRITE`"))
    }
}

fn table_name(cursor: &mut Cursor) -> Result<ObjectName, Diagnostic> {
    let mut parts = vec![cursor.ident("a table")?];
    while cursor.eat_token(&Token::Period) {
        parts.push(cursor.ident("a table")?);
    }
    Ok(parts.into())
}
