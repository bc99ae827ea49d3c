//! `[database]` and `[databases.NAME]`: their setup, rules and costs.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::{load, sql_names};
use crate::limits;
use crate::scenario::node::{Data, Node};
use crate::scenario::{Costs, Database, SetupStatement};
use crate::schema::parse_setup;
use crate::script::Delay;
use crate::source::{Diagnostic, Snippet};
use crate::sql::Dialect;

pub const SETUP: &[&str] = &["setup", "setup_file"];
pub const RULES: &[&str] = &["model", "isolation", "rows"];
pub const COSTS: &[&str] =
    &["latency", "statement", "cores", "commit", "connections", "deadlock_timeout", "deadlock_check"];
const REPLICA: &[&str] = &["follows", "lag"];

/// The values of `db`. A file travels, so it never names a server of anyone's.
const THROWAWAY_SERVERS: &[&str] = &["postgres:", "mysql:", "mariadb:", "sqlite:"];

pub fn db(root: &Node) -> Result<Option<&'static str>, Diagnostic> {
    let Some(node) = root.get("db") else { return Ok(None) };
    if node.text()?.contains(['/', '@', '=']) {
        // The error shows no line, since a URL may hold a password.
        let help = format!("write one of \"{}\", and give a URL to `--db`", THROWAWAY_SERVERS.join("\", \""));
        return Err(Diagnostic::new("`db` cannot be a URL").help(help));
    }
    let db = node.one_of("server", THROWAWAY_SERVERS)?;
    // A flag may name another model, but the file must agree with itself.
    match root.section("database").get("model").filter(|named| named.span.is_some()) {
        Some(named) if model(named)? != dialect_of(db) => {
            Err(named.error(format!("must be \"{}\" beside `db = \"{db}\"`", dialect_of(db))))
        }
        _ => Ok(Some(db)),
    }
}

fn dialect_of(db: &str) -> Dialect {
    if matches!(db, "mysql:" | "mariadb:") { Dialect::Mysql } else { Dialect::Postgres }
}

pub fn dialect(root: &Node) -> Result<Dialect, Diagnostic> {
    Ok(root.section("database").read("model", model)?.or(db(root)?.map(dialect_of)).unwrap_or_default())
}

/// All databases, `main` first. The others take from `[database]` what they leave out.
pub fn read(root: &Node, dialect: Dialect, is_opaque: bool) -> Result<Vec<Database>, Diagnostic> {
    let table = root.section("database");
    table.allow_only(&[RULES, COSTS])?;
    let mut main = with_keys(&table, &defaults(dialect), dialect)?;
    let section = root.section("databases");
    let named = sql_names(&section, &["main", "public", "lab"])?;
    if let Some((_, extra)) = named.get(limits::DATABASES - 1) {
        return Err(extra.key_error(format!("is past the limit of {} databases", limits::DATABASES)));
    }
    let mut others = Vec::new();
    for (name, table) in &named {
        table.allow_only(&[SETUP, RULES, COSTS, REPLICA])?;
        others.push(Database {
            name: name.clone(),
            setup: setup(table, dialect, is_opaque)?,
            written_setup: written_setup(table)?,
            follows: follows(table, &named)?,
            ..with_keys(table, &main, dialect)?
        });
    }
    (main.setup, main.written_setup) = (setup(root, dialect, is_opaque)?, written_setup(root)?);
    Ok(std::iter::once(main).chain(others).collect())
}

/// The statements that the model takes from a table's setup.
pub fn setup(table: &Node, dialect: Dialect, is_opaque: bool) -> Result<Arc<[SetupStatement]>, Diagnostic> {
    let written = if is_opaque { Arc::default() } else { written_setup(table)? };
    written.iter().map(|snippet| parse_setup(snippet, dialect)).flatten_ok().collect()
}

