//! PostgreSQL. A run has a database of its own. A scenario's main database is `public` there, and each other
//! is a schema beside it, so that an invariant can join them.

mod options;
pub(super) mod tls;
mod upstream;
pub mod values;

use std::error::Error as _;
use std::io::Write;
use std::time::Duration;

use itertools::Itertools;
use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Config, Row, Statement};
use rustc_hash::FxHashMap;
use rustls::ClientConfig;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    Answer, Connection, DATABASE_PATTERN, Driver, Error, Kind, LockWait, Login, Result, lock_timeout_sql,
    unreachable,
};
use crate::proxy::Upstream;
use crate::sql::{Condition, SqlError, Value};
use values::{Binary, Received, Sent, is_rare};

/// What racelab assumes about text and time, whatever the role or the server says. A timeout of theirs would
/// end a wait that the scenario means to have. Older versions lack the last two.
const SETTINGS: &str = "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0; \
    SET TIME ZONE 'UTC'; SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres; SET extra_float_digits = 1; \
    SET standard_conforming_strings = on; \
    SELECT set_config(name, '0', false) FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name \
    WHERE current_setting(name, true) <> '0'";

/// The options of `CREATE DATABASE` that make text sort as it does in the database that the URL names.
/// The row is read as JSON, since its columns differ between versions.
const LOCALE: &str = "SELECT format('ENCODING %s LC_COLLATE %L LC_CTYPE %L', encoding, datcollate, datctype) \
    || CASE facts->>'datlocprovider' \
       WHEN 'c' THEN ' LOCALE_PROVIDER libc' \
       WHEN 'b' THEN format(' LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', facts->>'datlocale') \
       WHEN 'i' THEN format(' LOCALE_PROVIDER icu ICU_LOCALE %L', coalesce(facts->>'datlocale', facts->>'daticulocale')) \
       ELSE '' END \
    FROM pg_database AS named, to_jsonb(named) AS facts WHERE datname = current_database()";

pub struct Postgres {
    config: Config,
    /// The ways to connect, in the order in which they are tried.
    attempts: &'static [SslMode],
    tls: ClientConfig,
}

impl Postgres {
    fn open(&self, login: &Login) -> Result<Client> {
        let mut config = self.config.clone();
        if login.schema.is_some() {
            config.dbname(&login.run);
        }
        let mut causes = Vec::new();
        for &mode in self.attempts {
            match config
                .application_name(&login.run)
                .ssl_mode(mode)
                .connect(MakeRustlsConnect::new(self.tls.clone()))
            {
                Ok(client) => return Ok(client),
                Err(error) if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) => {
                    return Err(failure(error));
                }
                Err(error) => causes.push(cause(&error)),
            }
        }
        Err(unreachable(causes.iter().dedup().join("; then ")))
    }
}

impl Driver for Postgres {
    fn connect(&self, login: &Login) -> Result<Box<dyn Connection>> {
        let prepared = (!login.has_changing_schema).then(FxHashMap::default);
        let mut connection = PostgresConnection { client: self.open(login)?, prepared, id: 0 };
        let path = match login.schema.as_deref() {
            // A dump may give its database a search path. The user's own is meant for other databases.
            Some("public") => "SELECT set_config(name, 'public', false) FROM pg_settings \
                               WHERE name = 'search_path' AND source NOT IN ('default', 'database')"
                .to_owned(),
            schema => format!("SET search_path = {}", schema.unwrap_or("pg_catalog")),
        };
        connection.run(&format!("{path}; {SETTINGS}"))?;
        connection.id = connection.query("SELECT pg_backend_pid()", &[])?.ids()[0];
        Ok(Box::new(connection))
    }

    fn upstream(&self, run: &str, database: &str) -> Result<Upstream> {
        Ok(self.way_to(run, database))
    }

    fn product(&self, admin: &mut dyn Connection) -> Result<String> {
        let version = admin.query("SELECT split_part(current_setting('server_version'), ' ', 1)", &[])?;
        Ok(format!("PostgreSQL {}", version.text()))
    }

    fn create(&self, admin: &mut dyn Connection, _: &str, database: &str) -> Result<()> {
        let locale = admin.query(LOCALE, &[])?.text();
        admin.run(&format!("CREATE DATABASE {database} TEMPLATE template0 {locale}")).map_err(|error| {
            match error {
                Error::Refused(error) => {
                    Error::unusable(error.message, "racelab needs `ALTER ROLE … CREATEDB`")
                }
                other => other,
            }
        })
    }

