//! What the words of an application's statement tell of it.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::script::lexer::{Class, Lexeme, after, extent, find, lex, list, starts};
use crate::sql::{Dialect, Isolation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A setting, a ping or a look at the catalog. Pools and caches send these when they like, and no
    /// other request can tell, so they are not steps.
    Housekeeping,
    /// A pool's release of the named locks that its last user may have left.
    Unlock,
    Begin,
    /// `SET TRANSACTION`, for one transaction.
    SetTransaction,
    Commit,
    Rollback,
    /// MySQL's `SET autocommit`.
    Autocommit(bool),
    Read,
    /// One `INSERT`, `UPDATE`, `DELETE`, `REPLACE` or `MERGE`.
    Write,
    Other,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub role: Role,
    /// On one line and without comments, but for the place in the application that one of them names.
    pub shown: String,
    pub dialect: Dialect,
}

/// A query that returns the rows on which a read depends, and the clause that locks them.
#[derive(Debug, PartialEq)]
pub struct Source {
    pub query: String,
    pub lock: String,
}

/// The functions that drivers call to set a connection up, or to learn where they are.
const HARMLESS: &str = "version|set_config|current_setting|current_database|current_schema|current_schemas|\
    database|schema|user|current_user|pg_backend_pid|connection_id|pg_is_in_recovery|convert_tz|cast|lower|SELECT";

/// The schemas and tables in which drivers look up types, columns and keys.
const CATALOGS: [&str; 15] = [
    "information_schema",
    "pg_catalog",
    "pg_am",
    "pg_attrdef",
    "pg_attribute",
    "pg_class",
    "pg_collation",
    "pg_constraint",
    "pg_description",
    "pg_enum",
    "pg_index",
    "pg_namespace",
    "pg_range",
    "pg_settings",
    "pg_type",
];

const AGGREGATES: &str =
    "count|sum|min|max|avg|array_agg|string_agg|json_agg|jsonb_agg|bool_and|bool_or|every (";

impl Sent {
    pub fn read(sql: &str, dialect: Dialect) -> Self {
        let lexemes = lex(sql, dialect);
        let roles: Vec<_> =
            lexemes.split(|lexeme| lexeme.is(";")).filter(|part| !part.is_empty()).map(role).collect();
        let role = match roles[..] {
            [only] => only,
            _ if roles.iter().all(|&role| role == Role::Housekeeping) => Role::Housekeeping,
            _ if roles.iter().all(|role| matches!(role, Role::Housekeeping | Role::Unlock)) => Role::Unlock,
            [Role::Begin, Role::SetTransaction] | [Role::SetTransaction, Role::Begin] => Role::Begin,
            _ => Role::Other,
        };
        let (mut shown, mut comments, mut end) = (String::new(), String::new(), 0);
        for lexeme in &lexemes {
            comments += &sql[end..lexeme.start];
            shown += if lexeme.start > end && !shown.is_empty() { " " } else { "" };
            shown += lexeme.text;
            end = lexeme.end();
        }
        shown.truncate(shown.trim_end_matches([';', ' ']).len());
        if let Some(place) = origin(&(comments + &sql[end..])) {
            shown += &format!(" /* {place} */");
        }
        Self { role, shown, dialect }
    }

