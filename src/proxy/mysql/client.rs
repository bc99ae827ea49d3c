//! Serves a MySQL client's commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::{io, mem};

use mysql::consts::{Command, StatusFlags};
use mysql_common::io::ParseBuf;

use super::link::{Link, Reply, query};
use super::packet::{Packets, error, from_failure, ok};
use super::values::Prepared;
use super::{Door, Threads};
use crate::proxy::connection::Session;
use crate::proxy::literals::is_empty;
use crate::proxy::statement::{Answer, Conversation, Text};
use crate::proxy::wire::{LIMIT, closed, malformed};
use crate::proxy::{Connection, Failure, Rows, Status, lock};
use crate::script::lexer::{Lexeme, after, lex, starts};
use crate::sql::Dialect;

pub struct Client {
    packets: Packets,
    session: Arc<Session<Link>>,
    door: Door,
    threads: Arc<Threads>,
    statements: HashMap<u32, Prepared>,
    /// The command that runs the current statement.
    held: Vec<u8>,
    reply: Reply,
}

impl Client {
    /// Tells the client that it is logged in.
    pub fn welcome(packets: Packets, session: Arc<Session<Link>>, door: Door, threads: Arc<Threads>) -> Self {
        let (statements, held, reply) = Default::default();
        let mut client = Self { packets, session, door, threads, statements, held, reply };
        client.say_ok();
        client
    }

    /// Serves a command, and returns the statement if one must be held.
    fn serve(&mut self, kind: u8, command: Vec<u8>) -> io::Result<Option<Text>> {
        let is = |wanted: Command| kind == wanted as u8;
        let mut fields = ParseBuf(&command[1..]);
        if is(Command::COM_QUERY) {
            return self.hold(Text::from_bytes(fields.0), command);
        } else if is(Command::COM_STMT_PREPARE) {
            self.prepare(&command)?;
        } else if is(Command::COM_STMT_EXECUTE) {
            let escapes = self.escapes();
            match self.statements.get_mut(&statement_id(&mut fields)?) {
                Some(prepared) => {
                    let (text, command) = prepared.execute(&command, escapes)?;
                    return self.hold(text, command);
                }
                None => self.packets.write(&error(1243, "HY000", "Unknown prepared statement handler")),
            }
        } else if is(Command::COM_STMT_SEND_LONG_DATA) {
            if let Some(prepared) = self.statements.get_mut(&statement_id(&mut fields)?) {
                prepared.extend(fields.checked_eat_u16_le().ok_or_else(malformed)?.into(), fields.0)?;
            }
        } else if is(Command::COM_STMT_RESET) {
            self.statements.entry(statement_id(&mut fields)?).and_modify(Prepared::reset);
            self.pass(&command)?;
        } else if is(Command::COM_STMT_CLOSE) {
            self.statements.remove(&statement_id(&mut fields)?);
            lock(&self.session.link).tell(&command)?;
        } else if is(Command::COM_RESET_CONNECTION) || is(Command::COM_CHANGE_USER) {
            if is(Command::COM_CHANGE_USER) {
                self.door.challenge(&mut self.packets)?;
            }
            self.held = vec![kind];
            return Ok(Some(Text::inexact("ROLLBACK")));
        } else if is(Command::COM_INIT_DB) {
            self.say_ok();
        } else if is(Command::COM_PROCESS_KILL) {
            self.kill("CONNECTION", fields.checked_eat_u32_le())?;
        } else if [
            Command::COM_PING,
            Command::COM_STMT_FETCH,
            Command::COM_SET_OPTION,
            Command::COM_FIELD_LIST,
            Command::COM_STATISTICS,
        ]
        .into_iter()
        .any(is)
        {
            self.pass(&command)?;
        } else {
            self.refuse("the command reaches past the run's own database");
        }
        Ok(None)
    }

    /// Holds a statement, unless it is one that the proxy deals with itself.
    fn hold(&mut self, text: Text, command: Vec<u8>) -> io::Result<Option<Text>> {
        let sql = if self.escapes() { text.sql.clone() } else { text.sql.replace('\\', " ") };
        let lexemes = lex(&sql, Dialect::Mysql);
        let is_special = |statement: &[Lexeme]| starts(statement, "USE|KILL");
        if is_empty(&lexemes) {
            self.pass(&command)?;
        } else if starts(&lexemes, "USE _ ;? $") {
            self.say_ok();
        } else if starts(&lexemes, "KILL QUERY|CONNECTION? _ ;? $") {
            let id = after(&lexemes, "KILL QUERY|CONNECTION?").and_then(|rest| rest[0].text.parse().ok());
            self.kill(if lexemes[1].is("QUERY") { "QUERY" } else { "CONNECTION" }, id)?;
        } else if lexemes.split(|lexeme| lexeme.is(";")).any(is_special) {
            self.refuse("`USE` and `KILL` must be plain and stand alone");
        } else {
            self.held = command;
            return Ok(Some(text));
        }
        Ok(None)
    }

