//! The names of a run's databases, and what keeps a scenario's SQL inside them.
//!
//! On PostgreSQL, where the user may make roles, the SQL runs as a role that owns the run's database and
//! nothing else, and so the server itself refuses the rest. Everywhere, the statements that reach past a
//! database are refused by their words. That list is all there is on MySQL and SQLite, where a routine's body
//! is plain to see and SQL cannot be made from a string, since `PREPARE` is on the list.

use std::collections::{HashMap, HashSet};

use super::setup::dumped_name;
use super::sql::is_database;
use super::{Connection, Kind, Result};
use crate::scenario::Scenario;
use crate::script::lexer::{Class, Lexeme, after, extent, find, lex, starts};
use crate::source::Diagnostic;
use crate::sql::Dialect;

/// The phrases that are refused: first where a statement can start, and then anywhere.
type Refusals = (&'static [&'static str], &'static [&'static str]);

/// What would leave the run's role on PostgreSQL, and what the server allows to any role.
const PAST_THE_ROLE: Refusals = (
    &[
        "SET|RESET SESSION|LOCAL? ROLE|AUTHORIZATION|session_authorization",
        "SET LOCAL|SESSION SESSION AUTHORIZATION",
    ],
    &["dblink|dblink_exec|dblink_connect|dblink_connect_u (", "FOREIGN DATA WRAPPER"],
);

const POSTGRES: Refusals = (
    &[
        "CREATE|ALTER|DROP ROLE|USER|GROUP|DATABASE|TABLESPACE|SUBSCRIPTION _",
        "ALTER SYSTEM",
        "GRANT|REVOKE _",
        "REASSIGN|DROP OWNED",
        "COMMENT ON ROLE|DATABASE|TABLESPACE",
        "SECURITY LABEL",
        "PREPARE TRANSACTION",
        "COMMIT|ROLLBACK PREPARED",
        "CHECKPOINT $",
        "LOAD _ $",
        "REINDEX SYSTEM",
    ],
    &[
        "pg_read_file|pg_read_binary_file|pg_stat_file|pg_ls_dir|lo_import|lo_export|pg_file_write|pg_file_unlink (",
        "pg_terminate_backend|pg_cancel_backend|pg_reload_conf|pg_promote|pg_switch_wal|pg_backup_start (",
        "pg_create_physical_replication_slot|pg_create_logical_replication_slot|pg_drop_replication_slot (",
        "pg_stat_reset_shared|pg_stat_statements_reset (",
        "UPDATE|INTO|FROM pg_catalog? .? pg_authid|pg_shadow",
        "UPDATE|INTO pg_catalog? .? pg_database|pg_settings|pg_db_role_setting|pg_auth_members",
        "DELETE FROM pg_catalog? .? pg_database|pg_db_role_setting|pg_auth_members",
        "LANGUAGE plpythonu|plpython3u|plperlu|pltclu|plsh",
    ],
);

const MYSQL: Refusals = (
    &[
        "CREATE|ALTER|DROP|RENAME OR? REPLACE? USER|ROLE|DATABASE|SCHEMA|SERVER|INSTANCE _",
        "CREATE|ALTER|DROP UNDO? TABLESPACE|LOGFILE|RESOURCE _",
        "CREATE|DROP OR? REPLACE? SPATIAL REFERENCE",
        "GRANT|REVOKE|KILL|PURGE _",
        "USE|BINLOG _ $",
        "XA START|BEGIN|END|PREPARE|COMMIT|ROLLBACK|RECOVER",
        "SET PASSWORD",
        "SET DEFAULT ROLE",
        "FLUSH LOCAL|NO_WRITE_TO_BINLOG? BINARY|ENGINE|ERROR|GENERAL|RELAY|SLOW|LOGS|HOSTS|PRIVILEGES|STATUS|TABLE|TABLES",
        "RESET MASTER|BINARY|SLAVE|REPLICA|PERSIST|QUERY",
        "CLONE|BACKUP LOCAL|INSTANCE|STAGE",
        "INSTALL|UNINSTALL PLUGIN|COMPONENT|SONAME",
        "IMPORT TABLE",
        "SHUTDOWN|RESTART $",
        "START|STOP|CHANGE ALL? MASTER|SLAVE|SLAVES|REPLICA|REPLICATION|GROUP_REPLICATION",
        "LOCK INSTANCE",
        "LOAD DATA|XML",
        "PREPARE _ FROM",
        "EXECUTE IMMEDIATE",
    ],
    &[
        "SET|, GLOBAL|PERSIST|PERSIST_ONLY _ .|=|:",
        "SET|, @ @ GLOBAL|PERSIST|PERSIST_ONLY . _ .|=|:",
        "INTO OUTFILE|DUMPFILE",
        "load_file (",
        "DATA|INDEX DIRECTORY",
        "RETURNS _ SONAME",
        "ENGINE|default_storage_engine =? FEDERATED|CONNECT|SPIDER|S3",
    ],
);

