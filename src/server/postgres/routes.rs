//! The ways to a server that its connection options give, in the order in which they are tried.

use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use rustls::ClientConfig;

use super::options::bad_option;
use crate::proxy::{Place, Route, Tls};
use crate::server::PATIENCE;
use crate::server::address::Options;
use crate::source::Diagnostic;

const DEFAULT_PORT: u16 = 5432;

/// What one attempt to connect asks of TLS.
#[derive(Clone, Copy, PartialEq)]
pub enum Encryption {
    Off,
    Preferred,
    Required,
}

/// Each of the `attempts` on each host. It takes the options that it has used out of `options`.
pub fn routes(
    options: &mut Options,
    attempts: &[Encryption],
    config: ClientConfig,
) -> Result<Vec<Route>, Diagnostic> {
    let (hosts, config) = (hosts(options)?, Arc::new(config));
    let binds_channel = match options.remove("channel_binding").as_deref() {
        None | Some("prefer") => None,
        Some("require") => Some(true),
        Some("disable") => Some(false),
        Some(_) => return Err(bad_option()),
    };
    let is_direct = match options.remove("sslnegotiation").as_deref() {
        None | Some("postgres") => false,
        Some("direct") => true,
        Some(_) => return Err(bad_option()),
    };
    let seconds = list::<i64>(options, "connect_timeout")?.pop().flatten().filter(|&seconds| seconds > 0);
    let patience = seconds.map_or(PATIENCE, |seconds| Duration::from_secs(seconds.unsigned_abs()));
    let route = |(&encryption, (place, name)): (&Encryption, &(Place, Option<String>))| {
        let tls = name.clone().filter(|_| encryption != Encryption::Off).map(|host| {
            let is_required = encryption == Encryption::Required;
            Tls { config: config.clone(), host, is_required, is_direct, binds_channel }
        });
        (tls.is_some() || binds_channel != Some(true)).then(|| Route { place: place.clone(), tls, patience })
    };
    let routes = attempts.iter().cartesian_product(&hosts).filter_map(route).collect_vec();
    match routes.is_empty() {
        true => Err(Diagnostic::new("`channel_binding=require` needs TLS")),
        false => Ok(routes),
    }
}

/// Where each host is, and the name that its certificate must have. A socket has none.
fn hosts(options: &mut Options) -> Result<Vec<(Place, Option<String>)>, Diagnostic> {
    let (names, addresses, ports) = (
        list::<String>(options, "host")?,
        list::<IpAddr>(options, "hostaddr")?,
        list::<u16>(options, "port")?,
    );
    if ![0, names.len()].contains(&addresses.len()) || ![0, 1, names.len()].contains(&ports.len()) {
        return Err(Diagnostic::new("the numbers of hosts, addresses and ports do not match"));
    }
    let host = |(place, name): (usize, Option<String>)| {
        let port = ports.get(place).or(ports.first()).copied().flatten().unwrap_or(DEFAULT_PORT);
        let address = addresses.get(place).copied().flatten().map(|address| address.to_string());
        let name = name.filter(|name| !name.starts_with('/') || address.is_none());
        match name.or(address.clone()).unwrap_or("localhost".to_owned()) {
            folder if folder.starts_with('/') => {
                (Place::Socket(Path::new(&folder).join(format!(".s.PGSQL.{port}"))), None)
            }
            name => (Place::Tcp(address.unwrap_or(name.clone()), port), Some(name)),
        }
    };
    Ok(names.into_iter().enumerate().map(host).collect())
}

/// An option's values, between commas. An empty one stands for the default.
fn list<T: FromStr>(options: &mut Options, name: &str) -> Result<Vec<Option<T>>, Diagnostic> {
    let text = options.remove(name);
    let value =
        |value: &str| (!value.is_empty()).then(|| value.parse().map_err(|_| bad_option())).transpose();
    text.iter().flat_map(|text| text.split(',')).map(value).collect()
}
