//! `SET` and the other statements that change a session. None is passed on.

use sqlparser::ast::{CreateTableOptions, SqlOption, Statement};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Result;
use super::pattern::{after, keywords, span_of, starts, text};
use crate::script::parse_tokens;
use crate::source::Diagnostic;
use crate::sql::Dialect;

/// Settings whose value cannot change a result.
const HARMLESS: &str = "application_name autocommit character_set_client character_set_results check_function_bodies \
                        client_encoding client_min_messages collation_connection constraints default_table_access_method \
                        default_tablespace default_with_oids escape_string_warning gtid_purged names note_verbosity \
                        row_security search_path sql_log_bin sql_notes synchronous_commit unique_checks xmloption";
const UTC: &str = "utc etc/utc gmt z +00:00 0";
/// MySQL's own modes, and the one that its dumps set.
const SQL_MODES: &str = "error_for_division_by_zero no_auto_create_user no_auto_value_on_zero no_engine_substitution \
                         no_zero_date no_zero_in_date only_full_group_by strict_all_tables strict_trans_tables traditional";

/// The MySQL settings under which a dump's statements mean something else than they would by default.
#[derive(Clone, Copy, Default)]
pub(super) struct Modes {
    pub ignores_foreign_keys: bool,
    pub keeps_zero_ids: bool,
}

pub(super) struct Session {
    dialect: Dialect,
    pub modes: Modes,
    /// The character set and collation of `CREATE DATABASE`, which its tables inherit.
    pub database_options: Vec<SqlOption>,
    database: Option<String>,
}

impl Session {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, modes: Modes::default(), database_options: Vec::new(), database: None }
    }

    /// Takes note of a statement that is about the session, and says whether it was one.
    pub fn absorb(&mut self, tokens: &[TokenWithSpan]) -> Result<bool> {
        let is_mysql = self.dialect == Dialect::Mysql;
        if let Some(settings) = after(tokens, "SET") {
            settings
                .split(|next| is_mysql && next.token == Token::Comma)
                .try_for_each(|setting| self.set(setting))?;
        } else if let Some([name, _, value, _, _, _]) = after(tokens, "SELECT pg_catalog? .? set_config (") {
            self.set_value(&text(name), &text(value)).map_err(|error| error.at(span_of(tokens)))?;
        } else if let Some([name]) = after(tokens, "USE").filter(|_| is_mysql) {
            if *self.database.get_or_insert_with(|| text(name)) != text(name) {
                return Err(Diagnostic::new("a setup fills one database")
                    .help("give the other one a `[databases.NAME]` with its own `setup`"));
            }
        } else if let Some(options) =
            after(tokens, "CREATE DATABASE|SCHEMA IF? NOT? EXISTS? name").filter(|_| is_mysql)
        {
            self.database_options = table_options(options, &tokens[0])?;
        } else {
            return Ok(is_mysql && starts(tokens, "DROP DATABASE IF EXISTS"));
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
        self.set_value(name.trim_start_matches("@@"), &value).map_err(|error| error.at(span_of(tokens)))
    }

    fn set_value(&mut self, name: &str, value: &str) -> Result {
        let (name, value) = (name.to_lowercase(), value.to_lowercase());
        let is_among =
            |word: &str, words: &str| word.starts_with('@') || words.split(' ').any(|known| known == word);
        match name.as_str() {
            // A dump saves each setting in a variable, and in the end restores it from there.
            saved if saved.starts_with('@') && value.starts_with("@@") => {}
            "foreign_key_checks" => self.modes.ignores_foreign_keys = ["0", "off"].contains(&value.as_str()),
            "sql_mode" if value.split(',').all(|mode| is_among(mode, SQL_MODES)) => {
                self.modes.keeps_zero_ids = value.contains("no_auto_value_on_zero");
            }
            "timezone" | "time_zone" if is_among(&value, UTC) => {}
            "timezone" | "time_zone" => {
                return Err(Diagnostic::unsupported("time zones other than UTC")
                    .help("remove this, and give the times in UTC or with their offsets"));
            }
            "standard_conforming_strings" if value == "on" => {}
            timeout if timeout.ends_with("_timeout") && value == "0" => {}
            setting if HARMLESS.split(' ').any(|known| known == setting) => {}
            setting => {
                let cure = match setting {
                    _ if setting.contains("transaction") => {
                        "remove it, and set `isolation` under `[database]`"
                    }
                    _ if setting.contains("lock") => "remove it, and set `lock_timeout` in a strategy",
                    _ => "remove it: every session has the server's default settings",
                };
                return Err(
                    Diagnostic::unsupported(format_args!("this setting of `{name}` in a setup")).help(cure)
                );
            }
        }
        Ok(())
    }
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
