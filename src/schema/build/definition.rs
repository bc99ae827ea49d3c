//! What the statements so far have defined, in a form that survives renaming and reordering.

use sqlparser::ast::{BinaryOperator, DataType, ForeignKeyConstraint, Ident, ReferentialAction};

use super::Result;
use super::formula::Formula;
use crate::schema::lookup::{position, resolve};
use crate::schema::{ColumnId, Identity, Timing};
use crate::sql::Dialect;
use crate::sql::expr::SequenceId;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::schema) struct Definitions {
    /// A definition for each of the catalog's tables, in the same order.
    pub(super) tables: Vec<TableDefinition>,
    /// A definition for each of the catalog's sequences, in the same order.
    pub(super) sequences: Vec<SequenceDefinition>,
    /// MySQL's foreign keys whose parent does not exist yet, each with its own table.
    pub(super) waiting: Vec<(Identity, ForeignKeyConstraint)>,
    pub(super) last_identity: Identity,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SequenceDefinition {
    /// Unlike the identity in the catalog, this one outlasts a restart.
    pub identity: Identity,
    /// The column that owns the sequence, and with which it is dropped.
    pub owner: Option<Identity>,
    /// The value that a plain `RESTART` goes back to.
    pub start: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct TableDefinition {
    pub identity: Identity,
    pub name: String,
    /// The collation that MySQL gives to text columns that name none.
    pub collation: Option<String>,
    pub columns: Vec<ColumnDefinition>,
    /// The constraints and indexes, in the server's order.
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ColumnDefinition {
    pub identity: Identity,
    pub name: String,
    pub ty: ColumnType,
    pub not_null: bool,
    pub fill: Fill,
    pub on_update: Option<Formula>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ColumnType {
    pub sql: DataType,
    pub collation: Option<String>,
    /// The enum that `sql` names.
    pub user_type: Option<Identity>,
}

/// Where a column's value comes from when a statement gives none. An identity here is a sequence's.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fill {
    Null,
    Default(Formula),
    Generated(Formula),
    Serial(Identity),
    Identity { sequence: Identity, always: bool },
    AutoIncrement(Identity),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Constraint {
    pub identity: Identity,
    pub name: String,
    pub timing: Timing,
    /// False for `NOT ENFORCED`, and for an index that is no B-tree: those enforce nothing.
    pub active: bool,
    /// Whether its index is a GiST, with the usual operators and with nothing left out.
    pub is_gist: bool,
    pub fill_factor: Option<u8>,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rule {
    Key(Key),
    Check(Formula),
    Exclusion { elements: Vec<(Formula, BinaryOperator)>, predicate: Option<Formula> },
    Reference(Reference),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Key {
    pub kind: KeyKind,
    pub parts: Vec<KeyPart>,
    /// The columns of `INCLUDE`. An index that is no B-tree also has those here whose expression the model lacks.
    pub included: Vec<Identity>,
    pub nulls_distinct: bool,
    pub predicate: Option<Formula>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyKind {
    Primary,
    Unique,
    Plain,
    /// Made by InnoDB for a foreign key, and dropped as soon as another index can serve.
    Automatic,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeyPart {
    pub value: Formula,
    /// MySQL's `column(n)`: only the first n characters count.
    pub prefix: Option<u32>,
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reference {
    pub columns: Vec<Identity>,
    pub parent: Identity,
    pub parent_columns: Vec<Identity>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

impl Definitions {
    pub(super) fn sequence(&self, identity: Identity) -> SequenceId {
        let place = self.sequences.iter().position(|sequence| sequence.identity == identity);
        place.expect("a sequence is dropped only after its users")
    }
}

impl TableDefinition {
    pub fn find_column(&self, name: &Ident, dialect: Dialect) -> Option<ColumnId> {
        position(name, self.columns.iter().map(|column| &column.name), dialect)
    }

    pub fn column(&self, name: &Ident, dialect: Dialect) -> Result<ColumnId> {
        resolve("column", name, self.columns.iter().map(|column| &column.name), dialect)
    }

    pub fn identities(&self, names: &[Ident], dialect: Dialect) -> Result<Vec<Identity>> {
        names.iter().map(|name| Ok(self.columns[self.column(name, dialect)?].identity)).collect()
    }

    pub fn place(&self, column: Identity) -> ColumnId {
        let place = self.columns.iter().position(|known| known.identity == column);
        place.expect("a column is dropped only after its users")
    }

    pub fn column_of(&self, column: Identity) -> &ColumnDefinition {
        &self.columns[self.place(column)]
    }

    /// The table's B-tree indexes.
    pub fn keys(&self) -> impl Iterator<Item = (&Constraint, &Key)> {
        self.constraints.iter().filter(|known| known.active).filter_map(|known| Some((known, known.key()?)))
    }

    pub fn primary_key(&self) -> Option<&Key> {
        self.keys().map(|(_, key)| key).find(|key| key.kind == KeyKind::Primary)
    }

    pub fn formulas(&self) -> impl Iterator<Item = &Formula> {
        let of_columns = self.columns.iter().filter_map(|column| column.fill.formula());
        of_columns.chain(self.constraints.iter().flat_map(|constraint| constraint.rule.formulas()))
    }

    pub fn uses(&self, target: Identity) -> bool {
        self.columns.iter().any(|column| column.ty.user_type == Some(target) || column.fill.uses(target))
            || self.constraints.iter().any(|constraint| constraint.rule.uses(target))
    }
}

impl Fill {
    pub fn formula(&self) -> Option<&Formula> {
        match self {
            Self::Default(formula) | Self::Generated(formula) => Some(formula),
            _ => None,
        }
    }

    pub fn uses(&self, target: Identity) -> bool {
        match self {
            Self::Null => false,
            Self::Default(formula) | Self::Generated(formula) => formula.uses(target),
            Self::Serial(sequence) | Self::Identity { sequence, .. } | Self::AutoIncrement(sequence) => {
                *sequence == target
            }
        }
    }
}

impl Constraint {
    pub fn key(&self) -> Option<&Key> {
        match &self.rule {
            Rule::Key(key) => Some(key),
            _ => None,
        }
    }
}

impl Rule {
    /// Whether an index of the same name enforces the constraint.
    pub fn is_index(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Exclusion { .. })
    }

    pub fn formulas(&self) -> Vec<&Formula> {
        match self {
            Self::Key(key) => key.parts.iter().map(|part| &part.value).chain(&key.predicate).collect(),
            Self::Check(condition) => vec![condition],
            Self::Exclusion { elements, predicate } => {
                elements.iter().map(|(value, _)| value).chain(predicate).collect()
            }
            Self::Reference(_) => Vec::new(),
        }
    }

    pub fn uses(&self, target: Identity) -> bool {
        match self {
            Self::Reference(Reference { columns, parent, parent_columns, .. }) => {
                *parent == target || columns.contains(&target) || parent_columns.contains(&target)
            }
            Self::Key(key) if key.included.contains(&target) => true,
            _ => self.formulas().iter().any(|formula| formula.uses(target)),
        }
    }
}

impl Key {
    pub fn is_unique(&self) -> bool {
        matches!(self.kind, KeyKind::Primary | KeyKind::Unique)
    }

    /// The whole columns that the key starts with.
    pub fn leading_columns(&self) -> Vec<Identity> {
        self.parts.iter().map_while(|part| part.value.column().filter(|_| part.prefix.is_none())).collect()
    }

    /// The key's columns, unless some part is an expression or a prefix.
    pub fn columns(&self) -> Option<Vec<Identity>> {
        Some(self.leading_columns()).filter(|columns| columns.len() == self.parts.len())
    }
}
