//! PostgreSQL. Each of a scenario's databases is a schema.

mod tls;
mod values;

use std::error::Error as _;
use std::time::Duration;

use postgres::config::SslMode;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Config, Row, Statement};
use rustc_hash::FxHashMap;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, Tls, malformed};
use super::{
    Answer, Connection, Driver, Error, Kind, Login, PATIENCE, Result, SCHEMA_PATTERN, lock_timeout_sql,
    unreachable,
};
use crate::source::Diagnostic;
use crate::sql::{Condition, Dialect, SqlError, Value};
use values::{Received, Sent};

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Postgres {
    pub fn new(address: &Address) -> std::result::Result<Self, Diagnostic> {
        let mut config: Config = address.url.parse().map_err(|_| malformed())?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.ssl_mode(match address.tls {
            Tls::Off => SslMode::Disable,
            Tls::IfOffered => SslMode::Prefer,
            Tls::Required | Tls::Verified => SslMode::Require,
        });
        config.keepalives_idle(PATIENCE).keepalives_interval(PATIENCE / 4).tcp_user_timeout(PATIENCE * 2);
        Ok(Self { config, tls: tls::connector(address)? })
    }
}

impl Driver for Postgres {
    fn connect(&self, login: &Login) -> Result<Box<dyn Connection>> {
        let connected = self.config.clone().application_name(&login.run).connect(self.tls.clone());
        let client = connected.map_err(|error| match error.code().map(|code| code.code()) {
            Some("53300") => failure(error),
            _ => unreachable(cause(&error)),
        })?;
        let mut link = Link { client, prepared: FxHashMap::default(), id: 0 };
        let path = login.schema.as_ref().map(|schema| format!("{schema}, ")).unwrap_or_default();
        link.run(&format!(
            "SET search_path = {path}pg_catalog; SET TIME ZONE 'UTC'; SET standard_conforming_strings = on"
        ))?;
        link.id = link.query("SELECT pg_backend_pid()", &[])?.ids()[0];
        Ok(Box::new(link))
    }

    fn product(&self, admin: &mut dyn Connection) -> Result<String> {
        let version = admin.query("SELECT split_part(current_setting('server_version'), ' ', 1)", &[])?;
        Ok(format!("PostgreSQL {}", version.text()))
    }

    fn create(&self, admin: &mut dyn Connection, _: &str, schema: &str) -> Result<()> {
        admin.run(&format!("CREATE SCHEMA {schema}"))
    }

    fn waiting(&self, admin: &mut dyn Connection, run: &str) -> Result<Vec<i64>> {
        let sql =
            "SELECT pid FROM pg_stat_activity WHERE application_name = $1 AND pg_blocking_pids(pid) <> '{}'";
        Ok(admin.query(sql, &[run.into()])?.ids())
    }

    fn disconnect(&self, admin: &mut dyn Connection, run: &str) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                   WHERE application_name = $1 AND pid <> pg_backend_pid()";
        admin.query(sql, &[run.into()]).map(drop)
    }

    fn removal(&self, admin: &mut dyn Connection, schema: &str) -> Result<Vec<String>> {
        let sql = "SELECT gid FROM pg_prepared_xacts WHERE starts_with(gid, $1)";
        let prepared = admin.query(sql, &[format!("{schema}:").into()])?;
        let rollbacks = prepared
            .first_column()
            .map(|name| format!("ROLLBACK PREPARED {};", name.literal(Dialect::Postgres)));
        Ok(rollbacks.chain([format!("DROP SCHEMA IF EXISTS {schema} CASCADE;")]).collect())
    }

    fn abandoned(&self, admin: &mut dyn Connection) -> Result<Vec<String>> {
        let sql = "SELECT nspname::text FROM pg_namespace WHERE nspname ~ $1 AND NOT EXISTS \
                   (SELECT FROM pg_stat_activity WHERE application_name = substring(nspname FROM '^(.*)_'))";
        Ok(admin.query(sql, &[SCHEMA_PATTERN.into()])?.first_column().map(Value::to_string).collect())
    }
}

struct Link {
    client: Client,
    prepared: FxHashMap<String, Statement>,
    id: i64,
}

impl Link {
    fn ask(&mut self, sql: &str, values: &[Value]) -> std::result::Result<Answer, postgres::Error> {
        let statement = match self.prepared.get(sql) {
            Some(statement) => statement,
            None => self.prepared.entry(sql.to_owned()).or_insert(self.client.prepare(sql)?),
        };
        let read = |row: Row| {
            (0..row.len()).map(|column| row.try_get(column).map(|Received(value)| value)).collect()
        };
        let mut stream = self.client.query_raw(statement, values.iter().map(Sent))?;
        let rows = stream.by_ref().map(read).collect()?;
        Ok(Answer { rows, count: stream.rows_affected().unwrap_or(0) })
    }
}

impl Connection for Link {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(failure)
    }

    fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.run(&lock_timeout_sql(timeout, Kind::Postgres))
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Answer> {
        self.ask(sql, values).map_err(failure)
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
        (_, "42501", _) => Error::unusable(message, "racelab needs `GRANT CREATE ON DATABASE … TO …`"),
        (_, _, "08" | "57") => Error::lost(message),
        (_, _, "53" | "58" | "XX") => {
            Error::unusable(message, report.hint().unwrap_or("see the server's log"))
        }
        _ => Error::rejected(Kind::Postgres, message),
    }
}

fn condition(code: &str) -> Option<Condition> {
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
        "42704" => Condition::UndefinedObject,
        "42710" => Condition::DuplicateObject,
        "54000" => Condition::ProgramLimitExceeded,
        "55000" => Condition::ObjectNotInPrerequisiteState,
        "55P03" => Condition::LockNotAvailable,
        _ if code.starts_with("22") => Condition::DataException,
        _ => return None,
    })
}
