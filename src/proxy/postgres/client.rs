//! Cuts what a PostgreSQL client sends into statements.
//!
//! The server gets a Sync after every Execute. Where the client sends none, and so relies on the implicit
//! transaction that lasts until its own Sync, the proxy puts an explicit one in its place.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use super::Ticket;
use super::batch::Batch;
use super::link::Link;
use super::message::{Message, put, put_failure};
use super::values::Summary;
use crate::proxy::connection::Session;
use crate::proxy::literals::is_empty;
use crate::proxy::statement::{Answer, Conversation, Text};
use crate::proxy::wire::{LIMIT, Wire, closed, malformed, within};
use crate::proxy::{Connection, Failure, Rows, Status, lock};
use crate::script::lexer::{find, lex, starts};
use crate::sql::Dialect;

pub struct Client {
    wire: Wire,
    session: Arc<Session<Link>>,
    _ticket: Arc<Ticket>,
    /// Messages that have been read and not yet served.
    ahead: VecDeque<Message>,
    batch: Batch,
    held: Held,
    /// Whether messages are dropped until the next Sync, as they are after an error.
    is_skipping: bool,
    /// Whether the open transaction stands for an implicit one.
    is_implicit: bool,
}

/// The current statement.
#[derive(Default)]
struct Held {
    sql: String,
    /// The Query, Execute or FunctionCall. An implicit transaction's ends have none.
    message: Option<Message>,
    reply: Vec<u8>,
    /// How much of the reply answers the messages before an Execute.
    preamble: usize,
    has_failed: bool,
}

impl Client {
    pub fn new(wire: Wire, session: Arc<Session<Link>>, ticket: Arc<Ticket>) -> Self {
        Self {
            wire,
            session,
            _ticket: ticket,
            ahead: VecDeque::new(),
            batch: Batch::default(),
            held: Held::default(),
            is_skipping: false,
            is_implicit: false,
        }
    }

    /// Serves a message, and returns the statement if one must be held.
    fn serve(&mut self, message: Message) -> io::Result<Option<Text>> {
        match message.tag {
            b'S' | b'Q' | b'F' if !self.batch.is_empty() => {
                self.send_batch()?;
                self.ahead.push_front(message);
            }
            b'S' if self.is_implicit && self.is_skipping => return Ok(Some(self.imply("ROLLBACK", message))),
            b'S' => return Ok(self.sync(message)),
            _ if self.is_skipping => {}
            b'Q' | b'F' if self.is_implicit => return Ok(Some(self.imply("COMMIT", message))),
            b'Q' => {
                let text = Text::from_bytes(message.fields().string()?);
                let is_held = !is_empty(&lex(&text.sql, Dialect::Postgres));
                return self.hold(text, message, is_held);
            }
            b'F' => {
                let text = Text::inexact(format!("SELECT \"function {}\"()", message.fields().u32()?));
                return self.hold(text, message, true);
            }
            b'P' | b'B' | b'D' | b'C' => self.batch.push(&message)?,
            b'E' => return self.execute(message),
            // A portal lasts only as long as its transaction.
            b'H' if self.batch.binds() && self.is_idle() => return Ok(Some(self.imply("BEGIN", message))),
            b'H' => self.send_batch()?,
            // What is left of a `COPY` that has failed.
            b'd' | b'c' | b'f' => {}
            _ => return Err(malformed()),
        }
        Ok(None)
    }

    fn sync(&mut self, message: Message) -> Option<Text> {
        if self.is_implicit {
            return Some(self.imply("COMMIT", message));
        }
        self.ready();
        None
    }

