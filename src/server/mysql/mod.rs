//! MySQL and MariaDB. Each of a scenario's databases is a database.

mod options;
mod upstream;

use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use mysql::consts::{CapabilityFlags, ColumnType};
use mysql::prelude::{Protocol, Queryable};
use mysql::{Column, Conn, DriverError, OptsBuilder, QueryResult};

use super::{
    Answer, Connection, DATABASE_PATTERN, Driver, Error, Kind, LockWait, Login, PATIENCE, Result,
    lock_timeout_sql, unreachable,
};
use crate::proxy::Upstream;
use crate::sql::{Condition, Dialect, SqlError, Type, Value};

/// The settings that the model and the quoting of strings assume, and no limit on a series, a result or a wait.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, default_storage_engine = InnoDB, \
    sql_mode = 'STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION', \
    sql_safe_updates = 0, sql_select_limit = 18446744073709551615, wait_timeout = 2147483 \
    /*!80001 , cte_max_recursion_depth = 4294967295, max_execution_time = 0 */ \
    /*M! , max_recursive_iterations = 4294967295, max_statement_time = 0, idle_transaction_timeout = 0, \
    idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0 */";

/// A row lock is listed under the thread that made it, and any thread may remake it, as when the row moves.
/// Only a table lock is always made by its own transaction, so that tells whose transaction is whose.
const ROW_WAITS: &str = "WITH owner AS (SELECT DISTINCT engine_transaction_id AS id, processlist_id \
    FROM performance_schema.data_locks JOIN performance_schema.threads USING (thread_id) WHERE lock_type = 'TABLE') \
    SELECT waiter.processlist_id, blocker.processlist_id, requesting_engine_lock_id \
    FROM performance_schema.data_lock_waits JOIN owner waiter ON waiter.id = requesting_engine_transaction_id \
    LEFT JOIN owner blocker ON blocker.id = blocking_engine_transaction_id ORDER BY 1, 2";

/// A key that no statement sees, for a server that wants one in every table.
pub const HIDDEN_KEY: &str = "/*!80023 , racelab_key BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY */ \
    /*M! , racelab_key BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY */";

const BINARY_CHARSET: u16 = 63;
const UNKNOWN_THREAD: &str = "Unknown thread id";

pub struct Mysql {
    options: OptsBuilder,
    /// Whether a server that has no TLS will do.
    may_be_plain: bool,
}

impl Driver for Mysql {
    fn connect(&self, login: &Login) -> Result<Box<dyn Connection>> {
        let mut found_rows = CapabilityFlags::empty();
        found_rows.set(CapabilityFlags::CLIENT_FOUND_ROWS, !login.counts_changed_rows);
        let options = self.options.clone().db_name(login.schema.clone()).additional_capabilities(found_rows);
        let connected = match Conn::new(options.clone()) {
            Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if self.may_be_plain => {
                Conn::new(options.ssl_opts(None))
            }
            other => other,
        };
        let mut connection = connected.map_err(|error| match error {
            mysql::Error::MySqlError(ref report) if report.code != 1045 => failure(error),
            _ => unreachable(cause(&error)),
        })?;
        connection.run(SETTINGS)?;
        Ok(Box::new(connection))
    }

    fn upstream(&self, _: &str, database: &str) -> Result<Upstream> {
        Ok(self.way_to(database)?)
    }

    fn product(&self, admin: &mut dyn Connection) -> Result<String> {
        let version = admin.query("SELECT version()", &[])?.text();
        let name = if version.contains("MariaDB") { "MariaDB" } else { "MySQL" };
        Ok(format!("{name} {}", version.split('-').next().unwrap_or_default()))
    }

    /// The named lock tells other runs that this one is alive.
    fn create(&self, admin: &mut dyn Connection, _: &str, schema: &str) -> Result<()> {
        admin.run(&format!("DO get_lock('{schema}', 0); CREATE DATABASE {schema} CHARACTER SET utf8mb4"))
    }

