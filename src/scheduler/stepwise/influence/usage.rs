//! What all the scripts and invariants together do with each table.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Site;
use super::reads::UsedOutputs;
use crate::experiment::Experiment;
use crate::handler::program::Address;
use crate::model::{Log, Settings, Storage};
use crate::plan::{Insert, OnConflict, Plan, Query, Scan, Slot, Source};
use crate::schema::{Catalog, Column, ColumnId, ForeignKey, Index, Table, TableId};
use crate::sql::expr::{Aggregate, Expr, Special};
use crate::sql::{Dialect, Isolation, LockStrength};

#[derive(Clone, Debug, Default)]
pub struct TableUse {
    width: usize,
    /// The columns that a script, an invariant or a constraint learns something from.
    pub seen: BTreeSet<ColumnId>,
    pub updated: BTreeSet<ColumnId>,
    /// The columns that only ever get a new id, from a sequence or as a UUID.
    pub fresh: BTreeSet<ColumnId>,
    /// Whether a statement that matters scans it, and whether an invariant does.
    pub is_read: bool,
    is_judged: bool,
    /// Who can tell in which order its rows are stored: a kind of request at an address or, with `None`, an
    /// invariant or a cascade.
    pub order_shown_by: Vec<Option<(usize, Address)>>,
    pub strongest_lock: Option<LockStrength>,
    pub gains_rows: bool,
    /// Whether rows are deleted, or get other keys.
    pub loses_keys: bool,
    /// Whether no new row can be a duplicate, because each unique key has a fresh column.
    pub has_fresh_keys: bool,
    /// Whether rows are only appended to it, and nobody locks them or depends on their order.
    pub is_log: bool,
    /// Whether the fresh columns that nobody sees can be left out of a state. So it is in any log, and in
    /// a table of PostgreSQL's that is only appended to.
    pub hides_ids: bool,
}

/// What one `INSERT`, `UPDATE` or `DELETE` does to its table.
pub struct TableWrite<'p> {
    pub table: TableId,
    pub slot: Slot,
    pub insert: Option<&'p Insert>,
    /// The columns of existing rows that may change.
    assigned: BTreeSet<ColumnId>,
    /// Whether it deletes rows or changes a key that others wait on: a unique one, or any of InnoDB's.
    pub rekeys: bool,
    /// Whether it also sets off the foreign keys that point to the table.
    pub cascades: bool,
}

impl TableUse {
    pub fn is_written(&self) -> bool {
        self.gains_rows || self.loses_keys || !self.updated.is_empty()
    }

    /// The columns by which a log's rows are told apart. `None` if not even their number shows.
    fn shown_columns(&self, compares_outcomes: bool) -> Option<Vec<ColumnId>> {
        let shows = |column: &ColumnId| {
            self.seen.contains(column) || (compares_outcomes && !self.fresh.contains(column))
        };
        (self.is_read || self.is_judged || compares_outcomes).then(|| (0..self.width).filter(shows).collect())
    }

    pub fn hidden_ids(&self) -> impl Iterator<Item = &ColumnId> {
        self.fresh.difference(&self.seen).filter(|_| self.hides_ids)
    }

    /// What a state keeps of the table, unless that is all of it.
    pub fn as_log(&self, storage: &Storage, table: TableId, compares_outcomes: bool) -> Option<Log> {
        if self.is_log {
            return Some(storage.as_log(table, self.shown_columns(compares_outcomes), self.is_read));
        }
        self.hidden_ids().next()?;
        let shown = (0..self.width).filter(|column| !self.hidden_ids().contains(column));
        Some(storage.as_log(table, Some(shown.collect()), true).keeping_places())
    }

    pub fn shows_order(&self) -> bool {
        !self.order_shown_by.is_empty()
    }

    pub fn is_changed(&self) -> bool {
        self.gains_rows || self.loses_keys || !self.updated.is_empty()
    }

    fn lock(&mut self, strength: Option<LockStrength>) {
        self.strongest_lock = self.strongest_lock.max(strength);
    }

    fn scan(&mut self, catalog: &Catalog, scan: &Scan, columns: Vec<ColumnId>) {
        // An index can stand in for a sort, which then names no column.
        let sorted = scan.access.index.filter(|_| scan.access.direction.is_some());
        let indexes =
            sorted.into_iter().flat_map(|index| catalog.tables[scan.table].entry_of(index, catalog.dialect));
        self.seen
            .extend(columns_of(indexes.flat_map(|index| &index.keys).map(|(key, _)| key)).chain(columns));
    }
}

impl<'p> TableWrite<'p> {
    pub fn all(plan: &'p Plan, settings: &'p Settings) -> impl Iterator<Item = Self> {
        plan.queries().into_iter().filter_map(|query| Self::of(query, settings))
    }

