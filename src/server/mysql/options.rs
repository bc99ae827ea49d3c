//! Connection options, by the rules of the `mysql` client: from the URL, its option files and the environment.

use std::path::{Path, PathBuf};

use mysql::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};

use super::Mysql;
use crate::server::PATIENCE;
use crate::server::address::{Options, in_home, malformed, read_sections, unsupported, variable};
use crate::server::tls::{provider, read_pem};
use crate::source::Diagnostic;

const OPTION_FILES: [&str; 4] =
    ["/etc/my.cnf", "/etc/mysql/my.cnf", "/usr/local/etc/my.cnf", "/opt/homebrew/etc/my.cnf"];
const SECTIONS: [&str; 5] = ["client", "mysql", "client-server", "client-mariadb", "mariadb-client"];
const INCLUDE_DEPTH: usize = 10;

impl Mysql {
    pub fn new(given: Options) -> Result<Self, Diagnostic> {
        let mut options = defaults();
        options.extend(given.into_iter().filter_map(|(name, value)| canonical(&name, value)));
        if let Some(socket) = options.get("host").filter(|host| host.starts_with('/')).cloned() {
            options.insert("socket".to_owned(), socket);
        }
        let [authority, certificate, key] =
            ["ssl-ca", "ssl-cert", "ssl-key"].map(|name| options.remove(name).map(PathBuf::from));
        let mode = options.remove("ssl-mode").map(|mode| mode.to_lowercase().replace('-', "_"));
        let (is_required, checks_name) = match mode.as_deref() {
            Some("disabled" | "disable") => {
                return Ok(Self { options: driver_options(options)?, may_be_plain: true });
            }
            None | Some("preferred" | "prefer" | "allow") => {
                (authority.is_some() && !options.contains_key("socket"), false)
            }
            Some("verify_ca") if authority.is_none() => {
                return Err(Diagnostic::new(
                    "`ssl-mode=VERIFY_CA` needs the authority's certificate in `ssl-ca`",
                ));
            }
            Some("required" | "require" | "verify_ca") => (true, false),
            Some("verify_identity" | "verify_full") => (true, true),
            Some(_) => {
                return Err(Diagnostic::new("this `ssl-mode` is unknown")
                    .help("it is DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"));
            }
        };
        if is_required && options.contains_key("socket") {
            return Err(Diagnostic::new("racelab has no TLS over a socket")
                .help("name a host, or set `ssl-mode=DISABLED`"));
        }
        authority.as_deref().map(trust_only).transpose()?;
        let identity = certificate
            .map(|certificate| ClientIdentity::new(certificate.clone(), key.unwrap_or(certificate)));
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(authority.is_none() && !checks_name)
            .with_danger_skip_domain_validation(!checks_name)
            .with_root_cert_path(authority)
            .with_client_identity(identity);
        Ok(Self { options: driver_options(options)?.ssl_opts(tls), may_be_plain: !is_required })
    }

    /// A throwaway server, which the user's variables and files say nothing about.
    pub fn on_loopback(port: u16, password: &str) -> Result<Self, Diagnostic> {
        let options = driver_options(Options::new())?.ip_or_hostname(Some("127.0.0.1")).tcp_port(port);
        Ok(Self { options: options.user(Some("root")).pass(Some(password)), may_be_plain: true })
    }
}

/// The client's variables, and what its option files say about TLS.
fn defaults() -> Options {
    let variables =
        [("password", "MYSQL_PWD"), ("host", "MYSQL_HOST"), ("port", "MYSQL_TCP_PORT"), ("user", "USER")];
    let variables =
        variables.into_iter().filter_map(|(option, name)| Some((option.to_owned(), variable(name)?)));
    let server_home = variable("MYSQL_HOME").map(|folder| Path::new(&folder).join("my.cnf"));
    let files = OPTION_FILES.into_iter().map(PathBuf::from).chain(server_home).chain([in_home(".my.cnf")]);
    let stored =
        files.flat_map(|file| read_sections(&file, &SECTIONS, INCLUDE_DEPTH)).filter_map(|(name, value)| {
            let value = value.split('#').next()?.trim().trim_matches(['"', '\'']);
            canonical(name.split('#').next()?.trim().trim_start_matches("loose-"), value.to_owned())
        });
    variables.chain(stored.filter(|(name, _)| is_about_tls(name))).collect()
}

