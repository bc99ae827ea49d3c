//! The connection options, in the form that a proxy needs.

use std::path::Path;
use std::sync::Arc;

use mysql::{Opts, SslOpts};

use super::Mysql;
use crate::proxy::{Place, Route, Tls, Upstream};
use crate::server::address::Options;
use crate::server::postgres::tls::connector;
use crate::source::Diagnostic;
use crate::sql::Dialect;

impl Mysql {
    pub(super) fn way_to(&self, database: &str) -> Result<Upstream, Diagnostic> {
        let options = Opts::from(self.options.clone());
        let host = options.get_ip_or_hostname().trim_matches(['[', ']']).to_owned();
        let route = match options.get_socket() {
            Some(socket) => Route::new(Place::Socket(socket.into()), None),
            None => {
                let tls = options.get_ssl_opts().map(|rules| self.tls(rules, &host)).transpose()?;
                Route::new(Place::Tcp(host, options.get_tcp_port()), tls)
            }
        };
        Ok(Upstream {
            dialect: Dialect::Mysql,
            routes: vec![route],
            user: options.get_user().unwrap_or_default().to_owned(),
            password: options.get_pass().unwrap_or_default().into(),
            database: database.to_owned(),
            parameters: Vec::new(),
            guard: None,
        })
    }

    /// The driver keeps its TLS to itself, so its rules are put in libpq's words. An empty path is no file.
    fn tls(&self, rules: &SslOpts, host: &str) -> Result<Tls, Diagnostic> {
        let (mode, usual_roots) = match (rules.accept_invalid_certs(), rules.skip_domain_validation()) {
            (true, _) => ("require", ""),
            (false, true) => ("verify-ca", "system"),
            (false, false) => ("verify-full", "system"),
        };
        let (none, identity) = (Path::new(""), rules.client_identity());
        let files = [
            ("sslrootcert", rules.root_cert_path().unwrap_or(Path::new(usual_roots))),
            ("sslcrl", none),
            ("sslcert", identity.map_or(none, |identity| identity.cert_chain_path())),
            ("sslkey", identity.map_or(none, |identity| identity.priv_key_path())),
        ];
        let mut options: Options =
            files.into_iter().map(|(name, file)| (name.to_owned(), file.display().to_string())).collect();
        let mut config = connector(mode, &mut options)?;
        config.alpn_protocols.clear();
        Ok(Tls {
            config: Arc::new(config),
            host: host.to_owned(),
            is_required: !self.may_be_plain,
            is_direct: false,
            binds_channel: None,
        })
    }
}
