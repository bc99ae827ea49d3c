//! A client's connection to the server, which the proxy's owner may use too.

use std::sync::{Arc, Mutex};

use super::{Failure, Rows, lock};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Idle,
    InTransaction,
    /// In a PostgreSQL transaction that can only be rolled back.
    Failed,
}

/// A handle that keeps the connection to the server open, even after the client has gone. Dropping the
/// last one is like [`Self::close`].
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Session<dyn Link>>);

impl Connection {
    /// The connection's number in the server's lock views. A later client may get the same one.
    pub fn id(&self) -> i64 {
        self.0.id
    }

    /// The status on the server after the latest reply. This does not wait for a running statement.
    pub fn status(&self) -> Status {
        lock(&self.0.state).status
    }

    /// False after MySQL's `SET autocommit = 0`, when any statement begins a transaction.
    pub fn autocommits(&self) -> bool {
        !lock(&self.0.state).begins_implicitly
    }

    /// Sets the status that the client is told from now on. `None` is the true one.
    pub fn show_status(&self, status: Option<Status>) {
        lock(&self.0.state).shown = status;
    }

    /// Sets whether a MySQL client is told that autocommit is on. `None` is the truth.
    pub fn show_autocommit(&self, is_on: Option<bool>) {
        lock(&self.0.state).shown_autocommit = is_on;
    }

    /// Runs one statement of racelab's own, unseen by the client, and returns all its rows. It may come
    /// before or after [`super::Statement::run`], or between statements, and waits for one that is running.
    ///
    /// On MySQL it replaces what `ROW_COUNT()`, `FOUND_ROWS()` and `SHOW WARNINGS` would say.
    pub fn inject(&self, sql: &str) -> Result<Rows, Failure> {
        lock(&self.0.link).inject(sql)
    }

    /// Returns when the server has rolled back and released every lock, those of the session too. A
    /// client that is still there is disconnected at its next statement.
    pub fn close(&self) {
        lock(&self.0.link).close();
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub(super) struct Session<L: ?Sized> {
    pub id: i64,
    /// The link writes it. It has a lock of its own, since the link is locked while a statement waits.
    pub state: Arc<Mutex<State>>,
    pub link: Mutex<L>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub status: Status,
    pub begins_implicitly: bool,
    shown: Option<Status>,
    pub shown_autocommit: Option<bool>,
}

impl<L> Session<L> {
    /// The status that the client is told.
    pub fn shown_status(&self) -> Status {
        let state = *lock(&self.state);
        state.shown.unwrap_or(state.status)
    }
}

/// The server's side of a protocol, after the login.
pub(super) trait Link: Send {
    fn inject(&mut self, sql: &str) -> Result<Rows, Failure>;

    fn close(&mut self);
}