fn is_about_tls(name: &str) -> bool {
    name.starts_with("ssl-") || name.starts_with("tls-")
}

/// An option under the name that the `mysql` client has for it. Drivers and MariaDB's client have others.
fn canonical(name: &str, value: String) -> Option<(String, String)> {
    let dashed = name.to_lowercase().replace('_', "-");
    let name = match dashed.as_str() {
        "dbname" => return None,
        "ssl-verify-server-cert" if ["0", "off", "false"].contains(&value.to_lowercase().as_str()) => {
            return None;
        }
        "ssl-verify-server-cert" => return Some(("ssl-mode".to_owned(), "verify_identity".to_owned())),
        "sslmode" => "ssl-mode",
        "sslrootcert" | "root-cert-path" => "ssl-ca",
        "sslcert" | "cert-chain-path" => "ssl-cert",
        "sslkey" | "priv-key-path" => "ssl-key",
        other if is_about_tls(other) => other,
        _ => name,
    };
    Some((name.to_owned(), value))
}

fn driver_options(mut options: Options) -> Result<OptsBuilder, Diagnostic> {
    // The driver offers only strong ciphers, and TLS from version 1.2.
    options.retain(|name, value| match name.as_str() {
        "ssl-cipher" | "tls-ciphersuites" => false,
        name => name != "tls-version" || !value.contains("1.2"),
    });
    if let Some(name) = options.keys().find(|name| is_about_tls(name)) {
        return Err(unsupported(name));
    }
    let builder = OptsBuilder::new().from_hash_map(&options).map_err(|_| malformed())?;
    if Opts::from(builder.clone()).get_ssl_opts().is_some() {
        return Err(Diagnostic::new(
            "racelab sets up TLS from `ssl-mode`, `ssl-ca`, `ssl-cert` and `ssl-key` alone",
        ));
    }
    Ok(builder
        .prefer_socket(false)
        .stmt_cache_size(128)
        .tcp_keepalive_time_ms(Some(PATIENCE.as_millis() as u32)))
}

/// The driver trusts the web's public authorities beside those in `ssl-ca`, and has no switch for that.
/// So the process's cryptography, which only this driver uses, is made to refuse their signatures.
fn trust_only(authorities: &Path) -> Result<(), Diagnostic> {
    let given = &*Vec::leak(read_pem(authorities, "certificate")?);
    let mut provider = provider();
    let all = provider.signature_verification_algorithms.all.iter();
    let all = all.map(|&algorithm| {
        Box::leak(Box::new(WithoutPublicRoots { algorithm, given })) as &dyn SignatureVerificationAlgorithm
    });
    provider.signature_verification_algorithms.all = Vec::leak(all.collect());
    provider.install_default().map_err(|_| Diagnostic::new("a process can have only one `ssl-ca`"))
}

#[derive(Debug)]
struct WithoutPublicRoots {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    given: &'static [CertificateDer<'static>],
}

impl SignatureVerificationAlgorithm for WithoutPublicRoots {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        self.algorithm.verify_signature(key, message, signature)?;
        let is_public =
            webpki_roots::TLS_SERVER_ROOTS.iter().any(|root| root.subject_public_key_info.ends_with(key));
        let is_given = self.given.iter().any(|given| given.windows(key.len()).any(|part| part == key));
        if is_public && !is_given { Err(InvalidSignature) } else { Ok(()) }
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

#[cfg(test)]
mod tests {
    use x509_cert::der::{Decode, Encode};

    use super::*;

    /// The system's authorities have signed their own certificates.
    #[test]
    fn a_public_authority_counts_only_if_it_is_given() {
        let roots = &*Vec::leak(rustls_native_certs::load_native_certs().certs);
        let accepted = |given| {
            let verifies = |root: &x509_cert::Certificate| {
                let (body, signature) = (&root.tbs_certificate, root.signature.raw_bytes());
                let (key, body) =
                    (body.subject_public_key_info.subject_public_key.raw_bytes(), body.to_der().unwrap());
                let mut algorithms = provider().signature_verification_algorithms.all.iter();
                algorithms.any(|&algorithm| {
                    WithoutPublicRoots { algorithm, given }.verify_signature(key, &body, signature).is_ok()
                })
            };
            roots.iter().flat_map(|root| x509_cert::Certificate::from_der(root)).filter(verifies).count()
        };
        assert!(accepted(&[]) < accepted(roots));
    }
}
