//! The way to the run's database.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::{SockRef, TcpKeepalive};

use super::wire::{Stream, Wire};
use super::{Failure, PATIENCE};
use crate::sql::Dialect;

/// Where a proxy leads, and as whom. `Server::upstream` makes one, without a guard.
#[derive(Clone)]
pub struct Upstream {
    pub dialect: Dialect,
    /// They are tried in this order.
    pub routes: Vec<Route>,
    pub user: String,
    pub password: Vec<u8>,
    pub database: String,
    /// PostgreSQL's start-up parameters, which outrank a client's. `options` are added to a client's.
    pub parameters: Vec<(String, String)>,
    /// Sees each statement first, held or not, and gives the reason if it must not run. Only this keeps
    /// SQL from naming another database's tables, or from changing the server.
    pub guard: Option<Guard>,
}

type Guard = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

#[derive(Clone)]
pub struct Route {
    pub place: Place,
    pub tls: Option<Tls>,
    /// How long an address may take to accept the connection.
    pub patience: Duration,
}

#[derive(Clone)]
pub enum Place {
    Tcp(String, u16),
    Socket(PathBuf),
}

#[derive(Clone)]
pub struct Tls {
    pub config: Arc<ClientConfig>,
    /// The name that the certificate is checked against.
    pub host: String,
    /// If not, a server without TLS will do.
    pub is_required: bool,
    /// PostgreSQL's `sslnegotiation=direct`.
    pub is_direct: bool,
    /// PostgreSQL's `channel_binding`: `Some(true)` requires it, and `Some(false)` disables it.
    pub binds_channel: Option<bool>,
}

impl Upstream {
    pub(super) fn refusal(&self, sql: &str) -> Option<Failure> {
        self.guard.as_ref()?(sql).map(Failure::refusal)
    }

    /// The first login that succeeds.
    pub(super) fn try_routes<T>(&self, log_in: impl Fn(&Route) -> io::Result<T>) -> io::Result<T> {
        let mut causes = Vec::new();
        for route in &self.routes {
            match log_in(route) {
                Ok(server) => return Ok(server),
                Err(error) => causes.push(error.to_string()),
            }
        }
        causes.dedup();
        Err(io::Error::other(format!("the proxy cannot connect to the server: {}", causes.join("; then "))))
    }
}

impl Route {
    pub fn new(place: Place, tls: Option<Tls>) -> Self {
        Self { place, tls, patience: PATIENCE }
    }

    /// Reads from the new connection time out, until the login lifts that limit.
    pub(super) fn open(&self) -> io::Result<Wire> {
        let stream: Box<dyn Stream> = match &self.place {
            Place::Tcp(host, port) => {
                let mut addresses = (host.as_str(), *port).to_socket_addrs()?;
                let connect = |address| TcpStream::connect_timeout(&address, self.patience);
                let first = addresses.next().ok_or(io::ErrorKind::NotFound.into()).and_then(connect);
                let stream = addresses.fold(first, |found, address| found.or_else(|_| connect(address)))?;
                stream.set_nodelay(true)?;
                // A statement may wait for ever, so only the socket can notice that the network has dropped it.
                let socket = SockRef::from(&stream);
                socket.set_tcp_keepalive(
                    &TcpKeepalive::new().with_time(PATIENCE).with_interval(PATIENCE / 4),
                )?;
                #[cfg(target_os = "linux")]
                socket.set_tcp_user_timeout(Some(PATIENCE * 2))?;
                Box::new(stream)
            }
            #[cfg(unix)]
            Place::Socket(path) => Box::new(std::os::unix::net::UnixStream::connect(path)?),
            #[cfg(not(unix))]
            Place::Socket(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        stream.set_patience(Some(PATIENCE))?;
        Ok(Wire::new(stream))
    }
}

impl Tls {
    /// Also returns the server's certificate.
    pub(super) fn secure(&self, wire: Wire) -> io::Result<(Wire, Option<CertificateDer<'static>>)> {
        let host = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let mut session = ClientConnection::new(self.config.clone(), host).map_err(io::Error::other)?;
        let mut stream = wire.into_stream()?;
        while session.is_handshaking() {
            session.complete_io(&mut stream)?;
        }
        let certificate = session.peer_certificates().and_then(<[_]>::first).cloned();
        Ok((Wire::new(Box::new(StreamOwned::new(session, stream))), certificate))
    }

    /// What follows when the server has no TLS.
    pub(super) fn do_without(&self) -> io::Result<()> {
        if self.is_required { Err(io::Error::other("the server has no TLS")) } else { Ok(()) }
    }
}

impl Stream for StreamOwned<ClientConnection, Box<dyn Stream>> {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.sock.set_patience(patience)
    }
}
