//! Which columns hold nothing but new ids, which tables are therefore logs, and whose ids nobody sees.

use itertools::Itertools;

use super::Site;
use super::usage::{TableUse, TableWrite, key_columns};
use crate::experiment::Experiment;
use crate::handler::program::Op;
use crate::plan::{Insert, Query};
use crate::schema::{Column, ColumnId, Index, TableId};
use crate::sql::expr::{Expr, SequenceId, Special};
use crate::sql::{Dialect, Value};

/// A sequence counts as endless if its column takes this many more ids.
const IDS_TO_SPARE: i64 = 10_000;

pub fn mark_fresh_columns(experiment: &Experiment, tables: &mut [Vec<TableUse>]) {
    for (database, tables) in tables.iter_mut().enumerate() {
        let settings = experiment.settings(database);
        let plans = experiment.plans().filter(|&(other, _)| other == database);
        let writes = plans.flat_map(|(_, plan)| TableWrite::all(plan, settings));
        let inserts = writes.filter_map(|write| Some((write.table, write.insert?))).into_group_map();
        for (id, (table, usage)) in settings.catalog.tables.iter().zip(tables).enumerate() {
            let is_fresh = |&column: &ColumnId| {
                let sources = inserts.get(&id).into_iter().flatten();
                let mut sources = sources.map(|insert| id_source(insert, column, &table.columns[column]));
                match sources.all_equal_value() {
                    Ok(Some(Special::NextVal(sequence))) => {
                        is_ahead(experiment, (database, id, column), sequence)
                    }
                    source => matches!(source, Ok(Some(_))),
                }
            };
            let columns = (0..table.columns.len()).filter(|column| !usage.updated.contains(column));
            usage.fresh = columns.filter(is_fresh).collect();
            let is_fresh_key = |index: &Index| {
                index
                    .keys
                    .iter()
                    .any(|(key, _)| matches!(key, Expr::Column(key) if usage.fresh.contains(&key.column)))
            };
            let contested =
                table.indexes.iter().filter(|index| index.unique && !is_fresh_key(index)).collect_vec();
            usage.has_fresh_keys = table.exclusions.is_empty() && contested.is_empty();
            usage.seen.extend(contested.into_iter().flat_map(key_columns));
            let is_appended_to = usage.gains_rows && !(settings.has_replicas || settings.locks_tables);
            usage.is_log = is_appended_to
                && usage.has_fresh_keys
                && usage.strongest_lock.is_none()
                && !(usage.shows_order() || (usage.is_read && experiment.uses_ssi()));
            // InnoDB's gaps and the pages that a serializable read locks follow the order of the ids.
            let locks_only_rows = settings.catalog.dialect == Dialect::Postgres && !experiment.uses_ssi();
            usage.hides_ids = usage.is_log
                || (is_appended_to && locks_only_rows && usage.updated.is_empty() && !usage.loses_keys);
        }
    }
}

/// The function that gives a column its value in every row of an insert, if that is a new id.
fn id_source(insert: &Insert, id: ColumnId, column: &Column) -> Option<Special> {
    let counter = column.auto_increment.map(Special::NextVal);
    let source = |value: &Expr| match value.uncast() {
        Expr::Special(function @ (Special::NextVal(_) | Special::Uuid), _) => Some(*function),
        Expr::Const(Value::Null) => counter,
        _ => None,
    };
    match insert.places[id] {
        Some(place) if matches!(insert.rows, Query::Values(_)) => {
            insert.rows.column(place).into_iter().map(source).all_equal_value().ok()?
        }
        Some(_) => None,
        None => column.default.as_ref().map_or(counter, source),
    }
}

/// Whether a sequence stays above the ids that the setup left in a column, and has room to count on.
fn is_ahead(
    experiment: &Experiment,
    (database, table, column): (usize, TableId, ColumnId),
    sequence: SequenceId,
) -> bool {
    let (settings, storage) = &experiment.databases[database];
    let (next, step) = (storage.next_value(sequence), settings.catalog.sequences[sequence].increment);
    let last = Value::Int(next.saturating_add(step.saturating_mul(IDS_TO_SPARE)));
    let ty = &settings.catalog.tables[table].columns[column].ty;
    step > 0
        && ty.assign(last, settings.catalog.dialect).is_ok()
        && !experiment.calls(|function| function == Special::SetVal(sequence))
        && storage.rows_of(table).iter().all(|row| row[column].as_int().is_some_and(|id| id < next))
}

/// Each place where a statement may draw an id or set a sequence.
pub fn draws(experiment: &Experiment, site: Site) -> Vec<Special> {
    let (catalog, mut found) = (&experiment.settings(site.database).catalog, Vec::new());
    let Some(plan) = site.form.command.plan() else { return found };
    let mut note = |node: &Expr| match node {
        Expr::Special(Special::NextVal(sequence) | Special::SetVal(sequence), _) => {
            found.push(Special::NextVal(*sequence));
        }
        Expr::Special(Special::Uuid, _) => found.push(Special::Uuid),
        _ => {}
    };
    plan.visit(&mut note);
    plan.defaults(catalog).for_each(|default| default.visit(&mut note));
    let inserts = plan.queries().into_iter().filter(|query| matches!(query, Query::Insert(_)));
    let columns = inserts.filter_map(Query::target).flat_map(|target| &catalog.tables[target.table].columns);
    found.extend(columns.filter_map(|column| column.auto_increment).map(Special::NextVal));
    found
}

/// Whether all the ids that a statement draws go straight into columns that nobody reads.
pub fn are_unseen(experiment: &Experiment, tables: &[TableUse], site: Site) -> bool {
    let Some(Query::Insert(insert)) = site.form.command.plan().map(|plan| &plan.root) else {
        return draws(experiment, site).is_empty();
    };
    let usage = &tables[insert.target.table];
    let columns = &experiment.settings(site.database).catalog.tables[insert.target.table].columns;
    let places_drawn = |&column: &ColumnId| match insert.places[column] {
        Some(place) if columns[column].auto_increment.is_none() => insert.rows.column(place).len(),
        _ => 1,
    };
    usage.hidden_ids().map(places_drawn).sum::<usize>() == draws(experiment, site).len()
}

/// Whether a script draws a UUID outside SQL.
pub fn scripts_draw_uuids(experiment: &Experiment) -> bool {
    let mut found = false;
    let mut note = |node: &Expr| found |= matches!(node, Expr::Special(Special::Uuid, _));
    for program in &experiment.programs {
        program
            .inputs
            .iter()
            .map(|(_, input)| input)
            .chain(&program.key)
            .for_each(|value| value.visit(&mut note));
        let local = program.code.iter().filter(|instruction| !matches!(instruction.op, Op::Sql(_)));
        local.for_each(|instruction| instruction.op.visit(&mut note));
    }
    found
}
