//! Finds where a statement gives an existing row's column a new value, and what that value rests on.

use super::script::variables_of;
use crate::handler::lineage::TaintSet;
use crate::plan::{Assignment, Insert, OnConflict, Plan, Query, Target, UpdateSite};
use crate::schema::{Catalog, ColumnId, TableId};
use crate::sql::Dialect;
use crate::sql::expr::{ColumnRef, Expr};

/// See [`ColumnWrite`](crate::handler::lineage::ColumnWrite).
pub struct Overwrite {
    pub column: ColumnId,
    pub builds_on_it: bool,
    pub tests_it: bool,
    pub from: TaintSet,
}

/// An `INSERT` overwrites too if it is a `REPLACE`, or if its script has `emptied` the table of that row.
pub fn overwrites<'p>(
    plan: &'p Plan,
    catalog: &Catalog,
    emptied: &[TableId],
) -> Vec<(&'p Target, Vec<Overwrite>)> {
    let updates = plan.update_sites().map(|site| (site.target, of_update(plan, &site, catalog.dialect)));
    let inserts = plan.queries().into_iter().filter_map(|query| match query {
        Query::Insert(insert)
            if matches!(insert.on_conflict, OnConflict::Replace)
                || (insert.only_adds() && emptied.contains(&insert.target.table)) =>
        {
            Some((&insert.target, of_insert(plan, insert, catalog)))
        }
        _ => None,
    });
    updates.chain(inserts).collect()
}

fn of_update(plan: &Plan, site: &UpdateSite, dialect: Dialect) -> Vec<Overwrite> {
    let own = |set: &Assignment| ColumnRef { slot: site.target.slot, column: set.column };
    let overwrite = |(place, set): (usize, &Assignment)| {
        // MySQL lets each assignment see those before it.
        let earlier = &site.assignments[..if dialect == Dialect::Mysql { place } else { 0 }];
        let mut values = vec![&set.value];
        for earlier in earlier.iter().rev() {
            if values.iter().any(|value| mentions(plan, value, own(earlier))) {
                values.push(&earlier.value);
            }
        }
        Overwrite {
            column: set.column,
            builds_on_it: values.iter().any(|value| mentions(plan, value, own(set))),
            tests_it: site.conditions.iter().any(|condition| mentions(plan, condition, own(set))),
            from: sources(plan, values),
        }
    };
    site.assignments.iter().enumerate().map(overwrite).collect()
}

/// A script that deletes a row means to be rid of it. So there, as after a `WHERE` on the column,
/// only a value that is computed from the earlier read loses anything.
fn of_insert(plan: &Plan, insert: &Insert, catalog: &Catalog) -> Vec<Overwrite> {
    let key = catalog.tables[insert.target.table].identifying_key().unwrap_or_default().1;
    let builds_on_it = plan.scans().any(|scan| scan.table == insert.target.table);
    let given =
        insert.places.iter().enumerate().filter(|(column, _)| !key.is_empty() && !key.contains(column));
    let all = given.filter_map(|(column, &place)| {
        let from = sources(plan, insert.rows.column(place?));
        Some(Overwrite { column, builds_on_it, tests_it: insert.only_adds(), from })
    });
    all.filter(|set| !set.tests_it || set.from != TaintSet::default()).collect()
}

fn mentions(plan: &Plan, value: &Expr, column: ColumnRef) -> bool {
    let mut found = false;
    plan.visit_through(value, &mut |node| found |= *node == Expr::Column(column));
    found
}

/// The variables that values come from, also by way of other rows that the statement makes.
fn sources<'p>(plan: &'p Plan, mut values: Vec<&'p Expr>) -> TaintSet {
    let (mut followed, mut next) = (Vec::new(), 0);
    while let Some(&value) = values.get(next) {
        plan.visit_through(value, &mut |node| {
            if let Expr::Column(column) = *node
                && !followed.contains(&column)
            {
                followed.push(column);
                values.extend(plan.definitions(column));
            }
        });
        next += 1;
    }
    variables_of(plan, &Expr::And(values.into_iter().cloned().collect()))
}
