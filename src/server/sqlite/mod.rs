//! SQLite, in a file of a private folder. It has one lock, which a writer holds on everything.

mod decimal;
mod schema;
mod translate;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{ErrorCode, TransactionState, ffi};
use rustc_hash::FxHashMap;

pub use schema::Layout;
pub use translate::translate;

use super::address::Address;
use super::{Answer, Connection, DATABASE_PATTERN, Driver, Error, Kind, LockWait, Login, Result};
use crate::sql::{Condition, SqlError, Value};

pub const SQLITE_LOCKS: &str = "SQLite has no row, table or advisory locks, so a script that asks for one \
    starts its transactions with BEGIN IMMEDIATE, which locks the whole database.";

/// SQLite tells nobody when its lock comes free.
const POLL: Duration = Duration::from_micros(500);

/// The file that a run keeps locked while it owns the folder.
const OWNER_FILE: &str = "owner";

pub struct Sqlite {
    folder: PathBuf,
    runs: Arc<Runs>,
    last_id: AtomicI64,
}

#[derive(Default)]
struct Runs(Mutex<FxHashMap<String, Run>>);

struct Run {
    /// How many statements have ended. Any of them may have freed the lock.
    ended: u64,
    /// The connections that wait, each with that count as it was before its last try.
    waiting: BTreeMap<i64, u64>,
    is_disconnected: bool,
    _owner: File,
}

impl Runs {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<String, Run>> {
        self.0.lock().expect("no connection has panicked")
    }
}

impl Sqlite {
    /// A path only chooses the disk: the file that it names is never opened.
    pub fn new(address: &Address) -> Self {
        let path = Path::new(&address.place);
        let folder = match address.place.as_str() {
            "" | ":memory:" => std::env::temp_dir(),
            _ if path.is_dir() => path.to_owned(),
            _ => Path::new(".").join(path.parent().unwrap_or(path)),
        };
        Self { folder, runs: Arc::default(), last_id: AtomicI64::new(0) }
    }

    fn trouble(&self, error: &std::io::Error) -> Error {
        let message = format!("cannot keep a database in {}: {error}", self.folder.display());
        Error::unusable(message, "`sqlite:` alone uses the temporary folder")
    }
}

