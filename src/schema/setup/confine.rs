//! Keeps a setup inside its own schema. On a server the schema has another name, and beside it are
//! the user's databases (on MySQL) or the catalogs that all databases share (on PostgreSQL).

use std::ops::ControlFlow;

use sqlparser::ast::{self, ArrayElemTypeDef, DataType, Ident, ObjectName, Statement, TableFactor, Visitor};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Result;
use super::pattern::{after, find, ident, length, span_of, starts};
use crate::schema::lookup::{OWN_SCHEMAS, name_in_text, outside_schema};
use crate::script::sql_text;
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, traverse};

/// Takes `public.`, `main.` and `pg_catalog.` off every name, and off the names given to `nextval`.
pub(super) fn unqualify(mut tokens: &[TokenWithSpan], dialect: Dialect) -> Result<Vec<TokenWithSpan>> {
    let mut kept: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    while let [first, rest @ ..] = tokens {
        let starts_name = rest.first().is_some_and(|next| next.token == Token::Period)
            && kept.last().is_none_or(|last| last.token != Token::Period);
        if starts_name && ident(first).is_some_and(|schema| is_implied(&schema, dialect)) {
            tokens = &rest[1..];
            continue;
        }
        kept.push(first.clone());
        tokens = rest;
        let calls_sequence = |name: Ident| {
            ["nextval", "currval", "setval"].iter().any(|known| name.value.eq_ignore_ascii_case(known))
        };
        if rest.first().is_some_and(|next| next.token == Token::LParen)
            && ident(first).is_some_and(calls_sequence)
            && let [parenthesis, argument @ ..] = rest
        {
            kept.extend([parenthesis.clone(), sequence_argument(argument)?]);
            tokens = &argument[1..];
        }
    }
    Ok(kept)
}

/// Whether a qualifier means the scenario's own schema, and so is taken off.
pub fn is_implied(schema: &Ident, dialect: Dialect) -> bool {
    OWN_SCHEMAS.iter().any(|own| dialect.refers_to(schema, own))
        || dialect == Dialect::Postgres && dialect.refers_to(schema, "pg_catalog")
}

fn sequence_argument(tokens: &[TokenWithSpan]) -> Result<TokenWithSpan> {
    let place = span_of(tokens.get(..1).unwrap_or_default());
    match tokens.first() {
        Some(TokenWithSpan { token: Token::SingleQuotedString(text), span })
            if starts(tokens, "_ ::? regclass? ,|)") =>
        {
            let name = name_in_text(text).map_err(|error| error.at(place))?;
            refuse_reserved(&name, Dialect::Postgres).map_err(|error| error.at(place))?;
            Ok(TokenWithSpan::new(Token::SingleQuotedString(sql_text(&name, Dialect::Postgres)), *span))
        }
        _ => Err(Diagnostic::new("a sequence is named by a plain string here")
            .at(place)
            .help("a column's own sequence is called `'table_column_seq'`")),
    }
}

/// In a definition a dot can only follow a schema, or the table that owns a sequence.
pub(super) fn check_definition(tokens: &[TokenWithSpan], dialect: Dialect) -> Result {
    let owner = find(tokens, "OWNED BY _ . _").unwrap_or_default();
    let dot = (1..tokens.len()).find(|at| tokens[*at].token == Token::Period && !owner.contains(at));
    if let Some(dot) = dot {
        let name = &tokens[dot - 1..dot - 1 + length(&tokens[dot - 1..], "name").unwrap_or(2)];
        let text: String = name.iter().map(|part| part.token.to_string()).collect();
        return Err(outside_schema(text).at(span_of(name)));
    }
    // Any other relation that a statement names must be in the catalog, so it has passed this test.
    let dropped = after(tokens, "DROP").into_iter().flatten();
    let defined =
        ["CREATE|ALTER _ IF? NOT? EXISTS? ONLY?", "RENAME TO|AS", "RENAME TABLE _ TO", "SEQUENCE NAME"]
            .iter()
            .filter_map(|pattern| tokens.get(find(tokens, pattern)?.end));
    dropped.chain(defined).filter_map(ident).try_for_each(|name| refuse_reserved(&name, dialect))
}

/// A table called `pg_…` could be the server's own, and one called `main` would pass for a qualifier.
fn refuse_reserved(name: &Ident, dialect: Dialect) -> Result {
    if !(is_implied(name, dialect)
        || dialect == Dialect::Postgres && dialect.name_of(name).starts_with("pg_"))
    {
        return Ok(());
    }
    Err(Diagnostic::new(format!("the name `{}` is reserved", name.value))
        .at(Span::from_sql(name.span))
        .help("a table cannot be called `public` or `main`, nor on PostgreSQL start with `pg_`"))
}

/// Outside a definition a dot may follow a table, so only the syntax tree shows which names have a schema.
pub(super) fn check_names(statement: &Statement, dialect: Dialect) -> Result {
    traverse::with(statement, &mut Guard(dialect)).break_value().map_or(Ok(()), Err)
}

struct Guard(Dialect);

impl Guard {
    fn name(&self, name: &ObjectName) -> ControlFlow<Diagnostic> {
        match name.0.as_slice() {
            [_] => ControlFlow::Continue(()),
            _ => ControlFlow::Break(outside_schema(name).at(Span::of(name))),
        }
    }

    fn data_type(&self, ty: &DataType) -> ControlFlow<Diagnostic> {
        match ty {
            DataType::Custom(name, _) => self.name(name),
            DataType::Array(
                ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _),
            ) => self.data_type(element),
            _ => ControlFlow::Continue(()),
        }
    }

    fn table(&self, name: Option<&Ident>) -> ControlFlow<Diagnostic> {
        name.and_then(|name| refuse_reserved(name, self.0).err())
            .map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }
}

impl Visitor for Guard {
    type Break = Diagnostic;

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Diagnostic> {
        self.name(name)?;
        self.table(name.0.first().and_then(|part| part.as_ident()))
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<Diagnostic> {
        match select.into {
            Some(_) => ControlFlow::Break(
                Diagnostic::unsupported("`SELECT … INTO`")
                    .help("create the table, and fill it with `INSERT … SELECT`"),
            ),
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Diagnostic> {
        match table {
            TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => {
                self.table(alias.as_ref().map(|alias| &alias.name))
            }
            TableFactor::Function { name, .. } => self.name(name),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<Diagnostic> {
        match expr {
            ast::Expr::Function(ast::Function { name, .. }) | ast::Expr::Collate { collation: name, .. } => {
                self.name(name)
            }
            ast::Expr::Cast { data_type, .. }
            | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => self.data_type(data_type),
            ast::Expr::CompoundIdentifier(parts) if parts.len() > 2 => self.name(&parts.clone().into()),
            _ => ControlFlow::Continue(()),
        }
    }
}
