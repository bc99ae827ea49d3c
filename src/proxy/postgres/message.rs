//! PostgreSQL's messages. postgres-protocol reads only a server's, and keeps no bytes to pass on.

use std::borrow::Cow;
use std::io;

use crate::proxy::Failure;
use crate::proxy::wire::{Wire, malformed};
use crate::server::postgres::condition;
use crate::sql::Condition;

#[derive(Default)]
pub struct Message {
    pub tag: u8,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read(wire: &mut Wire, limit: usize) -> io::Result<Self> {
        let mut message = Self::default();
        message.read_over(wire, limit).map(|()| message)
    }

    /// Reads the next message into this one's buffer.
    pub fn read_over(&mut self, wire: &mut Wire, limit: usize) -> io::Result<()> {
        [self.tag] = wire.array()?;
        self.body.clear();
        append_body(wire, &mut self.body, limit)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put(out, self.tag, &[&self.body]);
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields(&self.body)
    }
}

/// A message without a tag, as a connection's first one is.
pub fn read_body(wire: &mut Wire, limit: usize) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    append_body(wire, &mut body, limit).map(|()| body)
}

fn append_body(wire: &mut Wire, body: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let length = u32::from_be_bytes(wire.array()?).checked_sub(4).ok_or_else(malformed)?;
    wire.append(length as usize, body, limit)
}

pub fn put(out: &mut Vec<u8>, tag: u8, parts: &[&[u8]]) {
    out.push(tag);
    put_body(out, parts);
}

pub fn put_body(out: &mut Vec<u8>, parts: &[&[u8]]) {
    let length = 4 + parts.iter().map(|part| part.len()).sum::<usize>();
    out.extend_from_slice(&(length as u32).to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// What is left to read of a message's body.
pub struct Fields<'a>(pub &'a [u8]);

/// A column of a RowDescription.
pub struct Column {
    pub name: String,
    pub oid: u32,
    pub is_binary: bool,
}

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn u16(&mut self) -> io::Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    pub fn string(&mut self) -> io::Result<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or_else(malformed)?;
        Ok(&self.bytes(length + 1)?[..length])
    }

    /// A parameter or a column of a row. `None` is `NULL`.
    pub fn value(&mut self) -> io::Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.bytes(length as usize).map(Some),
        }
    }

    pub fn column(&mut self) -> io::Result<Column> {
        let name = String::from_utf8_lossy(self.string()?).into_owned();
        let (_source, oid, _size) = (self.bytes(6)?, self.u32()?, self.bytes(6)?);
        Ok(Column { name, oid, is_binary: self.u16()? == 1 })
    }

    /// The number of rows in a CommandComplete, if its command has one.
    pub fn count(&mut self) -> Option<u64> {
        str::from_utf8(self.string().ok()?.rsplit(|&byte| byte == b' ').next()?).ok()?.parse().ok()
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }
}

/// One field of an ErrorResponse. It is empty if the server has left it out.
pub fn error_field(body: &[u8], kind: u8) -> Cow<'_, str> {
    let mut fields = body.split(|&byte| byte == 0);
    String::from_utf8_lossy(fields.find_map(|field| field.strip_prefix(&[kind])).unwrap_or_default())
}

/// The failure that an ErrorResponse reports.
pub fn failure(body: &[u8]) -> Failure {
    let field = |kind| error_field(body, kind);
    Failure { condition: condition(&field(b'C')), message: field(b'M').into(), original: Some(body.to_vec()) }
}

pub fn put_failure(out: &mut Vec<u8>, failure: &Failure) {
    /// The errors that the proxy's owner has reason to make up.
    const CODES: [&str; 8] = ["40001", "40P01", "55P03", "57014", "25P01", "25P02", "3B001", "23505"];
    let code = match (&failure.original, failure.condition) {
        (Some(body), _) => return put(out, b'E', &[body]),
        (_, None) => "42501",
        (_, Some(Condition::ConnectionFailure)) => "08006",
        (_, wanted) => CODES.into_iter().find(|code| condition(code) == wanted).unwrap_or("XX000"),
    };
    put_error(out, "ERROR", code, &failure.message);
}

pub fn put_error(out: &mut Vec<u8>, severity: &str, code: &str, message: &str) {
    let body = format!("S{severity}\0V{severity}\0C{code}\0M{}\0\0", message.replace('\0', ""));
    put(out, b'E', &[body.as_bytes()]);
}
