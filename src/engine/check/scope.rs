//! How far a search reaches, and what lies beyond it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use itertools::{Itertools, chain};

use super::parts::Sightings;
use crate::engine::world::Rules;
use crate::experiment::Experiment;
use crate::plan::{Plan, Query, Relation, Source};
use crate::scenario::{Request, Scenario, Trigger};
use crate::schema::{Catalog, TableId};
use crate::script::Delay;
use crate::source::Span;
use crate::sql::Dialect;
use crate::sql::expr::ColumnRef;
use crate::worker::program::Op;

/// The scope in words, such as "2 workers × 1 request".
pub fn describe(rules: &Rules, sightings: &Sightings) -> String {
    let scenario = &rules.experiment.scenario;
    let counted = |count: u64, thing: &str| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
    let loaded = scenario.requests.iter().filter(|request| request.trigger == Trigger::Load).collect_vec();
    let workers = loaded.iter().map(|request| request.load.workers as u64).sum();
    let repeat = loaded.iter().map(|request| request.load.repeat).max().unwrap_or(0);
    let mut parts = vec![format!("{} × {}", counted(workers, "worker"), counted(repeat, "request"))];
    if scenario.requests.iter().any(|request| request.faults.are_possible()) {
        parts.push(format!("up to {}", counted(scenario.scope.faults.into(), "fault")));
    }
    if rules.has_jobs {
        parts.push(format!("{} of each job among them", counted(scenario.scope.ticks.into(), "run")));
    }
    parts.extend(rules.retries.map(|retries| format!("retries ≤ {retries}")));
    parts.extend(scenario.scope.params.iter().map(|(name, value)| format!("{name} = {value}")));
    parts.extend(sightings.gaps.sampled_a_range.then(|| "3 values of each large random range".to_owned()));
    let clock = Delay::Fixed(Duration::from_micros(sightings.latest_clock.unsigned_abs()));
    parts.extend(rules.reads_clock.then(|| format!("the clock up to {clock}")));
    parts.join(", ")
}

pub fn is_narrower_than_load(scenario: &Scenario, searched: &Experiment, sightings: &Sightings) -> bool {
    let is_larger = |(loaded, scoped): (&Request, &Request)| {
        loaded.load.workers > scoped.load.workers || loaded.load.repeat > scoped.load.repeat
    };
    sightings.gaps.sampled_a_range
        || scenario.under(&searched.strategy).params != searched.scenario.params
        || scenario.requests.iter().zip(&searched.scenario.requests).any(is_larger)
}

/// The tables where a server may find a narrower plan than the model, and so lock less.
pub fn widely_locked(experiment: &Experiment) -> Vec<&str> {
    let tables = experiment.plans().flat_map(|(database, plan)| {
        let catalog = &experiment.settings(database).catalog;
        let tables = match catalog.dialect {
            Dialect::Mysql => {
                chain!(scanned_past_an_index(plan, catalog), joined_before_a_limit(plan), derived_whole(plan))
                    .collect_vec()
            }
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
    let derived = plan.sources().filter_map(|source| match source.relation {
        Relation::Query(query) if plan.writes => plan.subqueries[query].query.selection(),
        _ => None,
    });
    let scans =
        derived.filter(|rows| rows.limit.is_none()).flat_map(|rows| &rows.sources).filter_map(Source::scan);
    scans.filter(|scan| scan.access.index.is_none()).map(|scan| scan.table)
}

/// The tables that a subquery locks whole, for a query that sorts or joins its rows and keeps a few.
fn locked_before_a_limit(plan: &Plan) -> impl Iterator<Item = TableId> {
    let limited = plan.queries().into_iter().filter_map(Query::selection).filter(|rows| rows.limit.is_some());
    let derived = limited.flat_map(|rows| {
        rows.sources.iter().filter_map(|source| match source.relation {
            Relation::Query(query) if !rows.order.is_empty() || !plan.lazy.contains(&query) => {
                plan.subqueries[query].query.selection()
            }
            _ => None,
        })
    });
    let scans =
        derived.filter(|rows| rows.limit.is_none()).flat_map(|rows| &rows.sources).filter_map(Source::scan);
    scans.filter(|scan| scan.lock.is_some()).map(|scan| scan.table)
}

/// The locked tables of a join that is sorted whole. Joined in another order, it might stop early.
fn joined_before_a_limit(plan: &Plan) -> impl Iterator<Item = TableId> {
    let joins = plan.queries().into_iter().filter_map(Query::selection).filter(|join| {
        join.sources.len() > 1 && join.limit.is_some() && !join.order.is_empty() && join.joined_late == 0
    });
    let scans = joins.flat_map(|join| &join.sources).filter_map(Source::scan);
    scans.filter(|scan| scan.lock.is_some()).map(|scan| scan.table)
}

/// The first statement that the load ran and the search did not.
pub fn unexplored_line(searched: &Experiment, loaded: &Experiment) -> Option<Span> {
    let reached = |experiment: &Experiment| {
        let instructions = experiment.programs.iter().flat_map(|program| &program.code);
        let statements = instructions.filter(|instruction| {
            instruction.was_reached.load(Relaxed) && !matches!(instruction.op, Op::Jump(_))
        });
        statements.filter_map(|instruction| instruction.span).collect_vec()
    };
    let explored = reached(searched);
    reached(loaded).into_iter().find(|line| !explored.contains(line))
}