    fn lexemes(&self) -> Vec<Lexeme<'_>> {
        lex(&self.shown, self.dialect)
    }

    pub fn starts(&self, phrase: &str) -> bool {
        starts(&self.lexemes(), phrase)
    }

    pub fn has(&self, phrase: &str) -> bool {
        find(&self.lexemes(), phrase).is_some()
    }

    /// The level that it asks for.
    pub fn isolation(&self) -> Option<Isolation> {
        let levels = [
            ("ISOLATION LEVEL SERIALIZABLE", Isolation::Serializable),
            ("ISOLATION LEVEL REPEATABLE READ", Isolation::RepeatableRead),
            ("ISOLATION LEVEL READ COMMITTED", Isolation::ReadCommitted),
            ("ISOLATION LEVEL READ UNCOMMITTED", Isolation::ReadUncommitted),
        ];
        levels.into_iter().find(|(phrase, _)| self.has(phrase)).map(|(_, level)| level)
    }

    pub fn takes_named_lock(&self) -> bool {
        self.has("get_lock|pg_advisory_lock|pg_advisory_lock_shared|pg_try_advisory_lock|pg_try_advisory_lock_shared (")
    }

    /// Whether it may have changed a row, given the `count` that it reported. A query can, through a function.
    pub fn may_have_written(&self, count: u64) -> bool {
        match self.role {
            Role::Write => count > 0 || self.starts("WITH"),
            Role::Read => !self.has("FROM") || self.has("FROM _ ("),
            other => other == Role::Other && !self.starts("SAVEPOINT|RELEASE|ROLLBACK"),
        }
    }

    /// Whether it can change a row that is there already.
    pub fn overwrites(&self) -> bool {
        self.role == Role::Write && self.has("UPDATE|DELETE|REPLACE|MERGE")
    }

    /// The tables that it writes by name, in lower case.
    pub fn written_tables(&self) -> Vec<String> {
        let lexemes = self.lexemes();
        let target = |at: usize| {
            let is_clause = at > 0 && lexemes[at - 1].is("FOR|DO|KEY|THEN");
            let heads =
                ["INSERT|REPLACE|MERGE IGNORE? INTO", "UPDATE IGNORE|ONLY?", "DELETE IGNORE? FROM ONLY?"];
            table_at(heads.iter().find_map(|head| after(&lexemes[at..], head)).filter(|_| !is_clause)?)
        };
        (0..lexemes.len()).filter_map(target).collect()
    }

    pub fn names(&self, table: &str) -> bool {
        self.lexemes().iter().any(|lexeme| lexeme.name().is_some_and(|name| name == table))
    }

    /// Where a read that takes no lock gets the rows of the tables that are `written`.
    pub fn source(&self, is_written: &dyn Fn(&str) -> bool) -> Option<Source> {
        let is_plain =
            self.role == Role::Read && !self.has("FOR NO|KEY|UPDATE|SHARE") && !self.has("SHARE MODE");
        self.source_in(&self.lexemes(), is_written).filter(|_| is_plain)
    }

    fn source_in(&self, query: &[Lexeme], is_written: &dyn Fn(&str) -> bool) -> Option<Source> {
        let outline = outline(query);
        let named = (0..outline.len()).filter(|&at| outline[at].is("FROM|JOIN|,"));
        let from = outline.iter().position(|lexeme| lexeme.is("FROM"));
        let tables: Vec<_> =
            named.filter(|&at| Some(at) >= from).filter_map(|at| table_at(&outline[at + 1..])).collect();
        let Some(from) = from.filter(|_| !tables.is_empty()) else {
            // `SELECT EXISTS (…)` and `SELECT count(*) FROM (…)` have no table of their own.
            let inner = (0..query.len()).find(|&at| starts(&query[at..], "( SELECT"))?;
            return self.source_in(&query[inner + 1..inner + list(&query[inner..])?.1 - 1], is_written);
        };
        if !tables.iter().any(|table| is_written(table)) || !starts(query, "SELECT") {
            return None;
        }
        let is_summary = [AGGREGATES, "DISTINCT|GROUP|HAVING|OVER|UNION|INTERSECT|EXCEPT"]
            .iter()
            .any(|phrase| find(&outline, phrase).is_some());
        let end = extent(query).end;
        let text = if is_summary {
            let tail =
                find(&outline[from..], "GROUP|HAVING|WINDOW|ORDER|LIMIT|OFFSET|FETCH|UNION|INTERSECT|EXCEPT");
            let end = tail.map_or(end, |tail| outline[from + tail.start].start);
            format!("SELECT * {}", self.shown[outline[from].start..end].trim_end())
        } else {
            self.shown[extent(query)].to_owned()
        };
        // PostgreSQL cannot lock the optional side of an outer join.
        let first = alias_at(&outline[from + 1..])
            .filter(|_| self.dialect == Dialect::Postgres && find(&outline, "LEFT OUTER? JOIN").is_some());
        let lock = first.map_or_else(|| "FOR UPDATE".to_owned(), |alias| format!("FOR UPDATE OF {alias}"));
        Some(Source { query: text, lock })
    }
}

