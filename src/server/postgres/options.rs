//! Connection options, as libpq gathers them: from the URL, a service file, the environment and `.pgpass`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustls::ClientConfig;

use super::routes::{Encryption, routes};
use super::{Postgres, tls};
use crate::proxy::Upstream;
use crate::server::address::{Options, in_home, read_sections, unsupported, variable};
use crate::source::Diagnostic;
use crate::sql::Dialect;

/// The options that have a variable. Its name is `PG` and the option's, in capitals and without `_`.
const WITH_VARIABLE: &str = "host hostaddr port user password passfile options channel_binding require_auth \
    requirepeer requiressl gssencmode sslmode sslnegotiation sslrootcert sslcrl sslcrldir sslcert sslkey \
    sslcertmode sslsni ssl_min_protocol_version ssl_max_protocol_version target_session_attrs load_balance_hosts";

/// The options that racelab has no use for, or has its own values for, and that make no connection safer.
const IGNORED: &str = "application_name client_encoding fallback_application_name gssdelegation gssencmode gsslib \
    keepalives keepalives_count keepalives_idle keepalives_interval keepalives_retries krbsrvname load_balance_hosts \
    max_protocol_version min_protocol_version passfile requiressl service sslcompression sslmode tcp_user_timeout";

impl Postgres {
    pub fn new(mut options: Options) -> Result<Self, Diagnostic> {
        add_defaults(&mut options)?;
        let is = |name: &str, value: &str| options.get(name).is_some_and(|given| given == value);
        let mut lacking = ["require_auth", "requirepeer", "sslcrldir", "sslpassword"].into_iter();
        if let Some(name) = lacking.find(|name| options.contains_key(*name)) {
            return Err(unsupported(name));
        } else if let Some(name) = ["gssencmode", "sslcertmode"].into_iter().find(|name| is(name, "require"))
        {
            return Err(unsupported(&format!("{name}=require")));
        }
        let mode = match options.get("sslmode").map(String::as_str) {
            None | Some("verify-full") if is("sslrootcert", "system") => "verify-full",
            Some(_) if is("sslrootcert", "system") => {
                return Err(Diagnostic::new("`sslrootcert=system` needs `sslmode=verify-full`"));
            }
            None if is("requiressl", "1") => "require",
            given => given.unwrap_or("prefer"),
        };
        let is_socket =
            !options.contains_key("hostaddr") && options["host"].split(',').all(|host| host.starts_with('/'));
        let attempts: &[Encryption] = match mode {
            "disable" => &[Encryption::Off],
            "allow" | "prefer" if is("sslnegotiation", "direct") => {
                return Err(Diagnostic::new("`sslnegotiation=direct` needs at least `sslmode=require`"));
            }
            "allow" => &[Encryption::Off, Encryption::Required],
            "prefer" => &[Encryption::Preferred, Encryption::Off],
            "require" | "verify-ca" | "verify-full" => &[Encryption::Required],
            _ => {
                return Err(Diagnostic::new("this `sslmode` is unknown")
                    .help("it is disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        let (mode, attempts) = if is_socket { ("disable", &[Encryption::Off][..]) } else { (mode, attempts) };
        let tls = tls::connector(mode.to_owned().as_str(), &mut options)?;
        Self::with(options, attempts, tls)
    }

    /// A throwaway server, which the user's variables and files say nothing about.
    pub fn on_loopback(port: u16, password: &str) -> Result<Self, Diagnostic> {
        let options = [
            ("host", "127.0.0.1"),
            ("port", &port.to_string()),
            ("user", "postgres"),
            ("password", password),
        ];
        let options = options.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self::with(options.into(), &[Encryption::Off], tls::connector("disable", &mut Options::new())?)
    }

    fn with(mut options: Options, attempts: &[Encryption], tls: ClientConfig) -> Result<Self, Diagnostic> {
        let routes = routes(&mut options, attempts, tls)?;
        let [user, password, database, settings, wanted] =
            ["user", "password", "dbname", "options", "target_session_attrs"]
                .map(|name| options.remove(name));
        let wants_writes = match wanted.as_deref() {
            None | Some("any" | "primary") => false,
            Some("read-write") => true,
            Some(_) => return Err(unsupported("target_session_attrs")),
        };
        if options.keys().any(|name| !IGNORED.split_whitespace().contains(name.as_str())) {
            return Err(bad_option());
        }
        let user =
            user.ok_or_else(|| Diagnostic::new("the URL names no user, and the system knows of none"))?;
        let home = Upstream {
            dialect: Dialect::Postgres,
            routes,
            database: database.unwrap_or(user.clone()),
            user,
            password: password.unwrap_or_default().into(),
            parameters: settings.map(|settings| ("options".to_owned(), settings)).into_iter().collect(),
            guard: None,
        };
        Ok(Self { home, wants_writes })
    }
}

/// It does not name the option, which may be the rest of a password after an `&`.
pub(super) fn bad_option() -> Diagnostic {
    Diagnostic::new("a connection option is unknown, or has a value that it cannot take")
        .help("the URL takes the options that psql takes")
}

/// Also puts `sslmode` in place of the older spellings, which outrank a variable as it does.
fn add_defaults(options: &mut Options) -> Result<(), Diagnostic> {
    for (name, yes) in [("ssl", "true"), ("requiressl", "1")] {
        if options.remove(name).is_some_and(|value| value == yes) {
            options.entry("sslmode".to_owned()).or_insert("require".to_owned());
        }
    }
    let service = options.get("service").cloned().or_else(|| variable("PGSERVICE"));
    let service = service.map(|name| read_service(&name)).transpose()?.unwrap_or_default();
    let variables = WITH_VARIABLE
        .split_whitespace()
        .map(|name| (name, format!("PG{}", name.replace('_', "").to_uppercase())));
    let variables = variables.chain([("dbname", "PGDATABASE".to_owned())]);
    let variables = variables.filter_map(|(option, name)| Some((option.to_owned(), variable(&name)?)));
    for (name, value) in service.into_iter().chain(variables) {
        options.entry(name).or_insert(value);
    }
    options.retain(|_, value| !value.is_empty());
    if let Ok(user) = whoami::username() {
        options.entry("user".to_owned()).or_insert(user);
    }
    let socket = ["/var/run/postgresql", "/tmp"].into_iter().find(|folder| Path::new(folder).is_dir());
    let host = options.get("hostaddr").map_or(socket.unwrap_or("localhost"), String::as_str).to_owned();
    options.entry("host".to_owned()).or_insert(host);
    if let Some(password) = stored_password(options) {
        options.entry("password".to_owned()).or_insert(password);
    }
    Ok(())
}

fn read_service(name: &str) -> Result<Vec<(String, String)>, Diagnostic> {
    let own = variable("PGSERVICEFILE").map_or_else(|| in_home(".pg_service.conf"), PathBuf::from);
    let shared = Path::new(&variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".to_owned()))
        .join("pg_service.conf");
    let mut services = [&own, &shared].into_iter().map(|file| read_sections(file, &[name], 0));
    services
        .find(|options| !options.is_empty())
        .ok_or_else(|| Diagnostic::new(format!("{} has no service `{name}`", own.display())))
}

/// The first line of the password file that fits, of the form `host:port:database:user:password`.
fn stored_password(options: &Options) -> Option<String> {
    let file = options.get("passfile").map_or_else(|| in_home(".pgpass"), PathBuf::from);
    let user = options.get("user")?;
    let host = if options["host"].starts_with('/') { "localhost" } else { &options["host"] };
    let port = options.get("port").map_or("5432", String::as_str);
    let field =
        |value: &str| format!(r"(?:\*|{}):", regex::escape(&value.replace('\\', r"\\").replace(':', r"\:")));
    let key = [host, port, options.get("dbname").unwrap_or(user), user].map(field).concat();
    let line = regex::Regex::new(&format!(r"(?mR)^{key}((?:\\.|[^:\r\n])*)")).ok()?;
    let password = line.captures(&std::fs::read_to_string(file).ok()?)?[1].to_owned();
    Some(regex::Regex::new(r"\\(.)").ok()?.replace_all(&password, "$1").into_owned())
}
