//! PostgreSQL's protocol, version 3.0.

mod batch;
mod client;
mod link;
mod login;
pub mod message;
mod values;

use std::io;
use std::sync::{Arc, Mutex, Weak};

use postgres_protocol::authentication::md5_hash;

use super::statement::Conversation;
use super::wire::{LOGIN_LIMIT, Wire, malformed};
use super::{Shared, Upstream, lock, random};
use client::Client;
use link::Link;
pub use login::log_in;
use login::{Backend, Key};
use message::{Fields, Message, put, put_error, read_body};

const PROTOCOL: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

/// The names and values of a start-up message.
type Parameters = Vec<(Vec<u8>, Vec<u8>)>;

/// Lets a client cancel its statements, for as long as its conversation keeps the ticket.
struct Ticket {
    /// The client's, in place of the one in the key.
    secret: [u8; 4],
    key: Key,
}

/// A proxy's backends.
#[derive(Default)]
pub(super) struct Backends {
    /// Those that are reset and wait for a client, or `None` if none are kept. Some applications connect for
    /// each request, and a new process with empty caches takes longer than most requests.
    idle: Mutex<Option<Vec<Backend>>>,
    tickets: Mutex<Vec<Weak<Ticket>>>,
}

impl Backends {
    pub fn reuse(&self, is_reusing: bool) {
        let mut idle = lock(&self.idle);
        if is_reusing {
            idle.get_or_insert_default();
        } else {
            idle.take().into_iter().flatten().for_each(Backend::terminate);
        }
    }

    fn is_reusing(&self) -> bool {
        lock(&self.idle).is_some()
    }

    fn keep(&self, backend: Backend) {
        const MOST: usize = 4;
        let unwanted = match &mut *lock(&self.idle) {
            Some(idle) => {
                idle.push(backend);
                (idle.len() > MOST).then(|| idle.remove(0))
            }
            None => Some(backend),
        };
        unwanted.into_iter().for_each(Backend::terminate);
    }

    fn open(&self, upstream: &Upstream, parameters: &Parameters) -> io::Result<Backend> {
        let kept = lock(&self.idle).as_mut().and_then(|idle| {
            Some(idle.remove(idle.iter().rposition(|backend| backend.parameters == *parameters)?))
        });
        if let Some(mut backend) = kept {
            // The server may have ended it since.
            put(&mut backend.wire.out, b'S', &[]);
            if Message::read(&mut backend.wire, LOGIN_LIMIT).is_ok_and(|message| message.tag == b'Z') {
                return Ok(backend);
            }
        }
        upstream.try_routes(|route| log_in(upstream, route, parameters))
    }

    fn issue(&self, key: Key) -> io::Result<Arc<Ticket>> {
        let (ticket, mut tickets) = (Arc::new(Ticket { secret: random()?, key }), lock(&self.tickets));
        tickets.retain(|ticket| ticket.strong_count() > 0);
        tickets.push(Arc::downgrade(&ticket));
        Ok(ticket)
    }

    /// A statement that is still held is not cancelled, like one that the request overtakes on its way.
    fn cancel(&self, pid: u32, secret: &[u8]) -> io::Result<()> {
        let fits = |ticket: &Arc<Ticket>| ticket.key.pid == pid && ticket.secret == secret;
        let ticket = lock(&self.tickets).iter().filter_map(Weak::upgrade).find(fits);
        ticket.map_or(Ok(()), |ticket| ticket.key.cancel())
    }
}

