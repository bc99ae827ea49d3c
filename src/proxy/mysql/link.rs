//! The server's side of a client's connection.

use std::io;
use std::sync::{Arc, Mutex};

use mysql::Column;
use mysql::consts::{Command, StatusFlags};
use mysql_common::io::ParseBuf;

use super::packet::{End, OK, Packets, failure, is_eof};
use super::values::row;
use crate::proxy::connection::{self, Session, State};
use crate::proxy::wire::{LIMIT, closed, malformed, within};
use crate::proxy::{Failure, Rows, Status, lock};

pub struct Link {
    server: Option<Packets>,
    state: Arc<Mutex<State>>,
    /// The flags of the latest OK or EOF.
    pub flags: StatusFlags,
}

#[derive(Default)]
pub struct Reply {
    /// Each payload, and where its status flags stand if it has any.
    pub packets: Vec<(Vec<u8>, Option<usize>)>,
    pub rows: Rows,
    pub failure: Option<Failure>,
}

impl Link {
    pub fn session(server: Packets, id: u32, flags: StatusFlags) -> Arc<Session<Self>> {
        let state = Arc::<Mutex<State>>::default();
        let mut link = Self { server: Some(server), state: state.clone(), flags };
        link.note(flags);
        Arc::new(Session { id: id.into(), state, link: Mutex::new(link) })
    }

    pub fn is_open(&self) -> bool {
        self.server.is_some()
    }

    /// Queues a command that has no reply.
    pub fn tell(&mut self, command: &[u8]) -> io::Result<()> {
        let server = self.server.as_mut().ok_or_else(closed)?;
        server.command(command);
        within(server.wire.out.len(), LIMIT)
    }

    /// Sends a command and reads its reply, of which the first `rows` rows are decoded.
    pub fn exchange(&mut self, command: &[u8], rows: usize) -> io::Result<Reply> {
        // After an error, the connection is out of step and stays closed.
        let mut server = self.server.take().ok_or_else(closed)?;
        let exchanged = ask(&mut server, command, rows).and_then(|(reply, flags)| {
            // An error has no flags, though it may have begun or ended a transaction.
            let has_failed = reply.failure.is_some();
            let flags = if has_failed { ask(&mut server, &[Command::COM_PING as u8], 0)?.1 } else { flags };
            Ok((reply, flags))
        });
        let (reply, flags) = exchanged.inspect_err(|_| lock(&self.state).status = Status::Idle)?;
        self.server = Some(server);
        self.note(flags.unwrap_or(self.flags));
        Ok(reply)
    }

    fn note(&mut self, flags: StatusFlags) {
        self.flags = flags;
        let mut state = lock(&self.state);
        let is_open = flags.contains(StatusFlags::SERVER_STATUS_IN_TRANS);
        state.status = if is_open { Status::InTransaction } else { Status::Idle };
        state.begins_implicitly = !flags.contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT);
    }
}

impl connection::Link for Link {
    fn inject(&mut self, sql: &str) -> Result<Rows, Failure> {
        let reply = self.exchange(&query(sql), usize::MAX)?;
        reply.failure.map_or(Ok(reply.rows), Err)
    }

    /// The server closes the socket before it has rolled back, but answers a reset only after that.
    fn close(&mut self) {
        self.exchange(&[Command::COM_RESET_CONNECTION as u8], 0).ok();
        if let Some(mut server) = self.server.take() {
            server.command(&[Command::COM_QUIT as u8]);
            server.wire.flush().ok();
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        connection::Link::close(self);
    }
}

pub fn query(sql: &str) -> Vec<u8> {
    [&[Command::COM_QUERY as u8], sql.as_bytes()].concat()
}

fn ask(server: &mut Packets, command: &[u8], rows: usize) -> io::Result<(Reply, Option<StatusFlags>)> {
    server.command(command);
    server.wire.flush()?;
    let mut reader = Reader { server, reply: Reply::default(), flags: None, size: 0, wanted: rows };
    let is = |kind: Command| command.first() == Some(&(kind as u8));
    let read = if is(Command::COM_STMT_PREPARE) {
        reader.prepared()
    } else if is(Command::COM_STMT_FETCH) || is(Command::COM_FIELD_LIST) {
        reader.until_eof(|_, _| Ok(())).map(drop)
    } else if is(Command::COM_STATISTICS) {
        reader.next().map(drop)
    } else {
        reader.results(is(Command::COM_STMT_EXECUTE))
    };
    // An error of the server's ends a reply at any point.
    if reader.reply.failure.is_none() {
        read?;
    }
    Ok((reader.reply, reader.flags))
}

struct Reader<'a> {
    server: &'a mut Packets,
    reply: Reply,
    flags: Option<StatusFlags>,
    size: usize,
    wanted: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> io::Result<&[u8]> {
        let payload = self.server.read(LIMIT)?;
        self.size += payload.len() + size_of::<(Vec<u8>, Option<usize>)>();
        within(self.size, LIMIT)?;
        self.reply.failure = failure(&payload);
        self.reply.packets.push((payload, None));
        if self.reply.failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(self.last()) }
    }

    fn last(&self) -> &[u8] {
        self.reply.packets.last().map_or(&[], |(payload, _)| payload)
    }

    /// Reads the latest packet as an OK or EOF.
    fn end(&mut self) -> io::Result<StatusFlags> {
        let (payload, offset) = self.reply.packets.last_mut().ok_or_else(malformed)?;
        let end = End::parse(payload)?;
        (*offset, self.flags) = (Some(end.offset), Some(end.flags));
        self.reply.rows.count = self.reply.rows.count.saturating_add(end.affected);
        Ok(end.flags)
    }

    fn until_eof(
        &mut self,
        mut each: impl FnMut(&[u8], &mut Rows) -> io::Result<()>,
    ) -> io::Result<StatusFlags> {
        while !is_eof(self.next()?) {
            let (payload, _) = self.reply.packets.last().ok_or_else(malformed)?;
            each(payload, &mut self.reply.rows)?;
        }
        self.end()
    }

    fn prepared(&mut self) -> io::Result<()> {
        let counts: [u8; 4] = *self.next()?.get(5..).and_then(<[u8]>::first_chunk).ok_or_else(malformed)?;
        // The columns and the parameters are listed only if there are any.
        for _ in counts.chunks(2).filter(|count| count != &[0, 0]) {
            self.until_eof(|_, _| Ok(()))?;
        }
        Ok(())
    }

    fn results(&mut self, is_binary: bool) -> io::Result<()> {
        loop {
            let first = self.next()?;
            let flags =
                if first.first() == Some(&OK) || is_eof(first) { self.end()? } else { self.rows(is_binary)? };
            if !flags.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS) {
                return Ok(());
            }
        }
    }

    fn rows(&mut self, is_binary: bool) -> io::Result<StatusFlags> {
        let (mut columns, wanted) = (Vec::<Column>::new(), self.wanted);
        let flags =
            self.until_eof(|payload, _| ParseBuf(payload).parse(()).map(|column| columns.push(column)))?;
        self.reply.rows.columns = columns.iter().map(|column| column.name_str().into_owned()).collect();
        self.reply.rows.rows.clear();
        // The client fetches a cursor's rows later.
        if is_binary && flags.contains(StatusFlags::SERVER_STATUS_CURSOR_EXISTS) {
            return Ok(flags);
        }
        self.until_eof(|payload, rows| {
            rows.count = rows.count.saturating_add(1);
            if rows.rows.len() < wanted {
                rows.rows.push(row(payload, &columns, is_binary)?);
            }
            Ok(())
        })
    }
}