    /// An application may rename its connections, so those in the run's database count too.
    fn waits(&self, admin: &mut dyn Connection, run: &str) -> Result<Vec<LockWait>> {
        let sql = "SELECT pid, pg_blocking_pids(pid), locktype, \
                   (database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid)::text \
                   FROM pg_locks JOIN pg_stat_get_activity(NULL) USING (pid) \
                   WHERE NOT granted AND (application_name = $1 OR backend_type = 'client backend' \
                   AND datid = (SELECT oid FROM pg_database WHERE datname = $1)) ORDER BY pid";
        let waits = admin.query(sql, &[run.into()])?.rows.into_iter().filter_map(|row| {
            let [waiter, Value::Array(blockers), kind, object] = &row[..] else { return None };
            let description = match &*kind.to_string() {
                "transactionid" | "tuple" | "spectoken" => "a row",
                "relation" => "a table",
                "advisory" => "an advisory lock",
                _ => "a lock",
            };
            let blockers = blockers.iter().filter_map(Value::as_int).collect();
            Some(LockWait {
                waiter: waiter.as_int()?,
                blockers,
                object: object.to_string(),
                description,
                has_default_timeout: false,
            })
        });
        Ok(waits.filter(|wait| !wait.blockers.is_empty()).collect())
    }

    fn cancel(&self, admin: &mut dyn Connection, _: &str, connection: i64) -> Result<()> {
        admin.run(&format!("SELECT pg_cancel_backend({connection})"))
    }

    fn disconnect(&self, admin: &mut dyn Connection, run: &str) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                   WHERE (application_name = $1 OR datname = $1 AND usename = session_user) \
                   AND pid <> pg_backend_pid()";
        admin.query(sql, &[run.into()]).map(drop)
    }

    /// A prepared transaction keeps its database from being dropped, and can be ended only from inside it.
    fn removal(&self, admin: &mut dyn Connection, database: &str) -> Result<Vec<String>> {
        let mut commands = rollbacks(admin, database)?;
        if !commands.is_empty() {
            let home = admin.query("SELECT quote_ident(current_database())", &[])?.text();
            commands.insert(0, format!("\\connect {database}"));
            commands.push(format!("\\connect {home}"));
        }
        commands.push(format!("DROP DATABASE IF EXISTS {database};"));
        commands.extend(role_removal(admin, database)?);
        Ok(commands)
    }

    fn remove(&self, admin: &mut dyn Connection, database: &str) -> Result<()> {
        let rollbacks = rollbacks(admin, database)?;
        if !rollbacks.is_empty() {
            let login =
                Login { run: database.to_owned(), schema: Some("public".to_owned()), ..Login::default() };
            let mut inside = self.connect(&login)?;
            rollbacks.iter().try_for_each(|rollback| inside.run(rollback))?;
        }
        admin.run(&format!("DROP DATABASE IF EXISTS {database}"))?;
        role_removal(admin, database)?.map_or(Ok(()), |command| admin.run(&command))
    }

    fn abandoned(&self, admin: &mut dyn Connection) -> Result<Vec<String>> {
        let sql = "SELECT name::text FROM (SELECT datname FROM pg_database UNION SELECT rolname FROM pg_roles) AS made (name) \
                   WHERE name ~ $1 AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = made.name)";
        Ok(admin.query(sql, &[DATABASE_PATTERN.into()])?.first_column().map(Value::to_string).collect())
    }
}

/// The command that removes a run's role, if it has one.
fn role_removal(admin: &mut dyn Connection, run: &str) -> Result<Option<String>> {
    let found = admin.query("SELECT 1 FROM pg_roles WHERE rolname = $1", &[run.into()])?;
    Ok((found.count > 0).then(|| format!("DROP ROLE {run};")))
}

fn rollbacks(admin: &mut dyn Connection, database: &str) -> Result<Vec<String>> {
    let sql = "SELECT format('ROLLBACK PREPARED %L;', gid) FROM pg_prepared_xacts WHERE database = $1";
    Ok(admin.query(sql, &[database.into()])?.first_column().map(Value::to_string).collect())
}

struct PostgresConnection {
    client: Client,
    /// `None` if each statement is prepared anew.
    prepared: Option<FxHashMap<String, Statement>>,
    id: i64,
}

impl PostgresConnection {
    fn ask(&mut self, sql: &str, values: &[Value]) -> std::result::Result<Answer, postgres::Error> {
        let statement = match self.prepared.as_ref().and_then(|prepared| prepared.get(sql)) {
            Some(statement) => statement.clone(),
            None => {
                let statement = self.client.prepare(sql)?;
                self.prepared.as_mut().map(|prepared| prepared.insert(sql.to_owned(), statement.clone()));
                statement
            }
        };
        let read = |row: Row| {
            (0..row.len()).map(|column| row.try_get(column).map(|Received(value)| value)).collect()
        };
        let mut stream = self.client.query_raw(&statement, values.iter().map(Sent))?;
        let mut rows: Vec<Vec<Value>> = stream.by_ref().map(read).collect()?;
        let count = stream.rows_affected().unwrap_or(0);
        drop(stream);
        // Only the server can turn the binary form of a rare type into text.
        for (place, column) in
            statement.columns().iter().enumerate().filter(|(_, column)| is_rare(column.type_()))
        {
            for value in rows.iter_mut().map(|row| &mut row[place]) {
                if let Value::Bytes(bytes) = value {
                    let text = self
                        .client
                        .query_typed_one("SELECT concat($1)", &[(&Binary(bytes), column.type_().clone())])?;
                    *value = text.try_get::<_, &str>(0)?.into();
                }
            }
        }
        let columns = statement.columns().iter().map(|column| column.name().to_owned()).collect();
        Ok(Answer { columns, rows, count })
    }
}