    fn execute(&mut self, message: Message) -> io::Result<Option<Text>> {
        let portal = message.fields().string()?;
        let lexemes = lex(self.batch.sql(portal), Dialect::Postgres);
        let (is_empty, begins) = (is_empty(&lexemes), starts(&lexemes, "BEGIN|START"));
        let ends = starts(&lexemes, "COMMIT|END|ROLLBACK|ABORT") && find(&lexemes, "TO").is_none();
        let stands_alone = starts(&lexemes, "VACUUM|DISCARD") || find(&lexemes, "CONCURRENTLY").is_some();
        if !(is_empty || begins || ends || stands_alone) && self.is_idle() && !self.is_last()? {
            return Ok(Some(self.imply("BEGIN", message)));
        }
        // A `BEGIN` in an implicit transaction only makes it last.
        let is_held = !(is_empty || begins && self.is_implicit);
        self.is_implicit &= !(begins || ends);
        let text = self.batch.execute(portal);
        self.hold(text, message, is_held)
    }

    fn is_idle(&self) -> bool {
        !self.is_implicit && self.session.shown_status() == Status::Idle
    }

    /// Whether a Sync comes before any further work. A client waits for no reply until it sends Sync or Flush.
    fn is_last(&mut self) -> io::Result<bool> {
        const FARTHEST: usize = 8;
        for place in 0..FARTHEST {
            if place == self.ahead.len() {
                self.ahead.push_back(Message::read(&mut self.wire, LIMIT)?);
            }
            match self.ahead[place].tag {
                b'C' => {}
                b'H' if self.wire.has_input() || place + 1 < self.ahead.len() => {}
                tag => return Ok(tag == b'S'),
            }
        }
        Ok(false)
    }

    /// Makes an end of the implicit transaction the current statement, ahead of `message`.
    fn imply(&mut self, sql: &str, message: Message) -> Text {
        self.ahead.push_front(message);
        self.is_implicit = sql == "BEGIN";
        self.held = Held { sql: sql.to_owned(), ..Held::default() };
        Text::exact(sql)
    }

    fn hold(&mut self, text: Text, message: Message, is_held: bool) -> io::Result<Option<Text>> {
        // With the Sync at hand, the reply and the transaction status go out together.
        if message.tag == b'E' && self.ahead.is_empty() && self.wire.has_input() {
            self.ahead.push_back(Message::read(&mut self.wire, LIMIT)?);
        }
        self.held = Held { sql: text.sql.clone(), message: Some(message), ..Held::default() };
        if is_held {
            return Ok(Some(text));
        }
        self.run(0).ok();
        self.answer(Answer::Reply).map(|()| None)
    }

    /// Has the server answer the waiting messages, without a statement.
    fn send_batch(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let (binds, parses, mut request) = (self.batch.binds(), self.batch.parses(), self.batch.take());
        put(&mut request, b'S', &[]);
        let mut link = lock(&self.session.link);
        link.exchange(&request, |message, _| {
            self.is_skipping |= message.tag == b'E';
            self.batch.note(&message)?;
            message.write(&mut self.wire.out);
            within(self.wire.out.len(), LIMIT)
        })?;
        self.batch.abandon();
        if binds {
            link.keep_snapshot();
        } else if parses {
            link.forget_snapshot()?;
        }
        Ok(())
    }

    fn ready(&mut self) {
        self.is_skipping = false;
        self.wire.out.append(&mut lock(&self.session.link).news);
        let status = match self.session.shown_status() {
            Status::Idle => {
                self.batch.end_transaction();
                b"I"
            }
            Status::InTransaction => b"T",
            Status::Failed => b"E",
        };
        put(&mut self.wire.out, b'Z', &[status]);
    }

