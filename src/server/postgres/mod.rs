//! PostgreSQL. A run has a database of its own. A scenario's main database is `public` there, and each other
//! is a schema beside it, so that an invariant can join them.

mod client;
mod error;
mod options;
mod routes;
pub(super) mod tls;
pub mod values;

use itertools::Itertools;

use super::{Connection, DATABASE_PATTERN, Driver, Error, LockWait, Login, Result, unreachable};
use crate::proxy::postgres::log_in;
use crate::proxy::postgres::message::error_field;
use crate::proxy::{Failure, Upstream};
use crate::sql::Value;
use client::Client;
pub use error::condition;

/// What racelab assumes about text and time, whatever the role or the server says. A timeout of theirs would
/// end a wait that the scenario means to have. Older versions lack the last two.
const SETTINGS: &str = "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0; \
    SET TIME ZONE 'UTC'; SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres; SET extra_float_digits = 1; \
    SET standard_conforming_strings = on; \
    SELECT set_config(name, '0', false) FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name \
    WHERE current_setting(name, true) <> '0'";

/// The options of `CREATE DATABASE` that make text sort as it does in the database that the URL names.
/// The row is read as JSON, since its columns differ between versions.
const LOCALE: &str = "SELECT format('ENCODING %s LC_COLLATE %L LC_CTYPE %L', encoding, datcollate, datctype) \
    || CASE facts->>'datlocprovider' \
       WHEN 'c' THEN ' LOCALE_PROVIDER libc' \
       WHEN 'b' THEN format(' LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', facts->>'datlocale') \
       WHEN 'i' THEN format(' LOCALE_PROVIDER icu ICU_LOCALE %L', coalesce(facts->>'datlocale', facts->>'daticulocale')) \
       ELSE '' END \
    FROM pg_database AS named, to_jsonb(named) AS facts WHERE datname = current_database()";

pub struct Postgres {
    /// The way to the database that the URL names.
    home: Upstream,
    /// Whether a host whose sessions are read-only is passed over, as a standby always is.
    wants_writes: bool,
}

impl Postgres {
    fn open(&self, login: &Login) -> Result<Client> {
        let database = if login.schema.is_some() { &login.run } else { &self.home.database };
        let (upstream, mut causes) = (self.upstream(&login.run, database)?, Vec::new());
        let parameters = vec![(b"client_encoding".to_vec(), b"UTF8".to_vec())];
        for route in &upstream.routes {
            match log_in(&upstream, route, &parameters) {
                Ok(backend) => {
                    let mut client = Client::new(backend.wire, !login.has_changing_schema);
                    if !self.wants_writes || client.query("SHOW transaction_read_only", &[])?.text() == "off"
                    {
                        return Ok(client);
                    }
                    causes.push("it does not allow writes".to_owned());
                }
                Err(cause) => {
                    let report =
                        cause.get_ref().and_then(|cause| cause.downcast_ref::<Failure>()?.original.as_ref());
                    if report.is_some_and(|report| error_field(report, b'C') == error::TOO_MANY_CONNECTIONS) {
                        return Err(Error::crowded(&cause.to_string()));
                    }
                    causes.push(cause.to_string());
                }
            }
        }
        Err(unreachable(causes.iter().dedup().join("; then ")))
    }
}

impl Driver for Postgres {
    fn connect(&self, login: &Login) -> Result<Box<dyn Connection>> {
        let mut connection = self.open(login)?;
        let path = match login.schema.as_deref() {
            // A dump may give its database a search path. The user's own is meant for other databases.
            Some("public") => "SELECT set_config(name, 'public', false) FROM pg_settings \
                               WHERE name = 'search_path' AND source NOT IN ('default', 'database')"
                .to_owned(),
            schema => format!("SET search_path = {}", schema.unwrap_or("pg_catalog")),
        };
        connection.run(&format!("{path}; {SETTINGS}"))?;
        connection.id = connection.query("SELECT pg_backend_pid()", &[])?.ids()[0];
        Ok(Box::new(connection))
    }

    fn upstream(&self, run: &str, database: &str) -> Result<Upstream> {
        let mut upstream = Upstream { database: database.to_owned(), ..self.home.clone() };
        upstream.parameters.push(("application_name".to_owned(), run.to_owned()));
        Ok(upstream)
    }

    fn product(&self, admin: &mut dyn Connection) -> Result<String> {
        let version = admin.query("SELECT split_part(current_setting('server_version'), ' ', 1)", &[])?;
        Ok(format!("PostgreSQL {}", version.text()))
    }