impl Connection for PostgresConnection {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(failure)
    }

    fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.run(&lock_timeout_sql(timeout, Kind::Postgres))
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Answer> {
        self.ask(sql, values).map_err(failure)
    }

    fn copy_in(&mut self, statement: &str, rows: &str) -> Result<()> {
        let mut writer = self.client.copy_in(statement).map_err(failure)?;
        writer.write_all(rows.as_bytes()).map_err(Error::lost)?;
        writer.finish().map(drop).map_err(failure)
    }

    fn id(&self) -> i64 {
        self.id
    }
}

fn cause(error: &postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

fn failure(error: postgres::Error) -> Error {
    let Some(report) = error.as_db_error() else {
        // A value that cannot be sent, such as text with a NUL in it, is `InvalidInput`.
        let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        let is_lost = error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidInput);
        return if is_lost {
            Error::lost(cause(&error))
        } else {
            Error::rejected(Kind::Postgres, cause(&error))
        };
    };
    let (code, message) = (report.code().code(), report.message());
    match (condition(code), code, &code[..2]) {
        (Some(condition), ..) => Error::Statement(SqlError::new(condition, message)),
        (_, "53300", _) => Error::crowded(message),
        // A function may raise an error under a code of its own.
        _ if report.routine() == Some("exec_stmt_raise") => {
            Error::Statement(SqlError::new(Condition::RaiseException, message))
        }
        (_, _, "08" | "57") => Error::lost(message),
        (_, _, "53" | "58" | "XX") => {
            Error::unusable(message, report.hint().unwrap_or("see the server's log"))
        }
        _ => Error::rejected(Kind::Postgres, message),
    }
}

pub fn condition(code: &str) -> Option<Condition> {
    Some(match code {
        "21000" => Condition::CardinalityViolation,
        "22001" => Condition::StringDataRightTruncation,
        "22003" => Condition::NumericValueOutOfRange,
        "22007" => Condition::InvalidDatetimeFormat,
        "22008" => Condition::DatetimeFieldOverflow,
        "22011" => Condition::SubstringError,
        "22012" => Condition::DivisionByZero,
        "2201B" => Condition::InvalidRegularExpression,
        "2201E" => Condition::InvalidArgumentForLogarithm,
        "2201F" => Condition::InvalidArgumentForPowerFunction,
        "22023" => Condition::InvalidParameterValue,
        "22025" => Condition::InvalidEscapeSequence,
        "22026" => Condition::StringDataLengthMismatch,
        "2202E" => Condition::ArraySubscriptError,
        "22P02" => Condition::InvalidTextRepresentation,
        "23000" => Condition::IntegrityConstraintViolation,
        "23502" => Condition::NotNullViolation,
        "23001" | "23503" => Condition::ForeignKeyViolation,
        "23505" => Condition::UniqueViolation,
        "23514" => Condition::CheckViolation,
        "23P01" => Condition::ExclusionViolation,
        "25001" => Condition::ActiveSqlTransaction,
        "25006" => Condition::ReadOnlySqlTransaction,
        "25P01" => Condition::NoActiveSqlTransaction,
        "25P02" => Condition::InFailedSqlTransaction,
        "3B001" => Condition::InvalidSavepointSpecification,
        "40001" => Condition::SerializationFailure,
        "40P01" => Condition::DeadlockDetected,
        "42701" => Condition::DuplicateColumn,
        "42703" => Condition::UndefinedColumn,
        "42704" => Condition::UndefinedObject,
        "42710" => Condition::DuplicateObject,
        "42P01" => Condition::UndefinedTable,
        "42P07" => Condition::DuplicateTable,
        "44000" => Condition::WithCheckOptionViolation,
        "54000" => Condition::ProgramLimitExceeded,
        "55000" => Condition::ObjectNotInPrerequisiteState,
        "57014" => Condition::QueryCanceled,
        "55P03" => Condition::LockNotAvailable,
        "P0001" | "P0004" => Condition::RaiseException,
        "P0002" => Condition::NoDataFound,
        "P0003" => Condition::TooManyRows,
        _ if code.starts_with("22") => Condition::DataException,
        _ => return None,
    })
}
