//! A statement that is held, and the ways to answer it.

use std::io;
use std::sync::{Arc, mpsc};

use super::Connection;
use super::wire::Socket;
use crate::sql::{Condition, Value};

/// A statement whose client waits for the answer. Several statements in one query string are one.
///
/// Where PostgreSQL runs a pipeline in an implicit transaction, that transaction's `BEGIN` and its
/// `COMMIT` or `ROLLBACK` arrive as statements too. Dropping a statement disconnects its client.
pub struct Statement {
    text: Text,
    connection: Connection,
    conversation: Box<dyn Conversation>,
    socket: Arc<Socket>,
    answered: mpsc::SyncSender<Returned>,
    has_run: bool,
}

type Returned = io::Result<Box<dyn Conversation>>;

impl Statement {
    /// The conversation comes back through the receiver once the statement is answered.
    pub(super) fn new(
        text: Text,
        conversation: Box<dyn Conversation>,
        socket: Arc<Socket>,
    ) -> (Self, mpsc::Receiver<Returned>) {
        let (answered, receiver) = mpsc::sync_channel(1);
        let connection = conversation.connection();
        (Self { text, connection, conversation, socket, answered, has_run: false }, receiver)
    }

    /// The SQL, with its bound values written in as literals.
    pub fn sql(&self) -> &str {
        &self.text.sql
    }

    /// Whether running [`Self::sql`] would do the same. If not, it is only good for showing.
    pub fn is_exact(&self) -> bool {
        self.text.is_exact
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Sends the statement to the server and waits for the whole reply, which the client does not get
    /// yet. Only the first `rows` rows are decoded. A statement runs once.
    pub fn run(&mut self, rows: usize) -> Result<Rows, Failure> {
        assert!(!std::mem::replace(&mut self.has_run, true), "a statement runs once");
        self.conversation.run(rows)
    }

    /// Gives the client the server's reply, with the transaction status as it is now. A statement that has
    /// not run is run first.
    pub fn deliver(mut self) {
        if !self.has_run {
            self.run(0).ok();
        }
        self.answer(Answer::Reply);
    }

    /// Gives the client an error, whether or not the statement has run. The transaction is left as it is.
    pub fn fail(self, failure: &Failure) {
        self.answer(Answer::Failure(failure));
    }

    /// Tells the client that a statement without rows, such as `BEGIN` or `SET`, is done, without running it.
    pub fn pretend(self) {
        self.answer(Answer::Done);
    }

    fn answer(mut self, answer: Answer) {
        self.socket.resume();
        let outcome = self.conversation.answer(answer);
        self.answered.send(outcome.map(|()| self.conversation)).ok();
    }
}

/// What a statement returned. Of several statements in one string, the counts are added up, and the rows
/// are those of the last one that has columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// The number of rows returned or affected, as the client is told it.
    pub count: u64,
}

/// An error of the server's, or one that is made to look so.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// `None` if racelab has no name for the error. A lost server is `ConnectionFailure`.
    pub condition: Option<Condition>,
    pub message: String,
    /// The server's own message, with the details that drivers read, such as the constraint's name.
    pub original: Option<Vec<u8>>,
}

impl Failure {
    pub fn new(condition: Condition, message: impl Into<String>) -> Self {
        Self { condition: Some(condition), message: message.into(), original: None }
    }

    /// A statement that the proxy does not let through. The client is told that it lacks the privilege.
    pub(super) fn refusal(reason: impl std::fmt::Display) -> Self {
        Self { condition: None, message: format!("racelab refuses this: {reason}"), original: None }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Condition::ConnectionFailure, format!("the connection was lost: {error}"))
    }
}

/// A statement or a value, as SQL.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Text {
    pub sql: String,
    pub is_exact: bool,
}

impl Text {
    pub fn exact(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), is_exact: true }
    }

    pub fn inexact(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), is_exact: false }
    }

    /// SQL as a client sent it, perhaps in another encoding or with binary strings in it.
    pub fn from_bytes(sql: &[u8]) -> Self {
        str::from_utf8(sql).map_or_else(|_| Self::inexact(String::from_utf8_lossy(sql)), Self::exact)
    }
}

pub(super) enum Answer<'a> {
    Reply,
    Failure(&'a Failure),
    Done,
}

/// One client's side of a protocol, after the login.
pub(super) trait Conversation: Send {
    fn connection(&self) -> Connection;

    /// Serves the client up to its next statement. `None` is its goodbye.
    fn next(&mut self) -> io::Result<Option<Text>>;

    fn run(&mut self, rows: usize) -> Result<Rows, Failure>;

    fn answer(&mut self, answer: Answer) -> io::Result<()>;
}