/// Logs a client in. One that only cancels a statement has no conversation.
pub(super) fn accept(mut wire: Wire, shared: &Shared) -> io::Result<Option<Box<dyn Conversation>>> {
    let Some(mut parameters) = read_startup(&mut wire, &shared.postgres)? else { return Ok(None) };
    let user = parameters.iter().rfind(|(name, _)| name == b"user").map(|(_, user)| &user[..]);
    if !knows_password(&mut wire, user.unwrap_or_default(), &shared.password)? {
        let message = "password authentication failed at racelab's proxy";
        return turn_away(
            wire,
            "28P01",
            message,
            io::Error::other("a client gave the proxy a wrong password"),
        );
    }
    parameters.retain(|(name, _)| ![&b"user"[..], b"database", b"replication"].contains(&&name[..]));
    match shared.postgres.open(&shared.upstream, &parameters) {
        Ok(backend) => welcome(wire, backend, &shared.postgres).map(Some),
        // The server's own words would name the user.
        Err(error) => turn_away(wire, "08001", "racelab's proxy cannot connect to the server", error),
    }
}

fn turn_away<T>(mut wire: Wire, code: &str, message: &str, cause: io::Error) -> io::Result<T> {
    put_error(&mut wire.out, "FATAL", code, message);
    wire.flush().and(Err(cause))
}

fn read_startup(wire: &mut Wire, backends: &Backends) -> io::Result<Option<Parameters>> {
    // A client may ask for each kind of encryption first.
    for _ in 0..3 {
        let body = read_body(wire, LOGIN_LIMIT)?;
        let mut fields = Fields(&body);
        match fields.u32()? {
            TLS_REQUEST | GSS_REQUEST => wire.out.push(b'N'),
            CANCEL_REQUEST => return backends.cancel(fields.u32()?, fields.0).map(|()| None),
            version if version >> 16 == PROTOCOL >> 16 => return negotiate(wire, version, fields).map(Some),
            _ => break,
        }
    }
    Err(malformed())
}

/// Declines later versions of the protocol, and its extensions.
fn negotiate(wire: &mut Wire, version: u32, mut fields: Fields) -> io::Result<Parameters> {
    let (mut parameters, mut declined) = (Parameters::new(), Vec::new());
    while let name @ [_, ..] = fields.string()? {
        let value = fields.string()?;
        if name.starts_with(b"_pq_.") {
            declined.push([name, b"\0"].concat());
        } else {
            parameters.push((name.to_vec(), value.to_vec()));
        }
    }
    if version != PROTOCOL || !declined.is_empty() {
        let count = (declined.len() as u32).to_be_bytes();
        put(&mut wire.out, b'v', &[&PROTOCOL.to_be_bytes(), &count, &declined.concat()]);
    }
    Ok(parameters)
}

/// SCRAM is slow by design, to guard weak passwords. This one is random, and never leaves the machine.
fn knows_password(wire: &mut Wire, user: &[u8], password: &str) -> io::Result<bool> {
    let salt = random()?;
    put(&mut wire.out, b'R', &[&5_u32.to_be_bytes(), &salt]);
    let answer = Message::read(wire, LOGIN_LIMIT)?;
    Ok(answer.tag == b'p'
        && answer.fields().string()? == md5_hash(user, password.as_bytes(), salt).as_bytes())
}

fn welcome(mut wire: Wire, backend: Backend, backends: &Arc<Backends>) -> io::Result<Box<dyn Conversation>> {
    let ticket = backends.issue(backend.key.clone())?;
    put(&mut wire.out, b'R', &[&[0; 4]]);
    wire.out.extend_from_slice(&backend.settings);
    put(&mut wire.out, b'K', &[&backend.key.pid.to_be_bytes(), &ticket.secret]);
    put(&mut wire.out, b'Z', &[b"I"]);
    wire.flush()?;
    wire.end_login()?;
    Ok(Box::new(Client::new(wire, Link::session(backend, backends.clone()), ticket)))
}

/// A conversation between a client and a server that are past their logins.
#[cfg(test)]
pub(super) fn connect(client: Wire, server: Wire) -> io::Result<Box<dyn Conversation>> {
    let route = super::Route::new(super::Place::Socket("".into()), None);
    let key = Key { pid: 1, secret: Vec::new(), route };
    welcome(
        client,
        Backend { wire: server, key, parameters: Vec::new(), settings: Vec::new() },
        &Arc::default(),
    )
}
