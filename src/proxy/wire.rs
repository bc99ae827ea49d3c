//! Streams of bytes, and the limits on what is kept of them.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{PATIENCE, lock};

/// The most bytes in a message before the password is checked.
pub const LOGIN_LIMIT: usize = 1 << 16;

/// The most bytes in a statement with its values, and in a reply.
pub const LIMIT: usize = 1 << 28;

pub trait Stream: Read + Write + Send {
    /// Sets how long a read may wait. `None` is for ever.
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()>;
}

impl Stream for TcpStream {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(patience)
    }
}

#[cfg(unix)]
impl Stream for std::os::unix::net::UnixStream {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(patience)
    }
}

/// A stream with a buffer each way.
pub struct Wire {
    reader: BufReader<Box<dyn Stream>>,
    /// What the next flush sends. A read that has to wait flushes first.
    pub out: Vec<u8>,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { reader: BufReader::new(stream), out: Vec::new() }
    }

    pub fn has_input(&self) -> bool {
        !self.reader.buffer().is_empty()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.out.is_empty() {
            return Ok(());
        }
        let stream = self.reader.get_mut();
        let written = stream.write_all(&self.out).and_then(|()| stream.flush());
        self.out.clear();
        written
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.flush_unless_read(N)?;
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Appends `length` bytes. The buffer grows as they arrive, so a false length costs nothing.
    pub fn append(&mut self, length: usize, buffer: &mut Vec<u8>, limit: usize) -> io::Result<()> {
        within(buffer.len().saturating_add(length), limit)?;
        self.flush_unless_read(length)?;
        buffer.reserve(length.min(LOGIN_LIMIT));
        let read = self.reader.by_ref().take(length as u64).read_to_end(buffer)?;
        if read == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    fn flush_unless_read(&mut self, length: usize) -> io::Result<()> {
        if self.reader.buffer().len() < length || self.out.len() > LOGIN_LIMIT {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Sends what is left, and waits until the other side has closed the connection.
    pub fn await_end(mut self) {
        if self.flush().and_then(|()| self.reader.get_ref().set_patience(Some(PATIENCE))).is_ok() {
            io::copy(&mut self.reader, &mut io::sink()).ok();
        }
    }

    /// From now on, a read waits for as long as it takes.
    pub fn end_login(&self) -> io::Result<()> {
        self.reader.get_ref().set_patience(None)
    }

    /// The stream, for TLS to start on. Bytes that came too early may be a third party's.
    pub fn into_stream(mut self) -> io::Result<Box<dyn Stream>> {
        self.flush()?;
        if self.has_input() { Err(malformed()) } else { Ok(self.reader.into_inner()) }
    }
}

pub fn within(size: usize, limit: usize) -> io::Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(io::Error::other(format!("a message or a reply is past the proxy's limit of {limit} bytes")))
}

pub fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a message does not follow the database's protocol")
}

pub fn closed() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "it is closed")
}

/// Whether the error only says that the other side has gone.
pub fn is_hangup(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset | ConnectionAborted | NotConnected)
}

/// A client's socket, and what its thread is doing.
pub struct Socket {
    pub stream: TcpStream,
    activity: Mutex<Activity>,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Working,
    Listening,
    Reporting,
    Held,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Arc<Self>> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // The proxy's owner writes the replies, and must not hang with a client that has stopped reading.
        stream.set_write_timeout(Some(PATIENCE * 3))?;
        Ok(Arc::new(Self { stream, activity: Mutex::new(Activity::Working) }))
    }

    pub fn end(self: &Arc<Self>) -> impl Stream + use<> {
        End(self.clone())
    }

    /// Runs `report`, which hands a statement over. It may be answered before `report` returns.
    pub fn report(&self, report: impl FnOnce()) {
        *lock(&self.activity) = Activity::Reporting;
        report();
        let mut activity = lock(&self.activity);
        if *activity == Activity::Reporting {
            *activity = Activity::Held;
        }
    }

    pub fn resume(&self) {
        *lock(&self.activity) = Activity::Working;
    }

    pub fn is_settled(&self) -> bool {
        // The lock keeps the client's thread from reading or writing while the socket does not block.
        let activity = lock(&self.activity);
        if *activity != Activity::Listening {
            return *activity == Activity::Held;
        }
        let peeked = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        self.stream.set_nonblocking(false).ok();
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Waits for input and leaves it in the socket, so that it is never out of [`Self::is_settled`]'s sight.
    fn listen(&self) -> io::Result<()> {
        let start = Instant::now();
        loop {
            let before = std::mem::replace(&mut *lock(&self.activity), Activity::Listening);
            let peeked = self.stream.peek(&mut [0]);
            *lock(&self.activity) = before;
            match peeked {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && self.stream.read_timeout()?.is_none_or(|limit| start.elapsed() < limit) => {}
                other => return other.map(drop),
            }
        }
    }
}

struct End(Arc<Socket>);

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.listen()?;
        (&self.0.stream).read(buffer)
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.0.stream).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for End {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.0.stream.set_read_timeout(patience)
    }
}
