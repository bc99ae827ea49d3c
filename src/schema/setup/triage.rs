//! The statements that are skipped, or left unread, on sight.

use sqlparser::tokenizer::TokenWithSpan;

use super::Result;
use super::pattern::{after, find, length, span_of, starts, text};
use crate::source::{Diagnostic, Snippet};
use crate::sql::Dialect;

pub(super) const ALTER_TABLE: &str = "ALTER TABLE IF? EXISTS? ONLY? name";

/// Statements that cannot change a result.
const INERT: &[&str] = &[
    "COMMENT ON",
    "GRANT|REVOKE|ANALYZE|VACUUM|LOCK|UNLOCK",
    "BEGIN|COMMIT|END WORK|TRANSACTION? $",
    "START TRANSACTION $",
    "ALTER DEFAULT PRIVILEGES",
    "ALTER _ VIEW? name OWNER TO _ $",
    "CREATE|ALTER|DROP EXTENSION|STATISTICS|PUBLICATION|SUBSCRIPTION|ROLE|USER|POLICY|TABLESPACE",
    "CREATE|DROP SCHEMA IF? NOT? EXISTS? name AUTHORIZATION? _? $",
    "ALTER|DROP MATERIALIZED? VIEW|FUNCTION|PROCEDURE|AGGREGATE|DOMAIN|EVENT",
    "ALTER INDEX name ATTACH PARTITION",
    "REFRESH MATERIALIZED VIEW",
    "SECURITY LABEL",
    "SELECT * FROM pg_catalog . pg_restore_relation_stats|pg_restore_attribute_stats",
];

/// The operations of `ALTER TABLE name` that cannot change a result.
const INERT_CHANGES: &[&str] = &[
    "OWNER TO _ $",
    "DISABLE|ENABLE KEYS $",
    "DISABLE ROW LEVEL SECURITY $",
    "ALTER COLUMN? _ SET STATISTICS|STORAGE|COMPRESSION _ $",
    "ALTER COLUMN? _ SET|RESET (…) $",
    "SET|RESET (…) $",
    "SET LOGGED|UNLOGGED $",
    "SET TABLESPACE _ $",
    "CLUSTER ON _ $",
    "REPLICA IDENTITY USING? INDEX? _ $",
    "COMMENT =? _ $",
    "ENGINE =? InnoDB $",
];

/// The kinds of object that the model lacks: the keyword, and the name in the error.
const UNMODELLED_OBJECTS: &[(&str, &str)] = &[
    ("TRIGGER", "triggers"),
    ("FUNCTION|PROCEDURE|AGGREGATE", "stored functions"),
    ("RULE", "rules"),
    ("EVENT", "scheduled events"),
    ("VIEW", "views"),
    ("DOMAIN", "domains"),
    ("TEMP|TEMPORARY", "temporary tables"),
    ("FOREIGN|SERVER", "foreign tables"),
    ("CAST|COLLATION|CONVERSION|LANGUAGE|OPERATOR|SEARCH", "this kind of object"),
];

/// The clauses that the model lacks: the statement's start, the clause, and the name in the error.
const UNMODELLED_CLAUSES: &[(&str, &str, &str)] = &[
    ("CREATE UNLOGGED? TABLE", "PARTITION BY|OF", "partitioned tables"),
    (ALTER_TABLE, "ATTACH PARTITION", "partitioned tables"),
    (ALTER_TABLE, "PARTITION BY", "partitioned tables"),
    ("CREATE UNLOGGED? TABLE", ") INHERITS", "table inheritance"),
    (ALTER_TABLE, "ROW LEVEL SECURITY", "row security"),
    ("CREATE|ALTER", "WITHOUT OVERLAPS", "temporal keys"),
    (ALTER_TABLE, "CONVERT TO", "converting a table"),
    ("CREATE|ALTER", "DELETE SET NULL|DEFAULT (…)", "an action on some of a key's columns"),
    ("DO|CALL", "_", "stored functions"),
    ("DROP TRIGGER|RULE", "_", "triggers"),
];

const ONLY_POSTGRES: &[&str] =
    &["CREATE TYPE", "DEFERRABLE", "INITIALLY DEFERRED", "NULLS NOT DISTINCT", ") WHERE", "AS IDENTITY"];

