//! Rows that `ORDER BY` does not tell apart. Neither server's sort is stable, and under a `LIMIT` both sort in
//! another way, so where ties decide which rows are taken or locked first, their order is a variant.

use itertools::Itertools;

use super::bounds::BoundsReader;
use super::planner::Planner;
use super::{Binder, ChangeKind, Grouping, Optimizer, Query, Selection, SortKey, Source};
use crate::schema::ColumnId;
use crate::sql::expr::Expr;
use crate::sql::{Dialect, Row, Type};

/// Up to this many rows, a server may sort them although an index has their order.
const ROWS_WORTH_A_SORT: f64 = 100.0;

impl Binder<'_> {
    /// `order` is as it was written, since the access paths are chosen already.
    pub(super) fn break_ties(
        &self,
        selection: &mut Selection,
        order: Vec<SortKey>,
        grouping: Option<&Grouping>,
        picks_rows: bool,
    ) {
        let is_postgres = self.catalog.dialect == Dialect::Postgres;
        // InnoDB locks rows before it sorts them.
        let orders_locks = self.order_shows || (is_postgres && selection.sources.iter().any(Source::locks));
        let Some(optimizer) = self.optimizer.filter(|_| !order.is_empty() && (picks_rows || orders_locks))
        else {
            return;
        };
        let slots = selection.sources.iter().map(|source| source.slot).collect_vec();
        let conditions =
            selection.sources.iter().map(|source| source.conditions().cloned().collect_vec()).collect_vec();
        let source_may_tie = |(place, source): (usize, &Source)| {
            let Some(scan) = source.scan() else {
                let fixed = BoundsReader { binder: self, slot: source.slot, later: &slots[place..] }
                    .fixed(&conditions[place]);
                return source
                    .subquery()
                    .is_none_or(|id| !has_one_row_for(&self.subqueries[id].query, &fixed));
            };
            let planner = self.planner(scan, source.slot, &conditions[place], &slots[place..]);
            let may_sort = || {
                // Where MySQL's plan shows, the path that sorts is a variant of its own.
                !selection.order.is_empty()
                    || ((is_postgres || !planner.plan_shows)
                        && planner.estimate(&scan.access, &(optimizer.rows)(scan.table)).likely
                            <= ROWS_WORTH_A_SORT)
            };
            !scan.access.is_single_row() && planner.may_tie(&order, optimizer) && may_sort()
        };
        let may_tie = match grouping {
            Some(grouping) => {
                !grouping.keys.iter().all(|(key, _)| order.iter().any(|sorted| sorted.value == *key))
            }
            None => selection.sources.iter().enumerate().any(source_may_tie),
        };
        if !may_tie {
            return;
        }
        let scans = selection.sources.iter().filter_map(Source::scan);
        let tables = scans.map(|scan| &self.catalog.tables[scan.table].name);
        let of_tables = tables.sorted().dedup().map(|name| format!(" of `{name}`")).join(" and");
        let limit = match &selection.limit {
            None => String::new(),
            Some(Expr::Const(count)) => format!(" for `LIMIT {count}`"),
            Some(_) => " for a `LIMIT`".to_owned(),
        };
        let describe = |way| format!("sorts equal rows{of_tables} {way}{limit}");
        if optimizer.variant.choose([(describe("first to last"), false), (describe("last to first"), true)]) {
            (selection.order, selection.reverses_ties) = (order, true);
        }
    }
}

/// Whether a query has one row at most once these of its columns are given.
fn has_one_row_for(query: &Query, fixed: &[ColumnId]) -> bool {
    let is_fixed = |(key, _): &(Expr, Type)| fixed.iter().any(|&column| query.outputs()[column] == *key);
    query.has_one_row()
        || matches!(query, Query::Select(select) if select.grouping.as_ref().is_some_and(|groups| groups.keys.iter().all(is_fixed)))
}

impl Planner<'_, '_> {
    /// Whether two rows that meet the conditions can be equal in the columns that they are sorted by.
    fn may_tie(&self, order: &[SortKey], optimizer: &Optimizer) -> bool {
        let sorted = (0..self.table.columns.len())
            .filter(|&column| order.iter().any(|key| self.sorts_by(key, column)));
        let (sorted, fixed) = (sorted.collect_vec(), self.reader.fixed(self.conditions));
        let is_settled = |column: &ColumnId| {
            fixed.contains(column) || (sorted.contains(column) && self.table.columns[*column].not_null)
        };
        let keys = self.table.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
        if keys.filter_map(|index| index.columns()).any(|key| key.iter().all(is_settled)) {
            return false;
        }
        let rows = (optimizer.rows)(self.id);
        let may_repeat = |columns: &[ColumnId]| {
            let definitions = &self.table.columns;
            let is_set = |set: &[ColumnId]| {
                columns.iter().any(|&id| set.contains(&id) || definitions[id].generated.is_some())
            };
            let key =
                |row: &Row| columns.iter().map(|&id| definitions[id].ty.key(row[id].clone())).collect_vec();
            let mut changes = optimizer.changes.iter().filter(|change| change.table == self.id);
            changes.any(|change| match &change.kind {
                ChangeKind::Insert(_) => true,
                ChangeKind::Update(set) => rows.len() > 1 && is_set(set),
                ChangeKind::Delete => false,
            }) || !rows.iter().map(key).all_unique()
        };
        may_repeat(&sorted) && may_repeat(&[sorted, fixed].concat())
    }
}
