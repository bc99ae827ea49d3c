//! One of racelab's own connections to PostgreSQL.
//!
//! It logs in as the proxy does, and blocks on its socket. A driver with an event loop for each connection
//! costs a load more CPU than all of racelab's own work, and on one machine takes that from the server.

use std::fmt::Write;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend::{self, BindError, CopyData};
use postgres_types::Type;
use rustc_hash::FxHashMap;

use super::error::{failure, rejected};
use super::values::Format;
use crate::proxy::postgres::message::{Fields, Message, put};
use crate::proxy::wire::Wire;
use crate::server::{Answer, Connection, Error, Kind, Result, lock_timeout_sql};
use crate::sql::Value;

/// The most bytes of a `COPY` in one message.
const COPY_CHUNK: usize = 1 << 16;

/// The tags of ReadyForQuery and CopyInResponse.
const READY: u8 = b'Z';
const WANTS_ROWS: u8 = b'G';

pub struct Client {
    wire: Wire,
    /// What goes out next, and the message that came last. Both are kept for their buffers.
    request: BytesMut,
    message: Message,
    /// By their text. `None` if each statement is prepared anew.
    prepared: Option<FxHashMap<String, Arc<Statement>>>,
    /// The server's own number for its process. A pooler would make up the one that comes with the login.
    pub id: i64,
}

struct Statement {
    name: String,
    columns: Arc<[String]>,
    formats: Vec<Format>,
}

impl Client {
    /// `wire` is past its login.
    pub fn new(wire: Wire, keeps_statements: bool) -> Self {
        let (request, message, prepared) =
            (BytesMut::new(), Message::default(), keeps_statements.then(FxHashMap::default));
        Self { wire, request, message, prepared, id: 0 }
    }

    /// Sends what `write` puts together. A text with a NUL in it cannot be written.
    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        self.request.clear();
        write(&mut self.request).map_err(rejected)?;
        self.wire.out.extend_from_slice(&self.request);
        self.wire.flush().map_err(Error::lost)
    }

    /// Reads a reply up to a message with the tag `last`, and fails with its first error. After an error it
    /// reads to the reply's end, so that the connection stays in step.
    fn receive(&mut self, last: u8, mut take: impl FnMut(u8, Fields) -> io::Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            if let Err(cause) = self.message.read_over(&mut self.wire, usize::MAX) {
                return outcome.and(Err(Error::lost(cause)));
            }
            match self.message.tag {
                tag if tag == last || tag == READY => return outcome,
                _ if outcome.is_err() => {}
                WANTS_ROWS => return Err(Error::lost("it waits for the rows of a `COPY` that has none")),
                b'E' => outcome = Err(failure(&self.message.body)),
                tag => outcome = take(tag, self.message.fields()).map_err(rejected),
            }
        }
    }

    fn prepare(&mut self, sql: &str) -> Result<Arc<Statement>> {
        if let Some(known) = self.prepared.as_ref().and_then(|prepared| prepared.get(sql)) {
            return Ok(known.clone());
        }
        let name = format!("racelab_{}", self.prepared.as_ref().map_or(0, FxHashMap::len));
        self.send(|out| {
            frontend::close(b'S', &name, out)?;
            frontend::parse(&name, sql, [], out)?;
            frontend::describe(b'S', &name, out).map(|()| frontend::sync(out))
        })?;
        let mut columns = Vec::new();
        self.receive(READY, |tag, mut fields| {
            if tag == b'T' {
                columns = fields.list(Fields::column)?;
            }
            Ok(())
        })?;
        let formats = columns.iter().map(|column| self.format_of(column.oid)).collect::<Result<_>>()?;
        let columns = columns.into_iter().map(|column| column.name).collect();
        let statement = Arc::new(Statement { name, columns, formats });
        self.prepared.as_mut().map(|prepared| prepared.insert(sql.to_owned(), statement.clone()));
        Ok(statement)
    }

    /// Of the user's own types, only an array of an enumeration is more than a text to racelab.
    fn format_of(&mut self, oid: u32) -> Result<Format> {
        if let Some(ty) = Type::from_oid(oid) {
            return Ok(Format::of(ty));
        }
        let sql = format!("SELECT FROM pg_catalog.pg_type WHERE typarray = {oid} AND typtype = 'e'");
        let mut format = Format::Text;
        self.send(|out| frontend::query(&sql, out))?;
        self.receive(READY, |tag, _| {
            if tag == b'D' {
                format = Format::of(Type::TEXT_ARRAY);
            }
            Ok(())
        })?;
        Ok(format)
    }
}

impl Connection for Client {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out))?;
        self.receive(READY, |_, _| Ok(()))
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Answer> {
        let Statement { name, columns, formats } = &*self.prepare(sql)?;
        self.send(|out| {
            let write = |value: &Value, out: &mut BytesMut| {
                Ok(if value.is_null() { IsNull::Yes } else { write!(out, "{value}").map(|()| IsNull::No)? })
            };
            let bound = frontend::bind("", name, [], values, write, formats.iter().map(Format::code), out);
            bound.map_err(|error| match error {
                BindError::Conversion(cause) => io::Error::other(cause),
                BindError::Serialization(cause) => cause,
            })?;
            frontend::execute("", 0, out).map(|()| frontend::sync(out))
        })?;
        let (mut rows, mut count) = (Vec::new(), 0);
        self.receive(READY, |tag, mut fields| {
            match tag {
                b'D' => {
                    let mut row = Vec::with_capacity(fields.u16()?.into());
                    for format in formats {
                        row.push(format.read(fields.value()?).map_err(io::Error::other)?);
                    }
                    rows.push(row);
                }
                b'C' => count = fields.count().unwrap_or(0),
                _ => {}
            }
            Ok(())
        })?;
        Ok(Answer { columns: columns.clone(), rows, count })
    }

    fn copy_in(&mut self, statement: &str, rows: &str) -> Result<()> {
        // Nothing is read while the rows go out, so the notices of a trigger could fill the socket.
        self.run("SET client_min_messages = error")?;
        self.send(|out| frontend::query(statement, out))?;
        self.receive(WANTS_ROWS, |_, _| Ok(()))?;
        for chunk in rows.as_bytes().chunks(COPY_CHUNK) {
            self.send(|out| CopyData::new(chunk).map(|data| data.write(out)))?;
        }
        self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        self.receive(READY, |_, _| Ok(()))
    }

    fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.run(&lock_timeout_sql(timeout, Kind::Postgres))
    }

    fn id(&self) -> i64 {
        self.id
    }
}

/// Without a farewell, the server would log a connection that was reset.
impl Drop for Client {
    fn drop(&mut self) {
        put(&mut self.wire.out, b'X', &[]);
        self.wire.flush().ok();
    }
}