fn role(lexemes: &[Lexeme]) -> Role {
    let (is, has) = (|phrase| starts(lexemes, phrase), |phrase| find(lexemes, phrase).is_some());
    if is("BEGIN") && !is("BEGIN NOT") || is("START TRANSACTION") {
        Role::Begin
    } else if is("COMMIT|END WORK|TRANSACTION? $") {
        Role::Commit
    } else if is("ROLLBACK|ABORT WORK|TRANSACTION? $") {
        Role::Rollback
    } else if is("SET TRANSACTION") {
        Role::SetTransaction
    } else if is("SET")
        && let Some(setting) = find(lexemes, "autocommit =")
    {
        Role::Autocommit(starts(&lexemes[setting.end..], "1|ON|TRUE"))
    } else if is("SET|RESET|SHOW|DEALLOCATE|LISTEN|UNLISTEN|CLOSE|USE") && !has("SELECT|CONSTRAINTS|FOR") {
        Role::Housekeeping
    } else if is("DISCARD") || is("SELECT pg_advisory_unlock_all ( ) $") {
        Role::Unlock
    } else if is("INSERT|UPDATE|DELETE|REPLACE|MERGE")
        || is("WITH") && (has("(|) UPDATE") || has("INSERT|MERGE INTO") || has("DELETE FROM"))
    {
        Role::Write
    } else if is("SELECT|WITH|(") {
        if reads_no_rows(lexemes) { Role::Housekeeping } else { Role::Read }
    } else {
        Role::Other
    }
}

/// Whether a query looks only at the catalog, or has no table and calls nothing that could.
fn reads_no_rows(lexemes: &[Lexeme]) -> bool {
    let is_catalog = |name: &str| CATALOGS.contains(&name);
    let mut calls =
        lexemes.windows(2).filter(|pair| pair[0].name().is_some() && pair[1].is("(")).map(|pair| pair[0]);
    let (mut is_in_from, mut tables) = (false, Vec::new());
    for pair in lexemes.windows(2) {
        is_in_from = pair[0].is("FROM") || is_in_from && !pair[0].is("SELECT|WHERE|GROUP|ORDER|LIMIT");
        if pair[0].is("FROM|JOIN") || is_in_from && pair[0].is(",") {
            tables.extend(pair[1].name());
        }
    }
    match tables.is_empty() {
        true => calls.all(|function| function.is(HARMLESS)),
        false => {
            tables.iter().all(|table| is_catalog(table))
                && !calls.any(|function| function.text.to_lowercase().contains("lock"))
        }
    }
}

/// The lexemes outside all parentheses, and each opening one.
fn outline<'a>(lexemes: &[Lexeme<'a>]) -> Vec<Lexeme<'a>> {
    let mut depth = 0;
    let is_outside = |lexeme: &Lexeme| {
        let before = depth;
        depth += i32::from(lexeme.is("(")) - i32::from(lexeme.is(")"));
        before == 0
    };
    lexemes.iter().copied().filter(is_outside).collect()
}

fn without_schema<'l, 'a>(lexemes: &'l [Lexeme<'a>]) -> &'l [Lexeme<'a>] {
    after(lexemes, "_ .").unwrap_or(lexemes)
}

fn table_at(lexemes: &[Lexeme]) -> Option<String> {
    without_schema(lexemes).first()?.name()
}

/// What a query calls the table that the lexemes start with.
fn alias_at<'a>(lexemes: &[Lexeme<'a>]) -> Option<&'a str> {
    let (table, rest) = without_schema(lexemes).split_first()?;
    let is_alias =
        |next: &&Lexeme| next.class != Class::Symbol && !next.is("LEFT|RIGHT|FULL|INNER|CROSS|NATURAL|JOIN");
    Some(after(rest, "AS?")?.first().filter(is_alias).unwrap_or(table).text)
}

