//! The catalog: the tables, keys and sequences that a scenario's setup defines.
//!
//! The catalog's expressions read the table's own row as slot 0.

mod build;
mod lookup;
mod omission;
mod setup;
#[cfg(test)]
mod tests;

use sqlparser::ast;

pub use omission::{Events, Omission, Omissions, Reach, Words};
pub use setup::{SetupStatement, is_implied, parse_setup};

use crate::sql::expr::{Expr, SequenceId};
use crate::sql::{Dialect, Type};

pub type TableId = usize;
/// A column's position in its table.
pub type ColumnId = usize;
/// An index's position in its table.
pub type IndexId = usize;

/// Tells a table, column, sequence or the like from all others that its catalog ever held, whatever is
/// renamed or dropped around it.
pub type Identity = u32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub dialect: Dialect,
    pub tables: Vec<Table>,
    pub sequences: Vec<Sequence>,
    pub enums: Vec<EnumType>,
    pub omissions: Omissions,
    definitions: build::Definitions,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub identity: Identity,
    pub name: String,
    pub columns: Vec<Column>,
    /// The indexes, in the order in which the server maintains them. On MySQL the clustered index is first.
    pub indexes: Vec<Index>,
    /// PostgreSQL's indexes that are no B-tree, those of exclusion constraints too.
    pub other_indexes: Vec<OtherIndex>,
    /// How much of each of PostgreSQL's pages is filled, in percent, if the setup says.
    pub fill_factor: Option<u8>,
    pub checks: Vec<Check>,
    pub exclusions: Vec<Exclusion>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The foreign keys that point here, as a table and a position in its `foreign_keys`.
    pub referenced_by: Vec<(TableId, usize)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub identity: Identity,
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    /// For `serial` and identity columns, a call of `nextval`.
    pub default: Option<Expr>,
    /// `GENERATED ALWAYS AS IDENTITY`: only `OVERRIDING SYSTEM VALUE` can give it another value.
    pub always_default: bool,
    /// `GENERATED ALWAYS AS (…)`.
    pub generated: Option<Expr>,
    /// MySQL's `ON UPDATE CURRENT_TIMESTAMP`.
    pub on_update: Option<Expr>,
    /// MySQL's counter, which fills in for NULL and 0, and which larger values push up.
    pub auto_increment: Option<SequenceId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    pub name: String,
    /// The sort keys: columns or expressions, each with its type.
    pub keys: Vec<(Expr, Type)>,
    /// For each key, whether it is sorted downwards.
    pub descending: Vec<bool>,
    /// The primary key. On MySQL also the unique key that InnoDB clusters by when there is none.
    pub primary: bool,
    pub unique: bool,
    pub nulls_distinct: bool,
    /// The `WHERE` of a partial index.
    pub predicate: Option<Expr>,
    /// The columns of `INCLUDE`.
    pub included: Vec<ColumnId>,
    pub fill_factor: Option<u8>,
    pub timing: Timing,
}

/// An index whose entries the model does not keep. Only the serializable level can tell that it is there.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherIndex {
    pub name: String,
    /// Whether it is a GiST index, whose searches the model follows.
    pub is_gist: bool,
    pub keys: Vec<(Expr, Type)>,
    pub predicate: Option<Expr>,
    /// Every column that its entries depend on.
    pub columns: Vec<ColumnId>,
}

/// When a constraint is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    NotDeferrable,
    InitiallyImmediate,
    InitiallyDeferred,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub name: String,
    pub condition: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exclusion {
    pub name: String,
    /// True when the rows in slots 0 and 1 may not both exist. It includes the `WHERE`, for both.
    pub conflict: Expr,
    /// The parts of it that an index can search by: the `WHERE`, the values under `=`, and a range under `&&`.
    pub predicate: Option<Expr>,
    pub equal: Vec<(Expr, Type)>,
    pub overlapping: Option<Expr>,
    pub timing: Timing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub identity: Identity,
    pub name: String,
    /// The referencing columns, in the order of the keys of `parent_index`.
    pub columns: Vec<ColumnId>,
    pub parent: TableId,
    pub parent_columns: Vec<ColumnId>,
    pub parent_index: IndexId,
    /// An index of this table that starts with `columns`. MySQL always has one.
    pub child_index: Option<IndexId>,
    pub on_delete: ast::ReferentialAction,
    pub on_update: ast::ReferentialAction,
    pub timing: Timing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// A restart gives the sequence a new identity.
    pub identity: Identity,
    pub name: String,
    pub start: i64,
    pub increment: i64,
}

impl Sequence {
    /// Whether the sequence gives 1, 2, 3 and so on.
    pub fn counts_from_one(&self) -> bool {
        (self.start, self.increment) == (1, 1)
    }
}

/// A type that `CREATE TYPE … AS ENUM` made.
#[derive(Clone, Debug, PartialEq)]
pub struct EnumType {
    pub identity: Identity,
    pub name: String,
    pub labels: Vec<String>,
}

impl EnumType {
    pub fn ty(&self) -> Type {
        Type::enumeration(&self.name, self.labels.clone(), Dialect::Postgres)
    }
}
