//! What one statement touches, as far as its plan tells. It is worked out once, and only the keys of its
//! rows are left to fill in.

use itertools::Itertools;

use super::footprint::{ADVISORY_LOCKS, COUNTERS, Footprint, REPLICAS, SERIALIZABLE, sequence_bit};
use super::own_rows::names_own_row;
use super::storage_order;
use super::table_bits::{STORAGE_ORDER, TableBits};
use crate::handler::{Interpreter, RandomSource};
use crate::model::Settings;
use crate::plan::{Command, Insert, Plan, Query, Source};
use crate::scheduler::stepwise::{Rules, Site, TableUse, TableWrite, row_lock};
use crate::schema::{ForeignKey, IndexId, TableId, Timing};
use crate::script::Control;
use crate::sql::expr::{Expr, Special, VariableId};
use crate::sql::{Dialect, LockStrength, Type, Value, WaitPolicy};

#[derive(Default)]
pub struct Accesses<'e> {
    /// All that is no row.
    pub fixed: Footprint,
    pub rows: Vec<RowAccess<'e>>,
    /// How many ids it draws that someone sees.
    pub draws: usize,
    /// Whether each of those accesses happens at one moment, and nothing else does.
    pub is_plain: bool,
    /// Whether it works on one row in place. Keys that it does not check then leave it one step.
    pub is_on_one_row: bool,
    /// Whether all that it does is to ask for one lock, which is the same whenever it runs.
    pub only_locks: bool,
    /// Whether it is [`Manner::Queue`] at least for a row that is there already.
    pub queues_for_present_row: bool,
    /// Whether it goes through the rows of one table, and touches nothing but the row that it is at.
    pub is_row_by_row: bool,
}

pub struct RowAccess<'e> {
    pub database: usize,
    pub table: TableId,
    /// The primary key, with each column's type, unless the access may reach any row.
    key: Option<Vec<(&'e Expr, &'e Type)>>,
    pub manner: Manner,
    /// A transaction that has the row locked this strongly does it out of everyone's sight.
    pub sheltered_by: Option<LockStrength>,
    /// Whether it finds its rows in a snapshot, and then holds or awaits the lock on each, as on PostgreSQL.
    pub keeps_its_locks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Read,
    Share,
    Queue,
    Lock,
    /// A new row that nobody can meet before its commit.
    Append,
}

impl RowAccess<'_> {
    pub fn footprint(&self, bits: &TableBits, key: Option<&[Value]>) -> Footprint {
        let bits = key.map_or(bits.all(), |key| bits.row(key));
        match self.manner {
            Manner::Read => Footprint::reading(bits),
            Manner::Share => Footprint { shares: bits, ..Footprint::NOTHING },
            Manner::Queue => Footprint { queues: bits, releases: bits, ..Footprint::NOTHING },
            Manner::Lock => Footprint::writing(bits),
            Manner::Append => Footprint { releases: bits, ..Footprint::NOTHING },
        }
    }

    /// The row's primary key, if the variables that it needs are steady already.
    pub fn key(
        &self,
        handler: &Interpreter,
        dialect: Dialect,
        is_steady: &dyn Fn(VariableId) -> bool,
    ) -> Option<Vec<Value>> {
        let part = |&(value, ty): &(&Expr, &Type)| {
            let mut is_certain = true;
            value.visit(&mut |node| match node {
                Expr::Variable(variable) => is_certain &= is_steady(*variable),
                Expr::Column(_) | Expr::Subquery(..) | Expr::Special(..) => is_certain = false,
                _ => {}
            });
            let value = is_certain.then(|| handler.evaluate(value, &mut RandomSource::new(0, 0)).ok())??;
            ty.search_key(&value, dialect).filter(|key| !key.is_null())
        };
        self.key.as_ref()?.iter().map(part).collect()
    }
}

struct Builder<'a, 'e> {
    rules: &'e Rules<'e>,
    site: Site<'e>,
    settings: &'e Settings,
    table_bits: &'a [TableBits],
    found: Accesses<'e>,
}

