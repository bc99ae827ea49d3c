//! `SET` and the other statements that change a session. None is passed on.

use std::collections::BTreeMap;

use sqlparser::ast::{CreateTableOptions, SqlOption, Statement};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Result;
use super::pattern::{after, keywords, span_of, starts, text};
use crate::script::parse_tokens;
use crate::source::{Diagnostic, Span};
use crate::sql::Dialect;

/// Settings whose value cannot change a result.
const HARMLESS: &str = "application_name autocommit character_set_client character_set_results \
                        client_encoding client_min_messages collation_connection constraints default_table_access_method \
                        default_tablespace default_with_oids escape_string_warning gtid_purged innodb_strict_mode \
                        maintenance_work_mem names note_verbosity row_security search_path sql_log_bin sql_notes \
                        sql_safe_updates sql_warnings synchronous_commit unique_checks work_mem xmloption";
const UTC: &str = "utc etc/utc gmt z +00:00 0";
/// MySQL's modes that change what a statement's text means.
const SYNTAX_MODES: &str = "ansi ansi_quotes no_backslash_escapes oracle pipes_as_concat";

/// The MySQL settings under which a dump's statements mean something else than they would by default.
#[derive(Clone, Copy, Default)]
pub(super) struct Modes {
    pub ignores_foreign_keys: bool,
    pub keeps_zero_ids: bool,
}

pub(super) struct Session {
    dialect: Dialect,
    pub modes: Modes,
    /// The modes that held when each of the user's variables was set.
    saved_modes: BTreeMap<String, Modes>,
    /// The character set and collation of `CREATE DATABASE`, which its tables inherit.
    pub database_options: Vec<SqlOption>,
    database: Option<String>,
    /// Whether the settings so far are those that a dump starts with.
    pub is_dump: bool,
    /// The settings in force under which the model would misread a value.
    misreadings: BTreeMap<String, Diagnostic>,
}

