//! Finding what a name refers to.

use std::fmt::Display;

use sqlparser::ast::{Ident, ObjectName};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::{Catalog, ColumnId, EnumType, Index, IndexId, OtherIndex, Table, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{Expr, SequenceId};
use crate::sql::{Dialect, Type, Value};

/// The names by which a scenario may refer to its own schema.
pub(super) const OWN_SCHEMAS: [&str; 2] = ["public", "main"];

/// The name without its `public.` or `main.`. Any other schema is refused.
pub(super) fn local_name(name: &ObjectName, dialect: Dialect) -> Result<&Ident, Diagnostic> {
    let parts: Option<Vec<&Ident>> = name.0.iter().map(|part| part.as_ident()).collect();
    match parts.as_deref() {
        Some([name]) => Ok(name),
        Some([schema, name]) if OWN_SCHEMAS.iter().any(|own| dialect.refers_to(schema, own)) => Ok(name),
        _ => Err(outside_schema(name).at(Span::of(name))),
    }
}

pub(super) fn outside_schema(name: impl Display) -> Diagnostic {
    Diagnostic::unsupported(format!("`{name}`, which is in another schema"))
}

/// [`Dialect::refers_to`] for two defined names. It allocates nothing, as it runs over whole schemas.
pub(super) fn same_name(dialect: Dialect, a: &str, b: &str) -> bool {
    match dialect {
        Dialect::Postgres => a == b,
        Dialect::Mysql => a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase(),
    }
}

/// The index of the name that `ident` refers to.
pub(super) fn position<'a>(
    ident: &Ident,
    mut names: impl Iterator<Item = &'a String>,
    dialect: Dialect,
) -> Option<usize> {
    let name = dialect.name_of(ident);
    names.position(|known| same_name(dialect, known, &name))
}

/// The index of the name that `ident` refers to, or the error for an unknown `kind` of object.
pub(super) fn resolve<'a>(
    kind: &str,
    ident: &Ident,
    names: impl Iterator<Item = &'a String> + Clone,
    dialect: Dialect,
) -> Result<usize, Diagnostic> {
    position(ident, names.clone(), dialect).ok_or_else(|| unknown(kind, ident, names, dialect))
}

/// Reads the text that `nextval` and its kin take: a name that may be quoted and qualified.
pub(super) fn name_in_text(text: &str) -> Result<Ident, Diagnostic> {
    let parts = Parser::new(&PostgreSqlDialect {})
        .try_with_sql(text)
        .and_then(|mut parser| parser.parse_multipart_identifier())
        .map_err(|_| Diagnostic::new(format!("`{text}` is not a name")))?;
    // The parts' spans point into `text`, not into a file.
    let parts =
        parts.into_iter().map(|part| Ident { quote_style: part.quote_style, ..Ident::new(part.value) });
    local_name(&ObjectName::from(parts.collect::<Vec<_>>()), Dialect::Postgres).cloned()
}

impl Catalog {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    pub fn find_table(&self, name: &ObjectName) -> Option<TableId> {
        position(
            local_name(name, self.dialect).ok()?,
            self.tables.iter().map(|table| &table.name),
            self.dialect,
        )
    }

    pub fn table(&self, name: &ObjectName) -> Result<TableId, Diagnostic> {
        resolve(
            "table",
            local_name(name, self.dialect)?,
            self.tables.iter().map(|table| &table.name),
            self.dialect,
        )
    }

    /// A sequence, by the text that `nextval` was given.
    pub fn sequence(&self, name: &str) -> Result<SequenceId, Diagnostic> {
        self.sequence_named(&name_in_text(name)?)
    }

    pub(super) fn sequence_named(&self, name: &Ident) -> Result<SequenceId, Diagnostic> {
        resolve("sequence", name, self.sequences.iter().map(|sequence| &sequence.name), self.dialect)
    }

    /// A table, and all that foreign keys tie it to, however far away.
    pub fn relatives(&self, table: TableId) -> Vec<TableId> {
        let mut found = indexmap::IndexSet::from([table]);
        for next in 0.. {
            let Some(table) = found.get_index(next).map(|&id| &self.tables[id]) else { break };
            found.extend(table.foreign_keys.iter().map(|key| key.parent));
            found.extend(table.referenced_by.iter().map(|&(child, _)| child));
        }
        found.into_iter().collect()
    }

    pub fn user_type(&self, name: &Ident) -> Option<Type> {
        self.enumeration(name).map(EnumType::ty)
    }

    pub(super) fn enumeration(&self, name: &Ident) -> Option<&EnumType> {
        Some(&self.enums[position(name, self.enums.iter().map(|known| &known.name), self.dialect)?])
    }
}

impl Table {
    pub fn column(&self, name: &Ident, dialect: Dialect) -> Result<ColumnId, Diagnostic> {
        resolve("column", name, self.columns.iter().map(|column| &column.name), dialect)
    }

    /// Whether a write to the table must be checked against other rows, unique keys apart.
    pub fn has_row_checks(&self) -> bool {
        self.foreign_keys.len() + self.referenced_by.len() + self.exclusions.len() > 0
    }

    /// Names a row by its primary key, such as `account(id = 7)`.
    pub fn describe_row(&self, row: &[Value]) -> String {
        let Some(key) = self.primary_columns() else {
            return format!("a row of {}", self.name);
        };
        let values = key.iter().map(|&column| format!("{} = {}", self.columns[column].name, row[column]));
        format!("{}({})", self.name, itertools::join(values, ", "))
    }

    pub fn primary_key(&self) -> Option<IndexId> {
        self.indexes.iter().position(|index| index.primary)
    }

    /// The key that a row is known by: the primary one, or else a unique one that has no NULLs.
    pub fn identifying_key(&self) -> Option<(IndexId, Vec<ColumnId>)> {
        let unique =
            self.indexes.iter().enumerate().filter(|(_, index)| index.unique && index.predicate.is_none());
        let keys = unique.filter_map(|(id, index)| Some((id, index.columns()?)));
        let keys = keys.filter(|(_, columns)| columns.iter().all(|&column| self.columns[column].not_null));
        keys.min_by_key(|&(id, _)| !self.indexes[id].primary)
    }

    /// The indexes whose keys make up an entry of this index. InnoDB ends each entry with the primary key.
    #[inline]
    pub fn entry_of(&self, index: IndexId, dialect: Dialect) -> impl Iterator<Item = &Index> {
        let primary = self.primary_key().filter(|&primary| dialect == Dialect::Mysql && primary != index);
        std::iter::once(index).chain(primary).map(|index| &self.indexes[index])
    }

    pub fn primary_columns(&self) -> Option<Vec<ColumnId>> {
        self.indexes[self.primary_key()?].columns()
    }
}

impl Index {
    /// The index's columns, unless some key is an expression.
    pub fn columns(&self) -> Option<Vec<ColumnId>> {
        let column = |(key, _): &(Expr, Type)| match key {
            Expr::Column(reference) => Some(reference.column),
            _ => None,
        };
        self.keys.iter().map(column).collect()
    }
}

impl OtherIndex {
    /// Whether a row has an entry, which a partial index may deny it.
    pub fn holds(&self, row: &[Value]) -> bool {
        self.predicate.iter().all(|predicate| predicate.eval_on(&[row]) == Ok(Value::Bool(true)))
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