    fn waits(&self, admin: &mut dyn Connection, run: &str) -> Result<Vec<LockWait>> {
        let is_mariadb = self.product(admin)?.starts_with("MariaDB");
        let mut waits = if is_mariadb { mariadb_row_waits(admin)? } else { row_waits(admin)? };
        waits.iter_mut().for_each(|wait| wait.has_default_timeout = true);
        let own = threads(admin, run)?;
        waits.retain(|wait| own.iter().any(|(id, _)| *id == wait.waiter));
        waits.extend(own.iter().filter_map(|(id, state)| {
            let is_for_table = state.starts_with("Waiting for table") && state.ends_with("lock");
            let description =
                (state == "User lock").then_some("a named lock").or(is_for_table.then_some("a table"));
            Some(LockWait::unexplained(*id, description?))
        }));
        Ok(waits)
    }

    fn cancel(&self, admin: &mut dyn Connection, _: &str, connection: i64) -> Result<()> {
        admin.run(&format!("KILL QUERY {connection}"))
    }

    fn disconnect(&self, admin: &mut dyn Connection, run: &str) -> Result<()> {
        for (id, _) in threads(admin, run)? {
            match admin.run(&format!("KILL {id}")) {
                Err(Error::Refused(error)) if error.message.contains(UNKNOWN_THREAD) => {}
                other => other?,
            }
        }
        // Until a connection is quite gone, nobody else can end its prepared transaction.
        let start = Instant::now();
        while !threads(admin, run)?.is_empty() && start.elapsed() < PATIENCE {
            thread::sleep(PATIENCE / 2000);
        }
        Ok(())
    }

    fn removal(&self, admin: &mut dyn Connection, schema: &str) -> Result<Vec<String>> {
        // A user who may not list prepared transactions has not been allowed to make any.
        let prepared = admin.query("XA RECOVER", &[]).unwrap_or_default().rows;
        let names = prepared.iter().filter_map(|row| Some(row.last()?.to_text(Dialect::Mysql)));
        let own = names.filter(|name| name.starts_with(&format!("{schema}:")));
        let rollbacks = own.map(|name| format!("XA ROLLBACK {};", Value::from(name).literal(Dialect::Mysql)));
        Ok(rollbacks.chain([format!("DROP DATABASE IF EXISTS {schema};")]).collect())
    }

    fn abandoned(&self, admin: &mut dyn Connection) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT schema_name FROM information_schema.schemata \
             WHERE CASE WHEN schema_name REGEXP '{DATABASE_PATTERN}' THEN is_free_lock(schema_name) END"
        );
        Ok(admin.query(&sql, &[])?.first_column().map(|name| name.to_text(Dialect::Mysql)).collect())
    }
}

fn row_waits(admin: &mut dyn Connection) -> Result<Vec<LockWait>> {
    // InnoDB's status is no substitute: MySQL leaves out the transactions that have only read.
    if admin.query("SELECT @@performance_schema", &[])?.ids() == [0] {
        let message = "racelab cannot see who waits for a lock, because `performance_schema` is off";
        return Err(Error::unusable(message, "turn it on, or use a throwaway server with `--db mysql:`"));
    }
    let rows = admin.query(ROW_WAITS, &[])?.rows;
    let waits = rows.chunk_by(|one, other| one[0] == other[0]).filter_map(|rows| {
        let blockers = rows.iter().filter_map(|row| row[1].as_int()).collect();
        Some(LockWait {
            waiter: rows[0][0].as_int()?,
            blockers,
            object: rows[0][2].to_string(),
            description: "a row",
            has_default_timeout: true,
        })
    });
    Ok(waits.collect())
}

/// MariaDB's tables of waits are cached for a tenth of a second, and InnoDB's status is not.
fn mariadb_row_waits(admin: &mut dyn Connection) -> Result<Vec<LockWait>> {
    let status = admin.query("SHOW ENGINE INNODB STATUS", &[])?.rows.iter().flatten().join("\n");
    let transactions = status.split("\n---TRANSACTION ").skip(1).filter(|text| text.contains("\nLOCK WAIT"));
    Ok(transactions
        .filter_map(|text| text.split_once(" thread id ")?.1.split_once(',')?.0.parse::<i64>().ok())
        .map(|id| LockWait::unexplained(id, "a row"))
        .collect())
}