impl Session {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            modes: Modes::default(),
            saved_modes: BTreeMap::new(),
            database_options: Vec::new(),
            database: None,
            is_dump: false,
            misreadings: BTreeMap::new(),
        }
    }

    pub fn require_plain_values(&self) -> Result {
        self.misreadings.values().next().cloned().map_or(Ok(()), Err)
    }

    /// Takes note of a statement that is about the session, and says whether it was one.
    pub fn absorb(&mut self, tokens: &[TokenWithSpan]) -> Result<bool> {
        let is_mysql = self.dialect == Dialect::Mysql;
        if let Some(settings) = after(tokens, "SET") {
            settings
                .split(|next| is_mysql && next.token == Token::Comma)
                .try_for_each(|setting| self.set(setting))?;
        } else if let Some([name, _, value, _, _, _]) = after(tokens, "SELECT pg_catalog? .? set_config (") {
            self.set_value(&text(name), &text(value), span_of(tokens))?;
        } else if let Some([name]) = after(tokens, "USE").filter(|_| is_mysql) {
            if *self.database.get_or_insert_with(|| text(name)) != text(name) {
                return Err(Diagnostic::new("a setup fills one database")
                    .help("give the other one a `[databases.NAME]` with its own `setup`"));
            }
        } else if let Some(options) =
            after(tokens, "CREATE DATABASE|SCHEMA IF? NOT? EXISTS? name").filter(|_| is_mysql)
        {
            self.database_options = table_options(options, &tokens[0])?;
        } else if let Some([name, _, value, ..]) = after(tokens, "ALTER DATABASE name SET")
            && let (name, value) = (text(name).to_lowercase(), text(value).to_lowercase())
            && (name.starts_with("default_transaction") || name == "timezone" && !is_among(&value, UTC))
        {
            // It would hold for every session.
            return Err(Diagnostic::unsupported(format_args!("a database's own `{name}`")));
        } else {
            return Ok(
                starts(tokens, "CREATE|ALTER|DROP DATABASE") || is_mysql && starts(tokens, "DROP SCHEMA")
            );
        }
        Ok(true)
    }

    fn set(&mut self, tokens: &[TokenWithSpan]) -> Result {
        let setting =
            after(tokens, "@@SESSION|@@GLOBAL .").or(after(tokens, "SESSION|LOCAL")).unwrap_or(tokens);
        let (name, rest) = match (after(setting, "TIME ZONE"), setting) {
            (Some(rest), _) => ("timezone".to_owned(), rest),
            (None, [name, rest @ ..]) => (text(name), rest),
            (None, []) => return Err(Diagnostic::new("expected a setting after `SET`")),
        };
        let value = after(rest, "=|TO").unwrap_or(rest).iter().map(text).collect::<String>();
        self.set_value(name.trim_start_matches("@@"), &value, span_of(tokens))
    }

    fn set_value(&mut self, name: &str, value: &str, span: Option<Span>) -> Result {
        let (name, value) = (name.to_lowercase(), value.to_lowercase());
        // A dump saves each setting in a variable, and in the end restores it from there.
        let (saves, restores) = (name.starts_with('@') && value.starts_with("@@"), value.starts_with('@'));
        let mut misreads = false;
        match name.as_str() {
            _ if saves => {
                self.is_dump = true;
                self.saved_modes.insert(name.clone(), self.modes);
            }
            "sql_mode" if let Some(saved) = self.saved_modes.get(&value) => {
                self.modes.keeps_zero_ids = saved.keeps_zero_ids
            }
            "check_function_bodies" => self.is_dump = true,
            "foreign_key_checks" => self.modes.ignores_foreign_keys = ["0", "off"].contains(&value.as_str()),
            "sql_mode" => {
                self.modes.keeps_zero_ids = value.contains("no_auto_value_on_zero");
                self.is_dump |= self.modes.keeps_zero_ids;
                misreads = value.split(',').any(|mode| is_among(mode, SYNTAX_MODES));
            }
            "timezone" | "time_zone" => misreads = !restores && !is_among(&value, UTC),
            "standard_conforming_strings" => misreads = value != "on",
            "auto_increment_increment" | "auto_increment_offset" | "datestyle" => {
                misreads = !is_among(&value, "1 iso")
            }
            "default_storage_engine" if value == "innodb" => {}
            // The setup runs alone, and its settings end with it.
            timeout if timeout.ends_with("_timeout") && (value == "0" || !timeout.contains("lock")) => {}
            setting if self.is_dump || is_among(setting, HARMLESS) => {}
            setting => {
                let error =
                    Diagnostic::unsupported(format_args!("this setting of `{name}` in a setup")).at(span);
                return Err(match setting {
                    _ if setting.contains("transaction") => error.help("set `isolation` under `[database]`"),
                    _ if setting.contains("lock") => error.help("set `lock_timeout` in a strategy"),
                    _ => error,
                });
            }
        }
        let error =
            Diagnostic::unsupported(format_args!("rows that are written under this `{name}`")).at(span);
        if misreads {
            self.misreadings.insert(name, error)
        } else {
            self.misreadings.remove(&name)
        };
        Ok(())
    }
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// A database's options are written as a table's are, but for a `DEFAULT` before each.
fn table_options(options: &[TokenWithSpan], statement: &TokenWithSpan) -> Result<Vec<SqlOption>> {
    let mut tokens = keywords("CREATE TABLE t", statement);
    tokens.extend([Token::LParen, Token::RParen].map(|token| TokenWithSpan::new(token, statement.span)));
    tokens.extend(options.chunks(1).filter(|option| !starts(option, "DEFAULT")).flatten().cloned());
    if let Statement::CreateTable(table) = parse_tokens(tokens, Dialect::Mysql)?
        && let CreateTableOptions::Plain(options) = table.table_options
    {
        return Ok(options);
    }
    Ok(Vec::new())
}
