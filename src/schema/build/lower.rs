//! Turns definitions into the catalog's tables.

use std::collections::BTreeSet;

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, Ident};

use super::definition::{ColumnDefinition, Constraint, Fill, Key, KeyKind, KeyPart, Rule, TableDefinition};
use super::formula::Formula;
use super::{Builder, Result};
use crate::schema::{Check, Column, Exclusion, Index, OtherIndex, Reach, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{Expr, Special, Typed, bind_binary, bind_condition};
use crate::sql::{Dialect, Type};

impl Builder<'_> {
    pub(super) fn lower_changes(&mut self) -> Result {
        let changed: Vec<TableId> = self.changed.iter().filter_map(|&table| self.find_table(table)).collect();
        let children = changed.iter().flat_map(|&table| &self.catalog.tables[table].referenced_by);
        let linked: BTreeSet<TableId> = children.map(|&(child, _)| child).chain(changed.clone()).collect();
        linked.iter().for_each(|&table| self.unlink(table));
        for table in changed {
            let lowered = self.lower(table);
            if let Err(error) = self.tolerate(lowered)? {
                self.leave_out(table, &error)?;
            }
        }
        linked.into_iter().try_for_each(|table| self.link(table))
    }

    /// Keeps only the bare columns and foreign keys of a table that cannot be lowered. No script may use it, and its
    /// parents still know of it.
    fn leave_out(&mut self, table: TableId, error: &Diagnostic) -> Result {
        let definition = self.edit(table);
        definition
            .constraints
            .iter_mut()
            .for_each(|known| known.active &= matches!(known.rule, Rule::Reference(_)));
        definition.columns.iter_mut().for_each(|column| (column.fill, column.on_update) = (Fill::Null, None));
        self.catalog.omit_table(table, error);
        self.lower(table)
    }

    fn lower(&mut self, table: TableId) -> Result {
        if self.dialect == Dialect::Mysql {
            order_like_innodb(self.edit(table));
            require_key_for_counter(self.table(table))?;
        }
        let definition = self.table(table);
        let columns =
            definition.columns.iter().map(|column| self.lower_column(table, column)).try_collect()?;
        let indexes = self.lower_indexes(table)?;
        let (mut checks, mut exclusions) = (Vec::new(), Vec::new());
        for constraint in definition.constraints.iter().filter(|constraint| constraint.active) {
            let name = constraint.name.clone();
            match &constraint.rule {
                Rule::Check(formula) => {
                    checks.push(Check { name, condition: self.condition(table, formula, 0)? })
                }
                Rule::Exclusion { elements, predicate } => {
                    let conflict = self.conflict(table, elements, predicate.as_ref())?;
                    let predicate =
                        predicate.as_ref().map(|test| self.condition(table, test, 0)).transpose()?;
                    let (mut equal, mut overlapping) = (Vec::new(), None);
                    for (formula, operator) in elements {
                        let Typed { expr, ty } = self.bind(table, formula, 0)?;
                        match (operator, &ty) {
                            (BinaryOperator::Eq, _) => equal.push((expr, ty)),
                            (BinaryOperator::PGOverlap, Type::Range(_)) => overlapping = Some(expr),
                            _ => {}
                        }
                    }
                    let timing = constraint.timing;
                    exclusions.push(Exclusion { name, conflict, predicate, equal, overlapping, timing });
                }
                Rule::Key(_) | Rule::Reference(_) => {}
            }
        }
        let constraints = definition.constraints.iter().filter(|_| self.dialect == Dialect::Postgres);
        let other_indexes =
            constraints.filter_map(|constraint| self.lower_other_index(table, constraint)).collect();
        checks.sort_by(|a, b| a.name.cmp(&b.name));
        let lowered = &mut self.catalog.tables[table];
        lowered.other_indexes = other_indexes;
        (lowered.columns, lowered.indexes, lowered.checks, lowered.exclusions) =
            (columns, indexes, checks, exclusions);
        Ok(())
    }

    fn lower_column(&self, table: TableId, definition: &ColumnDefinition) -> Result<Column> {
        let value = |formula| self.bind(table, formula, 0).map(|typed| typed.expr);
        let sequence = |&identity| self.catalog.definitions.sequence(identity);
        let mut column = Column {
            identity: definition.identity,
            name: definition.name.clone(),
            ty: self.type_of(&definition.ty)?,
            not_null: definition.not_null,
            default: None,
            always_default: matches!(definition.fill, Fill::Identity { always: true, .. }),
            generated: None,
            on_update: definition.on_update.as_ref().map(value).transpose()?,
            auto_increment: None,
        };
        match &definition.fill {
            // No script sees what is left out, but the setup's rows need some value.
            Fill::Null => {
                let (table, omissions) = (self.table(table).identity, &self.catalog.omissions);
                let is_omitted = [Reach::Column, Reach::Default]
                    .iter()
                    .any(|reach| omissions.has(&reach(table, column.identity)));
                column.default = is_omitted.then(|| Expr::Const(column.ty.implicit_default()));
            }
            Fill::Default(formula) => column.default = Some(value(formula)?),
            Fill::Generated(formula) => column.generated = Some(self.generated(table, definition, formula)?),
            Fill::Serial(counter) | Fill::Identity { sequence: counter, .. } => {
                column.default = Some(Expr::Special(Special::NextVal(sequence(counter)), Vec::new()));
            }
            Fill::AutoIncrement(counter) => column.auto_increment = Some(sequence(counter)),
        }
        Ok(column)
    }

    /// Generated columns are computed from left to right, so each may read only earlier ones.
    fn generated(&self, table: TableId, column: &ColumnDefinition, formula: &Formula) -> Result<Expr> {
        let definition = self.table(table);
        let mut later = definition.columns[definition.place(column.identity)..].iter();
        match later.find(|other| matches!(other.fill, Fill::Generated(_)) && formula.uses(other.identity)) {
            Some(other) => Err(Diagnostic::new(format!("`{}` is read before it is generated", other.name))
                .at(Span::of(&*formula.sql))),
            None => Ok(self.bind(table, formula, 0)?.expr),
        }
    }

    fn lower_indexes(&self, table: TableId) -> Result<Vec<Index>> {
        let definition = self.table(table);
        let mut indexes = Vec::new();
        let mut lookups = Vec::new();
        for (constraint, key) in definition.keys() {
            let mut index = self.lower_index(table, constraint, key)?;
            // Uniqueness goes by the prefix. Look-ups go by the whole column, in an index of their own.
            if key.is_unique() && key.parts.iter().any(|part| part.prefix.is_some()) {
                lookups.push(Index { primary: false, unique: false, ..index.clone() });
                index.keys = key.parts.iter().map(|part| self.prefix_of(table, part)).try_collect()?;
            }
            index.primary |=
                self.dialect == Dialect::Mysql && indexes.is_empty() && can_cluster(definition, key);
            indexes.push(index);
        }
        indexes.extend(lookups);
        Ok(indexes)
    }

    fn lower_index(&self, table: TableId, constraint: &Constraint, key: &Key) -> Result<Index> {
        let whole = |part: &KeyPart| self.bind(table, &part.value, 0).map(|typed| (typed.expr, typed.ty));
        Ok(Index {
            name: constraint.name.clone(),
            keys: key.parts.iter().map(whole).try_collect()?,
            descending: key.parts.iter().map(|part| part.descending).collect(),
            primary: key.kind == KeyKind::Primary,
            unique: key.is_unique(),
            nulls_distinct: key.nulls_distinct,
            predicate: key.predicate.as_ref().map(|formula| self.condition(table, formula, 0)).transpose()?,
            included: key.included.iter().map(|&column| self.table(table).place(column)).collect(),
            fill_factor: constraint.fill_factor,
            timing: constraint.timing,
        })
    }

    /// In a table that is left out, a key or a predicate may not bind.
    fn lower_other_index(&self, table: TableId, constraint: &Constraint) -> Option<OtherIndex> {
        let (keys, predicate, included) = match &constraint.rule {
            Rule::Key(key) if !constraint.active => {
                (key.parts.iter().map(|part| &part.value).collect_vec(), &key.predicate, &key.included[..])
            }
            Rule::Exclusion { elements, predicate } => {
                (elements.iter().map(|(key, _)| key).collect(), predicate, &[][..])
            }
            _ => return None,
        };
        let columns =
            constraint.rule.formulas().into_iter().flat_map(Formula::columns).chain(included.iter().copied());
        let bind = |key| self.bind(table, key, 0).map(|typed| (typed.expr, typed.ty));
        Some(OtherIndex {
            name: constraint.name.clone(),
            is_gist: constraint.is_gist,
            keys: keys.into_iter().map(bind).try_collect().ok()?,
            predicate: predicate.as_ref().map(|test| self.condition(table, test, 0)).transpose().ok()?,
            columns: columns.map(|column| self.table(table).place(column)).collect(),
        })
    }

    fn prefix_of(&self, table: TableId, part: &KeyPart) -> Result<(Expr, Type)> {
        let whole = self.bind(table, &part.value, 0)?;
        let Some(length) = part.prefix else { return Ok((whole.expr, whole.ty)) };
        let mut prefix = part.value.clone();
        *prefix.sql = left(*part.value.sql.clone(), length);
        Ok((self.bind(table, &prefix, 0)?.expr, whole.ty))
    }

    fn conflict(
        &self,
        table: TableId,
        elements: &[(Formula, BinaryOperator)],
        predicate: Option<&Formula>,
    ) -> Result<Expr> {
        let covered =
            predicate.into_iter().flat_map(|formula| [0, 1].map(|slot| self.condition(table, formula, slot)));
        let clashes = elements.iter().map(|(value, operator)| {
            let clash =
                bind_binary(operator, self.bind(table, value, 0)?, self.bind(table, value, 1)?, self.dialect);
            Ok(clash.map_err(|error| error.at(Span::of(&*value.sql)))?.expr)
        });
        covered.chain(clashes).try_collect().map(Expr::And)
    }

    fn condition(&self, table: TableId, formula: &Formula, slot: usize) -> Result<Expr> {
        bind_condition(&formula.sql, &mut self.scope(table, formula, slot))
    }
}

