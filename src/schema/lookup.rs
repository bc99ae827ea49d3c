//! Finding what a name refers to.

use sqlparser::ast::{Ident, ObjectName};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::{Catalog, ColumnId, Index, IndexId, Table, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{Expr, SequenceId};
use crate::sql::{Dialect, Type};

/// The name without its `public.` or `main.`. Any other schema is refused.
pub(super) fn local_name(name: &ObjectName, dialect: Dialect) -> Result<&Ident, Diagnostic> {
    let parts: Option<Vec<&Ident>> = name.0.iter().map(|part| part.as_ident()).collect();
    match parts.as_deref() {
        Some([name]) => Ok(name),
        Some([schema, name]) if ["public", "main"].iter().any(|own| dialect.refers_to(schema, own)) => {
            Ok(name)
        }
        _ => Err(Diagnostic::new(format!("`{name}` is outside the scenario's schema"))
            .at(Span::of(name))
            .help("a scenario has one schema: remove the qualifier")),
    }
}

/// Reads the text that `nextval` and its kin take: a name that may be quoted and qualified.
pub(super) fn name_in_text(text: &str) -> Result<Ident, Diagnostic> {
    let parts = Parser::new(&PostgreSqlDialect {})
        .try_with_sql(text)
        .and_then(|mut parser| parser.parse_multipart_identifier())
        .map_err(|_| Diagnostic::new(format!("`{text}` is not a name")))?;
    // Their places are in `text`, not in a file.
    let parts =
        parts.into_iter().map(|part| Ident { quote_style: part.quote_style, ..Ident::new(part.value) });
    local_name(&ObjectName::from(parts.collect::<Vec<_>>()), Dialect::Postgres).cloned()
}

impl Catalog {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    pub fn find_table(&self, name: &ObjectName) -> Option<TableId> {
        let name = local_name(name, self.dialect).ok()?;
        self.tables.iter().position(|table| self.dialect.refers_to(name, &table.name))
    }

    pub fn table(&self, name: &ObjectName) -> Result<TableId, Diagnostic> {
        let ident = local_name(name, self.dialect)?;
        self.find_table(name)
            .ok_or_else(|| unknown("table", ident, self.tables.iter().map(|table| &table.name), self.dialect))
    }

    /// A sequence, by the text that `nextval` was given.
    pub fn sequence(&self, name: &str) -> Result<SequenceId, Diagnostic> {
        let ident = name_in_text(name)?;
        let names = || self.sequences.iter().map(|sequence| &sequence.name);
        names()
            .position(|name| self.dialect.refers_to(&ident, name))
            .ok_or_else(|| unknown("sequence", &ident, names(), self.dialect))
    }

    pub fn user_type(&self, name: &Ident) -> Option<Type> {
        self.types.iter().find(|(known, _)| self.dialect.refers_to(name, known)).map(|(_, ty)| ty.clone())
    }
}

impl Table {
    pub fn find_column(&self, name: &Ident, dialect: Dialect) -> Option<ColumnId> {
        self.columns.iter().position(|column| dialect.refers_to(name, &column.name))
    }

    pub fn column(&self, name: &Ident, dialect: Dialect) -> Result<ColumnId, Diagnostic> {
        self.find_column(name, dialect)
            .ok_or_else(|| unknown("column", name, self.columns.iter().map(|column| &column.name), dialect))
    }

    pub fn primary_key(&self) -> Option<IndexId> {
        self.indexes.iter().position(|index| index.primary)
    }
}

impl Index {
    /// Its columns, unless some key is an expression.
    pub fn columns(&self) -> Option<Vec<ColumnId>> {
        let column = |(key, _): &(Expr, Type)| match key {
            Expr::Column(reference) => Some(reference.column),
            _ => None,
        };
        self.keys.iter().map(column).collect()
    }
}

/// The error for a name that is none of the `known` ones, which may be for want of quotes.
pub(super) fn unknown<'a>(
    kind: &str,
    ident: &Ident,
    known: impl Iterator<Item = &'a String> + Clone,
    dialect: Dialect,
) -> Diagnostic {
    let name = dialect.name_of(ident);
    let error = Diagnostic::unknown(kind, &name, known.clone()).at(Span::from_sql(ident.span));
    match known.into_iter().find(|known| known.eq_ignore_ascii_case(&name)) {
        Some(known) => {
            error.help(format!("PostgreSQL folds unquoted names to lower case: write `\"{known}\"`"))
        }
        None => error,
    }
}