    fn create(&self, admin: &mut dyn Connection, _: &str, database: &str) -> Result<()> {
        let locale = admin.query(LOCALE, &[])?.text();
        admin.run(&format!("CREATE DATABASE {database} TEMPLATE template0 {locale}")).map_err(|error| {
            match error {
                Error::Refused(error) => {
                    Error::unusable(error.message, "racelab needs `ALTER ROLE … CREATEDB`")
                }
                other => other,
            }
        })
    }

    /// An application may rename its connections, so those in the run's database count too.
    fn waits(&self, admin: &mut dyn Connection, run: &str) -> Result<Vec<LockWait>> {
        let sql = "SELECT pid, pg_blocking_pids(pid), locktype, \
                   (database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid)::text \
                   FROM pg_locks JOIN pg_stat_get_activity(NULL) USING (pid) \
                   WHERE NOT granted AND (application_name = $1 OR backend_type = 'client backend' \
                   AND datid = (SELECT oid FROM pg_database WHERE datname = $1)) ORDER BY pid";
        let waits = admin.query(sql, &[run.into()])?.rows.into_iter().filter_map(|row| {
            let [waiter, Value::Array(blockers), kind, object] = &row[..] else { return None };
            let description = match &*kind.to_string() {
                "transactionid" | "tuple" | "spectoken" => "a row",
                "relation" => "a table",
                "advisory" => "an advisory lock",
                _ => "a lock",
            };
            let blockers = blockers.iter().filter_map(Value::as_int).collect();
            Some(LockWait {
                waiter: waiter.as_int()?,
                blockers,
                object: object.to_string(),
                description,
                has_default_timeout: false,
            })
        });
        Ok(waits.filter(|wait| !wait.blockers.is_empty()).collect())
    }

    fn cancel(&self, admin: &mut dyn Connection, _: &str, connection: i64) -> Result<()> {
        admin.run(&format!("SELECT pg_cancel_backend({connection})"))
    }

    fn disconnect(&self, admin: &mut dyn Connection, run: &str) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                   WHERE (application_name = $1 OR datname = $1 AND usename = session_user) \
                   AND pid <> pg_backend_pid()";
        admin.query(sql, &[run.into()]).map(drop)
    }

    /// A prepared transaction keeps its database from being dropped, and can be ended only from inside it.
    fn removal(&self, admin: &mut dyn Connection, database: &str) -> Result<Vec<String>> {
        let mut commands = rollbacks(admin, database)?;
        if !commands.is_empty() {
            let home = admin.query("SELECT quote_ident(current_database())", &[])?.text();
            commands.insert(0, format!("\\connect {database}"));
            commands.push(format!("\\connect {home}"));
        }
        commands.push(format!("DROP DATABASE IF EXISTS {database};"));
        commands.extend(role_removal(admin, database)?);
        Ok(commands)
    }

    fn remove(&self, admin: &mut dyn Connection, database: &str) -> Result<()> {
        let rollbacks = rollbacks(admin, database)?;
        if !rollbacks.is_empty() {
            let login =
                Login { run: database.to_owned(), schema: Some("public".to_owned()), ..Login::default() };
            let mut inside = self.connect(&login)?;
            rollbacks.iter().try_for_each(|rollback| inside.run(rollback))?;
        }
        admin.run(&format!("DROP DATABASE IF EXISTS {database}"))?;
        role_removal(admin, database)?.map_or(Ok(()), |command| admin.run(&command))
    }

    fn abandoned(&self, admin: &mut dyn Connection) -> Result<Vec<String>> {
        let sql = "SELECT name::text FROM (SELECT datname FROM pg_database UNION SELECT rolname FROM pg_roles) AS made (name) \
                   WHERE name ~ $1 AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = made.name)";
        Ok(admin.query(sql, &[DATABASE_PATTERN.into()])?.first_column().map(Value::to_string).collect())
    }
}

/// The command that removes a run's role, if it has one.
fn role_removal(admin: &mut dyn Connection, run: &str) -> Result<Option<String>> {
    let found = admin.query("SELECT 1 FROM pg_roles WHERE rolname = $1", &[run.into()])?;
    Ok((found.count > 0).then(|| format!("DROP ROLE {run};")))
}

fn rollbacks(admin: &mut dyn Connection, database: &str) -> Result<Vec<String>> {
    let sql = "SELECT format('ROLLBACK PREPARED %L;', gid) FROM pg_prepared_xacts WHERE database = $1";
    Ok(admin.query(sql, &[database.into()])?.first_column().map(Value::to_string).collect())
}
