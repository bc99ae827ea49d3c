//! The proxy's own login at a MySQL or MariaDB server.

use std::io;
use std::sync::Arc;

use mysql::consts::{CapabilityFlags, StatusFlags};
use mysql_common::crypto;
use mysql_common::io::{BufMutExt, ParseBuf};
use mysql_common::packets::{AuthSwitchRequest, HandshakePacket};

use super::link::Link;
use super::packet::{EOF, End, MORE_DATA, OK, Packets, failure};
use super::{CAPABILITIES, FAST_PATH, FULL_PATH, NATIVE, NONCE_LENGTH, SHA2, scramble};
use crate::proxy::connection::Session;
use crate::proxy::wire::{LIMIT, LOGIN_LIMIT, malformed};
use crate::proxy::{Place, Route, Upstream};

/// What a server says of itself.
#[derive(Clone)]
pub struct Greeting {
    pub version: Vec<u8>,
    pub capabilities: CapabilityFlags,
    pub collation: u8,
    pub flags: StatusFlags,
}

/// Logs in with a client's capabilities and collation, so that the server's packets suit that client.
pub fn log_in(
    upstream: &Upstream,
    route: &Route,
    wanted: CapabilityFlags,
    collation: Option<u8>,
) -> io::Result<(Arc<Session<Link>>, Greeting)> {
    let mut server = Packets::new(route.open()?);
    let payload = receive(&mut server)?;
    let hello: HandshakePacket = ParseBuf(&payload).parse(())?;
    let greeting = Greeting {
        version: hello.server_version_ref().to_vec(),
        capabilities: hello.capabilities() & CAPABILITIES,
        collation: hello.default_collation(),
        flags: hello.status_flags(),
    };
    let needed = CapabilityFlags::CLIENT_PROTOCOL_41
        | CapabilityFlags::CLIENT_SECURE_CONNECTION
        | CapabilityFlags::CLIENT_PLUGIN_AUTH
        | CapabilityFlags::CLIENT_CONNECT_WITH_DB;
    let tls = match &route.tls {
        Some(tls) if !hello.capabilities().contains(CapabilityFlags::CLIENT_SSL) => {
            tls.do_without().map(|()| None)?
        }
        tls => tls.as_ref(),
    };
    let mut capabilities = wanted & greeting.capabilities | needed;
    capabilities.set(CapabilityFlags::CLIENT_SSL, tls.is_some());
    let (bits, longest) = (capabilities.bits().to_le_bytes(), (LIMIT as u32).to_le_bytes());
    let mut response = [&bits[..], &longest, &[collation.unwrap_or(greeting.collation)], &[0; 23]].concat();
    if let Some(tls) = tls {
        server.write(&response);
        server.wire = tls.secure(server.wire)?.0;
    }
    let plugin = if hello.auth_plugin_name_ref() == Some(SHA2) { SHA2 } else { NATIVE };
    let nonce = hello.nonce();
    response.extend([upstream.user.as_bytes(), b"\0"].concat());
    response.put_u8_str(&scramble(plugin, &nonce, &upstream.password).unwrap_or_default());
    response.extend([upstream.database.as_bytes(), b"\0", plugin, b"\0"].concat());
    server.write(&response);
    let is_private = tls.is_some() || matches!(route.place, Place::Socket(_));
    let flags = authenticate(&mut server, &upstream.password, nonce, is_private)?;
    server.wire.end_login()?;
    Ok((Link::session(server, hello.connection_id(), flags), greeting))
}

fn receive(server: &mut Packets) -> io::Result<Vec<u8>> {
    let payload = server.read(LOGIN_LIMIT)?;
    failure(&payload).map_or(Ok(payload), |failure| Err(io::Error::other(failure)))
}

fn authenticate(
    server: &mut Packets,
    password: &[u8],
    mut nonce: Vec<u8>,
    is_private: bool,
) -> io::Result<StatusFlags> {
    const MOST_ROUNDS: usize = 4;
    const KEY_REQUEST: u8 = 2;
    let terminated = [password, b"\0"].concat();
    for _ in 0..MOST_ROUNDS {
        let payload = receive(server)?;
        match payload[..] {
            [OK, ..] => return Ok(End::parse(&payload)?.flags),
            [EOF, ..] => {
                let switch: AuthSwitchRequest = ParseBuf(&payload).parse(())?;
                nonce = switch.plugin_data().iter().copied().take(NONCE_LENGTH).collect();
                let answer = scramble(switch.auth_plugin().as_bytes(), &nonce, password);
                let lacking =
                    || io::Error::other("the server wants a kind of authentication that racelab lacks");
                server.write(&answer.ok_or_else(lacking)?);
            }
            [MORE_DATA, FAST_PATH] => {}
            [MORE_DATA, FULL_PATH] if is_private => server.write(&terminated),
            [MORE_DATA, FULL_PATH] => {
                server.write(&[KEY_REQUEST]);
                let masked: Vec<_> =
                    terminated.iter().zip(nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
                let key = receive(server)?;
                server.write(&crypto::encrypt(&masked, key.get(1..).ok_or_else(malformed)?));
            }
            _ => break,
        }
    }
    Err(malformed())
}
