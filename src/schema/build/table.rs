//! `CREATE TABLE` and `ALTER TABLE`.

use itertools::Itertools;
use sqlparser::ast::{
    self, AlterTable, AlterTableOperation as Operation, ColumnDef, ColumnOption, ColumnOptionDef,
    CreateTable, CreateTableOptions, DataType, DropBehavior, Ident, ObjectName, RenameTableNameKind,
    SqlOption, TableConstraint,
};

use super::column::default_collation;
use super::definition::{Fill, Key, KeyKind, Rule, TableDefinition};
use super::naming::follow_table_name;
use super::{Builder, Result, place_of};
use crate::schema::lookup::local_name;
use crate::schema::setup::{Alteration, IdentityChange, TableOption};
use crate::schema::{Table, TableId};
use crate::script::lexer::lex;
use crate::source::Diagnostic;
use crate::sql::Dialect;

impl Builder<'_> {
    pub(super) fn create_table(&mut self, sql: &CreateTable) -> Result {
        if sql.if_not_exists && self.exists(&sql.name) {
            return Ok(());
        }
        let name = self.new_relation_name(local_name(&sql.name, self.dialect)?)?;
        let collation = option(sql, TableOption::Collation).map(word);
        let collation =
            collation.or(option(sql, TableOption::CharacterSet).map(|set| default_collation(&word(set))));
        let (identity, table) = (self.new_identity(), self.catalog.tables.len());
        self.catalog.tables.push(Table { identity, name: name.clone(), ..Table::default() });
        let definition =
            TableDefinition { identity, name, collation, columns: Vec::new(), constraints: Vec::new() };
        self.catalog.definitions.tables.push(definition);

        for (place, column) in sql.columns.iter().enumerate() {
            let identity = self.new_identity();
            self.declare_column(table, column, identity, place)?;
        }
        let mut constraints: Vec<_> = sql
            .columns
            .iter()
            .map(|column| self.complete_column(table, column))
            .flatten_ok()
            .try_collect()?;
        constraints.extend(sql.constraints.iter().cloned());
        if self.dialect == Dialect::Postgres {
            constraints.sort_by_key(|constraint| match constraint {
                TableConstraint::PrimaryKey(_) => 0,
                TableConstraint::ForeignKey(_) => 2,
                _ => 1,
            });
        }
        let mut omitted = Vec::new();
        for constraint in &constraints {
            let added = self.add_constraint(table, constraint);
            let is_only_an_index =
                matches!(constraint, TableConstraint::Index(_) | TableConstraint::FulltextOrSpatial(_));
            let error = self.tolerate(added)?.err().filter(|_| !is_only_an_index);
            omitted.extend(error.map(|error| (constraint.to_string(), error)));
        }
        for (constraint, error) in omitted {
            self.lower_changes()?;
            self.catalog.omit_constraint(table, None, &lex(&constraint, self.dialect), &error);
        }
        if let Some(start) = option(sql, TableOption::AutoIncrement) {
            self.set_auto_increment(table, start)?;
        }
        self.adopt_waiting_keys()
    }

    pub(super) fn alter_table(&mut self, sql: &AlterTable, alteration: Option<&Alteration>) -> Result {
        // PostgreSQL renames a sequence with this statement too.
        if let [Operation::RenameTable { table_name: RenameTableNameKind::To(name) }] =
            sql.operations.as_slice()
            && self.dialect == Dialect::Postgres
            && self.catalog.find_table(&sql.name).is_none()
            && let Ok(sequence) = self.sequence_named(&sql.name)
        {
            self.catalog.sequences[sequence].name =
                self.new_relation_name(local_name(name, self.dialect)?)?;
            return Ok(());
        }
        let table = match self.catalog.table(&sql.name) {
            Err(_) if sql.if_exists => return Ok(()),
            table => table?,
        };
        match alteration {
            Some(Alteration::Identity(column, change)) => {
                self.alter_identity(table, column, change).map_err(|error| error.at(place_of(column)))
            }
            Some(Alteration::Constraint(name, change)) => self.alter_constraint(table, name, *change),
            Some(&Alteration::FillFactor(percent)) => {
                self.catalog.tables[table].fill_factor = Some(percent);
                Ok(())
            }
            Some(Alteration::RenameIndex { from, to }) => self.rename_constraint(
                table,
                self.constraint_named(table, from, "index", Rule::is_index)?,
                to,
            ),
            _ => sql
                .operations
                .iter()
                .sorted_by_key(|operation| pass(operation))
                .try_for_each(|operation| self.operate(table, operation)),
        }
    }

    fn operate(&mut self, table: TableId, operation: &Operation) -> Result {
        let cascades = |behavior: &Option<DropBehavior>| *behavior == Some(DropBehavior::Cascade);
        let dialect = self.dialect;
        let has_column = |name| self.table(table).find_column(name, dialect).is_some();
        match operation {
            Operation::AddColumn { if_not_exists: true, column_def, .. } if has_column(&column_def.name) => {
                Ok(())
            }
            Operation::AddColumn { column_def, column_position, .. } => {
                let identity = self.new_identity();
                self.add_column(
                    table,
                    column_def,
                    identity,
                    column_position.as_ref(),
                    self.table(table).columns.len(),
                )
            }
            Operation::DropColumn { column_names, if_exists, drop_behavior, .. } => {
                let names = column_names.iter().filter(|name| !if_exists || has_column(name)).collect_vec();
                names.into_iter().try_for_each(|name| self.drop_column(table, name, cascades(drop_behavior)))
            }
            Operation::RenameColumn { old_column_name, new_column_name } => {
                let place = self.table(table).column(old_column_name, dialect)?;
                self.edit(table).columns[place].name.clear();
                self.edit(table).columns[place].name = self.new_column_name(table, new_column_name)?;
                Ok(())
            }
            Operation::AlterColumn { column_name, op } => {
                self.alter_column(table, column_name, op).map_err(|error| error.at(place_of(column_name)))
            }
            Operation::ModifyColumn { col_name: name @ old_name, data_type, options, column_position }
            | Operation::ChangeColumn { old_name, new_name: name, data_type, options, column_position } => {
                self.redefine_column(
                    table,
                    old_name,
                    &column_def(name, data_type, options),
                    column_position.as_ref(),
                )
            }
            Operation::AddConstraint { constraint, .. } => self.add_constraint(table, constraint),
            Operation::DropConstraint { name, if_exists, drop_behavior } => {
                match self.constraint_named(table, name, "constraint", is_constraint) {
                    Err(_) if *if_exists => Ok(()),
                    place => self.drop_constraint(table, place?, cascades(drop_behavior)),
                }
            }
            Operation::DropPrimaryKey { .. } => {
                self.drop_named(table, &Ident::new("PRIMARY"), "index", Rule::is_index)
            }
            Operation::DropIndex { name } => self.drop_named(table, name, "index", Rule::is_index),
            Operation::DropForeignKey { name, .. } => {
                self.drop_named(table, name, "foreign key", |rule| matches!(rule, Rule::Reference(_)))
            }
            Operation::RenameConstraint { old_name, new_name } => self.rename_constraint(
                table,
                self.constraint_named(table, old_name, "constraint", is_constraint)?,
                new_name,
            ),
            Operation::ValidateConstraint { name } => {
                self.constraint_named(table, name, "constraint", is_constraint).map(|_| ())
            }
            Operation::RenameTable {
                table_name: RenameTableNameKind::To(name) | RenameTableNameKind::As(name),
            } => self.rename_table(table, name),
            Operation::AutoIncrement { value, .. } => {
                self.set_auto_increment(table, &ast::Expr::Value(value.clone()))
            }
            other => Err(Diagnostic::unsupported(format_args!("`{other}`"))),
        }
    }

    fn drop_named(&mut self, table: TableId, name: &Ident, kind: &str, wanted: fn(&Rule) -> bool) -> Result {
        self.drop_constraint(table, self.constraint_named(table, name, kind, wanted)?, false)
    }

    pub(super) fn rename_table(&mut self, table: TableId, name: &ObjectName) -> Result {
        let name = self.new_relation_name(local_name(name, self.dialect)?)?;
        if self.dialect == Dialect::Mysql {
            follow_table_name(self.edit(table), &name);
        }
        self.edit(table).name.clone_from(&name);
        self.catalog.tables[table].name = name;
        self.adopt_waiting_keys()
    }

    fn alter_identity(&mut self, table: TableId, name: &Ident, change: &IdentityChange) -> Result {
        let place = self.table(table).column(name, self.dialect)?;
        let column = &mut self.edit(table).columns[place];
        match (change, &mut column.fill) {
            (IdentityChange::Add { always, sequence, options }, _) => {
                self.add_identity(table, place, *always, sequence.as_ref(), options)
            }
            (IdentityChange::Drop { .. }, Fill::Identity { .. }) => {
                column.fill = Fill::Null;
                let column = column.identity;
                self.drop_owned_sequences(column, false)
            }
            (IdentityChange::Drop { if_exists: true }, _) => Ok(()),
            (IdentityChange::SetAlways(wanted), Fill::Identity { always, .. }) => {
                *always = *wanted;
                Ok(())
            }
            (IdentityChange::Restart(change), &mut Fill::Identity { sequence, .. }) => {
                self.alter_sequence(self.catalog.definitions.sequence(sequence), change)
            }
            _ => Err(Diagnostic::new(format!("`{}` is not an identity column", column.name))),
        }
    }

    fn set_auto_increment(&mut self, table: TableId, start: &ast::Expr) -> Result {
        let start = self.integer(start)?.max(1);
        let counter = self.table(table).columns.iter().find_map(|column| match column.fill {
            Fill::AutoIncrement(sequence) => Some(self.catalog.definitions.sequence(sequence)),
            _ => None,
        });
        if let Some(sequence) = counter {
            self.restart(sequence, start);
        }
        Ok(())
    }
}

