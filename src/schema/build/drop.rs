//! Dropping things, and whatever depends on them.

use itertools::Itertools;
use sqlparser::ast::{Ident, ObjectName, ObjectType};

use super::definition::{Constraint, Fill, Rule};
use super::{Builder, Result, place_of};
use crate::schema::{Identity, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::Dialect;

impl Builder<'_> {
    pub(super) fn drop_objects(
        &mut self,
        kind: ObjectType,
        names: &[ObjectName],
        on_table: Option<&ObjectName>,
        if_exists: bool,
        cascade: bool,
    ) -> Result {
        if kind == ObjectType::Table {
            // Tables that go together may refer to one another.
            for table in names.iter().filter_map(|name| self.catalog.find_table(name)).collect_vec() {
                let definition = self.edit(table);
                definition.constraints.clear();
                let defaults =
                    definition.columns.iter_mut().filter(|column| matches!(column.fill, Fill::Default(_)));
                defaults.for_each(|column| column.fill = Fill::Null);
            }
        }
        let on_table = on_table.map(|name| self.catalog.table(name)).transpose()?;
        for name in names {
            if if_exists && kind == ObjectType::Table && self.catalog.find_table(name).is_none() {
                // A dump does this for every table, and the error would look for a suggestion each time.
                continue;
            }
            let dropped = match kind {
                ObjectType::Table => self.catalog.table(name).map(|table| self.drop_table(table, cascade)),
                ObjectType::Index => self
                    .index_named(name, on_table)
                    .map(|(table, place)| self.drop_constraint(table, place, cascade)),
                ObjectType::Sequence => self.sequence_named(name).map(|sequence| {
                    self.drop_sequence(self.catalog.definitions.sequences[sequence].identity, cascade)
                }),
                ObjectType::Type => self.enum_named(name).map(|place| {
                    let dropped = self.catalog.enums.remove(place);
                    self.drop_dependents(dropped.identity, &dropped.name, cascade)
                }),
                _ => return Err(Diagnostic::unsupported(format_args!("DROP {kind}"))),
            };
            match dropped {
                Err(_unknown) if if_exists => {}
                outcome => outcome.flatten().map_err(|error| error.at(Span::of(name)))?,
            }
        }
        Ok(())
    }

    fn drop_table(&mut self, table: TableId, cascade: bool) -> Result {
        let (identity, name) = (self.table(table).identity, self.table(table).name.clone());
        self.drop_dependents(identity, &name, cascade)?;
        let children = self.catalog.tables[table].referenced_by.iter().map(|&(child, _)| child).collect_vec();
        for linked in children.into_iter().chain([table]) {
            self.edit(linked);
            self.unlink(linked);
        }
        self.catalog.tables.remove(table);
        for other in &mut self.catalog.tables {
            let parents = other.foreign_keys.iter_mut().map(|key| &mut key.parent);
            let children = other.referenced_by.iter_mut().map(|(child, _)| child);
            parents.chain(children).filter(|place| **place > table).for_each(|place| *place -= 1);
        }
        let columns = self.catalog.definitions.tables.remove(table).columns;
        columns.iter().try_for_each(|column| self.drop_owned_sequences(column.identity, cascade))
    }

    pub(super) fn drop_column(&mut self, table: TableId, name: &Ident, cascade: bool) -> Result {
        let place = self.table(table).column(name, self.dialect)?;
        let dialect = self.dialect;
        let definition = self.edit(table);
        let column = definition.columns.remove(place).identity;
        definition.constraints.retain_mut(|constraint| match (dialect, &mut constraint.rule) {
            (Dialect::Postgres, rule) => !rule.uses(column),
            (Dialect::Mysql, Rule::Key(key)) => {
                key.parts.retain(|part| part.value.column() != Some(column));
                !key.parts.is_empty()
            }
            (Dialect::Mysql, Rule::Check(condition)) => !condition.columns().eq([column]),
            (Dialect::Mysql, _) => true,
        });
        self.drop_dependents(column, &name.value, cascade).map_err(|error| error.at(place_of(name)))?;
        self.drop_owned_sequences(column, cascade)
    }

    /// Without `cascade`, a foreign key that needed it fails when it is linked again.
    pub(super) fn drop_constraint(&mut self, table: TableId, place: usize, cascade: bool) -> Result {
        let name = self.edit(table).constraints.remove(place).name;
        if !cascade {
            return Ok(());
        }
        self.drop_constraints(&name, cascade, |builder, constraint| {
            matches!(&constraint.rule, Rule::Reference(reference) if builder.referenced_key(reference).is_none())
        })
    }

    pub(super) fn drop_owned_sequences(&mut self, column: Identity, cascade: bool) -> Result {
        let owned =
            self.catalog.definitions.sequences.iter().filter(|sequence| sequence.owner == Some(column));
        owned
            .map(|sequence| sequence.identity)
            .collect_vec()
            .into_iter()
            .try_for_each(|sequence| self.drop_sequence(sequence, cascade))
    }

    fn drop_sequence(&mut self, identity: Identity, cascade: bool) -> Result {
        // Only the last sequence moves, so few tables need lowering again.
        let place = self.catalog.definitions.sequence(identity);
        self.catalog.definitions.sequences.swap_remove(place);
        let dropped = self.catalog.sequences.swap_remove(place);
        if let Some(moved) = self.catalog.definitions.sequences.get(place) {
            self.refresh_users_of(moved.identity);
        }
        self.drop_dependents(identity, &dropped.name, cascade)
    }

    fn drop_dependents(&mut self, target: Identity, name: &str, cascade: bool) -> Result {
        self.drop_constraints(name, cascade, |_, constraint| constraint.rule.uses(target))?;
        for table in &mut self.catalog.definitions.tables {
            let depends = |user_type, fill: &Fill| user_type == Some(target) || fill.uses(target);
            for column in table.columns.iter_mut().filter(|column| depends(column.ty.user_type, &column.fill))
            {
                let only_its_default = column.ty.user_type != Some(target)
                    && matches!(column.fill, Fill::Default(_) | Fill::Serial(_));
                if !(cascade && only_its_default) {
                    return Err(still_needed(name, &format!("{}.{}", table.name, column.name)));
                }
                column.fill = Fill::Null;
                self.changed.insert(table.identity);
            }
        }
        Ok(())
    }

    /// Drops the constraints that depend on the thing called `name`, if `cascade` allows it.
    fn drop_constraints(
        &mut self,
        name: &str,
        cascade: bool,
        depends: impl Fn(&Self, &Constraint) -> bool,
    ) -> Result {
        for table in 0..self.catalog.tables.len() {
            while let Some(place) =
                self.table(table).constraints.iter().position(|known| depends(self, known))
            {
                let dependent = self.edit(table).constraints.remove(place);
                if !cascade || self.dialect == Dialect::Mysql {
                    return Err(still_needed(name, &dependent.name));
                }
            }
        }
        Ok(())
    }
}

fn still_needed(name: &str, dependent: &str) -> Diagnostic {
    Diagnostic::new(format!("`{name}` cannot be dropped while `{dependent}` depends on it"))
        .help(format!("drop `{dependent}` first"))
}
