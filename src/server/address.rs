//! A database URL, taken apart only as far as the client libraries do not do it themselves.

use std::path::PathBuf;

use itertools::Itertools;

use super::Kind;
use crate::source::Diagnostic;

pub struct Address {
    pub kind: Kind,
    /// What may be shown of it. For SQLite, the path.
    pub place: String,
    /// The URL without its TLS options.
    pub url: String,
    pub tls: Tls,
    /// The authorities to trust, in place of the usual ones.
    pub roots: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tls {
    Off,
    IfOffered,
    /// Encrypted, whoever answers.
    Required,
    Verified,
}

/// Says nothing of the URL itself, since any part of a malformed one may be a password.
pub fn malformed() -> Diagnostic {
    Diagnostic::new("this is not a database URL that racelab can read").help(
        "write `postgres://user:password@host/database`, `mysql://user:password@host` or `sqlite:`, \
         with `@`, `/`, `?` and `#` in a password as %40, %2F, %3F and %23",
    )
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Diagnostic> {
        let (scheme, rest) = url.trim().split_once(':').ok_or_else(malformed)?;
        let (kind, scheme) = match scheme.to_lowercase().as_str() {
            "postgres" | "postgresql" => (Kind::Postgres, "postgres"),
            "mysql" | "mariadb" => (Kind::Mysql, "mysql"),
            "sqlite" => {
                let place = rest.strip_prefix("//").unwrap_or(rest).to_owned();
                return Ok(Self {
                    kind: Kind::Sqlite,
                    place,
                    url: String::new(),
                    tls: Tls::Off,
                    roots: None,
                });
            }
            _ => return Err(malformed()),
        };
        let rest = rest.strip_prefix("//").ok_or_else(malformed)?;
        let (user, host) = rest.rsplit_once('@').unwrap_or(("", rest));
        if user.contains(['@', '/', '?', '#']) {
            return Err(malformed());
        }
        let shown = host.split('?').next().unwrap_or_default();
        // An option without its `?` would be taken for a part of the database's name, and printed.
        if shown.contains('=') {
            return Err(malformed());
        }
        let place = format!("{scheme}://{shown}");
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut tls, mut roots, mut options) = (None, None, Vec::new());
        for option in query.split('&') {
            let Some((name, value)) = url::form_urlencoded::parse(option.as_bytes()).next() else { continue };
            match &*name {
                "sslmode" | "ssl-mode" => tls = Some(Tls::named(&value)?),
                "sslrootcert" | "ssl-ca" => roots = Some(PathBuf::from(&*value)),
                _ => options.push(option),
            }
        }
        let tls = match tls.unwrap_or(Tls::IfOffered) {
            Tls::IfOffered | Tls::Required if roots.is_some() => Tls::Verified,
            asked => asked,
        };
        let query = Some(options.join("&")).filter(|query| !query.is_empty());
        let url = [format!("{scheme}://{path}")].into_iter().chain(query).join("?");
        Ok(Self { kind, place, url, tls, roots })
    }
}

impl Tls {
    fn named(mode: &str) -> Result<Self, Diagnostic> {
        match mode.to_lowercase().as_str() {
            "disable" | "disabled" => Ok(Self::Off),
            "allow" | "prefer" | "preferred" => Ok(Self::IfOffered),
            "require" | "required" => Ok(Self::Required),
            "verify-ca" | "verify-full" | "verify_ca" | "verify_identity" => Ok(Self::Verified),
            _ => Err(Diagnostic::new("the URL names an unknown TLS mode")
                .help("`sslmode` is disable, prefer, require or verify-full")),
        }
    }
}
