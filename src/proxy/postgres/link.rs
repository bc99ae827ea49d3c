//! The server's side of a client's connection. Each exchange ends with ReadyForQuery, so that racelab's own
//! statements can go between any two.

use std::io;
use std::sync::{Arc, Mutex};

use super::Backends;
use super::login::Backend;
use super::message::{Message, failure, put};
use super::values::Summary;
use crate::proxy::connection::{self, Session, State};
use crate::proxy::wire::{LIMIT, Wire, closed, malformed, within};
use crate::proxy::{Failure, Rows, Status, lock};
use crate::script::lexer::{Lexeme, extent, find, lex, starts};
use crate::sql::Dialect;

pub struct Link {
    backend: Option<Backend>,
    backends: Arc<Backends>,
    state: Arc<Mutex<State>>,
    /// Notifications and changes of settings, which the client gets whoever's statement they came with.
    pub news: Vec<u8>,
    /// The statements of the open transaction, for as long as none has needed a snapshot.
    opening: Option<Vec<String>>,
    /// Whether `DISCARD ALL` would make the backend as good as new.
    is_reusable: bool,
}

impl Link {
    pub fn session(backend: Backend, backends: Arc<Backends>) -> Arc<Session<Self>> {
        let (id, state) = (backend.key.pid.into(), Arc::<Mutex<State>>::default());
        let link = Self {
            backend: Some(backend),
            backends,
            state: state.clone(),
            news: Vec::new(),
            opening: None,
            is_reusable: true,
        };
        Arc::new(Session { id, state, link: Mutex::new(link) })
    }

    pub fn is_open(&self) -> bool {
        self.backend.is_some()
    }

    /// Sends a request, and gives `receive` each message of the reply. With the server's wire, it can answer.
    pub fn exchange(
        &mut self,
        request: &[u8],
        mut receive: impl FnMut(Message, &mut Wire) -> io::Result<()>,
    ) -> io::Result<()> {
        // After an error, the connection is out of step and stays closed.
        let mut backend = self.backend.take().ok_or_else(closed)?;
        backend.wire.out.extend_from_slice(request);
        backend.wire.flush().inspect_err(|_| lock(&self.state).status = Status::Idle)?;
        let mut last_words = None;
        let mut read = || loop {
            let message = Message::read(&mut backend.wire, LIMIT)?;
            match (message.tag, &message.body[..]) {
                (b'Z', b"I") => return Ok(Status::Idle),
                (b'Z', b"T") => return Ok(Status::InTransaction),
                (b'Z', b"E") => return Ok(Status::Failed),
                (b'Z', _) => return Err(malformed()),
                (b'A' | b'S', _) => {
                    within(self.news.len(), LIMIT)?;
                    message.write(&mut self.news);
                }
                (tag, body) => {
                    last_words = (tag == b'E').then(|| failure(body));
                    receive(message, &mut backend.wire)?;
                }
            }
        };
        let status = read().map_err(|error| last_words.map_or(error, io::Error::other));
        lock(&self.state).status = *status.as_ref().unwrap_or(&Status::Idle);
        status.map(|_| self.backend = Some(backend))
    }

    /// Call it before the server runs some SQL.
    pub fn expect(&mut self, sql: &str) {
        const LONGEST_OPENING: usize = 16;
        let lexemes = lex(sql, Dialect::Postgres);
        if lock(&self.state).status == Status::Idle {
            self.opening = starts(&lexemes, "BEGIN|START").then(Vec::new);
        }
        for statement in lexemes.split(|lexeme| lexeme.is(";")).filter(|statement| !statement.is_empty()) {
            let can_repeat = starts(statement, "BEGIN|START|SET|SHOW|SAVEPOINT")
                && !starts(statement, "SET TRANSACTION SNAPSHOT");
            match &mut self.opening {
                Some(opening) if can_repeat && opening.len() < LONGEST_OPENING => {
                    opening.push(sql[extent(statement)].to_owned())
                }
                _ => self.opening = None,
            }
        }
        self.is_reusable &= !sets_custom_setting(&lexemes);
    }

