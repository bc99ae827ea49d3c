//! Real databases. A [`Server`] is the address of one; a [`Sandbox`] is an experiment set up in a private
//! database there; a [`Session`] is one connection to a sandbox, which runs a worker's statements.

mod address;
mod application;
mod confinement;
mod history;
pub mod mysql;
mod observer;
pub mod postgres;
mod run;
mod sandbox;
mod session;
mod setup;
mod snapshot;
mod sql;
mod sqlite;
mod structure;
#[cfg_attr(not(unix), path = "throwaway/unsupported.rs")]
mod throwaway;
mod tls;
mod watchdog;

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

pub use address::Address;
pub use application::{IS_INTERRUPTED, Pace, Visit};
pub use observer::Observer;
pub use run::Run;
pub use sandbox::{Purpose, Sandbox};
pub use session::{Request, Session, Timeouts};
pub use snapshot::Snapshot;
pub use sqlite::SQLITE_LOCKS;
pub use structure::{Column, Object, ObjectId, ObjectKind, Structure};
pub use watchdog::Freeze;

use crate::limits;
use crate::proxy::Upstream;
use crate::script::{Control, Sql};
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, SqlError, Value};
use application::Migrated;
use throwaway::Throwaway;

/// How long a server may take to accept a connection, or to show that it is still there.
const PATIENCE: Duration = Duration::from_secs(10);

/// The open files that a worker may need, for its connections to several databases.
const FILES_PER_WORKER: usize = 6;

/// The names of racelab's databases: a run's name, and if the run has several, a number.
const DATABASE_PATTERN: &str = "^racelab_[0-9a-f]{12}(_[0-9]+)?$";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// A statement failed in a way that scripts can catch.
    Statement(SqlError),
    /// The scenario asks for something that this server cannot do.
    Refused(Diagnostic),
    /// The server cannot be reached or used.
    Unusable(Diagnostic),
    /// An application has turned out to be one to which the strategy cannot be applied, for this reason.
    NotApplicable(String),
}

impl Error {
    fn at(self, span: Option<Span>) -> Self {
        match self {
            Self::Refused(error) => Self::Refused(error.at(span)),
            other => other,
        }
    }

    fn rejected(kind: Kind, message: impl std::fmt::Display) -> Self {
        Self::Refused(Diagnostic::new(format!("{kind} does not take this statement: {message}")))
    }

    fn unusable(message: impl std::fmt::Display, cure: &str) -> Self {
        Self::Unusable(Diagnostic::new(message.to_string()).help(cure))
    }

    fn lost(cause: impl std::fmt::Display) -> Self {
        Self::unusable(format!("the connection to the server was lost: {cause}"), "see the server's log")
    }

    fn crowded(message: &str) -> Self {
        Self::unusable(message, "use a smaller pool, such as `--set connections=20`")
    }
}

impl From<Diagnostic> for Error {
    fn from(error: Diagnostic) -> Self {
        Self::Refused(error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Kind {
    #[strum(serialize = "PostgreSQL")]
    Postgres,
    #[strum(serialize = "MySQL")]
    Mysql,
    #[strum(serialize = "SQLite")]
    Sqlite,
}

impl Kind {
    /// SQLite takes scenarios that are written for PostgreSQL.
    pub fn dialect(self) -> Dialect {
        if self == Self::Mysql { Dialect::Mysql } else { Dialect::Postgres }
    }
}

/// A server that racelab can start for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Product {
    #[strum(serialize = "PostgreSQL")]
    Postgres,
    #[strum(serialize = "MySQL")]
    Mysql,
    #[strum(serialize = "MariaDB")]
    Mariadb,
}

/// The URL of a throwaway server for a dialect. MariaDB stands in where MySQL is not installed.
pub fn throwaway_for(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => "postgres:",
        Dialect::Mysql
            if !Throwaway::is_installed(Product::Mysql) && Throwaway::is_installed(Product::Mariadb) =>
        {
            "mariadb:"
        }
        Dialect::Mysql => "mysql:",
    }
}

/// Whether the commits of a throwaway server wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// For a measurement, since locks are held until a commit is flushed.
    Stock,
    /// For a search, whose outcomes do not depend on time.
    None,
}

/// What a statement returned.
#[derive(Debug, Default)]
pub struct Answer {
    pub columns: Arc<[String]>,
    pub rows: Vec<Vec<Value>>,
    /// The number of rows returned or matched.
    pub count: u64,
}