impl<'e> Accesses<'e> {
    pub fn of(rules: &'e Rules<'e>, table_bits: &[TableBits], site: Site<'e>) -> Self {
        let settings = rules.experiment.settings(site.database);
        let mut builder = Builder { rules, site, settings, table_bits, found: Self::default() };
        let entangled = if rules.experiment.uses_ssi() { SERIALIZABLE } else { 0 };
        builder.found.fixed = match &site.form.command {
            _ if settings.is_replica => {
                Footprint::reading(REPLICAS) | Footprint::writing(entangled | ADVISORY_LOCKS)
            }
            Command::Control(Control::Commit | Control::SetConstraints { .. }) => {
                return Self::of_deferred_checks(rules, table_bits, site);
            }
            Command::Control(_) => return Self { is_plain: true, ..Self::default() },
            Command::TwoPhase(..) | Command::Opaque(_) | Command::Application => Footprint::EVERYTHING,
            Command::LockTables { tables, .. } => {
                builder.whole_tables(tables.iter().map(|&(table, _)| table))
            }
            Command::Data(_) if rules.influence.is_constant(site) => Footprint::NOTHING,
            Command::Data(_)
                if entangled != 0 && rules.influence.is_amid_idle_reads(rules.experiment, site) =>
            {
                Footprint::NOTHING
            }
            Command::Data(plan) => builder.add_plan(plan) | Footprint::writing(entangled),
        };
        builder.found
    }

    /// The constraints that a request's writes may have put off until its commit.
    pub fn of_deferred_checks(rules: &'e Rules<'e>, table_bits: &[TableBits], end: Site<'e>) -> Self {
        let settings = rules.experiment.settings(end.database);
        let mut builder = Builder { rules, site: end, settings, table_bits, found: Self::default() };
        let sites =
            Site::all(rules.experiment).filter(|site| (site.kind, site.database) == (end.kind, end.database));
        for site in sites {
            for write in site.form.command.plan().into_iter().flat_map(|plan| TableWrite::all(plan, settings))
            {
                let table = &settings.catalog.tables[write.table];
                let keys = write.checked_keys(rules.experiment, site).into_iter();
                keys.filter(|key| key.timing != Timing::NotDeferrable)
                    .for_each(|key| builder.add_parent(key, None));
                let timings = table.indexes.iter().map(|index| index.timing);
                let mut timings = timings.chain(table.exclusions.iter().map(|rule| rule.timing));
                if write.cascades || timings.any(|timing| timing != Timing::NotDeferrable) {
                    builder.found.fixed = builder.found.fixed | builder.whole_tables([write.table]);
                }
            }
        }
        builder.found.is_plain = builder.found.fixed == Footprint::NOTHING;
        builder.found
    }
}