    fn of(query: &'p Query, settings: &Settings) -> Option<Self> {
        let (target, catalog) = (query.target()?, &settings.catalog);
        let (insert, assignments, deletes) = match query {
            Query::Modify(modify) => (None, modify.assignments.as_ref(), modify.assignments.is_none()),
            Query::Insert(insert) => match &insert.on_conflict {
                OnConflict::Update { assignments, .. } => (Some(&**insert), Some(assignments), false),
                other => (Some(&**insert), None, matches!(other, OnConflict::Replace)),
            },
            _ => return None,
        };
        let table = &catalog.tables[target.table];
        let derived =
            table.columns.iter().positions(|column| column.generated.is_some() || column.on_update.is_some());
        let assigned = assignments.map(|list| list.iter().map(|set| set.column).chain(derived).collect());
        let assigned: BTreeSet<ColumnId> = assigned.unwrap_or_default();
        let touches =
            |columns: &[ColumnId]| deletes || columns.iter().any(|column| assigned.contains(column));
        let rekeys = match catalog.dialect {
            Dialect::Mysql => touches(&settings.indexed_columns[target.table]),
            // An exclusion constraint is checked again whenever any indexed column changes.
            Dialect::Postgres if !table.exclusions.is_empty() => {
                touches(&settings.indexed_columns[target.table])
            }
            Dialect::Postgres => touches(&unique_columns(table).collect_vec()),
        };
        let mut referring =
            table.referenced_by.iter().map(|&(child, key)| &catalog.tables[child].foreign_keys[key]);
        let cascades = referring.any(|key| touches(&key.parent_columns));
        Some(Self { table: target.table, slot: target.slot, insert, assigned, rekeys, cascades })
    }

    /// The foreign keys whose parents it may look up. PostgreSQL checks even an unchanged key of a row
    /// that the transaction has written before.
    pub fn checked_keys<'e>(&self, experiment: &'e Experiment, site: Site) -> Vec<&'e ForeignKey> {
        let (program, settings) = (&experiment.programs[site.kind], experiment.settings(site.database));
        let plans = program.forms().filter_map(|(_, form)| form.command.plan());
        // A row that the transaction has inserted has its parents locked already.
        let updates = plans.flat_map(Plan::update_sites).filter(|update| update.target.table == self.table);
        let is_rewritten = settings.catalog.dialect == Dialect::Postgres
            && !self.assigned.is_empty()
            && (program.has_loops || program.is_batched || updates.count() > 1);
        let is_set = |key: &&ForeignKey| key.columns.iter().any(|column| self.assigned.contains(column));
        let keys = settings.catalog.tables[self.table].foreign_keys.iter();
        let is_moved = self.rekeys && !self.assigned.is_empty();
        keys.filter(|key| self.insert.is_some() || is_rewritten || is_moved || is_set(key)).collect()
    }
}

/// The lock that a statement may take on each row of one of its sources.
pub fn row_lock(experiment: &Experiment, site: Site, plan: &Plan, source: &Source) -> Option<LockStrength> {
    let (settings, asked_for) = (experiment.settings(site.database), source.scan()?.lock);
    let asked_for = asked_for.map(|(strength, _)| strength);
    if settings.catalog.dialect == Dialect::Mysql {
        // A dirty read waits for nobody, but it meets all that a lock would.
        let reads_lock = plan.writes
            || experiment.has_dirty_reads()
            || experiment.levels().contains(&Isolation::Serializable);
        return asked_for.or(reads_lock.then_some(LockStrength::Share));
    }
    let keeps_keys = TableWrite::all(plan, settings).any(|write| write.slot == source.slot && !write.rekeys);
    if keeps_keys { Some(LockStrength::NoKeyUpdate) } else { asked_for }
}

fn columns_of<'a>(values: impl Iterator<Item = &'a Expr>) -> impl Iterator<Item = ColumnId> {
    values.flat_map(Expr::columns).map(|column| column.column)
}

fn unique_columns(table: &Table) -> impl Iterator<Item = ColumnId> {
    table.indexes.iter().filter(|index| index.unique).flat_map(key_columns)
}

pub fn key_columns(index: &Index) -> impl Iterator<Item = ColumnId> {
    columns_of(index.keys.iter().map(|(key, _)| key).chain(&index.predicate))
}

/// By database and table.
pub fn tables(experiment: &Experiment, outputs: &[UsedOutputs]) -> Vec<Vec<TableUse>> {
    let databases =
        experiment.databases.iter().map(|(settings, _)| settings.catalog.tables.iter().map(constrained));
    let mut tables = databases.map(Vec::from_iter).collect_vec();
    for site in Site::all(experiment) {
        if let Some(plan) = site.form.command.plan().filter(|plan| !outputs[site.kind].is_dead(site, plan)) {
            add_reads(&mut tables[site.database], experiment, site, plan, &outputs[site.kind]);
            add_writes(&mut tables[site.database], experiment, site, plan);
            if let Some((primary, _)) = experiment.scenario.databases[site.database].follows {
                add_reads(&mut tables[primary], experiment, site, plan, &outputs[site.kind]);
            }
        }
    }
    let invariants = || experiment.invariants.all.iter().map(|invariant| &invariant.plan);
    invariants().for_each(|plan| add_invariant(&mut tables[0], &experiment.settings(0).catalog, plan));
    // Invariants read the other databases through copies of whole tables.
    for usage in
        tables[1..].iter_mut().flatten().filter(|_| invariants().any(|plan| !plan.externals.is_empty()))
    {
        (usage.seen, usage.is_judged) = ((0..usage.width).collect(), true);
    }
    tables
}

