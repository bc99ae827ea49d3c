//! Adding and renaming keys, indexes, checks and exclusions.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    self, BinaryOperator, ConstraintCharacteristics, ConstraintUsingIndex, CreateIndex, DeferrableInitial,
    ExcludeConstraint, Ident, IndexColumn, IndexType, NullsDistinctOption, ObjectName, OrderBySort,
    TableConstraint,
};

use super::definition::{Constraint, Key, KeyKind, KeyPart, Rule};
use super::{Builder, Result, already_exists, place_of};
use crate::schema::lookup::{local_name, same_name, unknown};
use crate::schema::{TableId, Timing};
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, traverse};

impl Builder<'_> {
    pub(super) fn add_constraint(&mut self, table: TableId, constraint: &TableConstraint) -> Result {
        match constraint {
            TableConstraint::PrimaryKey(sql) => {
                let key = self.key(table, KeyKind::Primary, &sql.columns, &sql.include)?;
                self.add_key(table, sql.name.as_ref(), key, sql.characteristics)
            }
            TableConstraint::Unique(sql) => {
                let mut key = self.key(table, KeyKind::Unique, &sql.columns, &sql.include)?;
                key.nulls_distinct = sql.nulls_distinct != NullsDistinctOption::NotDistinct;
                self.add_key(table, sql.index_name.as_ref().or(sql.name.as_ref()), key, sql.characteristics)
            }
            TableConstraint::Index(sql) => self.add_key(
                table,
                sql.name.as_ref(),
                self.key(table, KeyKind::Plain, &sql.columns, &[])?,
                None,
            ),
            TableConstraint::FulltextOrSpatial(sql) => {
                let key = self.key(table, KeyKind::Plain, &sql.columns, &[])?;
                self.add_rule(table, sql.opt_index_name.as_ref(), Rule::Key(key), None)?.active = false;
                Ok(())
            }
            TableConstraint::Check(sql) => {
                let rule = Rule::Check(self.pure_formula(table, &sql.expr, "a check")?);
                self.add_rule(table, sql.name.as_ref(), rule, None)?.active = sql.enforced != Some(false);
                Ok(())
            }
            TableConstraint::Exclude(sql) => self.add_exclusion(table, sql),
            TableConstraint::ForeignKey(sql) => self.add_foreign_key(table, sql),
            TableConstraint::PrimaryKeyUsingIndex(sql) => self.promote_index(table, sql, KeyKind::Primary),
            TableConstraint::UniqueUsingIndex(sql) => self.promote_index(table, sql, KeyKind::Unique),
        }
    }

    pub(super) fn create_index(&mut self, sql: &CreateIndex) -> Result {
        let table = self.catalog.table(&sql.table_name)?;
        if sql.if_not_exists
            && sql.name.as_ref().is_some_and(|name| self.index_named(name, Some(table)).is_ok())
        {
            return Ok(());
        }
        let is_btree = matches!(sql.using, None | Some(IndexType::BTree));
        let (key, is_whole) = match self.index_key(table, sql) {
            Err(_) if !is_btree => (self.rest_of_key(table, sql), false),
            key => (key?, sql.columns.iter().all(|part| part.operator_class.is_none())),
        };
        let name = sql.name.as_ref().map(|name| local_name(name, self.dialect)).transpose()?;
        if self.dialect == Dialect::Mysql {
            return self.add_key(table, name, key, None);
        }
        let rule = Rule::Key(key);
        let unnamed = Ident::with_quote('"', self.postgres_name(table, &rule, "idx"));
        let index = self.add_rule(table, name.or(Some(&unnamed)), rule, None)?;
        (index.active, index.is_gist) = (is_btree, is_whole && sql.using.as_ref().is_some_and(is_gist));
        Ok(())
    }

    fn index_key(&self, table: TableId, sql: &CreateIndex) -> Result<Key> {
        let kind = if sql.unique { KeyKind::Unique } else { KeyKind::Plain };
        let mut key = self.key(table, kind, &sql.columns, &sql.include)?;
        key.nulls_distinct = sql.nulls_distinct != Some(false);
        key.predicate =
            sql.predicate.as_ref().map(|sql| self.pure_formula(table, sql, "an index")).transpose()?;
        Ok(key)
    }

    /// An index without the expressions that the model lacks, such as `to_tsvector(body)`. No script can search
    /// by those, but it can change their columns.
    fn rest_of_key(&self, table: TableId, sql: &CreateIndex) -> Key {
        let (definition, mut included) = (self.table(table), Vec::new());
        let ControlFlow::Continue(()) = traverse::expressions(sql, |value| {
            if let ast::Expr::Identifier(name) = value {
                let place = definition.find_column(name, self.dialect);
                included.extend(place.map(|place| definition.columns[place].identity));
            }
            traverse::GO_ON
        });
        let parts = sql.columns.iter().filter_map(|part| self.key_part(table, part).ok()).collect();
        Key { kind: KeyKind::Plain, parts, included, nulls_distinct: true, predicate: None }
    }

    pub(super) fn key(
        &self,
        table: TableId,
        kind: KeyKind,
        parts: &[IndexColumn],
        include: &[Ident],
    ) -> Result<Key> {
        Ok(Key {
            kind,
            parts: parts.iter().map(|part| self.key_part(table, part)).try_collect()?,
            included: self.table(table).identities(include, self.dialect)?,
            nulls_distinct: true,
            predicate: None,
        })
    }

    fn key_part(&self, table: TableId, part: &IndexColumn) -> Result<KeyPart> {
        let descending = part.column.options.sort == Some(OrderBySort::Desc);
        let (sql, prefix) = match &part.column.expr {
            // MySQL puts an expression in parentheses, so this can only be `column(length)`.
            ast::Expr::Function(call) if self.dialect == Dialect::Mysql => {
                let length = call.args.to_string().trim_matches(['(', ')']).parse().map_err(|_| {
                    Diagnostic::new("on MySQL an expression in a key has parentheses of its own")
                        .at(Span::of(call))
                        .help(format!("write `({call})`"))
                })?;
                (&ast::Expr::Identifier(local_name(&call.name, self.dialect)?.clone()), Some(length))
            }
            sql => (sql, None),
        };
        let value = self.pure_formula(table, sql, "an index")?;
        let declared = value.column().and_then(|column| self.table(table).column_of(column).ty.length());
        Ok(KeyPart {
            value,
            prefix: prefix.filter(|&length| Some(u64::from(length)) != declared),
            descending,
        })
    }

    pub(super) fn add_key(
        &mut self,
        table: TableId,
        name: Option<&Ident>,
        key: Key,
        characteristics: Option<ConstraintCharacteristics>,
    ) -> Result {
        if key.kind == KeyKind::Primary {
            self.prepare_primary_key(table, &key)?;
        }
        let serves = |key: &Key, automatic: &Key| {
            automatic.kind == KeyKind::Automatic
                && key.leading_columns().starts_with(&automatic.leading_columns())
        };
        self.edit(table).constraints.retain(|known| !known.key().is_some_and(|known| serves(&key, known)));
        if !self.table(table).keys().any(|(_, known)| serves(known, &key)) {
            let name = name.filter(|_| (self.dialect, key.kind) != (Dialect::Mysql, KeyKind::Primary));
            self.add_rule(table, name, Rule::Key(key), characteristics)?;
        }
        Ok(())
    }

    fn prepare_primary_key(&mut self, table: TableId, key: &Key) -> Result {
        let table = self.edit(table);
        let place = key.parts.first().and_then(|part| Span::of(&*part.value.sql));
        if table.primary_key().is_some() {
            return Err(Diagnostic::new(format!("`{}` already has a primary key", table.name))
                .at(place)
                .help("a key of several columns is written `PRIMARY KEY (a, b)`"));
        }
        for part in &key.parts {
            let column = part.value.column().filter(|_| key.predicate.is_none());
            let column =
                column.ok_or_else(|| Diagnostic::new("a primary key is made of plain columns").at(place))?;
            let column = table.place(column);
            table.columns[column].not_null = true;
        }
        Ok(())
    }

    /// `ADD PRIMARY KEY USING INDEX` and `ADD UNIQUE USING INDEX`.
    fn promote_index(&mut self, table: TableId, sql: &ConstraintUsingIndex, kind: KeyKind) -> Result {
        let place = self.constraint_named(
            table,
            &sql.index_name,
            "unique index",
            |rule| matches!(rule, Rule::Key(key) if key.kind == KeyKind::Unique),
        )?;
        let mut constraint = self.table(table).constraints[place].clone();
        constraint.timing = timing(sql.characteristics);
        if let (Rule::Key(key), KeyKind::Primary) = (&mut constraint.rule, kind) {
            self.prepare_primary_key(table, key)?;
            key.kind = kind;
        }
        let new_name = sql.name.as_ref().filter(|name| !self.dialect.refers_to(name, &constraint.name));
        self.edit(table).constraints[place] = constraint;
        new_name.map_or(Ok(()), |name| self.rename_constraint(table, place, name))
    }

    fn add_exclusion(&mut self, table: TableId, sql: &ExcludeConstraint) -> Result {
        let formula = |sql| self.pure_formula(table, sql, "an exclusion");
        let elements = sql.elements.iter().map(|element| {
            let value = &element.column.column.expr;
            let operator = match element.operator.to_string().as_str() {
                "=" => BinaryOperator::Eq,
                "<>" | "!=" => BinaryOperator::NotEq,
                "&&" => BinaryOperator::PGOverlap,
                other => {
                    return Err(Diagnostic::unsupported(format_args!("an exclusion with `{other}`"))
                        .at(Span::of(value)));
                }
            };
            Ok((formula(value)?, operator))
        });
        let rule = Rule::Exclusion {
            elements: elements.try_collect()?,
            predicate: sql.where_clause.as_deref().map(formula).transpose()?,
        };
        self.add_rule(table, sql.name.as_ref(), rule, sql.characteristics)?.is_gist =
            sql.index_method.as_ref().is_some_and(is_gist);
        Ok(())
    }

    /// Adds a constraint, under the server's own name for it unless it has one.
    pub(super) fn add_rule(
        &mut self,
        table: TableId,
        name: Option<&Ident>,
        rule: Rule,
        characteristics: Option<ConstraintCharacteristics>,
    ) -> Result<&mut Constraint> {
        let name = match name {
            Some(name) => self.new_constraint_name(table, name, &rule)?,
            None => self.default_name(table, &rule),
        };
        let active = characteristics.is_none_or(|stated| stated.enforced != Some(false));
        let (identity, timing) = (self.new_identity(), timing(characteristics));
        let constraint =
            Constraint { identity, name, timing, active, is_gist: false, fill_factor: None, rule };
        Ok(self.edit(table).constraints.push_mut(constraint))
    }

    pub(super) fn alter_constraint(
        &mut self,
        table: TableId,
        name: &Ident,
        change: ConstraintCharacteristics,
    ) -> Result {
        let place = match self.dialect {
            Dialect::Postgres => {
                self.constraint_named(table, name, "foreign key", |rule| matches!(rule, Rule::Reference(_)))
            }
            Dialect::Mysql => {
                self.constraint_named(table, name, "check", |rule| matches!(rule, Rule::Check(_)))
            }
        }?;
        let constraint = &mut self.edit(table).constraints[place];
        match change.enforced {
            Some(enforced) => constraint.active = enforced,
            None => constraint.timing = timing(Some(change)),
        }
        Ok(())
    }

    pub(super) fn rename_constraint(&mut self, table: TableId, place: usize, name: &Ident) -> Result {
        let name = self.new_constraint_name(table, name, &self.table(table).constraints[place].rule)?;
        self.edit(table).constraints[place].name = name;
        Ok(())
    }

    fn new_constraint_name(&self, table: TableId, ident: &Ident, rule: &Rule) -> Result<String> {
        let name = self.dialect.name_of(ident);
        if self.is_taken(table, &name, rule) { Err(already_exists(ident)) } else { Ok(name) }
    }

    /// The position of a constraint in its table. `kind` describes the constraints that are `wanted`.
    pub(super) fn constraint_named(
        &self,
        table: TableId,
        name: &Ident,
        kind: &str,
        wanted: impl Fn(&Rule) -> bool,
    ) -> Result<usize> {
        let constraints = &self.table(table).constraints;
        let names = constraints.iter().filter(|known| wanted(&known.rule)).map(|known| &known.name);
        let place = constraints
            .iter()
            .position(|known| wanted(&known.rule) && self.dialect.refers_to(name, &known.name));
        place.ok_or_else(|| unknown(kind, name, names, self.dialect))
    }

    /// An index, in the given table or else in any.
    pub(super) fn index_named(&self, name: &ObjectName, table: Option<TableId>) -> Result<(TableId, usize)> {
        let ident = local_name(name, self.dialect)?;
        let name = self.dialect.name_of(ident);
        let owns_it = |&table: &TableId| {
            let constraints = &self.table(table).constraints;
            constraints
                .iter()
                .any(|known| known.rule.is_index() && same_name(self.dialect, &known.name, &name))
        };
        let table = table.or_else(|| (0..self.catalog.tables.len()).find(owns_it));
        let table =
            table.ok_or_else(|| Diagnostic::new(format!("unknown index `{name}`")).at(place_of(ident)))?;
        Ok((table, self.constraint_named(table, ident, "index", Rule::is_index)?))
    }
}

fn is_gist(method: &impl ToString) -> bool {
    method.to_string().trim_matches('"').eq_ignore_ascii_case("gist")
}

fn timing(characteristics: Option<ConstraintCharacteristics>) -> Timing {
    match characteristics.unwrap_or_default() {
        ConstraintCharacteristics { initially: Some(DeferrableInitial::Deferred), .. } => {
            Timing::InitiallyDeferred
        }
        ConstraintCharacteristics { deferrable: Some(true), .. } => Timing::InitiallyImmediate,
        _ => Timing::NotDeferrable,
    }
}
