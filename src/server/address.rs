//! A database URL, and the files in which the servers' own clients keep their options.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::Kind;
use crate::source::Diagnostic;

/// Connection options by name.
pub type Options = HashMap<String, String>;

pub struct Address {
    pub kind: Kind,
    /// The part of the URL that may be shown. For SQLite, the path.
    pub place: String,
    /// The URL's options, and its other parts as `user`, `password`, `host`, `port` and `dbname`.
    pub options: Options,
}

/// Says nothing of the URL itself, since any part of a malformed one may be a password.
pub fn malformed() -> Diagnostic {
    Diagnostic::new("this is not a database URL that racelab can read").help(
        "write `postgres://user:password@host/database`, `mysql://user:password@host` or `sqlite:`, \
         with `@`, `/`, `?` and `#` in a password as %40, %2F, %3F and %23",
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
        let (kind, scheme) = match scheme.to_lowercase().as_str() {
            "postgres" | "postgresql" => (Kind::Postgres, "postgres"),
            "mysql" | "mariadb" => (Kind::Mysql, "mysql"),
            "sqlite" => {
                let place = rest.strip_prefix("//").unwrap_or(rest).to_owned();
                return Ok(Self { kind: Kind::Sqlite, place, options: Options::new() });
            }
            _ => return Err(malformed()),
        };
        let (shown, options) = rest.strip_prefix("//").and_then(take_apart).ok_or_else(malformed)?;
        Ok(Self { kind, place: format!("{scheme}://{shown}"), options })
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