    fn escapes(&self) -> bool {
        !lock(&self.session.link).flags.contains(StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES)
    }

    fn prepare(&mut self, command: &[u8]) -> io::Result<()> {
        let reply = lock(&self.session.link).exchange(command, 0)?;
        if let (None, Some((first, _))) = (&reply.failure, reply.packets.first()) {
            let &[_, a, b, c, d, _, _, low, high, ..] = &first[..] else { return Err(malformed()) };
            let prepared =
                Prepared::new(Text::from_bytes(&command[1..]), u16::from_le_bytes([low, high]).into());
            self.statements.insert(u32::from_le_bytes([a, b, c, d]), prepared);
        }
        self.relay(reply);
        Ok(())
    }

    /// This is how a client cancels a statement. It may name only a connection of the same proxy.
    fn kill(&mut self, what: &str, id: Option<u32>) -> io::Result<()> {
        match id.and_then(|id| self.threads.find(id)) {
            Some(id) => self.pass(&query(&format!("KILL {what} {id}")))?,
            None => self.packets.write(&error(1094, "HY000", "Unknown thread id")),
        }
        Ok(())
    }

    fn pass(&mut self, command: &[u8]) -> io::Result<()> {
        let reply = lock(&self.session.link).exchange(command, 0)?;
        self.relay(reply);
        Ok(())
    }

    fn relay(&mut self, reply: Reply) {
        for (mut payload, offset) in reply.packets {
            if let Some(flags) = offset.and_then(|offset| payload[offset..].first_chunk_mut()) {
                *flags = self
                    .shown(StatusFlags::from_bits_retain(u16::from_le_bytes(*flags)))
                    .bits()
                    .to_le_bytes();
            }
            self.packets.write(&payload);
        }
    }

    fn shown(&self, mut flags: StatusFlags) -> StatusFlags {
        flags.set(StatusFlags::SERVER_STATUS_IN_TRANS, self.session.shown_status() != Status::Idle);
        if let Some(is_on) = lock(&self.session.state).shown_autocommit {
            flags.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, is_on);
        }
        flags
    }

    fn say_ok(&mut self) {
        let lasting = StatusFlags::SERVER_STATUS_AUTOCOMMIT | StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES;
        let flags = lock(&self.session.link).flags & lasting;
        self.packets.write(&ok(self.shown(flags)));
    }

    fn refuse(&mut self, reason: &str) {
        self.packets.write(&from_failure(&Failure::refusal(reason)));
    }

    fn send(&mut self, rows: usize) -> io::Result<Reply> {
        let mut link = lock(&self.session.link);
        let changes_user = self.held == [Command::COM_CHANGE_USER as u8];
        if !changes_user && self.held != [Command::COM_RESET_CONNECTION as u8] {
            return link.exchange(&self.held, rows);
        }
        self.statements.clear();
        let reply = link.exchange(&[Command::COM_RESET_CONNECTION as u8], 0)?;
        if changes_user {
            let names = ["character_set_client", "character_set_results", "collation_connection"];
            let settings = names.map(|name| format!("{name} = {}", self.door.collation));
            link.exchange(&query(&format!("SET {}", settings.join(", "))), 0)?;
        }
        Ok(reply)
    }
}

fn statement_id(fields: &mut ParseBuf) -> io::Result<u32> {
    fields.checked_eat_u32_le().ok_or_else(malformed)
}

impl Conversation for Client {
    fn connection(&self) -> Connection {
        Connection(self.session.clone())
    }

    fn next(&mut self) -> io::Result<Option<Text>> {
        loop {
            let command = self.packets.read(LIMIT)?;
            let kind = *command.first().ok_or_else(malformed)?;
            if kind == Command::COM_QUIT as u8 {
                return self.packets.wire.flush().map(|()| None);
            } else if let Some(text) = self.serve(kind, command)? {
                return self.packets.wire.flush().map(|()| Some(text));
            }
        }
    }

    fn run(&mut self, rows: usize) -> Result<Rows, Failure> {
        self.reply = self.send(rows).unwrap_or_else(|error| {
            let failure = Failure::from(error);
            Reply {
                packets: vec![(from_failure(&failure), None)],
                rows: Rows::default(),
                failure: Some(failure),
            }
        });
        self.reply.failure.take().map_or(Ok(mem::take(&mut self.reply.rows)), Err)
    }

    fn answer(&mut self, answer: Answer) -> io::Result<()> {
        let reply = mem::take(&mut self.reply);
        match answer {
            Answer::Reply => self.relay(reply),
            Answer::Failure(failure) => self.packets.write(&from_failure(failure)),
            Answer::Done => self.say_ok(),
        }
        self.packets.wire.flush()?;
        if lock(&self.session.link).is_open() { Ok(()) } else { Err(closed()) }
    }
}