    /// Preparing a statement takes the transaction's snapshot, which must wait until a statement is let go.
    /// A transaction that has read nothing yet can start anew, and prepared statements outlive it.
    pub fn forget_snapshot(&mut self) -> io::Result<()> {
        let is_open = lock(&self.state).status == Status::InTransaction;
        if let Some(opening) = self.opening.clone().filter(|_| is_open) {
            for sql in ["ROLLBACK"].into_iter().chain(opening.iter().map(String::as_str)) {
                self.ask(&own_statement(sql)).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    /// Call it when a portal is made, which a new transaction would lack.
    pub fn keep_snapshot(&mut self) {
        self.opening = None;
    }

    fn reset(&mut self) -> Result<(), Failure> {
        if lock(&self.state).status != Status::Idle {
            self.ask(&query("ROLLBACK"))?;
        }
        self.ask(&query("DISCARD ALL"))?;
        // That has put the user in place of the role that the connection started as.
        self.ask(&query("RESET ROLE")).map(drop)
    }

    fn ask(&mut self, request: &[u8]) -> Result<Rows, Failure> {
        let (mut summary, mut size) = (Summary::new(usize::MAX), 0);
        self.exchange(request, |message, _| {
            size += message.body.len();
            within(size, LIMIT)?;
            if message.tag == b'G' { Err(malformed()) } else { summary.note(&message) }
        })?;
        summary.finish()
    }
}

impl connection::Link for Link {
    fn inject(&mut self, sql: &str) -> Result<Rows, Failure> {
        self.expect(sql);
        self.ask(&own_statement(sql))
    }

    fn close(&mut self) {
        let is_reset = self.is_reusable && self.backends.is_reusing() && self.reset().is_ok();
        match self.backend.take() {
            Some(backend) if is_reset => self.backends.keep(backend),
            Some(backend) => backend.terminate(),
            None => {}
        }
        lock(&self.state).status = Status::Idle;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        connection::Link::close(self);
    }
}

impl Backend {
    /// The server leaves the socket open until its process has ended, and so has released its locks.
    pub fn terminate(mut self) {
        put(&mut self.wire.out, b'X', &[]);
        self.wire.await_end();
    }
}

/// Once a setting such as `shop.tenant` has been set, a reset leaves it empty rather than missing.
fn sets_custom_setting(lexemes: &[Lexeme]) -> bool {
    let is_custom = |name: &Lexeme| name.text.contains(['.', '$']);
    find(lexemes, "SET LOCAL|SESSION? _ .").is_some()
        || starts(lexemes, "SET")
            && lexemes.iter().take(3).any(|name| name.text.starts_with('"') && is_custom(name))
        || lexemes.windows(3).any(|call| call[0].is("set_config") && is_custom(&call[2]))
}

fn query(sql: &str) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, b'Q', &[sql.as_bytes(), b"\0"]);
    out
}

/// A simple query would destroy the client's unnamed statement and portal, so this one has a name. An error
/// may have left the last one behind.
fn own_statement(sql: &str) -> Vec<u8> {
    const NAME: &[u8] = b"racelab\0";
    let mut out = Vec::new();
    put(&mut out, b'C', &[b"P", NAME]);
    put(&mut out, b'C', &[b"S", NAME]);
    put(&mut out, b'P', &[NAME, sql.as_bytes(), &[0; 3]]);
    put(&mut out, b'B', &[NAME, NAME, &[0; 6]]);
    put(&mut out, b'D', &[b"P", NAME]);
    put(&mut out, b'E', &[NAME, &[0; 4]]);
    // An open portal would keep the client from changing the tables that it reads.
    put(&mut out, b'C', &[b"P", NAME]);
    put(&mut out, b'S', &[]);
    out
}
