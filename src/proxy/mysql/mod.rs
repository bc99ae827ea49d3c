//! The protocol of MySQL and MariaDB.

mod client;
mod link;
mod login;
pub mod packet;
mod values;

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use mysql::consts::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;
use mysql_common::proto::MySerialize;
use mysql_common::scramble::{scramble_native, scramble_sha256};

use super::connection::Session;
use super::statement::Conversation;
use super::wire::{LOGIN_LIMIT, Wire, malformed};
use super::{Shared, lock, random};
use client::Client;
use link::Link;
use login::{Greeting, log_in};
use packet::{EOF, MORE_DATA, Packets, error};

/// All that the proxy offers. Every driver does without the rest, which would each give packets another form:
/// compression, query attributes, session tracking, results without EOF, and MariaDB's extensions.
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_LONG_PASSWORD
    .union(CapabilityFlags::CLIENT_FOUND_ROWS)
    .union(CapabilityFlags::CLIENT_LONG_FLAG)
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB)
    .union(CapabilityFlags::CLIENT_IGNORE_SPACE)
    .union(CapabilityFlags::CLIENT_PROTOCOL_41)
    .union(CapabilityFlags::CLIENT_INTERACTIVE)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PS_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH);

const NATIVE: &[u8] = b"mysql_native_password";
const SHA2: &[u8] = b"caching_sha2_password";
const NONCE_LENGTH: usize = 20;

/// What `caching_sha2_password` says when the scramble is enough, and when it wants the password itself.
const FAST_PATH: u8 = 3;
const FULL_PATH: u8 = 4;

/// A proxy's connections.
#[derive(Default)]
pub struct Threads {
    /// A client is greeted before it has a connection to the server, with what the server said to a probe.
    greeting: OnceLock<Greeting>,
    greeted: AtomicU32,
    /// Each has the number that its client was greeted with.
    sessions: Mutex<Vec<(u32, Weak<Session<Link>>)>>,
}

impl Threads {
    /// Far from the server's own numbers, which a client can learn too.
    fn new_id(&self) -> u32 {
        0x7000_0000 | self.greeted.fetch_add(1, SeqCst) & 0x0fff_ffff
    }

    fn add(&self, id: u32, session: &Arc<Session<Link>>) {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|(_, session)| session.strong_count() > 0);
        sessions.push((id, Arc::downgrade(session)));
    }

    /// The server's number for a connection that a client names.
    fn find(&self, id: u32) -> Option<i64> {
        lock(&self.sessions).iter().find_map(|(greeted, session)| {
            session.upgrade().map(|session| session.id).filter(|&own| *greeted == id || own == i64::from(id))
        })
    }
}

/// Checks a client's password.
struct Door {
    password: String,
    plugin: &'static [u8],
    collation: u8,
}

impl Door {
    /// Asks for the password anew.
    fn challenge(&self, client: &mut Packets) -> io::Result<()> {
        let nonce = nonce()?;
        client.write(&[&[EOF], self.plugin, b"\0", &nonce, b"\0"].concat());
        let answer = client.read(LOGIN_LIMIT)?;
        self.check(client, &nonce, &answer)
    }

    fn opens_to(&self, nonce: &[u8], answer: &[u8]) -> bool {
        scramble(self.plugin, nonce, self.password.as_bytes()).as_deref() == Some(answer)
    }

    fn check(&self, client: &mut Packets, nonce: &[u8], answer: &[u8]) -> io::Result<()> {
        if !self.opens_to(nonce, answer) {
            client.write(&error(1045, "28000", "Access denied at racelab's proxy"));
            return client
                .wire
                .flush()
                .and(Err(io::Error::other("a client gave the proxy a wrong password")));
        }
        if self.plugin == SHA2 {
            client.write(&[MORE_DATA, FAST_PATH]);
        }
        Ok(())
    }
}

/// Clients take a nonce for a string, so its bytes are printable.
fn nonce() -> io::Result<[u8; NONCE_LENGTH]> {
    Ok(random()?.map(|byte| b'0' + byte % 64))
}

/// What proves a password to a plugin. `None` if the plugin is unknown.
fn scramble(plugin: &[u8], nonce: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    match plugin {
        NATIVE => Some(scramble_native(nonce, password).map(Vec::from).unwrap_or_default()),
        SHA2 => Some(scramble_sha256(nonce, password).map(Vec::from).unwrap_or_default()),
        _ => None,
    }
}

/// A client's answer to the greeting. Some drivers claim capabilities that they were not offered, and then
/// do not use them, so the library cannot read it.
struct Response<'a> {
    capabilities: CapabilityFlags,
    collation: u8,
    answer: &'a [u8],
    plugin: &'a [u8],
}

