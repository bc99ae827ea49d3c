//! Finds what a statement learns of the rows in each of its slots.

use itertools::Itertools;

use crate::handler::lineage::Search;
use crate::handler::program::Form;
use crate::plan::{Plan, Query, Select, Slot};
use crate::schema::{ColumnId, TableId};
use crate::sql::expr::{ColumnRef, Expr, QueryId};

/// See [`Watch`](crate::handler::lineage::Watch).
pub(super) struct Reading {
    pub slot: Slot,
    pub table: TableId,
    pub inputs: Vec<Vec<ColumnId>>,
    pub search: Option<Search>,
    /// The columns in the search's conditions.
    pub searched: Vec<ColumnId>,
}

impl Reading {
    /// An aggregate tells nothing of whether one row satisfies its conditions.
    pub fn looked_at(&self) -> Vec<ColumnId> {
        let searched =
            self.searched.iter().filter(|_| self.search.is_some_and(|search| !search.is_aggregate));
        self.inputs.iter().flatten().chain(searched).copied().unique().collect()
    }
}

pub(super) fn readings(form: &Form, plan: &Plan) -> Vec<Reading> {
    let output = |column| plan.root.outputs().get(column);
    let origins = form.assigns.iter().map(|assign| {
        let aggregated = output(assign.column).map(|output| aggregated(plan, output)).unwrap_or_default();
        [&plan.columns[assign.column].origins[..], &aggregated].concat()
    });
    let origins = origins.collect_vec();
    let mut queries = vec![(None, &plan.root)];
    for output in form.assigns.iter().filter_map(|assign| output(assign.column)).filter(|_| !plan.writes) {
        output.visit(&mut |node| match node {
            Expr::Subquery(id, _) if !plan.subqueries[*id].is_correlated() => {
                queries.push((Some(*id), &plan.subqueries[*id].query));
            }
            _ => {}
        });
    }
    let searches = queries.into_iter().flat_map(|(subquery, query)| match query {
        Query::Select(select) if !plan.writes => searches(select, subquery),
        _ => Vec::new(),
    });
    let searches = searches.collect_vec();
    let slots =
        origins.iter().flatten().map(|origin| origin.slot).chain(searches.iter().map(|(slot, ..)| *slot));
    let reading = |slot| {
        let search = searches.iter().find(|(other, ..)| *other == slot);
        Some(Reading {
            slot,
            table: plan.slots[slot]?,
            inputs: origins.iter().map(|origins| in_slot(origins.iter().copied(), slot)).collect(),
            search: search.map(|(_, search, _)| *search),
            searched: search.map(|(.., columns)| columns.clone()).unwrap_or_default(),
        })
    };
    slots.unique().filter_map(reading).collect()
}

/// The table columns that go straight from a subquery or a join to a `SET`.
pub(super) fn inline_reads(plan: &Plan) -> Vec<ColumnRef> {
    let all = plan.update_sites().flat_map(|site| {
        let origins =
            site.assignments.iter().flat_map(|set| [set.origins.clone(), aggregated(plan, &set.value)]);
        let is_about_target = move |origin: &ColumnRef| {
            origin.slot != site.target.slot && plan.slots[origin.slot] == Some(site.target.table)
        };
        origins.flatten().filter(is_about_target)
    });
    all.collect()
}

/// The tables of a query whose rows reach its result one for one, or all go into one row of aggregates.
fn searches(select: &Select, subquery: Option<QueryId>) -> Vec<(Slot, Search, Vec<ColumnId>)> {
    let Select { selection, grouping, distinct, .. } = select;
    let is_alone = selection.sources.len() == 1;
    let is_plain =
        grouping.as_ref().is_none_or(|group| is_alone && group.keys.is_empty() && group.having.is_none());
    let is_outer = selection.sources.iter().any(|source| source.outer_on.is_some());
    if !is_plain || is_outer || distinct.is_some() {
        return Vec::new();
    }
    let search = Search {
        subquery,
        is_aggregate: grouping.is_some(),
        sees_absence: is_alone && selection.offset.is_none(),
        // A `min` or `max` that stops at its first row misses the others too.
        misses_only_new_rows: grouping.as_ref().is_none_or(|grouping| grouping.ends_at_first.is_none()),
    };
    let slots = selection.sources.iter().filter(|source| source.scan().is_some()).map(|source| source.slot);
    slots.map(|slot| (slot, search, in_slot(selection.conditions().flat_map(Expr::columns), slot))).collect()
}

/// The table columns that go into the aggregates of a value, and of its subqueries.
fn aggregated(plan: &Plan, value: &Expr) -> Vec<ColumnRef> {
    let groupings = plan.queries().into_iter().filter_map(|query| match query {
        Query::Select(select) => select.grouping.as_ref(),
        _ => None,
    });
    let (groupings, mut columns) = (groupings.collect_vec(), Vec::new());
    plan.visit_through(value, &mut |node| {
        let Expr::Column(result) = node else { return };
        for grouping in groupings.iter().filter(|grouping| grouping.slot == result.slot) {
            grouping.aggregates[result.column].visit(&mut |node| {
                if let Expr::Column(column) = node {
                    columns.push(*column);
                }
            });
        }
    });
    columns
}

fn in_slot(columns: impl Iterator<Item = ColumnRef>, slot: Slot) -> Vec<ColumnId> {
    columns.filter(|column| column.slot == slot).map(|column| column.column).unique().collect()
}
