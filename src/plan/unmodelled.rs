//! Statements for which a server has plans that the model lacks, and that lock less than the model's. A
//! wider lock can hide a race, so such a statement is refused. So is one that needs an order of text that the
//! model lacks.

use itertools::Itertools;

use super::binder::Result;
use super::{Plan, Query, Select, Selection, Source};
use crate::schema::{Catalog, ColumnId, Index};
use crate::source::Diagnostic;
use crate::sql::Dialect;
use crate::sql::expr::Expr;

pub fn refuse_unmodelled_plans(plan: &Plan, catalog: &Catalog) -> Result<()> {
    if compares_in_unknown_order(plan) {
        return Err(unknown_order());
    }
    let lacking = plan.queries().into_iter().find_map(|query| {
            let selection = query.selection()?;
            let checks = match catalog.dialect {
                Dialect::Postgres => {
                    vec![(locks_before_a_limit(plan, selection), "a locking subquery that is sorted or joined before a `LIMIT`")]
                }
                Dialect::Mysql => vec![
                    (
                        matches!(query, Query::Select(select) if may_skip_through_an_index(plan, catalog, select)),
                        "a locking `DISTINCT`, `GROUP BY`, `min` or `max` that an index can answer",
                    ),
                    (plan.writes && may_merge_a_subquery(plan, selection), "a subquery that MySQL merges into a write"),
                    (
                        selection.sources.iter().any(|source| passes_an_expression_index(catalog, source)),
                        "a search through an index on an expression",
                    ),
                ],
            };
            checks.into_iter().find(|&(applies, _)| applies).map(|(_, what)| what)
        });
    lacking.map_or(Ok(()), |what| Err(Diagnostic::unsupported(format!("the locks of {what}"))))
}

pub fn unknown_order() -> Diagnostic {
    Diagnostic::unsupported("the order of text in this language's collation")
}

fn compares_in_unknown_order(plan: &Plan) -> bool {
    let mut compares = false;
    plan.visit(&mut |node| {
        compares |=
            matches!(node, Expr::Compare { op, rules, .. } if !op.is_equality() && !rules.has_known_order());
    });
    let groupings = plan.queries().into_iter().filter_map(|query| match query {
        Query::Select(select) => select.grouping.as_ref(),
        _ => None,
    });
    let mut extremes =
        groupings.flat_map(|grouping| &grouping.aggregates).filter_map(|total| total.extreme());
    compares || extremes.any(|(value, _)| !value.ty.has_known_order())
}

/// Whether MySQL may read a few entries of an index where the model reads all: a loose index scan.
fn may_skip_through_an_index(plan: &Plan, catalog: &Catalog, select: &Select) -> bool {
    let [source] = &select.selection.sources[..] else { return false };
    let Some(scan) = source.scan().filter(|scan| scan.lock.is_some() && !scan.access.unique) else {
        return false;
    };
    let is_limited = select.selection.limit.is_some();
    let wanted: Vec<&Expr> = match (&select.grouping, &select.distinct) {
        (Some(grouping), _) => {
            let extremes = grouping.aggregates.iter().map(|total| Some(&total.extreme()?.0.expr));
            match (extremes.collect::<Option<Vec<_>>>(), grouping.keys.first()) {
                (Some(extremes), None) if grouping.ends_at_first.is_none() => extremes,
                (extremes, Some((key, _))) if extremes.is_some() || is_limited => vec![key],
                _ => return false,
            }
        }
        (None, Some(keys)) => keys.iter().take(1).map(|(key, _)| key).collect(),
        (None, None) => return false,
    };
    let tested = source.filter.iter().flat_map(Expr::columns).map(|column| column.column).collect_vec();
    let read = plan.columns_read(source.slot);
    let table = &catalog.tables[scan.table];
    // The index must be sorted by the wanted column once the tested ones are fixed, and hold what is tested.
    let answers = |wanted: ColumnId, columns: &[ColumnId]| {
        let needed = if is_limited || select.grouping.is_some() { &tested } else { &read };
        columns.iter().find(|&&column| column == wanted || !tested.contains(&column)) == Some(&wanted)
            && needed.iter().all(|column| columns.contains(column))
    };
    wanted.iter().all(|wanted| {
        let mut indexes = table.indexes.iter().filter_map(Index::columns);
        matches!(wanted, Expr::Column(wanted) if indexes.any(|columns| answers(wanted.column, &columns)))
    })
}

/// Whether a subquery scans a whole table in which MySQL would look up the rows of another.
fn may_merge_a_subquery(plan: &Plan, selection: &Selection) -> bool {
    let scans_all = |id: usize| match &plan.subqueries[id].query {
        Query::Select(select) if select.grouping.is_none() && select.distinct.is_none() => {
            let mut scans = select.selection.sources.iter().filter_map(Source::scan);
            select.selection.limit.is_none() && scans.any(|scan| !scan.access.is_bounded())
        }
        _ => false,
    };
    let is_narrowed = |source: &Source| {
        let is_own = |condition: &Expr| condition.columns().iter().all(|column| column.slot == source.slot);
        source.scan().is_some() && source.filter.iter().any(is_own)
    };
    selection.sources.iter().filter_map(Source::subquery).any(scans_all)
        && selection.sources.iter().any(is_narrowed)
}

/// Whether a locking scan reads a whole table, although an index holds an expression like one that it tests.
fn passes_an_expression_index(catalog: &Catalog, source: &Source) -> bool {
    let Some(scan) = source.scan().filter(|scan| scan.lock.is_some() && !scan.access.is_bounded()) else {
        return false;
    };
    let table = &catalog.tables[scan.table];
    let inputs = |value: &Expr| value.columns().into_iter().map(|column| column.column).collect_vec();
    let indexed = table.indexes.iter().filter_map(|index| match &index.keys[0].0 {
        Expr::Column(key) => table.columns[key.column].generated.as_ref(),
        key => Some(key),
    });
    let indexed = indexed.map(inputs).collect_vec();
    source.conditions().any(|condition| match condition {
        Expr::Compare { left, right, .. } | Expr::AnyElement { value: left, array: right, .. } => {
            [left, right]
                .iter()
                .any(|side| !matches!(***side, Expr::Column(_)) && indexed.contains(&inputs(side)))
        }
        Expr::InList { value, .. } => !matches!(**value, Expr::Column(_)) && indexed.contains(&inputs(value)),
        _ => false,
    })
}

/// Whether the model locks all rows of a subquery, of which the query around it keeps a few.
fn locks_before_a_limit(plan: &Plan, selection: &Selection) -> bool {
    let subqueries = selection.sources.iter().filter_map(Source::subquery);
    let mut read_whole = subqueries.filter(|id| !selection.order.is_empty() || !plan.lazy.contains(id));
    selection.limit.is_some()
        && read_whole.any(|id| match &plan.subqueries[id].query {
            query @ Query::Select(select) => {
                let Selection { limit, sources, .. } = &select.selection;
                limit.is_none() && sources.iter().any(Source::locks) && !query.has_one_row()
            }
            _ => false,
        })
}
