//! Reads a setup, which may be a dump, into statements for the catalog and the model.
//!
//! Each statement is skipped or left unread if its first words say so ([`triage`], [`session`]), freed of the
//! scenario's schema ([`confine`]), parsed ([`respell`], [`alteration`], [`copy`]) and cut down to what racelab
//! understands ([`trim`]). Last, a MySQL dump is put in order ([`mysql_dump`]).

mod alteration;
mod confine;
mod copy;
mod mysql_dump;
mod pattern;
mod respell;
mod rows;
mod session;
mod triage;
mod trim;

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use sqlparser::ast::{AlterTableOperation, Ident, ObjectName, Statement, TableConstraint};
use sqlparser::tokenizer::TokenWithSpan;

pub(super) use alteration::{Alteration, IdentityChange, SequenceChange};
pub use confine::is_implied;
pub(super) use trim::TableOption;

use super::{ForeignKey, Words};
use crate::script::lexer::{Lexeme, lex};
use crate::script::{Piece, parse_tokens, split, sql_text, tokenize};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::{Dialect, traverse};
use pattern::starts;
use rows::Rows;
use session::Session;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Debug)]
pub struct SetupStatement {
    body: Body,
    pub span: Option<Span>,
    /// An `ALTER` that sqlparser has no node for. `sql` is then an `ALTER TABLE` with just the name.
    pub(super) alteration: Option<Box<Alteration>>,
    /// Why the statement could not be read, if so. `sql` is then an empty `ALTER TABLE`.
    pub(super) unread: Option<Diagnostic>,
    /// The user's text, without the rows of a `COPY`.
    pub(super) written: Arc<str>,
    pub(super) is_from_dump: bool,
    /// Whether MySQL's `foreign_key_checks` is off.
    ignores_foreign_keys: bool,
}

#[derive(Clone, Debug)]
enum Body {
    Parsed(Box<Statement>),
    Rows(Box<Rows>),
}

impl Body {
    fn parsed(sql: impl Into<Statement>) -> Self {
        Self::Parsed(Box::new(sql.into()))
    }

    fn empty() -> Self {
        Self::parsed(alteration::alter_table(Ident::new(""), Vec::new()))
    }
}

impl SetupStatement {
    pub fn new(sql: Statement, span: Option<Span>) -> Self {
        Self {
            body: Body::parsed(sql),
            span,
            alteration: None,
            unread: None,
            written: Arc::default(),
            is_from_dump: false,
            ignores_foreign_keys: false,
        }
    }

    fn into_unread(self, error: Diagnostic) -> Self {
        Self { body: Body::empty(), unread: Some(error), ..self }
    }

    pub fn sql(&self) -> Cow<'_, Statement> {
        match &self.body {
            Body::Parsed(sql) => Cow::Borrowed(sql),
            Body::Rows(rows) => Cow::Owned(rows.parse().expect("the text has been parsed before")),
        }
    }

    /// The tables that it inserts into, each with the number of rows if they are listed.
    pub fn insertions(&self) -> Vec<(ObjectName, Option<usize>)> {
        let sql = match &self.body {
            Body::Parsed(sql) => &**sql,
            Body::Rows(rows) => return vec![(rows.table.clone(), Some(rows.count))],
        };
        let mut found = Vec::new();
        let ControlFlow::Continue(()) = traverse::statements(sql, |sql| {
            found.extend(rows::insertion(sql).map(|(table, count)| (table.clone(), count)));
            traverse::GO_ON
        });
        found
    }

    /// The names that the statement has outside its strings.
    pub fn words(&self, dialect: Dialect) -> Words {
        lex(&self.written, dialect).iter().filter_map(Lexeme::name).collect()
    }

    /// Whether the statement reads or writes rows, and so is run by a database and not applied to a catalog.
    pub fn is_data(&self) -> bool {
        let Body::Parsed(sql) = &self.body else { return true };
        matches!(
            **sql,
            Statement::Query(_) | Statement::Insert(_) | Statement::Update(_) | Statement::Delete(_)
        )
    }

    /// Whether the rows so far must keep a foreign key that `is_new`, or else one that the statement validates.
    /// The server that wrote a dump has seen to its rows.
    pub fn validates(&self, key: &ForeignKey, is_new: bool, dialect: Dialect) -> bool {
        let Statement::AlterTable(alter) = &*self.sql() else { return false };
        let validates = |operation: &AlterTableOperation| match operation {
            AlterTableOperation::AddConstraint { constraint: TableConstraint::ForeignKey(_), not_valid } => {
                is_new && !not_valid
            }
            AlterTableOperation::AddColumn { .. } => is_new,
            AlterTableOperation::ValidateConstraint { name } => dialect.refers_to(name, &key.name),
            _ => false,
        };
        !self.is_from_dump && !self.ignores_foreign_keys && alter.operations.iter().any(validates)
    }

    /// The table whose `fillfactor` the statement changes.
    pub fn sets_fill_factor(&self) -> Option<&ObjectName> {
        match (&self.body, self.alteration.as_deref()) {
            (Body::Parsed(sql), Some(Alteration::FillFactor(_)))
                if let Statement::AlterTable(alter) = &**sql =>
            {
                Some(&alter.name)
            }
            _ => None,
        }
    }

    /// The statement without a semicolon.
    pub fn to_text(&self, dialect: Dialect) -> String {
        match (&*self.sql(), &self.alteration) {
            _ if self.unread.is_some() => self.written.to_string(),
            (Statement::AlterTable(target), Some(alteration)) => alteration.to_text(target, dialect),
            (sql, _) => sql_text(sql, dialect),
        }
    }
}

