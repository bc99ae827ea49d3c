//! A proxy between an application and a PostgreSQL or MySQL server, which holds each statement until
//! its owner lets it go.
//!
//! A [`Proxy`] serves one copy of the application. Each client has a [`Connection`] of its own to the
//! run's database, and sends one [`Statement`] at a time, however its driver pipelines them.
//!
//! Messages that change nothing are not held: pings, empty statements, and those that prepare, describe
//! or close a statement. Whatever comes in one batch with a statement waits with it.
//!
//! A PostgreSQL notification reaches its listener with the next reply, and not while the listener is idle.

mod connection;
mod literals;
mod mysql;
pub mod postgres;
mod statement;
#[cfg(test)]
mod tests;
mod upstream;
pub mod wire;

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

pub use connection::{Connection, Status};
pub use statement::{Failure, Rows, Statement};
pub use upstream::{Place, Route, Tls, Upstream};

use crate::sql::Dialect;
use statement::Conversation;
use wire::{Socket, Wire};

/// How long either side may take over one step of a login.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a proxy tells its owner while it holds statements.
pub enum Event {
    Statement(Statement),
    /// The client has gone. Its transaction and locks last until the connection is closed or dropped.
    Closed(Connection),
}

/// A port on loopback that leads to the run's database, whichever user and database a client names.
/// Dropping the proxy disconnects its clients.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: Upstream,
    password: String,
    report: Box<dyn Fn(Event) + Send + Sync>,
    is_holding: AtomicBool,
    is_stopped: AtomicBool,
    statements: AtomicU64,
    clients: Mutex<Vec<Weak<Socket>>>,
    trouble: Mutex<Option<String>>,
    postgres: Arc<postgres::Backends>,
    mysql: Arc<mysql::Threads>,
}

impl Proxy {
    /// At first, statements pass freely. `report` is called on the thread of the client concerned, and
    /// would usually send the event to a channel.
    pub fn start(
        upstream: Upstream,
        password: &str,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Shared::new(upstream, password, Box::new(report));
        let proxy = Self { port: listener.local_addr()?.port(), shared: shared.clone() };
        thread::Builder::new().spawn(move || shared.listen(&listener))?;
        Ok(proxy)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether statements that arrive from now on are held and reported, or pass freely.
    pub fn hold(&self, is_holding: bool) {
        self.shared.is_holding.store(is_holding, SeqCst);
        // Before the first hold, a migration may change the settings that a new connection starts with.
        if is_holding {
            self.shared.postgres.reuse(true);
        }
    }

    /// How many statements have arrived, held or not.
    pub fn statements(&self) -> u64 {
        self.shared.statements.load(SeqCst)
    }

    /// Whether all that the clients have sent so far is dealt with or reported, a disconnection too. An
    /// HTTP response can overtake that news, so ask until this is true when a request has ended.
    ///
    /// It stays false while the server is slow to prepare a statement, which can wait for a table lock.
    pub fn is_settled(&self) -> bool {
        self.shared.clients().iter().all(|client| client.is_settled())
    }

    /// Why the latest client was turned away or cut off, if one was: a wrong password, or a server with
    /// no connection to spare.
    pub fn trouble(&self) -> Option<String> {
        lock(&self.shared.trouble).clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        // Only a connection wakes the listener.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
        for client in self.shared.clients() {
            client.stream.shutdown(Shutdown::Both).ok();
        }
        self.shared.postgres.reuse(false);
    }
}

impl Shared {
    fn new(upstream: Upstream, password: &str, report: Box<dyn Fn(Event) + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            upstream,
            password: password.to_owned(),
            report,
            is_holding: false.into(),
            is_stopped: false.into(),
            statements: 0.into(),
            clients: Mutex::default(),
            trouble: Mutex::default(),
            postgres: Arc::default(),
            mysql: Arc::default(),
        })
    }

    fn clients(&self) -> Vec<Arc<Socket>> {
        lock(&self.clients).iter().filter_map(Weak::upgrade).collect()
    }

    fn listen(self: Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming() {
            let mut clients = lock(&self.clients);
            if self.is_stopped.load(SeqCst) {
                return;
            }
            let started = stream.and_then(Socket::new).and_then(|socket| {
                clients.retain(|client| client.strong_count() > 0);
                clients.push(Arc::downgrade(&socket));
                let shared = self.clone();
                thread::Builder::new().spawn(move || shared.note(shared.serve(&socket)))
            });
            drop(clients);
            if let Err(error) = started {
                // The process is out of files or threads.
                self.note(Err(error));
                thread::sleep(PATIENCE / 1000);
            }
        }
    }

    fn note(&self, outcome: io::Result<()>) {
        if let Some(error) = outcome.err().filter(|error| !wire::is_hangup(error)) {
            *lock(&self.trouble) = Some(error.to_string());
        }
    }

    fn serve(&self, socket: &Arc<Socket>) -> io::Result<()> {
        let client = Wire::new(Box::new(socket.end()));
        let conversation = match self.upstream.dialect {
            Dialect::Postgres => postgres::accept(client, self)?,
            Dialect::Mysql => Some(mysql::accept(client, self)?),
        };
        let Some(conversation) = conversation else { return Ok(()) };
        let connection = conversation.connection();
        let outcome = self.converse(conversation, socket);
        socket.stream.shutdown(Shutdown::Both).ok();
        if self.is_holding.load(SeqCst) {
            (self.report)(Event::Closed(connection));
        }
        outcome
    }

    fn converse(&self, mut conversation: Box<dyn Conversation>, socket: &Arc<Socket>) -> io::Result<()> {
        while let Some(text) = conversation.next()? {
            self.statements.fetch_add(1, SeqCst);
            let (statement, answered) = Statement::new(text, conversation, socket.clone());
            if let Some(refusal) = self.upstream.refusal(statement.sql()) {
                self.note(Err(io::Error::other(refusal.message.clone())));
                statement.fail(&refusal);
            } else if self.is_holding.load(SeqCst) {
                socket.report(|| (self.report)(Event::Statement(statement)));
            } else {
                statement.deliver();
            }
            let Ok(returned) = answered.recv() else { break };
            conversation = returned?;
        }
        Ok(())
    }
}

/// A panic on one client's thread is no reason to fail the others.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
