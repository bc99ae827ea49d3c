//! Foreign keys: defining them, and linking them to the indexes at both ends.

use std::mem::discriminant;

use itertools::Itertools;
use sqlparser::ast::{self, ConstraintReferenceMatchKind, ForeignKeyConstraint, ReferentialAction};

use super::definition::{ColumnDefinition, Constraint, Key, KeyKind, Reference, Rule};
use super::{Builder, Result};
use crate::schema::{ColumnId, Events, ForeignKey, Identity, Index, Reach, TableId, Timing};
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, Type};

impl Builder<'_> {
    pub(super) fn add_foreign_key(&mut self, table: TableId, sql: &ForeignKeyConstraint) -> Result {
        if self.dialect == Dialect::Mysql {
            let columns =
                sql.columns.iter().map(|column| ast::IndexColumn::from(column.clone())).collect_vec();
            let key = self.key(table, KeyKind::Automatic, &columns, &[])?;
            self.add_key(table, sql.name.as_ref().or(sql.index_name.as_ref()), key, None)?;
            if self.catalog.find_table(&sql.foreign_table).is_none() {
                let waiting = (self.table(table).identity, sql.clone());
                self.catalog.definitions.waiting.push(waiting);
                return Ok(());
            }
        }
        self.add_reference(table, sql)
    }

    /// Completes the foreign keys whose parent has come to exist.
    pub(super) fn adopt_waiting_keys(&mut self) -> Result {
        for (child, sql) in std::mem::take(&mut self.catalog.definitions.waiting) {
            match (self.find_table(child), self.catalog.find_table(&sql.foreign_table)) {
                (Some(child), Some(_)) => self.add_reference(child, &sql)?,
                (Some(_), None) => self.catalog.definitions.waiting.push((child, sql)),
                (None, _) => {}
            }
        }
        Ok(())
    }

    fn add_reference(&mut self, table: TableId, sql: &ForeignKeyConstraint) -> Result {
        let reference = self.reference(table, sql).map_err(|error| error.at(Span::of(&sql.foreign_table)))?;
        self.add_rule(table, sql.name.as_ref(), Rule::Reference(reference), sql.characteristics)?;
        Ok(())
    }

    fn reference(&self, table: TableId, sql: &ForeignKeyConstraint) -> Result<Reference> {
        let parent = self.table(self.catalog.table(&sql.foreign_table)?);
        let columns = self.table(table).identities(&sql.columns, self.dialect)?;
        let parent_columns = match parent.primary_key().and_then(Key::columns) {
            _ if !sql.referred_columns.is_empty() => {
                parent.identities(&sql.referred_columns, self.dialect)?
            }
            Some(primary) if self.dialect == Dialect::Postgres => primary,
            _ => {
                return Err(Diagnostic::new(format!(
                    "the foreign key does not name its columns of `{}`",
                    parent.name
                ))
                .help(format!("write `REFERENCES {} (column)`", sql.foreign_table)));
            }
        };
        if columns.len() != parent_columns.len() {
            let (own, referred) = (columns.len(), parent_columns.len());
            return Err(Diagnostic::new(format!(
                "the foreign key's lists of columns differ in length: {own} and {referred}"
            )));
        }
        for (&own, &referred) in columns.iter().zip(&parent_columns) {
            self.require_comparable(self.table(table).column_of(own), parent.column_of(referred))?;
        }
        if columns.len() > 1
            && sql.match_kind.is_some_and(|kind| kind != ConstraintReferenceMatchKind::Simple)
        {
            return Err(Diagnostic::unsupported("MATCH FULL or MATCH PARTIAL"));
        }
        let [on_delete, on_update] =
            [sql.on_delete, sql.on_update].map(|action| match (action, self.dialect) {
                // InnoDB accepts `SET DEFAULT`, and then treats it as `NO ACTION`.
                (None, _) | (Some(ReferentialAction::SetDefault), Dialect::Mysql) => {
                    ReferentialAction::NoAction
                }
                (Some(action), _) => action,
            });
        Ok(Reference { columns, parent: parent.identity, parent_columns, on_delete, on_update })
    }

    fn require_comparable(&self, own: &ColumnDefinition, referred: &ColumnDefinition) -> Result {
        let (own_type, referred_type) = (self.type_of(&own.ty)?, self.type_of(&referred.ty)?);

        let widens =
            matches!((&own_type, &referred_type), (Type::Int(_), Type::Decimal { .. } | Type::Float { .. }));
        if discriminant(&own_type) == discriminant(&referred_type)
            || widens
            || own_type.is_instant() && referred_type.is_instant()
        {
            return Ok(());
        }
        Err(Diagnostic::new(format!(
            "`{}` is {own_type}, and cannot refer to `{}`, which is {referred_type}",
            own.name, referred.name
        ))
        .help("give both the same type"))
    }

    /// The key that a reference points at, with its columns. MySQL wants them in the same order.
    pub(super) fn referenced_key(&self, reference: &Reference) -> Option<(&Constraint, Vec<Identity>)> {
        let wanted = &reference.parent_columns;
        self.table(self.find_table(reference.parent)?).keys().find_map(|(constraint, key)| {
            let columns = key.columns()?;
            let same = match self.dialect {
                Dialect::Postgres => columns.iter().sorted().eq(wanted.iter().sorted()),
                Dialect::Mysql => columns == *wanted,
            };
            let always_unique =
                key.is_unique() && key.predicate.is_none() && constraint.timing == Timing::NotDeferrable;
            (same && always_unique).then_some((constraint, columns))
        })
    }

    /// Takes a table's foreign keys out of the catalog.
    pub(super) fn unlink(&mut self, table: TableId) {
        for key in std::mem::take(&mut self.catalog.tables[table].foreign_keys) {
            self.catalog.tables[key.parent].referenced_by.retain(|&(child, _)| child != table);
        }
    }

    /// Puts a table's foreign keys back into the catalog, in the order in which the server acts on them.
    pub(super) fn link(&mut self, table: TableId) -> Result {
        let mut keys: Vec<ForeignKey> = Vec::new();
        for place in 0..self.table(table).constraints.len() {
            let constraint = &self.table(table).constraints[place];
            let (Rule::Reference(reference), true) = (&constraint.rule, constraint.active) else { continue };
            match self.tolerate(self.lower_reference(table, constraint, reference))? {
                Ok(key) => keys.push(key),
                Err(error) => self.omit_reference(table, place, reference.clone(), &error),
            }
        }
        let dialect = self.dialect;
        let order = |a: &ForeignKey, b: &ForeignKey| match dialect {
            Dialect::Postgres => a.identity.cmp(&b.identity),
            Dialect::Mysql => a.name.cmp(&b.name),
        };
        keys.sort_by(order);
        let tables = &mut self.catalog.tables;
        tables[table].foreign_keys = keys;
        for place in 0..tables[table].foreign_keys.len() {
            let key = &tables[table].foreign_keys[place];
            let parent = key.parent;
            let is_earlier =
                |&(child, other): &(TableId, usize)| order(&tables[child].foreign_keys[other], key).is_le();
            let at = tables[parent].referenced_by.partition_point(is_earlier);
            tables[parent].referenced_by.insert(at, (table, place));
        }
        Ok(())
    }

    /// Leaves out the foreign key in `place`, which guards the tables at both its ends.
    fn omit_reference(&mut self, table: TableId, place: usize, reference: Reference, error: &Diagnostic) {
        let child = &mut self.catalog.definitions.tables[table];
        child.constraints[place].active = false;
        let of_child = Events { insert: true, delete: false, update: Some(reference.columns) };
        let of_parent = Events { insert: false, delete: true, update: Some(reference.parent_columns) };
        for (table, events) in [(child.identity, of_child), (reference.parent, of_parent)] {
            self.catalog.omissions.add(error, None, Reach::Constraint(table, events));
        }
    }

    fn lower_reference(
        &self,
        table: TableId,
        constraint: &Constraint,
        reference: &Reference,
    ) -> Result<ForeignKey> {
        let parent = self.find_table(reference.parent).expect("a table is dropped only after its users");
        let (own, theirs) = (self.table(table), self.table(parent));
        let Some((key, key_columns)) = self.referenced_key(reference) else {
            let names =
                reference.parent_columns.iter().map(|&column| &theirs.column_of(column).name).join(", ");
            let needed = format!("a primary or unique key on `{} ({names})`", theirs.name);
            return Err(Diagnostic::new(format!("the foreign key `{}` needs {needed}", constraint.name)));
        };
        let pairs = reference.columns.iter().zip(&reference.parent_columns);
        let (columns, parent_columns): (Vec<ColumnId>, Vec<ColumnId>) = pairs
            .sorted_by_key(|(_, referred)| key_columns.iter().position(|column| column == *referred))
            .map(|(&column, &referred)| (own.place(column), theirs.place(referred)))
            .unzip();
        let place = |table: TableId, name: &str| {
            self.catalog.tables[table].indexes.iter().position(|index: &Index| index.name == name)
        };
        let in_key_order = columns.iter().map(|&column| own.columns[column].identity).collect_vec();
        let child_key = own
            .keys()
            .find(|(_, key)| key.predicate.is_none() && key.leading_columns().starts_with(&in_key_order));
        if child_key.is_none() && self.dialect == Dialect::Mysql {
            return Err(Diagnostic::new(format!(
                "the foreign key `{}` needs an index on its columns",
                constraint.name
            ))
            .help("drop the foreign key first"));
        }
        Ok(ForeignKey {
            identity: constraint.identity,
            name: constraint.name.clone(),
            columns,
            parent,
            parent_columns,
            parent_index: place(parent, &key.name).expect("every key is lowered to an index"),
            child_index: child_key.and_then(|(child_key, _)| place(table, &child_key.name)),
            on_delete: reference.on_delete,
            on_update: reference.on_update,
            timing: constraint.timing,
        })
    }
}
