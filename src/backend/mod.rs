//! Where a request's SQL goes: to the model, or to a real server.
//!
//! The runtime knows a database only through [`Backend`]. It hands over a statement and hears that
//! it is done, that it is blocked by a lock, or that its answer is pending.

#[cfg(test)]
mod contract;
mod lockstep;
mod model;
mod server;

use std::time::Duration;

pub use lockstep::{Lockstep, Logged, Progress};
pub use model::Cluster;
pub use server::Remote;

use crate::analysis::{Finding, Ledger, Nanos};
use crate::handler::{EPOCH, Environment, Interpreter, Response, Sequel};
use crate::model::{Resource, SessionId, TransactionStatus};
use crate::scenario::When;
use crate::schema::TableId;
use crate::script::Delay;
use crate::sql::{Condition, Row, SqlError};

/// A session in one of the scenario's databases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Connection {
    pub database: usize,
    pub session: SessionId,
}

/// How far a statement got. One that is not done goes on when it is executed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    Done,
    /// Only [`Backend::commit`] is left. It `flushes` if the transaction wrote or locked.
    Commits {
        flushes: bool,
    },
    /// It waits for a lock, until [`Backend::next_woken`] names its connection.
    Blocked,
    /// The environment stopped it half way.
    Paused,
    /// A thread has to carry it to the server: see [`Dispatch`].
    Pending,
}

/// What a finished statement has left behind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aftermath {
    pub transaction: TransactionStatus,
    /// Whether it committed something that an invariant could see.
    pub has_published: bool,
    /// The change in the number of lost updates.
    pub lost_updates: i64,
    /// Whether the session has a transaction, a lock or a setting that another would not.
    pub needs_connection: bool,
}

/// What invariants are judged on, besides the committed rows.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub ledger: &'a Ledger,
    /// Microseconds since 1970.
    pub now: i64,
}

pub trait Backend {
    /// Whether statements take real time, so that a load adds none of the scenario's costs.
    const HAS_OWN_COSTS: bool;

    /// What `now()` says when a run begins.
    fn epoch(&self) -> i64 {
        EPOCH
    }

    fn connect(&mut self, database: usize) -> Connection;

    /// Starts the statement that a handler of this `kind` of request is at, or goes on with it.
    fn execute(
        &mut self,
        connection: Connection,
        kind: usize,
        handler: &mut Interpreter,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> Result<Execution, SqlError>;

    fn commit(&mut self, connection: Connection) -> Result<(), SqlError>;

    /// To be called once after each statement.
    fn take_aftermath(&mut self, connection: Connection) -> Aftermath;

    /// What an application does after its statement. It has had the result itself, so its handler gets this instead.
    #[inline]
    fn take_sequel(&mut self, _connection: Connection) -> Option<Sequel> {
        None
    }

    /// Whether a session holds a lock that outlasts transactions.
    fn holds_locks(&self, connection: Connection) -> bool;

    /// Whether a connection can be closed yet. A server's has to be rolled back first.
    fn prepare_to_disconnect(&mut self, _connection: Connection) -> bool {
        true
    }

    /// Closes a connection, which ends its transaction and frees its locks.
    fn disconnect(&mut self, connection: Connection);

    /// A blocked connection whose statement can go on.
    fn next_woken(&mut self, database: usize) -> Option<Connection>;

    /// The connections that are woken and have yet to go on, where the backend can let any of them go first.
    fn woken(&self, _database: usize) -> Vec<Connection> {
        Vec::new()
    }

    /// Makes the one at this place among [`Backend::woken`] the next.
    fn wake_first(&mut self, _database: usize, _place: usize) {}

    /// Removes the row versions that no snapshot needs, which may wake more statements. The first
    /// time that it matters, it asks whether InnoDB's purge `lags`.
    fn purge(&mut self, _database: usize, _lags: impl FnOnce() -> bool) {}

    /// The lock that a statement is blocked by, where the backend can name it.
    fn awaited(&self, _connection: Connection) -> Option<&Resource> {
        None
    }

    fn describe_lock(&self, _database: usize, _lock: &Resource) -> String {
        "a lock".to_owned()
    }

    /// What a statement is blocked by, in words.
    fn describe_wait(&self, connection: Connection) -> Option<String>;

    /// The sessions that a blocked statement waits for.
    fn blockers(&self, connection: Connection) -> Vec<SessionId>;

    /// How many sessions a deadlock search from this one has to look at.
    fn queue_length(&self, _connection: Connection) -> usize {
        0
    }

    /// How long a blocked statement is willing to wait.
    fn lock_timeout(&self, connection: Connection) -> Option<Duration>;

    /// The members of a deadlock that `connection` is in, the server's usual victim first.
    fn find_deadlock(&mut self, connection: Connection) -> Option<Vec<SessionId>>;

    /// Those on other cycles through a connection than that of these `members`. A server may fail them too.
    fn bystanders(&self, _connection: Connection, _members: &[SessionId]) -> Vec<SessionId> {
        Vec::new()
    }

    /// Ends a statement's wait, so that it wakes and fails with `condition`.
    fn interrupt(&mut self, connection: Connection, condition: Condition);

    /// The invariants of one kind that do not hold, leaving out those that are `known` to fail.
    fn violations(&mut self, when: When, moment: Moment, known: &dyn Fn(&str) -> bool) -> Vec<Finding>;

    /// The `always` invariants during a load. A backend may judge them in the background, and
    /// return its findings from a later call.
    fn monitor(&mut self, moment: Moment, known: &dyn Fn(&str) -> bool) -> Vec<Finding> {
        self.violations(When::Always, moment, known)
    }

    /// The names of the invariants that would not hold if the run ended here. A timeline asks after each commit.
    fn violated_if_ended(&mut self, moment: Moment) -> Vec<String> {
        self.violations(When::End, moment, &|_| false).into_iter().map(|finding| finding.violation).collect()
    }

    /// Whether the rows may differ from those at the last call. A server counts an update that
    /// changes no value as a change, so its statements' word is not enough.
    fn may_have_changed(&mut self) -> bool {
        true
    }

    fn committed_rows(&mut self, database: usize, table: TableId) -> Vec<Row>;

    /// Sends a database's new commits to its replicas. `due` turns a lag into a time.
    fn ship_commits(&mut self, _database: usize, _due: impl FnMut(Delay) -> Nanos) {}

    /// The replicas that have a commit to apply.
    fn lagging_replicas(&self) -> impl Iterator<Item = usize> {
        std::iter::empty()
    }

    fn apply_next_commit(&mut self, _replica: usize) {}

    /// Applies the commits that are due at their replicas by `time`.
    fn catch_up(&mut self, _time: Nanos) {}
}

/// A backend whose slow work other threads carry out, so that none holds up the rest meanwhile.
pub trait Dispatch: Backend + Send {
    type Call: Send;

    fn next_call(&mut self, ledger: &Ledger) -> Option<Self::Call>;

    /// Blocks until the server has answered.
    fn carry_out(call: &mut Self::Call);

    /// Takes the answer in, and says whether the backend still works.
    fn complete(&mut self, call: Self::Call, ledger: &Ledger) -> bool;
}

pub fn connection_failure() -> SqlError {
    SqlError::new(Condition::ConnectionFailure, "the database cannot be reached")
}
