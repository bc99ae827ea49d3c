//! Where a server may find a narrower plan than the model, and so lock less than `safe` relied on.

use itertools::{Itertools, chain};

use crate::experiment::Experiment;
use crate::plan::{Grouping, Plan, Query, Selection, Source};
use crate::schema::{Catalog, TableId};
use crate::sql::Dialect;
use crate::sql::expr::ColumnRef;

pub fn tables(experiment: &Experiment) -> Vec<&str> {
    let tables = experiment.plans().flat_map(|(database, plan)| {
        let catalog = &experiment.settings(database).catalog;
        let tables = match catalog.dialect {
            Dialect::Mysql => chain!(
                scanned_past_an_index(plan, catalog),
                joined_before_a_limit(plan),
                summarised_whole(plan),
                derived_whole(plan)
            )
            .collect_vec(),
            Dialect::Postgres => locked_before_a_limit(plan).collect(),
        };
        tables.into_iter().map(|table| &*catalog.tables[table].name)
    });
    tables.unique().collect()
}

/// The tables that are locked whole, although a condition names an indexed column.
fn scanned_past_an_index(plan: &Plan, catalog: &Catalog) -> impl Iterator<Item = TableId> {
    let mut tested = Vec::new();
    for condition in plan.sources().flat_map(Source::conditions) {
        plan.visit_through(condition, &mut |node| tested.extend(node.columns()));
    }
    plan.sources().filter_map(move |source| {
        let scan = source.scan().filter(|scan| scan.lock.is_some() && scan.access.index.is_none())?;
        let indexes = &catalog.tables[scan.table].indexes;
        let mut leading = indexes.iter().filter_map(|index| index.columns()?.first().copied());
        leading.any(|column| tested.contains(&ColumnRef { slot: source.slot, column })).then_some(scan.table)
    })
}

/// The tables that a write scans for a subquery in its `FROM`, which a server may merge into the write.
fn derived_whole(plan: &Plan) -> impl Iterator<Item = TableId> {
    let subqueries = plan.sources().filter_map(Source::subquery).filter(|_| plan.writes);
    let derived = subqueries.filter_map(|query| plan.subqueries[query].query.selection());
    let scans =
        derived.filter(|rows| rows.limit.is_none()).flat_map(|rows| &rows.sources).filter_map(Source::scan);
    scans.filter(|scan| scan.access.index.is_none()).map(|scan| scan.table)
}

/// The tables that a subquery locks whole, for a query that sorts or joins its rows and keeps a few.
fn locked_before_a_limit(plan: &Plan) -> impl Iterator<Item = TableId> {
    let read_whole = plan.selections().filter(|rows| rows.limit.is_some()).flat_map(|rows| {
        let subqueries = rows.sources.iter().filter_map(Source::subquery);
        subqueries.filter(|query| !rows.order.is_empty() || !plan.lazy.contains(query))
    });
    let derived = read_whole.filter_map(|query| plan.subqueries[query].query.selection());
    locked_in(derived.filter(|rows| rows.limit.is_none()))
}

/// The locked tables of a summary that a server may take from a few entries of an index.
fn summarised_whole(plan: &Plan) -> impl Iterator<Item = TableId> {
    let summaries = plan.queries().into_iter().filter_map(|query| {
        let Query::Select(select) = query else { return None };
        let may_skip = |grouping: &Grouping| {
            let are_extremes = grouping.aggregates.iter().all(|aggregate| aggregate.extreme().is_some());
            let has_more_groups = !grouping.keys.is_empty() && select.selection.limit.is_some();
            has_more_groups || (are_extremes && grouping.ends_at_first.is_none())
        };
        (select.distinct.is_some() || select.grouping.as_ref().is_some_and(may_skip))
            .then_some(&select.selection)
    });
    locked_in(summaries)
}

fn locked_in<'p>(selections: impl Iterator<Item = &'p Selection>) -> impl Iterator<Item = TableId> {
    let scans = selections.flat_map(|rows| &rows.sources).filter_map(Source::scan);
    scans.filter(|scan| scan.lock.is_some()).map(|scan| scan.table)
}

/// The locked tables of a join that is sorted whole. Joined in another order, it might stop early.
fn joined_before_a_limit(plan: &Plan) -> impl Iterator<Item = TableId> {
    let joins = plan.selections().filter(|join| {
        join.sources.len() > 1 && join.limit.is_some() && !join.order.is_empty() && join.joined_late == 0
    });
    locked_in(joins)
}
