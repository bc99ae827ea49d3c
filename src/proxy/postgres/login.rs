//! The login at a PostgreSQL server, for the proxy and for racelab's own connections.

use std::io;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

use super::message::{Message, failure, put, put_body};
use super::{CANCEL_REQUEST, PROTOCOL, Parameters, TLS_REQUEST};
use crate::proxy::wire::{LOGIN_LIMIT, Wire, malformed};
use crate::proxy::{Route, Upstream};

/// A connection to a server's process.
pub struct Backend {
    pub wire: Wire,
    pub key: Key,
    /// What the client that it was opened for asked for.
    pub parameters: Parameters,
    /// The ParameterStatus messages that it began with.
    pub settings: Vec<u8>,
}

/// What it takes to cancel a backend's statement.
#[derive(Clone)]
pub struct Key {
    pub pid: u32,
    pub secret: Vec<u8>,
    pub route: Route,
}

impl Key {
    pub fn cancel(&self) -> io::Result<()> {
        let (mut wire, _) = open(&self.route)?;
        put_body(&mut wire.out, &[&CANCEL_REQUEST.to_be_bytes(), &self.pid.to_be_bytes(), &self.secret]);
        wire.await_end();
        Ok(())
    }
}

pub fn log_in(upstream: &Upstream, route: &Route, parameters: &Parameters) -> io::Result<Backend> {
    let (mut wire, binding) = open(route)?;
    put_body(&mut wire.out, &[&PROTOCOL.to_be_bytes(), &startup(upstream, parameters), b"\0"]);
    let must_bind = route.tls.as_ref().is_some_and(|tls| tls.binds_channel == Some(true));
    authenticate(&mut wire, upstream, binding, must_bind)?;
    let (mut key, mut settings) = (Key { pid: 0, secret: Vec::new(), route: route.clone() }, Vec::new());
    loop {
        let message = receive(&mut wire)?;
        let mut fields = message.fields();
        match message.tag {
            b'K' => (key.pid, key.secret) = (fields.u32()?, fields.0.to_vec()),
            b'S' if message.body == b"in_hot_standby\0on\0" => {
                return Err(io::Error::other("it is a standby"));
            }
            b'S' => message.write(&mut settings),
            b'Z' => break,
            _ => {}
        }
    }
    wire.end_login()?;
    Ok(Backend { wire, key, parameters: parameters.clone(), settings })
}

/// The names and values of the start-up message. Of two with one name, the later counts.
fn startup(upstream: &Upstream, client: &Parameters) -> Vec<u8> {
    let own = upstream.parameters.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let all = client.iter().map(|(name, value)| (&name[..], &value[..])).chain(own);
    let (options, mut all): (Vec<_>, Vec<_>) = all.partition(|(name, _)| name == b"options");
    let options = options.into_iter().map(|(_, value)| value).collect::<Vec<_>>().join(&b' ');
    all.extend((!options.is_empty()).then_some((&b"options"[..], &options[..])));
    all.extend([(&b"user"[..], upstream.user.as_bytes()), (b"database", upstream.database.as_bytes())]);
    all.into_iter().flat_map(|(name, value)| [name, b"\0", value, b"\0"]).flatten().copied().collect()
}

/// Also returns the hash that binds a login to this TLS connection, if it may be used.
fn open(route: &Route) -> io::Result<(Wire, Option<Vec<u8>>)> {
    let mut wire = route.open()?;
    let Some(tls) = &route.tls else { return Ok((wire, None)) };
    if !tls.is_direct {
        put_body(&mut wire.out, &[&TLS_REQUEST.to_be_bytes()]);
        if wire.array()? != *b"S" {
            return tls.do_without().map(|()| (wire, None));
        }
    }
    let (wire, certificate) = tls.secure(wire)?;
    let certificate = certificate.filter(|_| tls.binds_channel != Some(false));
    Ok((wire, certificate.and_then(|certificate| end_point(&certificate))))
}

/// RFC 5929's `tls-server-end-point`: the certificate's hash, by the function that it is signed with.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    use rfc5912::*;
    Some(match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        SHA_1_WITH_RSA_ENCRYPTION | SHA_256_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_256 => {
            Sha256::digest(certificate).to_vec()
        }
        SHA_384_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_384 => Sha384::digest(certificate).to_vec(),
        SHA_512_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_512 => Sha512::digest(certificate).to_vec(),
        _ => return None,
    })
}

fn receive(wire: &mut Wire) -> io::Result<Message> {
    let message = Message::read(wire, LOGIN_LIMIT)?;
    if message.tag == b'E' { Err(io::Error::other(failure(&message.body))) } else { Ok(message) }
}

/// The server's next authentication request: its kind, and its data.
fn request(wire: &mut Wire) -> io::Result<(u32, Vec<u8>)> {
    let message = receive(wire)?;
    let mut fields = message.fields();
    if message.tag == b'R' { Ok((fields.u32()?, fields.0.to_vec())) } else { Err(malformed()) }
}

fn authenticate(
    wire: &mut Wire,
    upstream: &Upstream,
    binding: Option<Vec<u8>>,
    must_bind: bool,
) -> io::Result<()> {
    const DONE: u32 = 0;
    const CLEAR_TEXT: u32 = 3;
    const MD5: u32 = 5;
    const SASL: u32 = 10;
    let (kind, data) = request(wire)?;
    let can_bind =
        kind == SASL && data.split(|&byte| byte == 0).any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
    if must_bind && !(can_bind && binding.is_some()) {
        return Err(io::Error::other("the server does not use channel binding"));
    }
    match kind {
        DONE => return Ok(()),
        CLEAR_TEXT => put(&mut wire.out, b'p', &[&upstream.password, b"\0"]),
        MD5 => {
            let salt = data.try_into().map_err(|_| malformed())?;
            let hash = md5_hash(upstream.user.as_bytes(), &upstream.password, salt);
            put(&mut wire.out, b'p', &[hash.as_bytes(), b"\0"]);
        }
        SASL => {
            let (mechanism, binding) = match binding {
                Some(hash) if can_bind => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
                Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
            };
            let mut scram = ScramSha256::new(&upstream.password, binding);
            let length = (scram.message().len() as u32).to_be_bytes();
            put(&mut wire.out, b'p', &[mechanism.as_bytes(), b"\0", &length, scram.message()]);
            scram.update(&request(wire)?.1)?;
            put(&mut wire.out, b'p', &[scram.message()]);
            scram.finish(&request(wire)?.1)?;
        }
        _ => return Err(io::Error::other("the server wants a kind of authentication that racelab lacks")),
    }
    if request(wire)?.0 == DONE { Ok(()) } else { Err(malformed()) }
}