impl Driver for Sqlite {
    fn connect(&self, login: &Login) -> Result<Box<dyn Connection>> {
        let file = login.schema.as_ref().map(|schema| self.folder.join(schema).join("data.sqlite"));
        let database = rusqlite::Connection::open(file.unwrap_or(":memory:".into())).map_err(failure)?;
        database.set_prepared_statement_cache_capacity(128);
        database.busy_timeout(Duration::ZERO).map_err(failure)?;
        if let Some(layout) = &login.layout {
            layout.install(&database).map_err(failure)?;
        }
        let (id, run) = (self.last_id.fetch_add(1, Relaxed), login.run.clone());
        let mut connection = SqliteConnection { database, id, run, runs: self.runs.clone(), timeout: None };
        // A file that the model has read is written for PostgreSQL, whose `LIKE` minds case.
        let minds_case = login.layout.is_some();
        connection.run(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA case_sensitive_like = {minds_case}"
        ))?;
        Ok(Box::new(connection))
    }

    fn product(&self, _: &mut dyn Connection) -> Result<String> {
        Ok(format!("SQLite {}", rusqlite::version()))
    }

    fn create(&self, _: &mut dyn Connection, run: &str, schema: &str) -> Result<()> {
        let folder = self.folder.join(schema);
        let owner = fs::create_dir(&folder).and_then(|()| File::create(folder.join(OWNER_FILE)));
        let owner =
            owner.and_then(|file| file.lock().map(|()| file)).map_err(|error| self.trouble(&error))?;
        self.runs.lock().insert(
            run.to_owned(),
            Run { ended: 0, waiting: BTreeMap::new(), is_disconnected: false, _owner: owner },
        );
        Ok(())
    }

    fn waits(&self, _: &mut dyn Connection, run: &str) -> Result<Vec<LockWait>> {
        let runs = self.runs.lock();
        let waiting = runs
            .get(run)
            .into_iter()
            .flat_map(|run| run.waiting.iter().filter(|&(_, &seen)| seen == run.ended));
        Ok(waiting.map(|(&id, _)| LockWait::unexplained(id, "the database")).collect())
    }

    fn cancel(&self, _: &mut dyn Connection, run: &str, connection: i64) -> Result<()> {
        self.runs.lock().entry(run.to_owned()).and_modify(|run| _ = run.waiting.remove(&connection));
        Ok(())
    }

    fn disconnect(&self, _: &mut dyn Connection, run: &str) -> Result<()> {
        self.runs.lock().entry(run.to_owned()).and_modify(|run| run.is_disconnected = true);
        Ok(())
    }

    fn removal(&self, _: &mut dyn Connection, schema: &str) -> Result<Vec<String>> {
        Ok(vec![shell_words::join(["rm", "-r", &self.folder.join(schema).to_string_lossy()])])
    }

    fn remove(&self, _: &mut dyn Connection, schema: &str) -> Result<()> {
        self.runs.lock().retain(|run, _| !schema.starts_with(run));
        fs::remove_dir_all(self.folder.join(schema)).map_err(|error| self.trouble(&error))
    }

    fn abandoned(&self, _: &mut dyn Connection) -> Result<Vec<String>> {
        let pattern = regex::Regex::new(DATABASE_PATTERN).expect("the pattern is valid");
        let entries = fs::read_dir(&self.folder).map_err(|error| self.trouble(&error))?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let is_free = |name: &String| {
            File::open(self.folder.join(name).join(OWNER_FILE)).is_ok_and(|owner| owner.try_lock().is_ok())
        };
        Ok(names.filter(|name| pattern.is_match(name) && is_free(name)).collect())
    }
}

struct SqliteConnection {
    database: rusqlite::Connection,
    id: i64,
    run: String,
    runs: Arc<Runs>,
    timeout: Option<Duration>,
}

impl SqliteConnection {
    /// Waits here, and not in SQLite's own handler, so that the wait can be seen and cut short.
    fn retry_while_busy<T>(&self, attempt: impl Fn() -> rusqlite::Result<T>) -> Result<T> {
        let is_busy = |result: &rusqlite::Result<T>| {
            matches!(result, Err(rusqlite::Error::SqliteFailure(error, _))
                if error.code == ErrorCode::DatabaseBusy && error.extended_code.get() != ffi::SQLITE_BUSY_SNAPSHOT)
        };
        let (start, mut result) = (Instant::now(), attempt());
        // SQLite never lets a transaction that has read wait to write: its snapshot would be out of date.
        if is_busy(&result)
            && self.database.transaction_state(None::<&str>).ok() == Some(TransactionState::Read)
        {
            return Err(Error::Statement(SqlError::new(
                Condition::SerializationFailure,
                "database is locked",
            )));
        } else if is_busy(&result) {
            self.with_run(|run| run.waiting.insert(self.id, u64::MAX));
            while is_busy(&result)
                && self.timeout.is_none_or(|timeout| start.elapsed() < timeout)
                && let Some(Some(seen)) = self.with_run(|run| {
                    (!run.is_disconnected && run.waiting.contains_key(&self.id)).then_some(run.ended)
                })
            {
                thread::sleep(POLL);
                result = attempt();
                self.with_run(|run| {
                    run.waiting.get_mut(&self.id).filter(|_| is_busy(&result)).map(|last| *last = seen)
                });
            }
        }
        self.with_run(|run| {
            run.waiting.remove(&self.id);
            run.ended += 1;
        });
        result.map_err(failure)
    }

