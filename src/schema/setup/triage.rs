//! The statements that are skipped or refused on sight.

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
    "ALTER _ name OWNER TO _ $",
    "CREATE|ALTER|DROP EXTENSION|STATISTICS|PUBLICATION",
    "CREATE SCHEMA IF? NOT? EXISTS? public",
    "DROP MATERIALIZED? VIEW|FUNCTION|PROCEDURE|TRIGGER|EVENT|POLICY IF EXISTS",
    "SELECT * FROM pg_catalog . pg_restore_relation_stats|pg_restore_attribute_stats",
    "DELIMITER $",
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

const WRITE_IT_OUT: &str = "remove it, and write what it does into the request's script";
const AS_ONE_TABLE: &str = "define it as one plain table";

/// The kinds of object whose `CREATE` is refused: the keyword, the name in the error, and the help.
const UNMODELLED_OBJECTS: &[(&str, &str, &str)] = &[
    ("TRIGGER", "triggers", WRITE_IT_OUT),
    ("FUNCTION|PROCEDURE|AGGREGATE", "stored functions", WRITE_IT_OUT),
    ("RULE", "rules", WRITE_IT_OUT),
    ("EVENT", "scheduled events", "remove it, and write a request with `every`"),
    ("VIEW", "views", "remove it, and put its query where a script reads it"),
    ("POLICY", "row security", "remove it, and add its condition to the script's queries"),
    ("DOMAIN", "domains", "give the columns its type and its checks"),
    ("TEMP|TEMPORARY", "temporary tables", "every worker has its own session, so remove this word"),
    ("SCHEMA", "more than one schema", "put the tables in `public`, or use `[databases.NAME]`"),
];

/// The refused clauses: the statement's start, the clause, the name in the error, and the help.
const UNMODELLED_CLAUSES: &[(&str, &str, &str, &str)] = &[
    ("CREATE UNLOGGED? TABLE", "PARTITION BY|OF", "partitioned tables", AS_ONE_TABLE),
    (ALTER_TABLE, "ATTACH PARTITION", "partitioned tables", AS_ONE_TABLE),
    (ALTER_TABLE, "PARTITION BY", "partitioned tables", AS_ONE_TABLE),
    ("CREATE UNLOGGED? TABLE", ") INHERITS", "table inheritance", AS_ONE_TABLE),
    (
        ALTER_TABLE,
        "ROW LEVEL SECURITY",
        "row security",
        "remove it, and add its condition to the script's queries",
    ),
    ("CREATE|ALTER", "WITHOUT OVERLAPS", "temporal keys", "write it as `EXCLUDE USING gist (… WITH &&)`"),
    (ALTER_TABLE, "CONVERT TO", "converting a table", "create it with its final character set"),
    (
        "CREATE|ALTER",
        "DELETE SET NULL|DEFAULT (…)",
        "an action on some of a key's columns",
        "remove the list",
    ),
    ("COPY", "COPY", "COPY", USE_INSERTS),
    ("DO|CALL|DELIMITER", "_", "stored functions", WRITE_IT_OUT),
    ("ROLLBACK|SAVEPOINT", "_", "rollbacks in a setup", "remove it, along with what it undoes"),
];

const ONLY_POSTGRES: &[&str] = &[
    "CREATE SEQUENCE|TYPE",
    "DEFERRABLE",
    "INITIALLY DEFERRED",
    "NULLS NOT DISTINCT",
    ") WHERE",
    "AS IDENTITY",
];

const USE_INSERTS: &str = "dump the rows with `pg_dump --inserts`, or leave them out with `--schema-only`";

/// Blanks out the lines of a dump that are meant for its client, and are no SQL.
pub(super) fn without_client_commands(snippet: &Snippet) -> Result<Snippet> {
    let mut text = String::with_capacity(snippet.text.len());
    for line in snippet.text.split_inclusive('\n') {
        let words: Vec<&str> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
        match words.as_slice() {
            [r"\restrict" | r"\unrestrict", key] if key.chars().all(char::is_alphanumeric) => {}
            [r"/*!999999\-", "enable", "the", "sandbox", "mode", "*/"] => {}
            // The rows that follow may not even be tokens.
            ["COPY", .., "FROM", "stdin;"] => {
                let place = snippet.span(text.len()..text.len() + "COPY".len());
                return Err(Diagnostic::unsupported("COPY").at(place).help(USE_INSERTS));
            }
            _ => {
                text.push_str(line);
                continue;
            }
        }
        text.push_str(&" ".repeat(line.len()));
    }
    Ok(Snippet { text, file: snippet.file, anchors: snippet.anchors.clone() })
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
    match STARTS.iter().filter_map(|start| find(&tokens[1..], start)).map(|next| next.start).min() {
        Some(last) => Err(Diagnostic::new(format!("missing `;` before `{}`", text(&tokens[last + 1])))
            .at(span_of(&tokens[last..=last]))
            .help("end each statement with a semicolon")),
        None => Ok(()),
    }
}

pub(super) fn refuse_unmodelled(tokens: &[TokenWithSpan], dialect: Dialect) -> Result {
    let refuse = |found: &[TokenWithSpan], what, cure| {
        Err(Diagnostic::unsupported(what).at(span_of(found)).help(cure))
    };
    if starts(tokens, "CREATE")
        && !starts(tokens, "CREATE UNLOGGED|UNIQUE|FULLTEXT|SPATIAL? TABLE|INDEX|SEQUENCE|TYPE")
    {
        // MySQL puts `DEFINER=…` and the like before the word that says what is made.
        for at in 1..tokens.len() {
            if let Some((_, what, cure)) =
                UNMODELLED_OBJECTS.iter().find(|(word, ..)| starts(&tokens[at..], word))
            {
                return refuse(&tokens[at..=at], *what, *cure);
            }
        }
    }
    for (_, clause, what, cure) in UNMODELLED_CLAUSES.iter().filter(|(start, ..)| starts(tokens, start)) {
        if let Some(found) = find(tokens, clause) {
            return refuse(past_parenthesis(&tokens[found]), *what, *cure);
        }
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
