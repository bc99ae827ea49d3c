//! Runs a scenario's setup, in which statements that change the schema and statements that change
//! rows may come in any order.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use sqlparser::ast::{ObjectName, Statement};

use super::exec::missing_parent;
use super::layout::is_cheap_to_scan;
use super::{Database, Host, Reply, Rules, Settings, Status, Storage, table};
use crate::fingerprint::Shared;
use crate::plan::{Binder, Command, Insert, OnConflict, Plan, Query, Target, omissions_reached};
use crate::schema::{self, Catalog, ColumnId, Identity, Reach, SetupStatement, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::Expr;
use crate::sql::{Dialect, Row, SqlError, Type, Value};

/// A database under construction.
#[derive(Clone)]
pub struct Setup {
    catalog: Catalog,
    /// The catalog that `storage` is laid out for, which lags until rows are next needed.
    settings: Settings,
    storage: Storage,
    /// Set while the catalog is ahead, to the place of the statement that last changed it.
    last_change: Option<Option<Span>>,
    /// The tables that had rows when an index was built on them, which tells PostgreSQL's planner their size.
    measured: Vec<Identity>,
    statements_run: u64,
}

impl Setup {
    pub fn new(dialect: Dialect) -> Self {
        let catalog = Catalog::new(dialect);
        Self {
            settings: Settings::new(catalog.clone()),
            catalog,
            storage: Storage::default(),
            last_change: None,
            measured: Vec::new(),
            statements_run: 0,
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn statements_run(&self) -> u64 {
        self.statements_run
    }

    pub fn run(
        &mut self,
        statement: &SetupStatement,
        variables: &dyn Fn(&str) -> Result<Value, Diagnostic>,
        host: &mut dyn Host,
    ) -> Result<(), Diagnostic> {
        let located = |error: Diagnostic| error.at(statement.span);
        self.statements_run += 1;
        // The rows that are there already stay on their pages.
        if statement.sets_fill_factor().is_some_and(|table| self.has_rows(table)) {
            return Ok(());
        }
        if !statement.is_data() {
            self.last_change = Some(statement.span);
            let known = self.catalog.last_identity();
            self.catalog.apply(statement, &|name| variables(name).ok()).map_err(located)?;
            return self.validate_foreign_keys(statement, known, host).map_err(located);
        }
        self.catch_up(host)?;
        self.fill(statement, variables, host)
            .map(drop)
            .or_else(|error| self.catalog.omit(statement, located(error)))
    }

    fn has_rows(&self, table: &ObjectName) -> bool {
        let Some(table) = self.catalog.find_table(table).map(|id| &self.catalog.tables[id]) else {
            return false;
        };
        let mut stored = self.settings.catalog.tables.iter().zip(&self.storage.tables);
        stored.any(|(old, rows)| old.identity == table.identity && rows.len() > 0)
    }

    /// Holds a table's rows to the foreign keys that a statement has added, which have identities after `known`.
    fn validate_foreign_keys(
        &mut self,
        statement: &SetupStatement,
        known: Identity,
        host: &mut dyn Host,
    ) -> Result<(), Diagnostic> {
        let Statement::AlterTable(alter) = &*statement.sql() else { return Ok(()) };
        let Some(table) = self.catalog.find_table(&alter.name) else { return Ok(()) };
        let (mut keys, dialect) = (self.catalog.tables[table].foreign_keys.clone(), self.catalog.dialect);
        keys.retain(|key| statement.validates(key, key.identity > known, dialect));
        if keys.is_empty() || !self.has_rows(&alter.name) {
            return Ok(());
        }
        self.catch_up(host)?;
        let rows = self.storage.rows_of(table);
        for key in keys {
            let parent = &self.catalog.tables[key.parent];
            let values = |row: &Row, columns: &[ColumnId]| -> Option<Vec<Value>> {
                let types = key.parent_columns.iter().map(|&column| &parent.columns[column].ty);
                let value = |(ty, &column): (&Type, &ColumnId)| {
                    ty.search_key(&row[column], dialect).filter(|value| !value.is_null())
                };
                types.zip(columns).map(value).collect()
            };
            let parents = self.storage.rows_of(key.parent);
            let parents: FxHashSet<_> =
                parents.iter().filter_map(|row| values(row, &key.parent_columns)).collect();
            let is_orphan =
                |row: &&Row| values(row, &key.columns).is_some_and(|values| !parents.contains(&values));
            if let Some(orphan) = rows.iter().find(is_orphan) {
                let error = failed(&missing_parent(&self.catalog, &key, orphan)).at(statement.span);
                self.catalog.omit_rows(table, error)?;
            }
        }
        Ok(())
    }

    /// Runs a statement that reads or writes rows, unless it depends on something that the model left out.
    fn fill(
        &mut self,
        statement: &SetupStatement,
        variables: &dyn Fn(&str) -> Result<Value, Diagnostic>,
        host: &mut dyn Host,
    ) -> Result<u64, Diagnostic> {
        let mut constants = |name: &str| variables(name).map(Expr::Const);
        let plan = Binder::new(&self.catalog, &[], &mut constants).plan_statement(&statement.sql());
        if !self.catalog.omissions.all.is_empty() {
            let words = statement.words(self.catalog.dialect);
            let reached = omissions_reached(&self.catalog, plan.as_ref().ok(), &words);
            let only_stores = plan.as_ref().is_ok_and(|plan| plan.scans().next().is_none());
            for omission in reached.into_iter().cloned().collect::<Vec<_>>() {
                match omission.reach {
                    // The server has tested the rows of a dump, and would reject others.
                    Reach::Constraint(..) if only_stores => {}
                    Reach::Column(..) if only_stores => {}
                    Reach::Default(..) => self.catalog.omit_values(&omission),
                    _ => return Err(omission.error),
                }
            }
        }
        run(&self.settings, &mut self.storage, plan?, host).map_err(|error| failed(&error))
    }

    /// How many rows a query returns from the tables as they are now, unless it fails.
    pub fn count(
        &mut self,
        query: &SetupStatement,
        variables: &dyn Fn(&str) -> Result<Value, Diagnostic>,
        host: &mut dyn Host,
    ) -> Option<u64> {
        self.catch_up(host).ok()?;
        self.fill(query, variables, host).ok()
    }

    pub fn finish(mut self, host: &mut dyn Host) -> Result<(Settings, Storage), Diagnostic> {
        self.catalog.finish()?;
        self.catch_up(host)?;
        let is_small = |&id: &TableId| is_cheap_to_scan(&self.catalog.tables[id], &self.storage.rows_of(id));
        let measured = self.catalog.tables.iter().positions(|table| self.measured.contains(&table.identity));
        self.settings.small_tables = measured.filter(is_small).collect();
        for index in self.storage.tables.iter_mut().flat_map(|table| table.edit().indexes.iter_mut()) {
            index.edit().by_hash.leave_room();
        }
        Ok((self.settings, self.storage))
    }

    /// Lays the storage out for the present catalog. A table that has changed gets its rows
    /// inserted anew, which fills in new columns and checks new constraints.
    fn catch_up(&mut self, host: &mut dyn Host) -> Result<(), Diagnostic> {
        let Some(last_change) = self.last_change.take() else { return Ok(()) };
        let old_settings = std::mem::replace(&mut self.settings, Settings::new(self.catalog.clone()));
        let old = Database::new(&old_settings, std::mem::take(&mut self.storage));
        let before = &old_settings.catalog;
        for sequence in &self.catalog.sequences {
            let kept = before
                .sequences
                .iter()
                .position(|other| (other.identity, other.start) == (sequence.identity, sequence.start));
            self.storage.sequences.push(kept.map_or(sequence.start, |id| old.storage.sequences[id]));
        }
        let mut refills = Vec::new();
        for (id, definition) in self.catalog.tables.iter().enumerate() {
            let mut table = Shared::<table::Table>::default();
            *table.edit() = table::Table::new(definition);
            if let Some(old_id) = before.tables.iter().position(|other| other.identity == definition.identity)
            {
                if before.tables[old_id] == *definition {
                    table = old.storage.tables[old_id].clone();
                    old.stored_rows(old_id).for_each(|row| self.storage.count_past(definition, row));
                } else if old.table(old_id).len() > 0 {
                    let indexes = |table: &schema::Table| table.indexes.len() + table.other_indexes.len();
                    self.measured.extend(
                        (indexes(definition) > indexes(&before.tables[old_id]))
                            .then_some(definition.identity),
                    );
                    refills.push(self.refill(id, &old, old_id));
                }
            }
            self.storage.tables.push(table);
        }
        // Parents may be refilled after their children.
        let mut unrelated = self.settings.clone();
        unrelated.catalog.tables.iter_mut().for_each(|table| table.foreign_keys.clear());
        for plan in refills {
            let table = plan.slots[0].expect("a refill writes one table");
            if let Err(error) = run(&unrelated, &mut self.storage, plan, host) {
                self.catalog.omit_rows(table, failed(&error).at(last_change))?;
            }
        }
        Ok(())
    }

    fn refill(&self, table: TableId, old: &Database, old_id: TableId) -> Plan {
        let old_columns = &old.catalog().tables[old_id].columns;
        let mut rows: Vec<Vec<Expr>> =
            old.stored_rows(old_id).map(|row| row.iter().cloned().map(Expr::Const).collect()).collect();
        let mut width = old_columns.len();
        let places = self.catalog.tables[table].columns.iter().map(|column| {
            let kept = old_columns.iter().position(|old| old.identity == column.identity);
            let needs_a_value =
                column.not_null && column.default.is_none() && column.auto_increment.is_none();
            kept.or_else(|| {
                (needs_a_value && Rules(self.catalog.dialect).fills_new_columns()).then(|| {
                    rows.iter_mut().for_each(|row| row.push(Expr::Const(column.ty.implicit_default())));
                    width += 1;
                    width - 1
                })
            })
        });
        let places = places.collect();
        let (target, rows) = (Target { table, slot: 0, returning: Vec::new() }, Query::Values(rows));
        let insert = Insert { target, rows, places, on_conflict: OnConflict::Fail, arbiters: None };
        let root = Query::Insert(Box::new(insert));
        Plan { root, slots: vec![Some(table)], writes: true, ..Plan::default() }
    }
}

impl Database<'_> {
    fn stored_rows(&self, table: TableId) -> impl Iterator<Item = &Row> {
        let mut versions: Vec<_> =
            self.table(table).chains_from(0).filter_map(|(_, chain)| chain.newest()).collect();
        versions.sort_by_key(|version| version.position);
        versions.into_iter().filter_map(|version| version.row.as_ref())
    }
}

fn run(settings: &Settings, storage: &mut Storage, plan: Plan, host: &mut dyn Host) -> Result<u64, SqlError> {
    let mut database = Database::new(settings, std::mem::take(storage));
    let session = database.connect();
    let mut reply = Reply::default();
    let status = database.execute(session, &Command::Data(plan), &[], host, &mut reply);
    let outcome = status.and_then(|status| {
        debug_assert!(matches!(status, Status::Commits { .. }), "nobody else is connected");
        database.commit(session).map(|_| reply.count)
    });
    database.purge();
    *storage = database.storage;
    outcome
}

fn failed(error: &SqlError) -> Diagnostic {
    Diagnostic::new(format!("the setup fails with {}: {error}", error.condition()))
}