/// `left(text, length)`.
fn left(text: ast::Expr, length: u32) -> ast::Expr {
    let arguments = [text, ast::Expr::value(ast::Value::Number(length.to_string(), false))];
    ast::Expr::Function(ast::Function {
        name: Ident::new("left").into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments
                .map(|argument| ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument)))
                .into(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn may_hold_null(table: &TableDefinition, key: &Key) -> bool {
    !key.parts.iter().all(|part| part.value.column().is_some_and(|column| table.column_of(column).not_null))
}

fn can_cluster(table: &TableDefinition, key: &Key) -> bool {
    key.is_unique() && key.columns().is_some() && !may_hold_null(table, key)
}

/// The order in which InnoDB writes a row's index entries, and so takes their locks.
fn order_like_innodb(table: &mut TableDefinition) {
    let mut constraints = std::mem::take(&mut table.constraints);
    constraints.sort_by_key(|constraint| match constraint.key() {
        Some(key) if key.kind == KeyKind::Primary => (0, false, false),
        Some(key) if key.is_unique() => {
            (1, may_hold_null(table, key), key.parts.iter().any(|part| part.prefix.is_some()))
        }
        _ => (2, false, false),
    });
    table.constraints = constraints;
}

fn require_key_for_counter(table: &TableDefinition) -> Result {
    let counters = table.columns.iter().filter(|column| matches!(column.fill, Fill::AutoIncrement(_)));
    let counter = counters
        .at_most_one()
        .map_err(|_| Diagnostic::new(format!("`{}` has more than one AUTO_INCREMENT column", table.name)))?;
    match counter {
        Some(column)
            if !table.keys().any(|(_, key)| key.leading_columns().starts_with(&[column.identity])) =>
        {
            Err(Diagnostic::new(format!("the AUTO_INCREMENT column `{}` must start a key", column.name))
                .help("make it the PRIMARY KEY"))
        }
        _ => Ok(()),
    }
}