impl Answer {
    fn first_column(&self) -> impl Iterator<Item = &Value> {
        self.rows.iter().map(|row| &row[0])
    }

    fn ids(&self) -> Vec<i64> {
        self.first_column().filter_map(Value::as_int).collect()
    }

    /// The answer's only value, as text.
    fn text(&self) -> String {
        self.first_column().map(Value::to_string).collect()
    }
}

/// A connection that waits for a lock, as the server's lock views tell it.
#[derive(Clone, Debug, PartialEq)]
pub struct LockWait {
    pub waiter: i64,
    /// Empty if the server does not say.
    pub blockers: Vec<i64>,
    /// Tells the locked things apart, as far as the server does.
    pub object: String,
    pub description: &'static str,
    /// Whether the server ends the wait in time though nobody has set a limit, as InnoDB does.
    pub has_default_timeout: bool,
}

impl LockWait {
    fn unexplained(waiter: i64, description: &'static str) -> Self {
        Self {
            waiter,
            blockers: Vec::new(),
            object: waiter.to_string(),
            description,
            has_default_timeout: false,
        }
    }
}

trait Connection: Send {
    /// Runs statements that take no values, and discards any rows.
    fn run(&mut self, sql: &str) -> Result<()>;

    /// Runs a statement and returns its rows. On MySQL, text without values may hold several.
    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Answer>;

    /// Runs a `COPY … FROM stdin`.
    fn copy_in(&mut self, _statement: &str, _rows: &str) -> Result<()> {
        Err(Diagnostic::new("only PostgreSQL takes `COPY`").help("dump the rows as `INSERT`s").into())
    }

    /// Whether a transaction is open. `None` on PostgreSQL, where no other statement begins or ends one.
    fn is_in_transaction(&mut self) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Sets how long the connection waits for any lock. `None` is for ever.
    fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()>;

    /// The connection's number in the server's lock views.
    fn id(&self) -> i64;
}

fn lock_timeout_sql(timeout: Option<Duration>, kind: Kind) -> String {
    Sql::Control(Control::SetLockTimeout { timeout, local: false, of_statement: false })
        .to_text(kind.dialect())
}

/// What a connection is for.
#[derive(Clone, Default)]
struct Login {
    /// The name of the run that the connection belongs to.
    run: String,
    /// The schema that holds the connection's tables. The one that makes and removes databases has none.
    schema: Option<String>,
    counts_changed_rows: bool,
    /// Whether scripts change the schema, which a statement that was prepared earlier may not survive.
    has_changing_schema: bool,
    /// What the tables of an SQLite database call back into.
    layout: Option<Arc<sqlite::Layout>>,
}

impl Login {
    /// For a connection that belongs to no run.
    fn of_visitor() -> Self {
        Self { run: "racelab".to_owned(), ..Self::default() }
    }
}

/// All that differs between servers, apart from their SQL. `admin` is a connection without a schema.
trait Driver: Send + Sync {
    fn connect(&self, login: &Login) -> Result<Box<dyn Connection>>;

    /// The way to a run's database for a proxy, by the same rules as [`Self::connect`].
    fn upstream(&self, _run: &str, _database: &str) -> Result<Upstream> {
        Err(Diagnostic::new("an application needs PostgreSQL, MySQL or MariaDB").into())
    }

    /// The server's name and version, such as "PostgreSQL 17.2".
    fn product(&self, admin: &mut dyn Connection) -> Result<String>;

    fn create(&self, admin: &mut dyn Connection, run: &str, database: &str) -> Result<()>;

    /// The run's connections that wait for a lock.
    fn waits(&self, admin: &mut dyn Connection, run: &str) -> Result<Vec<LockWait>>;

    /// Makes the statement that a connection is running fail.
    fn cancel(&self, admin: &mut dyn Connection, run: &str, connection: i64) -> Result<()>;

    /// Ends the run's other connections, whatever they are doing.
    fn disconnect(&self, admin: &mut dyn Connection, run: &str) -> Result<()>;

    /// The commands with which a user removes a database.
    fn removal(&self, admin: &mut dyn Connection, database: &str) -> Result<Vec<String>>;

    fn remove(&self, admin: &mut dyn Connection, database: &str) -> Result<()> {
        self.removal(admin, database)?.iter().try_for_each(|command| admin.run(command))
    }