/// Refuses a line for psql unless it changes nothing here. A dump made with `--create` connects to its one database.
pub(super) fn skip_client_command(line: &Snippet) -> Result {
    const HARMLESS: &[&str] =
        &["restrict", "unrestrict", "connect", "c", "echo", "encoding", "set", "timing"];
    let name = line.text[1..].split_whitespace().next().unwrap_or_default();
    if HARMLESS.contains(&name) {
        return Ok(());
    }
    Err(Diagnostic::new(format!("`\\{name}` is a command of the client, and no SQL"))
        .at(line.span(0..line.text.len())))
}

/// These change how SQLite works or which files it opens, so a setup that has one goes to it as written.
pub(super) fn is_sqlites_own(tokens: &[TokenWithSpan]) -> bool {
    starts(tokens, "PRAGMA|ATTACH|DETACH") || starts(tokens, "VACUUM") && find(tokens, "INTO").is_some()
}

pub(super) fn is_inert(tokens: &[TokenWithSpan]) -> bool {
    let any = |tokens, patterns: &[&str]| patterns.iter().any(|pattern| starts(tokens, pattern));
    any(tokens, INERT) || after(tokens, ALTER_TABLE).is_some_and(|change| any(change, INERT_CHANGES))
}

/// A statement that is skipped must not take the next one along for want of a semicolon.
pub(super) fn require_one_statement(tokens: &[TokenWithSpan]) -> Result {
    const STARTS: &[&str] = &[
        "CREATE|ALTER|DROP UNIQUE? UNLOGGED? TABLE|INDEX|SEQUENCE|TYPE",
        "INSERT IGNORE? INTO",
        "UPDATE name SET",
        "DELETE FROM",
        "TRUNCATE TABLE? name $",
        "SELECT name (",
    ];
    // A policy may hold a query.
    if starts(tokens, "CREATE|ALTER POLICY") {
        return Ok(());
    }
    match STARTS.iter().filter_map(|start| find(&tokens[1..], start)).map(|next| next.start).min() {
        Some(last) => Err(Diagnostic::new(format!("missing `;` before `{}`", text(&tokens[last + 1])))
            .at(span_of(&tokens[last..=last]))
            .help("end each statement with a semicolon")),
        None => Ok(()),
    }
}

pub(super) fn refuse_unmodelled(tokens: &[TokenWithSpan], dialect: Dialect) -> Result {
    let refuse = |found: &[TokenWithSpan], what| Err(Diagnostic::unsupported(what).at(span_of(found)));
    if starts(tokens, "ROLLBACK|SAVEPOINT") {
        return Err(Diagnostic::new("a setup cannot roll back").help("remove it, along with what it undoes"));
    }
    if starts(tokens, "CREATE")
        && !starts(tokens, "CREATE UNLOGGED|UNIQUE|FULLTEXT|SPATIAL? TABLE|INDEX|SEQUENCE|TYPE")
    {
        // MySQL puts `DEFINER=…` and the like before the word that says what is made.
        for at in (1..tokens.len()).take_while(|&at| !starts(&tokens[at..], "AS")) {
            if let Some((_, what)) = UNMODELLED_OBJECTS.iter().find(|(word, _)| starts(&tokens[at..], word)) {
                return refuse(&tokens[at..=at], *what);
            }
        }
    }
    for (_, clause, what) in UNMODELLED_CLAUSES.iter().filter(|(start, ..)| starts(tokens, start)) {
        if let Some(found) = find(tokens, clause) {
            return refuse(past_parenthesis(&tokens[found]), *what);
        }
    }
    // MariaDB has sequences.
    if dialect == Dialect::Mysql && starts(tokens, "CREATE|DROP SEQUENCE") {
        return refuse(&tokens[1..2], "MariaDB's sequences");
    }
    if dialect == Dialect::Mysql
        && starts(tokens, "CREATE|ALTER")
        && let Some(found) = ONLY_POSTGRES.iter().find_map(|clause| find(tokens, clause))
    {
        let found = past_parenthesis(&tokens[found]);
        let clause = found.iter().map(text).collect::<Vec<_>>().join(" ");
        return Err(Dialect::Postgres.foreign(format_args!("`{clause}` in a schema")).at(span_of(found)));
    }
    Ok(())
}

/// Some patterns start with the parenthesis before a clause, to tell its keyword from a name.
fn past_parenthesis(clause: &[TokenWithSpan]) -> &[TokenWithSpan] {
    &clause[length(clause, ")").unwrap_or(0)..]
}
