//! Applies a setup's statements to a catalog.
//!
//! Positions in a catalog shift whenever something is dropped or reordered, so statements do not edit
//! it. They edit *definitions*, which refer to one another by identity, and after each statement the
//! tables that changed are lowered afresh:
//!
//! ```text
//! statement ──edits──▶ definitions (identities, SQL) ──lower──▶ catalog (positions, bound expressions)
//! ```

mod column;
mod constraint;
mod definition;
mod drop;
mod enumeration;
mod fill_factor;
mod foreign_key;
mod formula;
mod lower;
mod naming;
mod sequence;
mod table;

use std::collections::BTreeSet;

use sqlparser::ast::{
    AlterIndexOperation, AlterTableOperation, Ident, ObjectName, Statement, UserDefinedTypeRepresentation,
};

pub(super) use definition::Definitions;

use super::lookup::local_name;
use super::setup::Alteration;
use super::{Catalog, Identity, SetupStatement, TableId};
use crate::script::lexer::lex;
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, Value};
use definition::TableDefinition;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

impl Catalog {
    /// Carries out a statement that is not data, or notes it as an omission. After an error the catalog is of no further use.
    pub fn apply(&mut self, statement: &SetupStatement, params: &dyn Fn(&str) -> Option<Value>) -> Result {
        let before = self.takes_something_away(&statement.sql()).then(|| self.clone());
        let known = self.last_identity();
        let mut builder =
            Builder { dialect: self.dialect, catalog: self, statement, params, changed: BTreeSet::new() };
        let outcome = statement.unread.clone().map_or_else(|| builder.run(statement), Err);
        if outcome.is_ok() && builder.dialect == Dialect::Postgres {
            builder.read_fill_factors(known);
        }
        let outcome = match before {
            // Half of a removal would leave definitions that refer to nothing.
            Some(before) if outcome.is_err() => {
                *self = before;
                outcome
            }
            _ => outcome.and(builder.lower_changes()),
        };
        outcome.or_else(|error| self.omit(statement, error.at(statement.span)))
    }

    /// Whatever is made from now on has a higher identity.
    pub fn last_identity(&self) -> Identity {
        self.definitions.last_identity
    }

    fn takes_something_away(&self, sql: &Statement) -> bool {
        use AlterTableOperation::{AddColumn, AddConstraint, AlterColumn};
        match sql {
            Statement::AlterTable(alter) => {
                !alter.operations.iter().all(|change| {
                    matches!(change, AddColumn { .. } | AddConstraint { .. } | AlterColumn { .. })
                }) && self.find_table(&alter.name).is_some()
            }
            Statement::Drop { names, if_exists, cascade, .. } => {
                !if_exists || *cascade || names.iter().any(|name| self.find_table(name).is_some())
            }
            _ => false,
        }
    }

    /// Fails if a foreign key still waits for its parent table, unless that table was left out.
    pub fn finish(&mut self) -> Result {
        for (child, key) in self.definitions.waiting.clone() {
            let child = self.tables.iter().position(|table| table.identity == child);
            let (Some(child), Err(error)) = (child, self.table(&key.foreign_table)) else { continue };
            let Some(cause) = self.omissions.named(&key.foreign_table).map(|cause| cause.error.clone())
            else {
                return Err(error);
            };
            self.omit_constraint(child, None, &lex(&key.to_string(), self.dialect), &cause);
        }
        Ok(())
    }
}

/// A catalog in the middle of one statement.
struct Builder<'a> {
    catalog: &'a mut Catalog,
    dialect: Dialect,
    statement: &'a SetupStatement,
    params: &'a dyn Fn(&str) -> Option<Value>,
    /// The tables that must be lowered again.
    changed: BTreeSet<Identity>,
}

impl Builder<'_> {
    fn run(&mut self, statement: &SetupStatement) -> Result {
        match (&*statement.sql(), statement.alteration.as_deref()) {
            (Statement::CreateTable(create), _) => self.create_table(create),
            (Statement::CreateIndex(create), _) => self.create_index(create),
            (Statement::CreateSequence { name, if_not_exists, sequence_options, .. }, _) => {
                self.create_sequence(name, *if_not_exists, sequence_options)
            }
            (
                Statement::CreateType {
                    name,
                    representation: Some(UserDefinedTypeRepresentation::Enum { labels }),
                },
                _,
            ) => self.create_enum(name, labels),
            (Statement::AlterTable(alter), Some(Alteration::Sequence(change))) => {
                match self.sequence_named(&alter.name) {
                    Err(_) if alter.if_exists => Ok(()),
                    sequence => self.alter_sequence(sequence?, change),
                }
            }
            (Statement::AlterTable(alter), alteration) => self.alter_table(alter, alteration),
            (Statement::AlterType(alter), _) => self.alter_enum(alter),
            (
                Statement::AlterIndex { name, operation: AlterIndexOperation::RenameIndex { index_name } },
                _,
            ) => {
                let (table, place) = self.index_named(name, None)?;
                self.rename_constraint(table, place, local_name(index_name, self.dialect)?)
            }
            (Statement::RenameTable(renames), _) => renames.iter().try_for_each(|rename| {
                self.rename_table(self.catalog.table(&rename.old_name)?, &rename.new_name)
            }),
            (Statement::Drop { object_type, if_exists, names, cascade, table, .. }, _) => {
                self.drop_objects(*object_type, names, table.as_ref(), *if_exists, *cascade)
            }
            _ => Err(Diagnostic::unsupported("this statement in a setup")),
        }
    }

    /// The error of one part of the statement, if the rest can do without that part.
    fn tolerate<T>(&self, outcome: Result<T>) -> Result<std::result::Result<T, Diagnostic>> {
        match outcome {
            Err(error) if !self.catalog.omissions.may_explain(&error, self.statement) => Err(error),
            outcome => Ok(outcome.map_err(|error| error.at(self.statement.span))),
        }
    }

    fn new_identity(&mut self) -> Identity {
        self.catalog.definitions.last_identity += 1;
        self.catalog.definitions.last_identity
    }

    fn table(&self, table: TableId) -> &TableDefinition {
        &self.catalog.definitions.tables[table]
    }

    fn edit(&mut self, table: TableId) -> &mut TableDefinition {
        let definition = &mut self.catalog.definitions.tables[table];
        self.changed.insert(definition.identity);
        definition
    }

    fn find_table(&self, identity: Identity) -> Option<TableId> {
        self.catalog.tables.binary_search_by_key(&identity, |table| table.identity).ok()
    }

    /// Marks the tables that depend on an object whose position or meaning is about to change.
    fn refresh_users_of(&mut self, target: Identity) {
        let users = self.catalog.definitions.tables.iter().filter(|table| table.uses(target));
        self.changed.extend(users.map(|table| table.identity));
    }

    /// The name for a new table or sequence, or for an index on PostgreSQL, where all three share names.
    fn new_relation_name(&self, ident: &Ident) -> Result<String> {
        let name = self.dialect.name_of(ident);
        if self.has_relation(&name) { Err(already_exists(ident)) } else { Ok(name) }
    }

    /// Whether `CREATE … IF NOT EXISTS` has nothing to do.
    fn exists(&self, name: &ObjectName) -> bool {
        local_name(name, self.dialect).is_ok_and(|ident| self.has_relation(&self.dialect.name_of(ident)))
    }
}

fn place_of(ident: &Ident) -> Option<Span> {
    Span::from_sql(ident.span)
}

fn already_exists(ident: &Ident) -> Diagnostic {
    Diagnostic::new(format!("`{}` already exists", ident.value)).at(place_of(ident))
}