/// A table as only its constraints use it. Unique keys are left to the analysis of ids.
fn constrained(table: &Table) -> TableUse {
    let rules = itertools::chain!(
        table.checks.iter().map(|check| &check.condition),
        table.exclusions.iter().map(|exclusion| &exclusion.conflict),
        table.columns.iter().flat_map(|column| &column.generated),
    );
    let referring = table.foreign_keys.iter().flat_map(|key| key.columns.iter().copied());
    TableUse {
        width: table.columns.len(),
        seen: columns_of(rules).chain(referring).collect(),
        ..TableUse::default()
    }
}

fn add_reads(
    tables: &mut [TableUse],
    experiment: &Experiment,
    site: Site,
    plan: &Plan,
    outputs: &UsedOutputs,
) {
    for write in TableWrite::all(plan, experiment.settings(site.database)) {
        tables[write.table].seen.extend(outputs.columns_read(site, plan, write.slot));
    }
    for source in plan.sources() {
        let Some(scan) = source.scan() else { continue };
        let usage = &mut tables[scan.table];
        usage.scan(
            &experiment.settings(site.database).catalog,
            scan,
            outputs.columns_read(site, plan, source.slot),
        );
        usage.lock(row_lock(experiment, site, plan, source));
        usage.is_read = true;
        usage
            .order_shown_by
            .extend(scan.access.shows_storage_order.then_some(Some((site.kind, site.address))));
    }
}

fn add_writes(tables: &mut [TableUse], experiment: &Experiment, site: Site, plan: &Plan) {
    let (program, settings) = (&experiment.programs[site.kind], experiment.settings(site.database));
    let later = program.code.iter().skip(if program.has_loops { 0 } else { site.address });
    let mut later =
        later.flat_map(|instruction| instruction.forms()).filter_map(|(_, form)| form.command.plan());
    let recalls_ids = settings.recalls_ids
        && later.any(|plan| plan.calls(|function| matches!(function, Special::CurrVal(_) | Special::LastId)));
    for write in TableWrite::all(plan, settings) {
        let usage = &mut tables[write.table];
        usage.gains_rows |= write.insert.is_some();
        usage.loses_keys |= write.rekeys;
        usage.updated.extend(&write.assigned);
        // To count only the rows that change is to compare their old values with the new.
        usage.seen.extend(write.assigned.iter().filter(|_| settings.counts_changed_rows));
        if let Some(insert) = write.insert {
            let is_numbered = |column: &Column| {
                let counts = |function| matches!(function, Special::NextVal(_));
                column.auto_increment.is_some()
                    || column.default.as_ref().is_some_and(|value| value.calls(counts))
            };
            let columns = settings.catalog.tables[write.table].columns.iter();
            usage.seen.extend(columns.positions(is_numbered).filter(|_| recalls_ids));
            usage.lock((!matches!(insert.on_conflict, OnConflict::Fail)).then_some(LockStrength::Update));
        }
        for key in write.checked_keys(experiment, site) {
            tables[key.parent].lock(Some(LockStrength::KeyShare));
            tables[key.parent].seen.extend(&key.parent_columns);
        }
        for table in settings.catalog.relatives(write.table).into_iter().filter(|_| write.cascades) {
            let usage = &mut tables[table];
            (usage.loses_keys, usage.is_read) = (true, true);
            usage.lock(Some(LockStrength::Update));
            // A cascade takes a table's rows in the order in which they are stored.
            usage.order_shown_by.extend((table != write.table).then_some(None));
        }
    }
}

fn add_invariant(tables: &mut [TableUse], catalog: &Catalog, plan: &Plan) {
    let is_cut_or_ordered = |query: &Query| {
        let Query::Select(select) = query else { return false };
        let mut aggregates = select.grouping.iter().flat_map(|grouping| &grouping.aggregates);
        select.selection.limit.is_some()
            || select.selection.offset.is_some()
            || select.distinct.is_some()
            || aggregates.any(Aggregate::depends_on_order)
    };
    let shows_order = plan.queries().into_iter().any(is_cut_or_ordered);
    for source in plan.sources() {
        let Some(scan) = source.scan() else { continue };
        let usage = &mut tables[scan.table];
        usage.scan(catalog, scan, plan.columns_read(source.slot));
        usage.is_judged = true;
        usage.order_shown_by.extend((shows_order && scan.access.shows_storage_order).then_some(None));
    }
}