/// The statements of a setup that can change a result, in an order in which a server accepts them.
pub fn parse_setup(snippet: &Snippet, dialect: Dialect) -> Result<Vec<SetupStatement>> {
    let mut session = Session::new(dialect);
    let mut statements = Vec::new();
    for piece in split(snippet, dialect) {
        let (text, rows) = match &piece {
            Piece::Statement(text) => (text, None),
            Piece::Copy { statement, rows } => (statement, Some(rows)),
            Piece::ClientCommand(line) => {
                triage::skip_client_command(line)?;
                continue;
            }
        };
        let span = text.span(0..text.text.len());
        let tokens = match tokenize(text, dialect) {
            Ok(tokens) if tokens.is_empty() || session.absorb(&tokens).map_err(|error| error.at(span))? => {
                continue;
            }
            Ok(tokens) if triage::is_sqlites_own(&tokens) => {
                let error = Diagnostic::new("only SQLite has this statement");
                return Err(error.at(span).help("run the file with `--db sqlite:`"));
            }
            Ok(tokens) if triage::is_inert(&tokens) && alteration::fill_factor(&tokens).is_none() => {
                triage::require_one_statement(&tokens)?;
                continue;
            }
            // A quote that is never closed takes the rest of the file along.
            Err(error) if !session.is_dump || error.message.contains("never closed") => return Err(error),
            tokens => tokens,
        };
        let blank = SetupStatement {
            written: text.text.as_str().into(),
            is_from_dump: session.is_dump,
            ignores_foreign_keys: session.modes.ignores_foreign_keys,
            ..SetupStatement::new(alteration::alter_table(Ident::new(""), Vec::new()).into(), span)
        };
        let read = tokens.and_then(|tokens| read(tokens, text, rows, &blank, &session, dialect));
        let read = match read.map_err(|error| error.at(span)) {
            Ok(read) => read,
            Err(error) if error.is_unsupported || session.is_dump => vec![blank.into_unread(error)],
            Err(error) => return Err(error),
        };
        statements.extend(read.into_iter().map(|statement| (statement, session.modes)));
    }
    Ok(match dialect {
        Dialect::Postgres => statements.into_iter().map(|(statement, _)| statement).collect(),
        Dialect::Mysql => mysql_dump::arrange(statements),
    })
}

/// Fills `blank` in, once for each statement that the tokens come to.
fn read(
    tokens: Vec<TokenWithSpan>,
    text: &Snippet,
    rows: Option<&Snippet>,
    blank: &SetupStatement,
    session: &Session,
    dialect: Dialect,
) -> Result<Vec<SetupStatement>> {
    triage::refuse_unmodelled(&tokens, dialect)?;
    let mut tokens = confine::unqualify(tokens, dialect)?;
    let is_definition = starts(&tokens, "CREATE|ALTER|DROP|RENAME|TRUNCATE");
    if is_definition {
        confine::check_definition(&tokens, dialect)?;
        respell::rewrite(&mut tokens, dialect);
    } else {
        session.require_plain_values()?;
    }
    if let Some((target, alteration)) = alteration::parse(&tokens, dialect)? {
        return Ok(vec![SetupStatement {
            body: Body::parsed(target),
            alteration: Some(Box::new(alteration)),
            ..blank.clone()
        }]);
    }
    let statements = match rows {
        Some(rows) => Vec::from_iter(Some(copy::as_insert(&tokens, rows)?).filter(|_| !rows.text.is_empty())),
        None if is_definition => {
            let sql = parse_tokens(tokens.clone(), dialect)?;
            respell::require_every_keyword(&tokens, &sql, dialect)?;
            trim::essentials(sql, session, dialect)?
        }
        None => trim::essentials(parse_tokens(tokens, dialect)?, session, dialect)?,
    };
    let body = |sql| match Rows::of(&sql, text, rows, dialect) {
        Some(rows) => Body::Rows(Box::new(rows)),
        None => Body::parsed(sql),
    };
    Ok(statements.into_iter().map(|sql| SetupStatement { body: body(sql), ..blank.clone() }).collect())
}

/// Parses a statement that racelab wrote.
fn parse_text(text: String, dialect: Dialect) -> Result<Statement> {
    parse_tokens(tokenize(&Snippet::detached(text), dialect)?, dialect)
}