    fn send(&mut self, rows: usize) -> Result<Rows, Failure> {
        let Some(message) = &self.held.message else { return self.connection().inject(&self.held.sql) };
        let is_extended = message.tag == b'E';
        if is_extended {
            self.batch.describe(message.fields().string()?);
        }
        let mut request = self.batch.take();
        message.write(&mut request);
        if is_extended {
            put(&mut request, b'S', &[]);
        }
        let (mut summary, mut link) = (Summary::new(rows), lock(&self.session.link));
        link.expect(&self.held.sql);
        link.exchange(&request, |message, server| {
            let (held, is_preamble) = (&mut self.held, !self.batch.is_empty());
            summary.note(&message)?;
            if self.batch.note(&message)? && message.tag != b'E' {
                within(held.reply.len() + message.body.len(), LIMIT)?;
                message.write(&mut held.reply);
            }
            if is_preamble {
                held.preamble = held.reply.len();
            }
            if message.tag == b'G' {
                self.wire.out.append(&mut held.reply);
                held.preamble = 0;
                copy_in(&mut self.wire, &mut self.ahead, server)?;
                // The server has ignored the Sync that came before the rows.
                if is_extended {
                    put(&mut server.out, b'S', &[]);
                }
            }
            Ok(())
        })?;
        self.batch.abandon();
        summary.finish()
    }
}

/// Passes the rows of a `COPY … FROM STDIN` on.
fn copy_in(client: &mut Wire, ahead: &mut VecDeque<Message>, server: &mut Wire) -> io::Result<()> {
    loop {
        let message = ahead.pop_front().map_or_else(|| Message::read(client, LIMIT), Ok)?;
        match message.tag {
            b'H' | b'S' => {}
            b'd' | b'c' | b'f' => message.write(&mut server.out),
            _ => return Err(malformed()),
        }
        server.flush()?;
        if matches!(message.tag, b'c' | b'f') {
            return Ok(());
        }
    }
}

/// What CommandComplete says for a statement without rows.
fn command_tag(sql: &str) -> String {
    match &*lex(sql, Dialect::Postgres).first().map(|word| word.text.to_uppercase()).unwrap_or_default() {
        "START" => "START TRANSACTION",
        "END" => "COMMIT",
        "ABORT" => "ROLLBACK",
        word => word,
    }
    .to_owned()
}

impl Conversation for Client {
    fn connection(&self) -> Connection {
        Connection(self.session.clone())
    }

    fn next(&mut self) -> io::Result<Option<Text>> {
        loop {
            let message = self.ahead.pop_front().map_or_else(|| Message::read(&mut self.wire, LIMIT), Ok)?;
            if message.tag == b'X' {
                return self.wire.flush().map(|()| None);
            } else if let Some(text) = self.serve(message)? {
                return self.wire.flush().map(|()| Some(text));
            }
        }
    }

    fn run(&mut self, rows: usize) -> Result<Rows, Failure> {
        let outcome = self.send(rows);
        match &outcome {
            Ok(_) => self.batch.deallocate(&self.held.sql),
            Err(failure) => put_failure(&mut self.held.reply, failure),
        }
        self.held.has_failed = outcome.is_err();
        outcome
    }

    fn answer(&mut self, answer: Answer) -> io::Result<()> {
        let Held { sql, message, mut reply, preamble, has_failed } = mem::take(&mut self.held);
        let tag = message.map(|message| message.tag);
        if !matches!(answer, Answer::Reply) {
            reply.truncate(preamble);
        }
        self.wire.out.append(&mut reply);
        match answer {
            Answer::Reply => self.is_skipping |= has_failed,
            Answer::Failure(failure) => {
                put_failure(&mut self.wire.out, failure);
                self.is_skipping = true;
            }
            Answer::Done if tag.is_none() => {}
            Answer::Done => {
                // The client may use again what it has prepared.
                self.send_batch()?;
                if !self.is_skipping {
                    put(&mut self.wire.out, b'C', &[command_tag(&sql).as_bytes(), b"\0"]);
                }
            }
        }
        if self.is_skipping {
            self.batch.abandon();
        }
        if !lock(&self.session.link).is_open() {
            return self.wire.flush().and(Err(closed()));
        }
        if matches!(tag, Some(b'Q' | b'F'))
            || !self.is_implicit && self.ahead.pop_front_if(|next| next.tag == b'S').is_some()
        {
            self.ready();
        }
        self.wire.flush()
    }
}