    fn with_run<T>(&self, work: impl FnOnce(&mut Run) -> T) -> Option<T> {
        self.runs.lock().get_mut(&self.run).map(work)
    }
}

impl Connection for SqliteConnection {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.retry_while_busy(|| self.database.execute_batch(sql))
    }

    fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.timeout = timeout;
        Ok(())
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Answer> {
        // As text, these values would take part in sums and joins, and give wrong results without a word.
        if values.iter().any(|value| {
            matches!(value, Value::Interval(_) | Value::Array(_) | Value::Json(_) | Value::Range(_))
        }) {
            return Err(Error::rejected(Kind::Sqlite, "it has no intervals, arrays, JSON or ranges"));
        }
        self.retry_while_busy(|| {
            let mut statement = self.database.prepare_cached(sql)?;
            let changes_before = self.database.total_changes();
            let read = |row: &rusqlite::Row| {
                (0..row.as_ref().column_count()).map(|column| row.get_ref(column).map(decode)).collect()
            };
            let rows: Vec<Vec<Value>> = statement
                .query_map(rusqlite::params_from_iter(values.iter().map(encode)), read)?
                .collect::<rusqlite::Result<_>>()?;
            let columns: Arc<[String]> = statement.column_names().map(str::to_owned).collect();
            // `changes` is that of the last write, which may be an earlier statement.
            let changes = self.database.changes().min(self.database.total_changes() - changes_before);
            Ok(Answer { count: if columns.is_empty() { changes } else { rows.len() as u64 }, columns, rows })
        })
    }

    fn is_in_transaction(&mut self) -> Result<Option<bool>> {
        Ok(Some(!self.database.is_autocommit()))
    }

    fn id(&self) -> i64 {
        self.id
    }
}

fn encode(value: &Value) -> Stored {
    match (value, value.as_f64()) {
        (Value::Null, _) => Stored::Null,
        (Value::Bool(flag), _) => Stored::Integer((*flag).into()),
        (Value::Int(int), _) => Stored::Integer(*int),
        (Value::Bytes(bytes), _) => Stored::Blob(bytes.to_vec()),
        (_, Some(number)) => Stored::Real(number),
        (other, None) => Stored::Text(other.to_string()),
    }
}

fn decode(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(int) => int.into(),
        ValueRef::Real(float) => Value::Float(float),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned().into(),
        ValueRef::Blob(bytes) => bytes.to_vec().into(),
    }
}

fn failure(error: rusqlite::Error) -> Error {
    let (code, message) = match error {
        rusqlite::Error::SqliteFailure(code, Some(message)) => (code, message),
        rusqlite::Error::SqliteFailure(code, None) => (code, code.to_string()),
        rusqlite::Error::SqlInputError { msg, .. } => return Error::rejected(Kind::Sqlite, msg),
        other => return Error::rejected(Kind::Sqlite, other),
    };
    let condition = match (code.code, code.extended_code.get()) {
        (_, ffi::SQLITE_BUSY_SNAPSHOT) => Condition::SerializationFailure,
        (_, ffi::SQLITE_CONSTRAINT_CHECK) => Condition::CheckViolation,
        (_, ffi::SQLITE_CONSTRAINT_NOTNULL) => Condition::NotNullViolation,
        (_, ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE) => Condition::UniqueViolation,
        (_, ffi::SQLITE_CONSTRAINT_TRIGGER) if !message.starts_with("FOREIGN KEY") => {
            Condition::RaiseException
        }
        (ErrorCode::ConstraintViolation, _) => Condition::ForeignKeyViolation,
        (ErrorCode::DatabaseBusy, _) => Condition::LockNotAvailable,
        (ErrorCode::Unknown | ErrorCode::TypeMismatch, _) => return Error::rejected(Kind::Sqlite, message),
        _ => return Error::unusable(message, "check the folder's space, and the limit on open files"),
    };
    Error::Statement(SqlError::new(condition, message))
}
