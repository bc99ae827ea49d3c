//! A database URL, and the files in which the servers' own clients keep their options.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::{Kind, Product};
use crate::source::Diagnostic;

/// Connection options by name.
pub type Options = HashMap<String, String>;

pub struct Address {
    pub kind: Kind,
    /// The part of the URL that may be shown. For SQLite, the path.
    pub place: String,
    /// The URL's options, and its other parts as `user`, `password`, `host`, `port` and `dbname`.
    pub options: Options,
    /// The server to start, if the URL is a scheme alone.
    pub throwaway: Option<Product>,
    /// The whole URL but for its password.
    pub public_url: String,
}

/// Says nothing of the URL itself, since any part of a malformed one may be a password.
pub fn malformed() -> Diagnostic {
    Diagnostic::new("this is not a database URL that racelab can read").help(
        "write `postgres://user:password@host/database` or `mysql://user:password@host`, \
         with `@`, `/`, `?` and `#` in a password as %40, %2F, %3F and %23; \
         or `postgres:`, `mysql:`, `mariadb:` or `sqlite:` for a throwaway server",
    )
}

/// For an option that would make a connection safer, and so must not be passed over.
pub fn unsupported(option: &str) -> Diagnostic {
    Diagnostic::new(format!("racelab cannot honour the connection option `{option}`"))
        .help("remove it from the URL, the environment or the client's option file")
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Diagnostic> {
        let (scheme, rest) = url.trim().split_once(':').ok_or_else(malformed)?;
        let bare = |kind, place, throwaway| {
            Ok(Self { kind, place, options: Options::new(), throwaway, public_url: url.trim().to_owned() })
        };
        let (kind, product, scheme) = match scheme.to_lowercase().as_str() {
            "postgres" | "postgresql" => (Kind::Postgres, Product::Postgres, "postgres"),
            "mysql" => (Kind::Mysql, Product::Mysql, "mysql"),
            "mariadb" => (Kind::Mysql, Product::Mariadb, "mysql"),
            "sqlite" => return bare(Kind::Sqlite, rest.strip_prefix("//").unwrap_or(rest).to_owned(), None),
            _ => return Err(malformed()),
        };
        if rest.is_empty() {
            return bare(kind, format!("the throwaway {product} server"), Some(product));
        }
        let rest = rest.strip_prefix("//").ok_or_else(malformed)?;
        let (shown, options) = take_apart(rest).ok_or_else(malformed)?;
        let public_url = format!("{scheme}://{}", without_password(rest));
        Ok(Self { kind, place: format!("{scheme}://{shown}"), options, throwaway: None, public_url })
    }
}

fn without_password(url: &str) -> String {
    let (head, query) = url.split_once('?').unwrap_or((url, ""));
    let head = match head.split_once('@') {
        Some((login, place)) => format!("{}@{place}", login.split(':').next().unwrap_or_default()),
        None => head.to_owned(),
    };
    let is_public = |option: &&str| !percent_decode_str(option).decode_utf8_lossy().contains("password=");
    match query.split_terminator('&').filter(is_public).join("&") {
        query if query.is_empty() => head,
        query => format!("{head}?{query}"),
    }
}

/// Reads libpq's grammar, which has several hosts and no `+` for a space, and so is not the web's.
fn take_apart(url: &str) -> Option<(&str, Options)> {
    let (head, query) = url.split_once('?').unwrap_or((url, ""));
    let (login, shown) = head.split_once('@').unwrap_or(("", head));
    // These are signs of a password, or of an option without its `?`, in the part that gets printed.
    if login.contains(['/', '#']) || shown.contains(['@', '=']) || query.contains('@') && !shown.contains('/')
    {
        return None;
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (servers, dbname) = shown.split_once('/').unwrap_or((shown, ""));
    let servers = servers.split(',').map(|server| {
        let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
        (port.is_empty() || port.parse::<u16>().is_ok()).then_some((host.trim_matches(['[', ']']), port))
    });
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.collect::<Option<_>>()?;
    let (host, port) = (hosts.join(","), ports.join(","));
    let parts =
        [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let pairs = parts.chain(query.split_terminator('&').map(|option| option.split_once('=')));
    let options = pairs.map(|pair| pair.and_then(|(name, value)| decode(name).zip(decode(value))));
    Some((shown, options.collect::<Option<_>>()?))
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn in_home(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(name)
}

/// The options in some sections of an INI file, with those of the files that it includes as MySQL's do.
pub fn read_sections(path: &Path, sections: &[&str], depth: usize) -> Vec<(String, String)> {
    let (mut options, mut is_wanted) = (Vec::new(), false);
    let bytes = fs::read(path).unwrap_or_default();
    for line in encoding_rs::UTF_8.decode(&bytes).0.lines().map(str::trim) {
        if let Some((directive, path)) = line.split_once(' ').filter(|_| line.starts_with('!') && depth > 0) {
            let files = walkdir::WalkDir::new(path.trim()).max_depth(1).sort_by_file_name();
            let files = files.into_iter().flatten().map(walkdir::DirEntry::into_path);
            let files =
                files.filter(|file| directive == "!include" || file.extension() == Some("cnf".as_ref()));
            options.extend(files.flat_map(|file| read_sections(&file, sections, depth - 1)));
        } else if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_wanted = sections.iter().any(|wanted| wanted.eq_ignore_ascii_case(section.trim()));
        } else if is_wanted && !line.is_empty() && !line.starts_with(['#', ';']) {
            let parts = line.splitn(2, '=').map(|part| part.trim().to_owned());
            options.extend(parts.chain([String::new()]).next_tuple::<(_, _)>());
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn a_public_url_lacks_only_the_password() {
        for (url, public) in [
            (
                "postgres://me:open:sesame@host:1/db?sslmode=require",
                "postgres://me@host:1/db?sslmode=require",
            ),
            ("mysql://host/?user=me&pass%77ord=sesame&socket=/a", "mysql://host/?user=me&socket=/a"),
            ("postgres://me@host/db?password=open@sesame", "postgres://me@host/db"),
            ("mariadb:", "mariadb:"),
            ("sqlite:a/b", "sqlite:a/b"),
        ] {
            assert_eq!(Address::parse(url).unwrap().public_url, public);
        }
    }
}