const SQLITE: Refusals =
    (&["ATTACH", "VACUUM _ INTO", "VACUUM INTO", "PRAGMA temp_store_directory|data_store_directory"], &[]);

#[derive(Clone)]
pub struct Confinement {
    kind: Kind,
    run: String,
    /// For each of the scenario's databases, what its dump calls it, in lower case.
    dumped_names: Vec<Option<String>>,
    /// Whether the run has a role of its own.
    pub has_role: bool,
    /// MySQL's other databases, with their tables.
    neighbours: HashMap<String, HashSet<String>>,
}

impl Confinement {
    pub(super) fn survey(
        kind: Kind,
        admin: &mut dyn Connection,
        run: &str,
        scenario: &Scenario,
    ) -> Result<Self> {
        const MAKES_ROLES: &str = "SELECT 1 FROM pg_roles \
            WHERE rolname = current_user AND rolname = session_user AND (rolsuper OR rolcreaterole AND rolinherit)";
        const TABLES: &str = "SELECT schema_name, '' FROM information_schema.schemata \
            UNION ALL SELECT table_schema, table_name FROM information_schema.tables";
        let has_role = kind == Kind::Postgres && admin.query(MAKES_ROLES, &[])?.count > 0;
        let mut neighbours = HashMap::<_, HashSet<_>>::new();
        if kind == Kind::Mysql {
            for row in admin.query(TABLES, &[])?.rows {
                let [database, table] =
                    [0, 1].map(|column| row[column].to_text(Dialect::Mysql).to_lowercase());
                neighbours.entry(database).or_default().insert(table);
            }
            neighbours.remove("information_schema");
        }
        let dumped =
            scenario.databases.iter().map(|database| dumped_name(&database.written_setup, kind.dialect()));
        Ok(Self { kind, run: run.to_owned(), dumped_names: dumped.collect(), has_role, neighbours })
    }

    /// Gives the run's new database to a role of its name, which every connection there then starts as.
    pub(super) fn make_role(&self, admin: &mut dyn Connection) -> Result<()> {
        let run = &self.run;
        admin.run(&format!(
            "CREATE ROLE {run}; GRANT {run} TO SESSION_USER; ALTER DATABASE {run} OWNER TO {run}; \
             ALTER ROLE SESSION_USER IN DATABASE {run} SET role = {run}"
        ))
    }

    /// A name for one of the scenario's databases, that nothing else on the server has.
    pub fn name(&self, database: usize) -> String {
        format!("{}_{database}", self.run)
    }

    /// The schema that holds the tables of one of the scenario's databases. On MySQL that is a database.
    pub fn schema(&self, database: usize) -> String {
        if (self.kind, database) == (Kind::Postgres, 0) { "public".to_owned() } else { self.name(database) }
    }

    pub fn dumped_name(&self, database: usize) -> Option<&String> {
        self.dumped_names[database].as_ref()
    }

    /// Refuses a statement that would reach past the run's databases.
    pub fn check(&self, sql: &str) -> std::result::Result<(), Diagnostic> {
        let lexemes = lex(sql, self.kind.dialect());
        let found = match self.kind {
            Kind::Postgres => self.in_postgres(sql, 0),
            Kind::Mysql => refused(&lexemes, MYSQL)
                .or_else(|| self.neighbour(&lexemes))
                .map(|found| sql[extent(found)].to_owned()),
            Kind::Sqlite => {
                SQLITE.0.iter().find(|phrase| starts(&lexemes, phrase)).map(|_| lexemes[0].text.to_owned())
            }
        };
        found.map_or(Ok(()), |found| {
            let error = Diagnostic::new(format!("`{found}` reaches past the run's own database"));
            Err(error.help("remove it: a scenario may use only what its setup makes"))
        })
    }