/// The `file:line` in comments as sqlcommenter, Rails and marginalia write them.
fn origin(comments: &str) -> Option<String> {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([\w./@-]+\.[a-z]{1,6})(?::|'\s*,.*?\bline(?:no)?='?)(\d+)")
            .expect("the pattern is valid")
    });
    let comments = percent_decode_str(comments).decode_utf8_lossy();
    PLACE.captures(&comments).map(|found| format!("{}:{}", &found[1], &found[2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(sql: &str) -> Sent {
        Sent::read(sql, Dialect::Postgres)
    }

    #[test]
    fn only_what_no_other_request_can_notice_is_housekeeping() {
        let cases = [
            ("SELECT 1", Role::Housekeeping),
            ("SELECT set_config('TimeZone', 'UTC', false)", Role::Housekeeping),
            ("SELECT t.oid FROM pg_type t LEFT JOIN pg_range r ON oid = rngtypid", Role::Housekeeping),
            ("SET NAMES utf8mb4; SHOW TIME ZONE", Role::Housekeeping),
            ("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;", Role::Unlock),
            ("SELECT transfer(1, 2)", Role::Read),
            ("SELECT pg_advisory_lock(oid::int) FROM pg_class", Role::Read),
            ("SELECT 1 FROM pg_class JOIN seat ON true", Role::Read),
            ("SELECT 1 FROM pg_class, seat", Role::Read),
            ("SET @n = (SELECT max(id) FROM seat)", Role::Other),
            ("SET CONSTRAINTS ALL IMMEDIATE", Role::Other),
            ("SET AUTOCOMMIT = 0", Role::Autocommit(false)),
            ("begin isolation level serializable;", Role::Begin),
            ("ROLLBACK TO SAVEPOINT s1", Role::Other),
            ("WITH won AS (UPDATE seat SET taken = true RETURNING 1) SELECT * FROM won", Role::Write),
            ("WITH free AS (SELECT * FROM seat FOR UPDATE) SELECT * FROM free", Role::Read),
            ("UPDATE a SET n = 1; UPDATE b SET n = 1", Role::Other),
        ];
        for (sql, role) in cases {
            assert_eq!(sent(sql).role, role, "{sql}");
        }
    }

    #[test]
    fn a_comment_leaves_only_its_file_and_line() {
        for comment in [
            "/*controller='pay',file='shop%2Fviews.py%3A12',traceparent='00-1-2-01'*/",
            "/*application:Shop,line:shop/views.py:12:in `pay'*/",
            "/*file='shop/views.py',line='12'*/",
        ] {
            let shown = sent(&format!("SELECT 'a  b'\n  FROM t {comment};")).shown;
            assert_eq!(shown, "SELECT 'a  b' FROM t /* shop/views.py:12 */");
        }
    }

    #[test]
    fn a_read_of_a_written_table_has_a_form_that_locks() {
        let locking = |sql| {
            sent(sql)
                .source(&|table| table == "seat")
                .map(|source| format!("{} {}", source.query, source.lock))
        };
        let cases = [
            (
                "SELECT a FROM public.seat WHERE b = 1 LIMIT 1",
                Some("SELECT a FROM public.seat WHERE b = 1 LIMIT 1 FOR UPDATE"),
            ),
            (
                "SELECT count(*) FROM \"seat\" WHERE (b) GROUP BY c",
                Some("SELECT * FROM \"seat\" WHERE (b) FOR UPDATE"),
            ),
            ("SELECT EXISTS (SELECT 1 FROM seat WHERE b)", Some("SELECT 1 FROM seat WHERE b FOR UPDATE")),
            (
                "SELECT 1 FROM seat s LEFT JOIN row ON b",
                Some("SELECT 1 FROM seat s LEFT JOIN row ON b FOR UPDATE OF s"),
            ),
            ("SELECT a FROM seat FOR SHARE", None),
            ("SELECT seat FROM ticket", None),
        ];
        for (sql, expected) in cases {
            assert_eq!(locking(sql).as_deref(), expected, "{sql}");
        }
    }

    #[test]
    fn a_write_names_its_tables() {
        let upsert = "INSERT INTO public.\"Seat\" VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1";
        assert_eq!(sent(upsert).written_tables(), ["seat"]);
    }
}