impl<'e> Builder<'_, 'e> {
    fn usage(&self, table: TableId) -> &'e TableUse {
        self.rules.influence.table(self.site.database, table)
    }

    /// These tables, and all that their constraints lead to.
    fn whole_tables(&self, tables: impl IntoIterator<Item = TableId>) -> Footprint {
        let tables = tables.into_iter().flat_map(|table| self.settings.catalog.relatives(table));
        Footprint::writing(tables.fold(0, |bits, table| bits | self.table_bits[table].all()))
    }

    /// Adds the accesses to rows, and returns the rest.
    fn add_plan(&mut self, plan: &'e Plan) -> Footprint {
        let writes = TableWrite::all(plan, self.settings).collect_vec();
        plan.sources().for_each(|source| self.add_scan(plan, source, &writes));
        for write in &writes {
            write.insert.into_iter().for_each(|insert| self.add_insert(insert));
            for key in write.checked_keys(self.rules.experiment, self.site) {
                self.add_parent(key, write.insert.filter(|insert| insert.only_adds()));
            }
        }
        let draws = self.rules.influence.seen_draws(self.rules.experiment, self.site);
        let counters = draws.iter().fold(0, |bits, function| match function {
            Special::NextVal(sequence) => bits | sequence_bit(*sequence),
            _ => bits | COUNTERS,
        });
        let cascades = writes.iter().filter(|write| write.cascades).map(|write| write.table);
        let locked_tables =
            plan.tables.iter().map(|&(table, _)| table).filter(|_| self.settings.locks_tables);
        let takes_lock = plan.calls(Special::takes_lock);
        let wide = self.whole_tables(cascades.chain(locked_tables))
            | Footprint::writing(ADVISORY_LOCKS).when(plan.calls_unlock || takes_lock)
            // Any bit will do for `pg_prepared_xacts`, since the steps that change it write them all.
            | Footprint::reading(SERIALIZABLE).when(!plan.externals.is_empty());

        let only_source = plan.sources().exactly_one().ok().filter(|_| plan.subqueries.is_empty());
        let only_row =
            only_source.filter(|source| source.scan().is_some_and(|scan| scan.access.is_single_row()));
        let reads_clock =
            self.rules.reads_clock && self.rules.reading_statements[self.site.kind][self.site.address];
        let keeps_keys = !writes.iter().any(|write| write.rekeys || write.insert.is_some());
        let is_in_place = only_row.is_some() && keeps_keys;
        let is_one_row = |rows: &Query| matches!(rows, Query::Values(rows) if rows.len() == 1);
        let is_append = matches!(&plan.root, Query::Insert(insert) if is_one_row(&insert.rows))
            && plan.subqueries.is_empty()
            && self.found.rows.iter().all(|access| access.manner != Manner::Lock);
        let is_plain = wide == Footprint::NOTHING && !reads_clock;
        // PostgreSQL keeps the lock on a row that has ceased to match, so it matters when that was tested.
        let has_test = only_row.is_some_and(has_test);
        self.found.draws = draws.len();
        self.found.is_plain = is_plain && (is_append || (is_in_place && !has_test));
        let has_one_key = matches!(&self.found.rows[..], [access] if access.key.is_some());
        self.found.is_row_by_row =
            is_plain && only_source.is_some() && keeps_keys && draws.is_empty() && self.found.rows.len() <= 1;
        self.found.is_on_one_row = self.found.is_row_by_row && only_row.is_some();
        self.found.only_locks = match takes_lock {
            true => plan.sources().next().is_none() && !plan.divisible && !reads_clock,
            false => is_plain && is_in_place && has_one_key,
        };
        if let ([access], Some(source)) = (&mut self.found.rows[..], only_row)
            && is_plain
            && is_in_place
            && draws.is_empty()
            && access.manner == Manner::Lock
            && self.table_bits[access.table].has_separate_rows
            && only_queues(self.rules, self.site, plan, source, access)
        {
            self.found.queues_for_present_row = true;
            if !self.rules.influence.table(self.site.database, access.table).gains_rows {
                access.manner = Manner::Queue;
            }
        }
        let is_postgres = self.settings.catalog.dialect == Dialect::Postgres;
        let reordered = writes
            .iter()
            .filter(|write| is_postgres && storage_order::is_seen(self.rules, self.site, write.table));
        let orders = reordered.fold(0, |bits, write| bits | self.table_bits[write.table].row(&STORAGE_ORDER));
        wide | Footprint::writing(counters | orders)
    }

    fn add_scan(&mut self, plan: &Plan, source: &'e Source, writes: &[TableWrite]) {
        let Some(scan) = source.scan() else { return };
        let lock = row_lock(self.rules.experiment, self.site, plan, source);
        // A new key may be any other row's.
        let rekeys = writes.iter().any(|write| write.slot == source.slot && write.rekeys);
        let key = scan.access.point.as_ref().zip(scan.access.index).filter(|_| !rekeys);
        let key =
            key.and_then(|(values, index)| self.primary_key(scan.table, index, values.iter().collect()));
        let manner = if lock.is_some() { Manner::Lock } else { Manner::Read };
        let waits = scan.lock.is_none_or(|(_, policy)| policy == WaitPolicy::Wait);
        self.add(scan.table, key, manner, lock.max(Some(LockStrength::Share)), waits && !rekeys);
    }

    fn add_insert(&mut self, insert: &Insert) {
        let usage = self.usage(insert.target.table);
        let is_postgres = self.settings.catalog.dialect == Dialect::Postgres;
        let is_unmet = usage.is_log || (is_postgres && usage.has_fresh_keys);
        let manner = if is_unmet && insert.only_adds() { Manner::Append } else { Manner::Lock };
        self.add(insert.target.table, None, manner, None, false);
    }

    /// The look-up of a foreign key's parent, whose key the `insert` may tell.
    fn add_parent(&mut self, key: &ForeignKey, insert: Option<&'e Insert>) {
        let usage = self.usage(key.parent);
        let value = |&column: &usize| {
            let insert = insert.filter(|insert| matches!(insert.rows, Query::Values(_)))?;
            insert.rows.column(insert.places[column]?).into_iter().exactly_one().ok()
        };
        let values = key.columns.iter().map(value).collect::<Option<Vec<_>>>();
        let parent = values.and_then(|values| self.primary_key(key.parent, key.parent_index, values));
        // PostgreSQL's `FOR KEY SHARE` minds no update that keeps the key.
        let (strength, can_wait) = match self.settings.catalog.dialect {
            Dialect::Postgres => (LockStrength::KeyShare, usage.strongest_lock == Some(LockStrength::Update)),
            Dialect::Mysql => (LockStrength::Share, true),
        };
        if can_wait || usage.gains_rows {
            self.add(
                key.parent,
                parent,
                if can_wait { Manner::Share } else { Manner::Read },
                Some(strength),
                true,
            );
        }
    }

    fn primary_key(
        &self,
        table: TableId,
        index: IndexId,
        values: Vec<&'e Expr>,
    ) -> Option<Vec<(&'e Expr, &'e Type)>> {
        let index = &self.settings.catalog.tables[table].indexes[index];
        index.primary.then(|| values.into_iter().zip(index.keys.iter().map(|(_, ty)| ty)).collect())
    }

    fn add(
        &mut self,
        table: TableId,
        key: Option<Vec<(&'e Expr, &'e Type)>>,
        manner: Manner,
        sheltered_by: Option<LockStrength>,
        waits_for_each_row: bool,
    ) {
        let bits = &self.table_bits[table];
        let sheltered_by =
            sheltered_by.filter(|_| bits.has_separate_rows && !self.rules.experiment.has_dirty_reads());
        let program = &self.rules.experiment.programs[self.site.kind];
        let is_own = matches!(key.as_deref(), Some(&[(&Expr::Variable(id), _)])
            if sheltered_by.is_some() && names_own_row(program, &self.settings.catalog, self.site, table, id));
        if bits.all() != 0 && !is_own {
            let keeps_its_locks = waits_for_each_row && self.settings.catalog.dialect == Dialect::Postgres;
            let database = self.site.database;
            self.found.rows.push(RowAccess { database, table, key, manner, sheltered_by, keeps_its_locks });
        }
    }
}

/// Whether a look-up of one row has conditions beyond its key.
fn has_test(source: &Source) -> bool {
    source.filter.len() > source.scan().and_then(|scan| scan.access.point.as_ref()).map_or(0, Vec::len)
}

/// Whether a statement that locks one row ignores how the row was before its wait, where nobody can tell
/// how long a lock is held. PostgreSQL does not if it tests the row or computes from it.
fn only_queues(rules: &Rules, site: Site, plan: &Plan, source: &Source, access: &RowAccess) -> bool {
    let usage = rules.influence.table(site.database, access.table);
    let table = &rules.experiment.settings(site.database).catalog.tables[access.table];
    let mut looks_first = has_test(source);
    for update in plan.update_sites() {
        looks_first |=
            !table.checks.is_empty() || update.assignments.iter().any(|set| !set.value.columns().is_empty());
    }
    // A key-share lock does not wait for an update, and so reads the row before or after it.
    let waits_for_updates = source
        .scan()
        .and_then(|scan| scan.lock)
        .is_some_and(|(strength, _)| strength > LockStrength::KeyShare);
    waits_for_updates && !(looks_first || usage.loses_keys || rules.overlap_shows || rules.reads_clock)
}