/// Both servers carry out a statement's operations by kind, whatever their order in it.
fn pass(operation: &Operation) -> u8 {
    match operation {
        Operation::DropConstraint { .. }
        | Operation::DropForeignKey { .. }
        | Operation::DropIndex { .. }
        | Operation::DropPrimaryKey { .. } => 0,
        Operation::DropColumn { .. } => 1,
        Operation::AddConstraint { .. } => 3,
        Operation::AutoIncrement { .. }
        | Operation::ValidateConstraint { .. }
        | Operation::RenameTable { .. } => 4,
        _ => 2,
    }
}

fn is_constraint(rule: &Rule) -> bool {
    !matches!(rule, Rule::Key(Key { kind: KeyKind::Plain | KeyKind::Automatic, .. }))
}

fn column_def(name: &Ident, data_type: &DataType, options: &[ColumnOption]) -> ColumnDef {
    let options =
        options.iter().map(|option| ColumnOptionDef { name: None, option: option.clone() }).collect();
    ColumnDef { name: name.clone(), data_type: data_type.clone(), options }
}

fn option(table: &CreateTable, wanted: TableOption) -> Option<&ast::Expr> {
    let CreateTableOptions::Plain(options) = &table.table_options else { return None };
    options.iter().rev().find_map(|option| match option {
        SqlOption::KeyValue { value, .. } if TableOption::of(option) == Some(wanted) => Some(value),
        _ => None,
    })
}

/// An option's value, which may be quoted.
fn word(value: &ast::Expr) -> String {
    value.to_string().trim_matches(['\'', '"', '`']).to_owned()
}
