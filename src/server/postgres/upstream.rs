//! The connection options, in the form that a proxy needs.

use std::sync::Arc;

use postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};

use super::Postgres;
use crate::proxy::{Place, Route, Tls, Upstream};
use crate::server::address::variable;
use crate::sql::Dialect;

const DEFAULT_PORT: u16 = 5432;

impl Postgres {
    pub(super) fn way_to(&self, run: &str, database: &str) -> Upstream {
        let config = &self.config;
        let hosts = config.get_hosts().len().max(config.get_hostaddrs().len());
        let routes =
            self.attempts.iter().flat_map(|&mode| (0..hosts).filter_map(move |host| self.route(host, mode)));
        let options = config.get_options().map(|options| ("options".to_owned(), options.to_owned()));
        Upstream {
            dialect: Dialect::Postgres,
            routes: routes.collect(),
            user: config.get_user().map(str::to_owned).or_else(|| variable("USER")).unwrap_or_default(),
            password: config.get_password().unwrap_or_default().to_vec(),
            database: database.to_owned(),
            parameters: options
                .into_iter()
                .chain([("application_name".to_owned(), run.to_owned())])
                .collect(),
            guard: None,
        }
    }

    /// The route to one of the hosts. Without TLS there is none, if channel binding is required.
    fn route(&self, host: usize, mode: SslMode) -> Option<Route> {
        let (config, ports) = (&self.config, self.config.get_ports());
        let port = *ports.get(host).or(ports.first()).unwrap_or(&DEFAULT_PORT);
        let binds_channel = match config.get_channel_binding() {
            ChannelBinding::Require => Some(true),
            ChannelBinding::Disable => Some(false),
            _ => None,
        };
        let address = config.get_hostaddrs().get(host).map(ToString::to_string);
        let (place, name) = match (config.get_hosts().get(host), address) {
            (Some(Host::Tcp(name)), address) => {
                (Place::Tcp(address.unwrap_or(name.clone()), port), Some(name.clone()))
            }
            (_, Some(address)) => (Place::Tcp(address.clone(), port), Some(address)),
            #[cfg(unix)]
            (Some(Host::Unix(folder)), None) => {
                (Place::Socket(folder.join(format!(".s.PGSQL.{port}"))), None)
            }
            (None, None) => return None,
        };
        let tls = name.filter(|_| mode != SslMode::Disable).map(|host| Tls {
            config: Arc::new(self.tls.clone()),
            host,
            is_required: mode == SslMode::Require,
            is_direct: config.get_ssl_negotiation() == SslNegotiation::Direct,
            binds_channel,
        });
        (tls.is_some() || binds_channel != Some(true)).then_some(Route { place, tls })
    }
}