impl<'a> Response<'a> {
    fn parse(payload: &'a [u8]) -> Option<Self> {
        let mut fields = ParseBuf(payload);
        let capabilities = CapabilityFlags::from_bits_truncate(fields.checked_eat_u32_le()?);
        let (_longest, collation) = (fields.checked_eat(4)?, fields.checked_eat_u8()?);
        let (_filler, _user) = (fields.checked_eat(23)?, fields.eat_null_str());
        let answer = fields.checked_eat_u8_str()?;
        if capabilities.contains(CapabilityFlags::CLIENT_CONNECT_WITH_DB) {
            fields.eat_null_str();
        }
        let plugin = Some(fields.eat_null_str()).filter(|name| !name.is_empty()).unwrap_or(NATIVE);
        let response = Self { capabilities, collation, answer, plugin };
        capabilities.contains(CapabilityFlags::CLIENT_PROTOCOL_41).then_some(response)
    }
}

pub fn accept(wire: Wire, shared: &Shared) -> io::Result<Box<dyn Conversation>> {
    let (mut client, upstream, threads) = (Packets::new(wire), &shared.upstream, &shared.mysql);
    let open = |client: &mut Packets, capabilities, collation| {
        upstream.try_routes(|route| log_in(upstream, route, capabilities, collation)).inspect_err(|_| {
            // The server's own words would name the user.
            client.write(&error(1043, "08S01", "racelab's proxy cannot connect to the server"));
            client.wire.flush().ok();
        })
    };
    let greeting = match threads.greeting.get() {
        Some(greeting) => greeting,
        None => {
            let (_, greeting) = open(&mut client, CAPABILITIES, None)?;
            threads.greeting.get_or_init(|| greeting)
        }
    };
    let id = threads.new_id();
    let (door, capabilities) = admit(&mut client, greeting, id, &shared.password)?;
    let (session, _) = open(&mut client, capabilities, Some(door.collation))?;
    threads.add(id, &session);
    client.wire.end_login()?;
    Ok(Box::new(Client::welcome(client, session, door, threads.clone())))
}

/// Greets a client and checks its password.
fn admit(
    client: &mut Packets,
    greeting: &Greeting,
    id: u32,
    password: &str,
) -> io::Result<(Door, CapabilityFlags)> {
    // Each product's clients are sure to have its own plugin.
    let is_mariadb = !greeting.capabilities.contains(CapabilityFlags::CLIENT_LONG_PASSWORD);
    let (offered, nonce) = (if is_mariadb { NATIVE } else { SHA2 }, nonce()?);
    let (head, tail) = nonce.split_first_chunk().ok_or_else(malformed)?;
    let Greeting { version, capabilities, collation, flags } = greeting.clone();
    let tail = Some([tail, b"\0"].concat());
    let mut hello = Vec::new();
    HandshakePacket::new(10, version, id, *head, tail, capabilities, collation, flags, Some(offered))
        .serialize(&mut hello);
    client.write(&hello);
    let payload = client.read(LOGIN_LIMIT)?;
    let response = Response::parse(&payload).ok_or_else(malformed)?;
    let known =
        [NATIVE, SHA2].into_iter().find(|&plugin| plugin == response.plugin && !response.answer.is_empty());
    let (plugin, collation) = (known.unwrap_or(offered), response.collation);
    let mut door = Door { password: password.to_owned(), plugin, collation };
    match known {
        // sqlx gets this scramble wrong, and relies on a second try, which a server makes with RSA.
        Some(SHA2) if !door.opens_to(&nonce, response.answer) => {
            door.plugin = NATIVE;
            door.challenge(client)?;
        }
        Some(_) => door.check(client, &nonce, response.answer)?,
        None => door.challenge(client)?,
    }
    Ok((door, response.capabilities))
}

/// A conversation between a client and a server that are past their logins.
#[cfg(test)]
pub fn connect(client: Wire, server: Wire) -> io::Result<Box<dyn Conversation>> {
    let session =
        Link::session(Packets::new(server), 1, mysql::consts::StatusFlags::SERVER_STATUS_AUTOCOMMIT);
    let door = Door { password: "secret".to_owned(), plugin: NATIVE, collation: 45 };
    Ok(Box::new(Client::welcome(Packets::new(client), session, door, Arc::default())))
}

/// Whether a client gets past the greeting and the password.
#[cfg(test)]
pub fn admits(client: Wire) -> bool {
    let flags = mysql::consts::StatusFlags::empty();
    let greeting = Greeting { version: Vec::new(), capabilities: CAPABILITIES, collation: 45, flags };
    admit(&mut Packets::new(client), &greeting, 1, "secret").is_ok()
}