    /// The databases whose runs are no longer connected.
    fn abandoned(&self, admin: &mut dyn Connection) -> Result<Vec<String>>;
}

#[derive(Clone)]
pub struct Server {
    pub kind: Kind,
    /// The server's URL without user, password and options.
    place: String,
    driver: Arc<dyn Driver>,
    /// The latest migration of an application, which later runs may copy.
    migrated: Arc<Mutex<Option<Migrated>>>,
    throwaway: Option<Arc<Throwaway>>,
}

/// What a first look at a server shows.
pub struct Greeting {
    pub product: String,
    /// The commands that remove what killed runs have left behind.
    pub leftovers: Vec<String>,
}

impl Server {
    /// Starts the server if it is a throwaway one, which goes with the last clone.
    /// No error message, here or elsewhere in this module, holds the password.
    pub fn at(address: Address, durability: Durability) -> Result<Self> {
        // A limit that stays too low is named when it is reached.
        rlimit::increase_nofile_limit((limits::THREADS * FILES_PER_WORKER) as u64).ok();
        let throwaway = address.throwaway.map(|product| Throwaway::start(product, durability)).transpose()?;
        let driver: Arc<dyn Driver> = match (address.kind, &throwaway) {
            (Kind::Postgres, Some(own)) => {
                Arc::new(postgres::Postgres::on_loopback(own.port, &own.password)?)
            }
            (Kind::Postgres, None) => Arc::new(postgres::Postgres::new(address.options)?),
            (Kind::Mysql, Some(own)) => Arc::new(mysql::Mysql::on_loopback(own.port, &own.password)?),
            (Kind::Mysql, None) => Arc::new(mysql::Mysql::new(address.options)?),
            (Kind::Sqlite, _) => Arc::new(sqlite::Sqlite::new(&address)),
        };
        Ok(Self {
            kind: address.kind,
            place: address.place,
            driver,
            migrated: Arc::default(),
            throwaway: throwaway.map(Arc::new),
        })
    }

    /// From now on, another thread calls `on_freeze` if the server stops answering.
    pub fn greet(&self, on_freeze: fn(Freeze)) -> Result<Greeting> {
        if self.kind != Kind::Sqlite {
            self.watch(self.connect(Login::of_visitor())?, on_freeze);
        }
        let admin = &mut *self.connect(Login::of_visitor())?;
        let mut leftovers = Vec::new();
        for database in self.driver.abandoned(admin)? {
            leftovers.extend(self.driver.removal(admin, &database)?);
        }
        // A role may own tables in the copies of its database.
        leftovers.sort_by_key(|command| command.starts_with("DROP ROLE"));
        Ok(Greeting { product: self.driver.product(admin)?, leftovers })
    }

    /// The way to one of a run's databases, for a proxy.
    pub fn upstream(&self, run: &str, database: &str) -> Result<Upstream> {
        self.driver.upstream(run, database)
    }

    /// A login could wait for ever for a server that accepts and then says nothing.
    fn connect(&self, login: Login) -> Result<Box<dyn Connection>> {
        spare_files()?;
        let (driver, (sender, receiver)) = (self.driver.clone(), mpsc::channel());
        thread::spawn(move || sender.send(driver.connect(&login)).ok());
        let silence = |_| Err(unreachable(format!("it did not answer within {} s", PATIENCE.as_secs())));
        receiver.recv_timeout(PATIENCE).unwrap_or_else(silence).map_err(|error| match error {
            Error::Unusable(error) | Error::Refused(error) => {
                let message = format!("cannot connect to {}: {}", self.place, error.message);
                Error::Unusable(Diagnostic { message, ..error })
            }
            other => other,
        })
    }
}

/// Some files must stay spare for cleaning up.
fn spare_files() -> Result<()> {
    let pipes: io::Result<Vec<_>> = (0..FILES_PER_WORKER).map(|_| io::pipe()).collect();
    pipes.map(drop).map_err(|cause| {
        let cure = "raise the limit with `ulimit -n`, or use a smaller pool, such as `--set connections=20`";
        Error::unusable(format!("cannot open another connection: {cause}"), cure)
    })
}

fn unreachable(cause: impl std::fmt::Display) -> Error {
    Error::unusable(
        cause,
        "check that the server runs, and the URL's host, port, user, password and database",
    )
}