/// The id and the state of each of the run's connections. MySQL's table of them fails while any statement holds
/// bytes that are no text.
fn threads(admin: &mut dyn Connection, run: &str) -> Result<Vec<(i64, String)>> {
    let own = |row: &Vec<Value>| match &row[..] {
        [id, _, _, database, _, _, state, ..] if database.to_string().starts_with(run) => {
            Some((id.as_int()?, state.to_string()))
        }
        _ => None,
    };
    Ok(admin.query("SHOW PROCESSLIST", &[])?.rows.iter().filter_map(own).collect())
}

impl Connection for Conn {
    fn run(&mut self, sql: &str) -> Result<()> {
        Connection::query(self, sql, &[]).map(drop)
    }

    fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        let of_tables = timeout.map_or("", |_| "; SET lock_wait_timeout = @@innodb_lock_wait_timeout");
        self.run(&(lock_timeout_sql(timeout, Kind::Mysql) + of_tables))
    }

    /// Without values there may be several statements. Their counts are added up.
    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Answer> {
        let answer = match values {
            [] => self.query_iter(sql).and_then(collect),
            _ => self.exec_iter(sql, values.iter().map(encode).collect_vec()).and_then(collect),
        };
        match answer {
            // MariaDB reports this for a prepared transaction that wrote nothing, and has rolled it back.
            Err(mysql::Error::MySqlError(report))
                if report.code == 1402 && sql.starts_with("XA ROLLBACK") =>
            {
                Ok(Answer::default())
            }
            other => other.map_err(failure),
        }
    }

    /// Outside a transaction, a savepoint is gone at once. MySQL has no variable that tells.
    fn is_in_transaction(&mut self) -> Result<Option<bool>> {
        match self.run("SAVEPOINT racelab_probe; RELEASE SAVEPOINT racelab_probe") {
            Err(Error::Statement(_)) => Ok(Some(false)),
            other => other.map(|()| Some(true)),
        }
    }

    fn id(&self) -> i64 {
        self.connection_id().into()
    }
}

fn collect(mut results: QueryResult<impl Protocol>) -> mysql::Result<Answer> {
    let mut answer = Answer::default();
    while let Some(result) = results.iter() {
        answer.count += result.affected_rows();
        // A procedure may send several results. The last one counts.
        if !result.columns().as_ref().is_empty() {
            answer.count -= std::mem::take(&mut answer.rows).len() as u64;
            answer.columns =
                result.columns().as_ref().iter().map(|column| column.name_str().into_owned()).collect();
        }
        for row in result {
            let row = row?;
            let columns = row.columns();
            answer.rows.push(row.unwrap().into_iter().zip(columns.iter()).map(decode).collect());
            answer.count += 1;
        }
    }
    Ok(answer)
}

fn encode(value: &Value) -> mysql::Value {
    match value {
        Value::Null => mysql::Value::NULL,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(int) => (*int).into(),
        Value::Float(float) => (*float).into(),
        Value::Bytes(bytes) => bytes.to_vec().into(),
        other => other.to_text(Dialect::Mysql).into(),
    }
}

pub fn decode((value, column): (mysql::Value, &Column)) -> Value {
    use ColumnType::*;
    let ty = match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_YEAR => {
            Type::BIGINT
        }
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_BIT => Type::BIGINT,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Type::NUMERIC,
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => Type::DOUBLE,
        MYSQL_TYPE_DATE => Type::Date,
        MYSQL_TYPE_TIME => Type::TIME,
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Type::Timestamp { zoned: false, precision: Some(6) },
        MYSQL_TYPE_JSON => Type::Json,
        _ if column.character_set() == BINARY_CHARSET => Type::BYTES,
        _ => Type::TEXT,
    };
    let text = Value::from(match value {
        mysql::Value::NULL => return Value::Null,
        mysql::Value::Int(int) => return int.into(),
        mysql::Value::Bytes(bytes) if ty == Type::BYTES => return bytes.into(),
        mysql::Value::Bytes(bytes) if column.column_type() == MYSQL_TYPE_BIT => {
            bytes.iter().fold(0_u64, |bits, &byte| bits << 8 | u64::from(byte)).to_string()
        }
        mysql::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        other => other.as_sql(true).trim_matches('\'').to_owned(),
    });
    // An unsigned integer may be too large for `BIGINT`.
    let read = |ty: Type| ty.assign(text.clone(), Dialect::Mysql).ok();
    let is_integer = ty == Type::BIGINT;
    read(ty).or_else(|| read(Type::NUMERIC).filter(|_| is_integer)).unwrap_or(text)
}

