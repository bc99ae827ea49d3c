//! Binds `UPDATE` and `DELETE`, and the `SET` and `RETURNING` lists that all writes share.

use itertools::Itertools;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, AssignmentTarget, Ident, ObjectName};

use super::binder::{BoundQuery, Result, refuse};
use super::from::last_part;
use super::{Assignment, Binder, Modify, Output, Query, Relation, Select, Selection, Slot, Source, Target};
use crate::schema::{Column, ColumnId, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{ColumnRef, Expr, SubqueryUse, Typed};
use crate::sql::{Dialect, LockStrength, TableLock, Type, Value, WaitPolicy};

/// What `UPDATE` and `DELETE` have in common.
struct Clauses<'a> {
    keyword: &'a AttachedToken,
    hints: &'a [ast::OptimizerHint],
    from: Vec<&'a ast::TableWithJoins>,
    /// Which of the tables is written, where that is not simply the first.
    named_target: Option<&'a Ident>,
    assignments: Option<&'a [ast::Assignment]>,
    filter: Option<&'a ast::Expr>,
    order: &'a [ast::OrderByExpr],
    limit: Option<&'a ast::Expr>,
    returning: Option<&'a [ast::SelectItem]>,
}

impl Binder<'_> {
    pub(super) fn update(&mut self, update: &ast::Update) -> Result<BoundQuery> {
        refuse([(update.or.is_some() || update.output.is_some(), "this `UPDATE` syntax")])?;
        let mut from = vec![&update.table];
        if let Some(ast::UpdateTableFromKind::AfterSet(more) | ast::UpdateTableFromKind::BeforeSet(more)) =
            &update.from
        {
            from.extend(more);
        }
        let qualifier = |assignment: &'_ ast::Assignment| match &assignment.target {
            AssignmentTarget::ColumnName(name) => name.0.iter().rev().nth(1)?.as_ident().cloned(),
            AssignmentTarget::Tuple(_) => None,
        };
        let qualifiers =
            update.assignments.iter().filter_map(qualifier).unique_by(|name| name.value.to_lowercase());
        let qualifiers = qualifiers.collect_vec();
        refuse([(qualifiers.len() > 1, "an `UPDATE` that writes several tables")])?;
        self.modify(Clauses {
            keyword: &update.update_token,
            hints: &update.optimizer_hints,
            from,
            named_target: qualifiers.first(),
            assignments: Some(&update.assignments),
            filter: update.selection.as_ref(),
            order: &update.order_by,
            limit: update.limit.as_ref(),
            returning: update.returning.as_deref(),
        })
    }

    pub(super) fn delete(&mut self, delete: &ast::Delete) -> Result<BoundQuery> {
        refuse([
            (delete.tables.len() > 1, "a `DELETE` from several tables"),
            (delete.output.is_some(), "this `DELETE` syntax"),
        ])?;
        let (ast::FromTable::WithFromKeyword(from) | ast::FromTable::WithoutKeyword(from)) = &delete.from;
        self.modify(Clauses {
            keyword: &delete.delete_token,
            hints: &delete.optimizer_hints,
            from: from.iter().chain(delete.using.iter().flatten()).collect(),
            named_target: delete.tables.first().map(last_part).transpose()?,
            assignments: None,
            filter: delete.selection.as_ref(),
            order: &delete.order_by,
            limit: delete.limit.as_ref(),
            returning: delete.returning.as_deref(),
        })
    }

    fn modify(&mut self, clauses: Clauses) -> Result<BoundQuery> {
        self.open_block(clauses.keyword, true);
        let mut selection = self.selection(&clauses.from, clauses.filter, &[], clauses.hints)?;
        let (table, slot) = self.claim_target(&mut selection, clauses.named_target)?;
        let assignments = clauses.assignments.map(|list| self.assignments(table, list)).transpose()?;
        selection.order = self.sort_keys(clauses.order, &[])?;
        selection.limit = self.row_count(clauses.limit)?;
        let (target, columns) = self.target(table, slot, clauses.returning)?;
        self.close_block();
        self.arrange(&mut selection);
        let order = selection.order.clone();
        let picks_rows = selection.limit.is_some();
        let may_join = order.is_empty() && !picks_rows;
        if may_join {
            self.decorrelate(&mut selection);
        }
        self.choose_access(&mut selection, None, picks_rows);
        self.break_ties(&mut selection, order, None, picks_rows);
        self.correlate(&mut selection);
        let has_semijoin = may_join && self.place_semijoins(&mut selection);
        // A write to one table does not pass through MySQL's join optimizer.
        if !has_semijoin && let [Source { relation: Relation::Table(scan), .. }] = &mut selection.sources[..]
        {
            scan.access.is_constant = false;
        }

        let definition = &self.catalog.tables[table];
        let scans = selection.sources.iter().filter(|source| source.slot == slot).filter_map(Source::scan);
        let walked = scans
            .flat_map(|scan| scan.access.merged.iter().chain([scan]))
            .filter_map(|scan| scan.access.index);
        let changes_index = |index: usize| {
            let keys = definition.indexes[index].columns().unwrap_or_default();
            assignments.iter().flatten().any(|assignment| keys.contains(&assignment.column))
        };
        let finds_rows_first =
            walked.chain(definition.primary_key()).any(changes_index) || selection.sources.len() > 1;
        Ok((Query::Modify(Box::new(Modify { target, selection, assignments, finds_rows_first })), columns))
    }

    /// Marks the source that the statement writes.
    fn claim_target(&mut self, selection: &mut Selection, name: Option<&Ident>) -> Result<(TableId, Slot)> {
        let dialect = self.catalog.dialect;
        let is_target = |known: &str| name.is_none_or(|name| dialect.refers_to(name, known));
        let slot = self.scope().relations.iter().find(|(known, _)| is_target(known)).map(|&(_, slot)| slot);
        if let (None, Some(name)) = (slot, name) {
            return Err(self.unknown_relation(name));
        }
        let source = selection.sources.iter_mut().find(|source| Some(source.slot) == slot);
        let Some((slot, Relation::Table(scan))) = source.map(|source| (source.slot, &mut source.relation))
        else {
            return Err(Diagnostic::new("only a table of this database can be written to"));
        };
        scan.lock = Some((LockStrength::Update, WaitPolicy::Wait));
        self.targets.push(slot);
        Ok((scan.table, slot))
    }

    pub(super) fn target(
        &mut self,
        table: TableId,
        slot: Slot,
        returning: Option<&[ast::SelectItem]>,
    ) -> Result<(Target, Vec<Output>)> {
        self.tables.push((table, TableLock::RowExclusive));
        let items = self.items(returning.unwrap_or_default())?;
        let columns = items.iter().map(|(name, value)| self.output(name.clone(), value)).collect();
        let returning = items.into_iter().map(|(_, value)| value.expr).collect();
        Ok((Target { table, slot, returning }, columns))
    }

    pub(super) fn assignments(
        &mut self,
        table: TableId,
        list: &[ast::Assignment],
    ) -> Result<Vec<Assignment>> {
        let mut assignments: Vec<Assignment> = Vec::new();
        for assignment in list {
            let names = match &assignment.target {
                AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
                AssignmentTarget::Tuple(names) => names,
            };
            let (written, selected) = match (&assignment.target, &assignment.value) {
                (AssignmentTarget::ColumnName(_), value) => (std::slice::from_ref(value), Vec::new()),
                (_, ast::Expr::Tuple(values)) => (&values[..], Vec::new()),
                (_, ast::Expr::Subquery(query)) => (&[][..], self.each_column_of(query)?),
                _ => Default::default(),
            };
            if written.len() + selected.len() != names.len() {
                let error = Diagnostic::unsupported("this form of `SET`").at(Span::of(assignment));
                return Err(error.help("give each column a value of its own"));
            }
            for (place, name) in names.iter().enumerate() {
                let column = self.written_column(table, name)?;
                if self.catalog.dialect == Dialect::Postgres
                    && assignments.iter().any(|other| other.column == column)
                {
                    return Err(
                        Diagnostic::new(format!("the column `{name}` is set twice")).at(Span::of(name))
                    );
                }
                let value = match written.get(place) {
                    Some(value) => {
                        self.value_for(&self.catalog.tables[table].columns[column], value, false)?.expr
                    }
                    None => selected[place].clone(),
                };
                assignments.push(Assignment { column, origins: self.origins(&value), value });
            }
        }
        Ok(assignments)
    }

    /// A scalar subquery for each column of `query`.
    fn each_column_of(&mut self, query: &ast::Query) -> Result<Vec<Expr>> {
        let whole = self.nested(|binder| binder.query(query, None))?;
        let pick = |binder: &mut Self, column| {
            let selection = binder.rows_of(whole);
            let value = binder.reference(ColumnRef { slot: selection.slots.start, column });
            let columns = vec![binder.output(String::new(), &value)];
            let select = Select { selection, grouping: None, outputs: vec![value.expr], distinct: None };
            Ok((Query::Select(Box::new(select)), columns))
        };
        (0..self.subqueries[whole].columns.len())
            .map(|column| {
                Ok(Expr::Subquery(self.nested(|binder| pick(binder, column))?, SubqueryUse::Scalar))
            })
            .collect()
    }

    pub(super) fn written_column(&self, table: TableId, name: &ObjectName) -> Result<ColumnId> {
        self.catalog.tables[table].column(last_part(name)?, self.catalog.dialect)
    }

    /// A value to store in `column`, which may be the word `DEFAULT`.
    pub(super) fn value_for(
        &mut self,
        column: &Column,
        value: &ast::Expr,
        overrides_identity: bool,
    ) -> Result<Typed> {
        match value {
            ast::Expr::Identifier(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
            {
                Ok(Typed {
                    expr: column.default.clone().unwrap_or(Expr::Const(Value::Null)),
                    ty: Type::Unknown,
                })
            }
            _ if column.generated.is_some() || column.always_default && !overrides_identity => {
                let error = Diagnostic::new(format!(
                    "the column `{}` is generated, so it cannot be set",
                    column.name
                ));
                Err(error.at(Span::of(value)))
            }
            _ => self.bind(value),
        }
    }
}
