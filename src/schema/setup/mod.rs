//! Reads a setup, which may be a schema dump, into statements that both the catalog and a real
//! server take.
//!
//! Each statement is skipped or refused if its first words say so ([`triage`], [`session`]), kept
//! inside the scenario's schema ([`confine`]), parsed ([`respell`], [`alteration`]) and cut down to
//! what racelab understands ([`trim`]). Last, a MySQL dump is put in order ([`mysql_dump`]).

mod alteration;
mod confine;
mod mysql_dump;
mod pattern;
mod respell;
mod session;
mod triage;
mod trim;

use sqlparser::ast::Statement;
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(super) use alteration::{Alteration, IdentityChange, SequenceChange};
pub use confine::is_implied;
pub(super) use trim::TableOption;

use crate::script::{parse_tokens, sql_text, tokenize};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::Dialect;
use pattern::{span_of, starts};
use session::Session;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Debug)]
pub struct SetupStatement {
    pub sql: Statement,
    pub span: Option<Span>,
    /// An `ALTER` that sqlparser has no node for. `sql` is then an `ALTER TABLE` with just the name.
    pub(super) alteration: Option<Box<Alteration>>,
}

impl SetupStatement {
    pub fn new(sql: Statement, span: Option<Span>) -> Self {
        Self { sql, span, alteration: None }
    }

    /// Whether the statement reads or writes rows, and so is run by a database and not applied to a catalog.
    pub fn is_data(&self) -> bool {
        matches!(
            self.sql,
            Statement::Query(_) | Statement::Insert(_) | Statement::Update(_) | Statement::Delete(_)
        )
    }

    /// The statement as a server takes it, without a semicolon. No name in it has a schema, so on
    /// PostgreSQL the search path must put the scenario's own first, ahead of `pg_catalog` too.
    pub fn to_text(&self, dialect: Dialect) -> String {
        match (&self.sql, &self.alteration) {
            (Statement::AlterTable(target), Some(alteration)) => alteration.to_text(target, dialect),
            (sql, _) => sql_text(sql, dialect),
        }
    }
}

/// The statements of a setup that can change a result, in an order in which a server accepts them.
pub fn parse_setup(snippet: &Snippet, dialect: Dialect) -> Result<Vec<SetupStatement>> {
    let tokens = tokenize(&triage::without_client_commands(snippet)?, dialect)?;
    let mut session = Session::new(dialect);
    let mut statements = Vec::new();
    for tokens in tokens.split(|next| next.token == Token::SemiColon).filter(|tokens| !tokens.is_empty()) {
        let read = read(tokens, &mut session, dialect).map_err(|error| error.at(span_of(tokens)))?;
        statements.extend(read.into_iter().map(|statement| (statement, session.modes)));
    }
    match dialect {
        Dialect::Postgres => Ok(statements.into_iter().map(|(statement, _)| statement).collect()),
        Dialect::Mysql => mysql_dump::arrange(statements),
    }
}

fn read(tokens: &[TokenWithSpan], session: &mut Session, dialect: Dialect) -> Result<Vec<SetupStatement>> {
    if session.absorb(tokens)? || triage::is_inert(tokens) {
        return triage::require_one_statement(tokens).map(|()| Vec::new());
    }
    triage::refuse_unmodelled(tokens, dialect)?;
    let span = span_of(tokens);
    let mut tokens = confine::unqualify(tokens, dialect)?;
    let is_definition = starts(&tokens, "CREATE|ALTER|DROP|RENAME|TRUNCATE");
    if is_definition {
        confine::check_definition(&tokens, dialect)?;
        respell::rewrite(&mut tokens, dialect);
    }
    if let Some((target, alteration)) = alteration::parse(&tokens, dialect)? {
        return Ok(vec![SetupStatement { sql: target.into(), span, alteration: Some(Box::new(alteration)) }]);
    }
    let sql = parse_tokens(tokens.clone(), dialect)?;
    confine::check_names(&sql, dialect)?;
    if is_definition {
        respell::require_every_keyword(&tokens, &sql, dialect)?;
    }
    let needs_escapes = is_definition && tokens.iter().any(holds_quotes);
    let statements =
        trim::essentials(sql, session, dialect)?.into_iter().map(|sql| SetupStatement::new(sql, span));
    statements
        .map(|statement| if needs_escapes { printable(statement, dialect) } else { Ok(statement) })
        .collect()
}

fn holds_quotes(token: &TokenWithSpan) -> bool {
    pattern::text(token).contains(['\'', '"', '`', '\\'])
}

/// sqlparser prints some parts of a definition without escaping them. A server must read what was meant.
fn printable(statement: SetupStatement, dialect: Dialect) -> Result<SetupStatement> {
    match parse_text(statement.to_text(dialect), dialect) {
        Ok(sql) if sql == statement.sql => Ok(statement),
        _ => Err(Diagnostic::new("this statement cannot be passed to a server unchanged")
            .help("remove any quotes and backslashes from its types")),
    }
}

/// Parses a statement that racelab wrote.
fn parse_text(text: String, dialect: Dialect) -> Result<Statement> {
    parse_tokens(tokenize(&Snippet::detached(text), dialect)?, dialect)
}