/// The text of a table's `setup_file`, then of its `setup`.
pub fn written_setup(table: &Node) -> Result<Arc<[Snippet]>, Diagnostic> {
    let from_file = table.read("setup_file", |node| match &node.data {
        Data::File(snippet) => Ok(snippet),
        Data::Text(_) => {
            Err(node.error("works only in a scenario file on disk").help("put the SQL in `setup`"))
        }
        _ => Err(node.must_be("the name of a file")),
    })?;
    Ok(from_file.into_iter().chain(table.read("setup", Node::sql)?).cloned().collect())
}

/// The index in `names` of the database that `node` names.
pub fn find(node: &Node, names: &[&str]) -> Result<usize, Diagnostic> {
    let name = node.one_of("database", names)?;
    Ok(names.iter().take_while(|other| **other != name).count())
}

fn model(node: &Node) -> Result<Dialect, Diagnostic> {
    node.word("model")
}

fn defaults(dialect: Dialect) -> Database {
    let micros = Duration::from_micros;
    let costs = Costs {
        latency: Delay::Uniform(micros(500), micros(1500)),
        statement: Delay::Fixed(micros(50)),
        cores: 8,
        commit: Delay::Fixed(micros(1000)),
        connections: 100,
        deadlock_timeout: match dialect {
            Dialect::Postgres => Duration::from_secs(1),
            Dialect::Mysql => Duration::ZERO,
        },
        deadlock_check: micros(1),
    };
    let isolation = dialect.default_isolation();
    Database {
        name: "main".into(),
        setup: Arc::default(),
        written_setup: Arc::default(),
        isolation,
        counts_changed_rows: false,
        costs,
        follows: None,
    }
}

fn with_keys(table: &Node, inherited: &Database, dialect: Dialect) -> Result<Database, Diagnostic> {
    if table.read("model", model)?.is_some_and(|own| own != dialect) {
        let error = table.require("model")?.error(format!("differs from the main database's, `{dialect}`"));
        return Err(error.help("all databases share one model: set it under [database] alone"));
    }
    let changed_rows = |node: &Node| match node.one_of("way to count rows", &["matched", "changed"])? {
        "changed" if dialect == Dialect::Postgres => {
            Err(node.error("can be \"changed\" only on mysql").help("PostgreSQL always counts matched rows"))
        }
        way => Ok(way == "changed"),
    };
    let costs = &inherited.costs;
    Ok(Database {
        isolation: table
            .read("isolation", |node| node.word("isolation level"))?
            .unwrap_or(inherited.isolation),
        counts_changed_rows: table.read("rows", changed_rows)?.unwrap_or(inherited.counts_changed_rows),
        costs: Costs {
            latency: table.read("latency", Node::delay)?.unwrap_or(costs.latency),
            statement: table.read("statement", Node::delay)?.unwrap_or(costs.statement),
            cores: table.read("cores", load::count)?.unwrap_or(costs.cores),
            commit: table.read("commit", Node::delay)?.unwrap_or(costs.commit),
            connections: table.read("connections", load::count)?.unwrap_or(costs.connections),
            deadlock_timeout: table
                .read("deadlock_timeout", Node::duration)?
                .unwrap_or(costs.deadlock_timeout),
            deadlock_check: table.read("deadlock_check", Node::duration)?.unwrap_or(costs.deadlock_check),
        },
        ..inherited.clone()
    })
}

fn follows(table: &Node, others: &[(String, &Node)]) -> Result<Option<(usize, Delay)>, Diagnostic> {
    let Some(node) = table.get("follows") else {
        let lag =
            table.get("lag").map(|lag| lag.key_error("is for a replica").help("add `follows = \"main\"`"));
        return lag.map_or(Ok(None), Err);
    };
    if let Some(setup) = SETUP.iter().find_map(|key| table.get(key)) {
        return Err(
            setup.key_error("is not for a replica, whose tables are those of the database it follows")
        );
    }
    let names: Vec<&str> =
        std::iter::once("main").chain(others.iter().map(|(name, _)| name.as_str())).collect();
    let primary = find(node, &names)?;
    if primary > 0 && others[primary - 1].1.get("follows").is_some() {
        return Err(node.error("names a replica").help("a replica follows a database that takes writes"));
    }
    Ok(Some((primary, table.read("lag", Node::delay)?.unwrap_or(Delay::ZERO))))
}
