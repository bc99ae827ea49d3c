//! Binds queries: `WITH`, `SELECT`, `VALUES` and set operations.

use itertools::Itertools;
use sqlparser::ast::{self, Ident, SetExpr, SetQuantifier};

use super::binder::{BoundQuery, Result, Scope, refuse};
use super::{Binder, Combine, Grouping, Output, Query, Relation, Select, Selection, SortKey, Source};
use crate::script::RowLock;
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{self, ColumnRef, Expr, QueryId, Typed};
use crate::sql::{Dialect, Type, Value, last_part};

/// A value that a query returns, with its name.
pub(super) type Item = (String, Typed);

impl Binder<'_> {
    /// `inherited` is the row lock that an enclosing query puts on this one.
    pub(super) fn query(&mut self, query: &ast::Query, inherited: Option<&RowLock>) -> Result<BoundQuery> {
        refuse([
            (query.for_clause.is_some() || query.format_clause.is_some(), "output formats"),
            (query.settings.is_some() || !query.pipe_operators.is_empty(), "this query syntax"),
            (query.with.as_ref().is_some_and(|with| with.recursive), "`WITH RECURSIVE`"),
        ])?;
        let outer_names = self.with_queries.len();
        for with in query.with.iter().flat_map(|with| &with.cte_tables) {
            let id = self.nested(|binder| {
                let (query, columns) = binder.query(&with.query, None)?;
                Ok((query, binder.renamed(columns, &with.alias)?))
            })?;
            self.with_queries.push((self.catalog.dialect.name_of(&with.alias.name), id));
        }
        let mut locks = RowLock::all_in(query);
        locks.extend(inherited.cloned());
        let is_bare = query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
        let bound = match &*query.body {
            SetExpr::Select(select) => self.select(select, Some(query), &locks),
            _ if !locks.is_empty() => {
                Err(Diagnostic::unsupported("a row lock on anything but a plain `SELECT`"))
            }
            body if is_bare => self.body(body),
            body => self.sorted_body(body, query),
        };
        self.with_queries.truncate(outer_names);
        bound
    }

    fn body(&mut self, body: &SetExpr) -> Result<BoundQuery> {
        match body {
            SetExpr::Select(select) => self.select(select, None, &[]),
            SetExpr::Query(query) => self.query(query, None),
            SetExpr::Values(values) => self.values(values, |binder, _, value| binder.bind(value)),
            SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) => self.statement(write),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let ((left, mut columns), (right, others)) = (self.body(left)?, self.body(right)?);
                if columns.len() != others.len() {
                    return Err(Diagnostic::new(format!(
                        "each side of `{op}` needs the same number of columns"
                    )));
                }
                for (column, other) in columns.iter_mut().zip(others) {
                    column.ty = Type::common(&column.ty, &other.ty);
                    column.origins.extend(other.origins);
                }
                let types = columns.iter().map(|column| column.ty.clone()).collect();
                let keep_duplicates = *set_quantifier == SetQuantifier::All;
                let is_hashed = !(keep_duplicates && *op == ast::SetOperator::Union);
                let order = is_hashed.then(|| self.hash_order()).flatten();
                let combine = Combine { operator: *op, keep_duplicates, left, right, types, order };
                Ok((Query::Combine(Box::new(combine)), columns))
            }
            SetExpr::Merge(_) => Err(Diagnostic::unsupported("`MERGE`")),
            SetExpr::Table(_) => {
                Err(Diagnostic::unsupported("`TABLE name`").help("write `SELECT * FROM name`"))
            }
        }
    }

    pub(super) fn values(
        &mut self,
        values: &ast::Values,
        bind: impl Fn(&mut Self, usize, &ast::Expr) -> Result<Typed>,
    ) -> Result<BoundQuery> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        let unnamed =
            |place| Output { name: format!("column{place}"), ty: Type::Unknown, origins: Vec::new() };
        let mut columns = (1..=width).map(unnamed).collect_vec();
        let mut rows = Vec::with_capacity(values.rows.len());
        for row in &values.rows {
            if row.content.len() != width {
                let error = Diagnostic::new("every row of `VALUES` needs the same number of values");
                return Err(error.at(row.content.first().and_then(Span::of)));
            }
            let cells = row.content.iter().enumerate().map(|(place, cell)| {
                let cell = bind(self, place, cell)?;
                columns[place].ty = Type::common(&columns[place].ty, &cell.ty);
                columns[place].origins.extend(self.origins(&cell.expr));
                Ok(cell.expr)
            });
            rows.push(cells.collect::<Result<_>>()?);
        }
        Ok((Query::Values(rows), columns))
    }

    /// All rows of a subquery, in the first of the selection's slots.
    pub(super) fn rows_of(&mut self, query: QueryId) -> Selection {
        let slot = self.new_query_slot(query);
        let source = Source::new(slot, Relation::Query(query));
        Selection { sources: vec![source], slots: slot..self.slots.len(), ..Selection::default() }
    }

    /// Applies `ORDER BY` and `LIMIT` to a set operation by selecting from it.
    fn sorted_body(&mut self, body: &SetExpr, clauses: &ast::Query) -> Result<BoundQuery> {
        let inner = self.nested(|binder| binder.body(body))?;
        let mut selection = self.rows_of(inner);
        let slot = selection.slots.start;
        let columns = self.slots[slot].1.clone();
        self.scopes.push(Scope { relations: vec![(String::new(), slot)], ..Scope::default() });
        let items = self.wildcard(None)?;
        self.order_and_limit(&mut selection, clauses, &items)?;
        self.scopes.pop();
        let outputs = items.into_iter().map(|(_, value)| value.expr).collect();
        Ok((Query::Select(Box::new(Select { selection, grouping: None, outputs, distinct: None })), columns))
    }

    fn select(
        &mut self,
        select: &ast::Select,
        clauses: Option<&ast::Query>,
        locks: &[RowLock],
    ) -> Result<BoundQuery> {
        let group_by = checked_group_by(select)?;
        self.open_block(&select.select_token, false);
        let totals = self.new_slot(Vec::new());
        let mut selection = self.selection(
            &select.from.iter().collect_vec(),
            select.selection.as_ref(),
            locks,
            &select.optimizer_hints,
        )?;
        if select.select_modifiers.as_ref().is_some_and(|modifiers| modifiers.straight_join) {
            self.fix_join_order(&selection);
        }
        selection.slots.start = totals;

        self.scope().aggregates = Some((totals, Vec::new()));
        let items = self.items(&select.projection)?;
        self.scope().aliases = items.clone();
        let keys: Vec<_> = group_by.iter().map(|key| self.key(key, &items, false)).try_collect()?;
        let having = select.having.as_ref().map(|having| self.condition(having)).transpose()?;
        let distinct: Option<Vec<_>> = match &select.distinct {
            None | Some(ast::Distinct::All) => None,
            Some(ast::Distinct::Distinct) => {
                Some(items.iter().map(|(_, value)| (value.expr.clone(), value.ty.clone())).collect())
            }
            Some(ast::Distinct::On(keys)) => {
                Some(keys.iter().map(|key| self.key(key, &items, true)).try_collect()?)
            }
        };
        if let Some(clauses) = clauses {
            self.order_and_limit(&mut selection, clauses, &items)?;
        }
        let (_, aggregates) = self.scope().aggregates.take().unwrap_or_default();
        let is_grouped = !aggregates.is_empty() || !keys.is_empty();
        self.scope().block.merges_rows = is_grouped || having.is_some() || distinct.is_some();
        self.close_block();

        if (is_grouped || distinct.is_some())
            && !locks.is_empty()
            && self.catalog.dialect == Dialect::Postgres
        {
            let error =
                Diagnostic::new("PostgreSQL cannot lock rows in a query with aggregates or `DISTINCT`");
            return Err(error.help("lock the rows in one statement, and add them up in the next"));
        }
        let columns = items.iter().map(|(name, value)| self.output(name.clone(), value)).collect_vec();
        self.arrange(&mut selection);
        let mut grouping = None;
        if is_grouped {
            self.check_grouped(&selection, &keys, &items)?;
            grouping = Some(Grouping { keys, aggregates, slot: totals, having, ends_at_first: None });
        } else if let Some(having) = having {
            selection.sources.last_mut().map_or(&mut selection.filter, |last| &mut last.filter).push(having);
        }
        let order = selection.order.clone();
        let is_cut = selection.limit.is_some()
            || selection.offset.is_some()
            || matches!(select.distinct, Some(ast::Distinct::On(_)));
        let is_same_for_ties = |(_, output): &Item| {
            output.expr.columns().is_empty() || order.iter().any(|key| key.value == output.expr)
        };
        let picks_rows = is_cut && !(locks.is_empty() && items.iter().all(is_same_for_ties));
        self.decorrelate(&mut selection);
        self.choose_access(&mut selection, grouping.as_mut(), picks_rows);
        self.break_ties(&mut selection, order, grouping.as_ref(), picks_rows);
        self.correlate(&mut selection);
        self.place_semijoins(&mut selection);
        if clauses.is_none_or(|clauses| clauses.order_by.is_none()) {
            let keys = distinct.as_ref().or(grouping.as_ref().map(|grouping| &grouping.keys));
            selection.order = keys.map_or_else(Vec::new, |keys| self.order_of_groups(keys));
        }
        let outputs = items.into_iter().map(|(_, value)| value.expr).collect();
        Ok((Query::Select(Box::new(Select { selection, grouping, outputs, distinct })), columns))
    }

    /// Refuses a column that may differ within a group. MySQL infers far more about which cannot.
    fn check_grouped(&self, selection: &Selection, keys: &[(Expr, Type)], items: &[Item]) -> Result<()> {
        let grouped = keys.iter().flat_map(|(key, _)| key.columns()).collect_vec();
        let is_keyed = |slot: usize| {
            let table = self.slots[slot].0.map(|table| &self.catalog.tables[table]);
            let key = table.and_then(|table| table.primary_columns());
            key.is_some_and(|key| key.iter().all(|&column| grouped.contains(&ColumnRef { slot, column })))
        };
        let loose = items.iter().flat_map(|(_, value)| value.expr.columns()).find(|column| {
            selection.sources.iter().any(|source| source.slot == column.slot)
                && !grouped.contains(column)
                && !is_keyed(column.slot)
        });
        match loose.filter(|_| self.catalog.dialect == Dialect::Postgres) {
            Some(ColumnRef { slot, column }) => {
                let name = &self.slots[slot].1[column].name;
                Err(Diagnostic::new(format!("the column `{name}` may differ within a group"))
                    .help("add it to `GROUP BY`, or put it in an aggregate"))
            }
            None => Ok(()),
        }
    }

    /// A select list, or that of `RETURNING`.
    pub(super) fn items(&mut self, list: &[ast::SelectItem]) -> Result<Vec<Item>> {
        use ast::SelectItem::{ExprWithAlias, QualifiedWildcard, UnnamedExpr, Wildcard};
        let outputs = list.iter().map(|item| match item {
            UnnamedExpr(value) => Ok(vec![(expr::column_name(value), self.bind(value)?)]),
            ExprWithAlias { expr, alias } => {
                Ok(vec![(self.catalog.dialect.name_of(alias), self.bind(expr)?)])
            }
            Wildcard(_) => self.wildcard(None),
            QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                self.wildcard(last_part(name))
            }
            _ => Err(Diagnostic::unsupported(format!("`{item}` in a select list")).at(Span::of(item))),
        });
        let outputs: Vec<Vec<Item>> = outputs.try_collect()?;
        self.scope().block.record_outputs(list, &outputs);
        Ok(outputs.into_iter().flatten().collect())
    }

    fn wildcard(&mut self, table: Option<&Ident>) -> Result<Vec<Item>> {
        let columns = self.scopes.last().map(|scope| self.columns_in(scope, table)).unwrap_or_default();
        if columns.is_empty() {
            return Err(
                table.map_or(Diagnostic::new("`*` needs a `FROM`"), |table| self.unknown_relation(table))
            );
        }
        Ok(columns
            .into_iter()
            .map(|column| (self.name_of(column).to_owned(), self.reference(column)))
            .collect())
    }

    /// A key to sort or group by: an output's number or name, or an expression. An output's name
    /// wins over a column's in `ORDER BY`, and loses in `GROUP BY`.
    fn key(&mut self, key: &ast::Expr, items: &[Item], outputs_first: bool) -> Result<(Expr, Type)> {
        let output = match key {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                let item = digits.parse::<usize>().ok().and_then(|place| items.get(place.checked_sub(1)?));
                let missing =
                    || Diagnostic::new(format!("the select list has no column {digits}")).at(Span::of(key));
                Some(item.ok_or_else(missing)?)
            }
            ast::Expr::Identifier(name) if outputs_first => {
                items.iter().find(|(output, _)| self.catalog.dialect.refers_to(name, output))
            }
            _ => None,
        };
        let Typed { expr, ty } = output.map_or_else(|| self.bind(key), |(_, value)| Ok(value.clone()))?;
        Ok((expr, ty))
    }

    pub(super) fn sort_keys(&mut self, keys: &[ast::OrderByExpr], items: &[Item]) -> Result<Vec<SortKey>> {
        let nulls_are_small = self.catalog.dialect == Dialect::Mysql;
        let bound = keys.iter().map(|key| {
            refuse([(matches!(key.options.sort, Some(ast::OrderBySort::Using(_))), "`ORDER BY … USING`")])?;
            let (value, ty) = self.key(&key.expr, items, true)?;
            if !ty.has_known_order() {
                return Err(super::unmodelled::unknown_order().at(Span::of(&key.expr)));
            }
            let descending = key.options.sort == Some(ast::OrderBySort::Desc);
            let nulls_first = key.options.nulls_first.unwrap_or(descending != nulls_are_small);
            Ok(SortKey { value, ty, descending, nulls_first })
        });
        bound.collect()
    }

    fn order_and_limit(
        &mut self,
        selection: &mut Selection,
        query: &ast::Query,
        items: &[Item],
    ) -> Result<()> {
        selection.order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => Vec::new(),
            Some(ast::OrderByKind::Expressions(keys)) => self.sort_keys(keys, items)?,
            Some(ast::OrderByKind::All(_)) => return Err(Diagnostic::unsupported("`ORDER BY ALL`")),
        };
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(ast::LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse([(!limit_by.is_empty(), "`LIMIT BY`")])?;
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
        };
        selection.limit = self.row_count(limit)?;
        selection.offset = self.row_count(offset)?;
        if let Some(fetch) = &query.fetch {
            refuse([(fetch.with_ties, "`WITH TIES`"), (fetch.percent, "`PERCENT`")])?;
            selection.limit = self.row_count(fetch.quantity.as_ref())?.or(Some(Expr::Const(Value::Int(1))));
        }
        Ok(())
    }

    /// A `LIMIT` or an `OFFSET`, which cannot see the rows that it counts.
    pub(super) fn row_count(&mut self, count: Option<&ast::Expr>) -> Result<Option<Expr>> {
        let scope = std::mem::take(self.scope());
        let count = count.map(|count| self.bind(count)).transpose()?;
        *self.scope() = scope;
        Ok(count.map(|count| count.expr))
    }
}

/// The keys of `GROUP BY`, once the rest of the `SELECT` is known to be ordinary.
fn checked_group_by(select: &ast::Select) -> Result<&[ast::Expr]> {
    refuse([
        (select.into.is_some(), "`SELECT … INTO`; the first row's columns become variables by themselves"),
        (!select.named_window.is_empty() || select.qualify.is_some(), "window functions"),
        (select.top.is_some(), "`TOP`"),
        (select.exclude.is_some() || select.prewhere.is_some(), "this `SELECT` syntax"),
        (!select.lateral_views.is_empty() || !select.connect_by.is_empty(), "this `SELECT` syntax"),
        (
            select.cluster_by.len() + select.distribute_by.len() + select.sort_by.len() > 0,
            "this `SELECT` syntax",
        ),
    ])?;
    match &select.group_by {
        ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => Ok(keys),
        other => Err(Diagnostic::unsupported(format!("`{other}`"))),
    }
}