    /// The refused words in a statement, or at some `depth` in the strings that it has PostgreSQL run.
    fn in_postgres(&self, sql: &str, depth: usize) -> Option<String> {
        const DEEPEST: usize = 4;
        let lexemes = lex(sql, Dialect::Postgres);
        let sets_role = |call: &&[Lexeme]| {
            starts(call, "set_config (")
                && ["role", "session_authorization"].contains(&&*call[2].content().to_lowercase())
        };
        // The run's role makes a body harmless, and dumps are full of functions that nothing calls.
        let is_guarded = depth > 0 && self.has_role;
        let found =
            refused(&lexemes, PAST_THE_ROLE).or_else(|| lexemes.windows(3).find(sets_role)).or_else(|| {
                refused(&lexemes, POSTGRES).or_else(|| copy_with_file(&lexemes)).filter(|_| !is_guarded)
            });
        let is_code = |pair: &&[Lexeme]| {
            pair[1].class == Class::String
                && (pair[0].is("AS|DO|EXECUTE") || starts(&lexemes, "DO") || depth > 0 && pair[0].is("(|="))
        };
        let mut bodies = lexemes.windows(2).filter(is_code).filter(|_| depth < DEEPEST);
        found
            .map(|found| sql[extent(found)].to_owned())
            .or_else(|| bodies.find_map(|pair| self.in_postgres(&pair[1].content(), depth + 1)))
    }

    /// A name that is in another of MySQL's databases.
    fn neighbour<'l>(&self, lexemes: &'l [Lexeme<'l>]) -> Option<&'l [Lexeme<'l>]> {
        let names_it = |&at: &usize| {
            let name = |place: usize| lexemes[place].content().to_lowercase();
            starts(&lexemes[at..], "_ . _")
                && !(at > 0 && lexemes[at - 1].is(".|@"))
                && self
                    .neighbours
                    .get(&name(at))
                    .is_some_and(|tables| tables.contains(&name(at + 2)) || is_database(lexemes, at))
        };
        let shown =
            find(lexemes, "FROM|IN _").filter(|_| starts(lexemes, "SHOW")).map(|place| &lexemes[place]);
        let shown = shown.filter(|place| self.neighbours.contains_key(&place[1].content().to_lowercase()));
        shown.or((0..lexemes.len()).find(names_it).map(|at| &lexemes[at..at + 3]))
    }
}

/// The first words that a list of refusals has.
fn refused<'l>(lexemes: &'l [Lexeme<'l>], (heads, anywhere): Refusals) -> Option<&'l [Lexeme<'l>]> {
    let leading = |rest: &'l [Lexeme<'l>], phrases: &[&str]| {
        phrases.iter().find_map(|phrase| Some(&rest[..rest.len() - after(rest, phrase)?.len()]))
    };
    lexemes.split(|lexeme| lexeme.is(";")).find_map(|statement| {
        // A statement can start anywhere in the head of a routine, but not inside one such as `UPDATE t SET role`.
        let mut can_start = true;
        // Most of a dump is values, among which no phrase starts.
        let is_code = |lexeme: &Lexeme| {
            lexeme.text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '@')
        };
        (0..statement.len()).filter(|&at| statement[at..].iter().take(2).any(is_code)).find_map(|at| {
            let rest = &statement[at..];
            let found = leading(rest, anywhere).or_else(|| leading(rest, heads).filter(|_| can_start));
            can_start = rest[0].is("BEGIN|THEN|ELSE|LOOP|REPEAT|DO|ROW")
                || can_start
                    && !rest[0].is("SELECT|INSERT|UPDATE|DELETE|INTO|TABLE|INDEX|VIEW|TYPE|COPY|END");
            found
        })
    })
}

/// The words by which a `COPY` names a file or a program of the server's.
fn copy_with_file<'l>(lexemes: &'l [Lexeme<'l>]) -> Option<&'l [Lexeme<'l>]> {
    let names_file =
        |pair: &&[Lexeme]| pair[0].is("FROM|TO") && (pair[1].class == Class::String || pair[1].is("PROGRAM"));
    let copies = lexemes
        .split(|lexeme| lexeme.is(";"))
        .filter_map(|statement| Some(&statement[find(statement, "COPY")?.start..]));
    copies.flat_map(|copy| copy.windows(2)).find(names_file)
}