fn cause(error: &mysql::Error) -> String {
    match error {
        mysql::Error::MySqlError(report) => report.message.clone(),
        mysql::Error::DriverError(DriverError::CouldNotConnect(Some((_, cause, _)))) => cause.clone(),
        mysql::Error::DriverError(error) => error.to_string(),
        mysql::Error::IoError(error) => error.to_string(),
        mysql::Error::TlsError(error) => error.to_string(),
        mysql::Error::CodecError(error) => error.to_string(),
        other => other.to_string(),
    }
}

fn failure(error: mysql::Error) -> Error {
    let message = cause(&error);
    let mysql::Error::MySqlError(report) = error else { return Error::lost(message) };
    match (condition(report.code), report.code) {
        // The code for a missing savepoint is also that for a missing function.
        (_, 1305) if !message.contains("SAVEPOINT") => Error::rejected(Kind::Mysql, message),
        (Some(condition), _) => Error::Statement(SqlError::new(condition, message)),
        (_, 1040 | 1203 | 1226) => Error::crowded(&message),
        (_, 1044 | 1142 | 1227) => Error::unusable(
            message,
            "racelab needs ``GRANT ALL ON `racelab\\_%`.* TO …``, and to see waits, \
             `SELECT ON performance_schema.*` on MySQL or `PROCESS` on MariaDB",
        ),
        (_, 1053 | 1927 | 4031) => Error::lost(message),
        (_, 1173 | 3161 | 3750) => Error::unusable(
            message,
            "a setting of this server forbids it; a throwaway server (`--db mysql:` or `mariadb:`) has none",
        ),
        (_, 1021 | 1114 | 1290) => Error::unusable(message, "see the server's log"),
        _ => Error::rejected(Kind::Mysql, message),
    }
}

pub fn condition(code: u16) -> Option<Condition> {
    Some(match code {
        1020 | 1412 => Condition::SerializationFailure,
        1048 | 1364 => Condition::NotNullViolation,
        1050 => Condition::DuplicateTable,
        1051 | 1146 => Condition::UndefinedTable,
        1054 => Condition::UndefinedColumn,
        1060 => Condition::DuplicateColumn,
        1062 | 1586 => Condition::UniqueViolation,
        1099 | 1100 => Condition::ObjectNotInPrerequisiteState,
        1172 => Condition::TooManyRows,
        1205 | 3572 => Condition::LockNotAvailable,
        1213 | 3058 => Condition::DeadlockDetected,
        1242 => Condition::CardinalityViolation,
        1264 | 1690 => Condition::NumericValueOutOfRange,
        1265 | 1366 | 3140 | 3141 => Condition::InvalidTextRepresentation,
        1292 => Condition::InvalidDatetimeFormat,
        1305 => Condition::InvalidSavepointSpecification,
        1317 => Condition::QueryCanceled,
        1329 | 1643 => Condition::NoDataFound,
        1365 => Condition::DivisionByZero,
        1369 => Condition::WithCheckOptionViolation,
        1406 => Condition::StringDataRightTruncation,
        1451 | 1452 => Condition::ForeignKeyViolation,
        1568 => Condition::ActiveSqlTransaction,
        1644 => Condition::RaiseException,
        1792 => Condition::ReadOnlySqlTransaction,
        3819 | 4025 => Condition::CheckViolation,
        _ => return None,
    })
}
