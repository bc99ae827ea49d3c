//! Runs a scenario's setup, in which statements that change the schema and statements that change
//! rows may come in any order.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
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

/// A plan that lists rows takes many times their memory.
const ROWS_REFILLED_AT_ONCE: usize = 1_000;

/// A database under construction.
#[derive(Clone)]
pub struct Setup {
    settings: Settings,
    storage: Storage,
    /// The tables and sequences that `storage` is laid out for. They lag behind the catalog until rows are next needed.
    tables: Vec<schema::Table>,
    sequences: Vec<(Identity, i64)>,
    /// Set while the catalog is ahead, to the place of the statement that last changed it.
    last_change: Option<Option<Span>>,
    /// The tables that had rows when an index was built on them, which tells PostgreSQL's planner their size.
    measured: Vec<Identity>,
    statements_run: u64,
}

impl Setup {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            settings: Settings::new(Catalog::new(dialect)),
            tables: Vec::new(),
            sequences: Vec::new(),
            storage: Storage::default(),
            last_change: None,
            measured: Vec::new(),
            statements_run: 0,
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.settings.catalog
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
            let known = self.settings.catalog.last_identity();
            self.settings.catalog.apply(statement, &|name| variables(name).ok()).map_err(located)?;
            return self.validate_foreign_keys(statement, known, host).map_err(located);
        }
        self.catch_up(host)?;
        self.fill(statement, variables, host)
            .map(drop)
            .or_else(|error| self.settings.catalog.omit(statement, located(error)))
    }

    fn has_rows(&self, table: &ObjectName) -> bool {
        let Some(table) = self.settings.catalog.find_table(table).map(|id| &self.settings.catalog.tables[id])
        else {
            return false;
        };
        let mut stored = self.tables.iter().zip(&self.storage.tables);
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
        let Some(table) = self.settings.catalog.find_table(&alter.name) else { return Ok(()) };
        let (mut keys, dialect) =
            (self.settings.catalog.tables[table].foreign_keys.clone(), self.settings.catalog.dialect);
        keys.retain(|key| statement.validates(key, key.identity > known, dialect));
        if keys.is_empty() || !self.has_rows(&alter.name) {
            return Ok(());
        }
        self.catch_up(host)?;
        let rows = self.storage.rows_of(table);
        for key in keys {
            let parent = &self.settings.catalog.tables[key.parent];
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
                let error = failed(&missing_parent(&self.settings.catalog, &key, orphan)).at(statement.span);
                self.settings.catalog.omit_rows(table, error)?;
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
        let plan = Binder::new(&self.settings.catalog, &[], &mut constants).plan_statement(&statement.sql());
        if !self.settings.catalog.omissions.all.is_empty() {
            let words = statement.words(self.settings.catalog.dialect);
            let reached = omissions_reached(&self.settings.catalog, plan.as_ref().ok(), &words);
            let only_stores = plan.as_ref().is_ok_and(|plan| plan.scans().next().is_none());
            for omission in reached.into_iter().cloned().collect::<Vec<_>>() {
                match omission.reach {
                    // The server has tested the rows of a dump, and would reject others.
                    Reach::Constraint(..) if only_stores => {}
                    Reach::Column(..) if only_stores => {}
                    Reach::Default(..) => self.settings.catalog.omit_values(&omission),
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
        self.settings.catalog.finish()?;
        self.catch_up(host)?;
        let is_small =
            |&id: &TableId| is_cheap_to_scan(&self.settings.catalog.tables[id], &self.storage.rows_of(id));
        let measured =
            self.settings.catalog.tables.iter().positions(|table| self.measured.contains(&table.identity));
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
        self.settings = Settings::new(std::mem::take(&mut self.settings.catalog));
        let old = std::mem::take(&mut self.storage);
        let sequences =
            self.settings.catalog.sequences.iter().map(|sequence| (sequence.identity, sequence.start));
        let before = std::mem::replace(&mut self.sequences, sequences.collect());
        let kept: FxHashMap<_, _> = before.into_iter().zip(old.sequences).collect();
        self.storage.sequences = self.sequences.iter().map(|key| *kept.get(key).unwrap_or(&key.1)).collect();

        let before = std::mem::take(&mut self.tables).into_iter().zip(old.tables);
        let mut before: FxHashMap<_, _> = before.map(|table| (table.0.identity, table)).collect();
        let mut refills = Vec::new();
        for (id, definition) in self.settings.catalog.tables.iter().enumerate() {
            let (laid_out, rows) = match before.remove(&definition.identity) {
                Some((same, rows)) if same == *definition => {
                    let mut counters = definition.columns.iter().filter_map(|column| column.auto_increment);
                    if counters.any(|counter| !kept.contains_key(&self.sequences[counter])) {
                        stored_rows(&rows).for_each(|row| self.storage.count_past(definition, row));
                    }
                    (same, rows)
                }
                changed => {
                    refills.extend(changed.filter(|(_, rows)| rows.len() > 0).map(|old| (id, old)));
                    (definition.clone(), Shared::new(table::Table::new(definition)))
                }
            };
            self.tables.push(laid_out);
            self.storage.tables.push(rows);
        }
        for (table, (definition, rows)) in refills {
            if let Err(error) = self.refill(table, &definition, &rows, host) {
                self.settings.catalog.omit_rows(table, failed(&error).at(last_change))?;
            }
        }
        Ok(())
    }

    /// Inserts the `rows` that a table had when it was defined as `old`.
    fn refill(
        &mut self,
        table: TableId,
        old: &schema::Table,
        rows: &table::Table,
        host: &mut dyn Host,
    ) -> Result<(), SqlError> {
        let definition = &self.tables[table];
        let indexes = |table: &schema::Table| table.indexes.len() + table.other_indexes.len();
        self.measured.extend((indexes(definition) > indexes(old)).then_some(definition.identity));
        let (fills, mut fillers) = (Rules(self.settings.catalog.dialect).fills_new_columns(), Vec::new());
        let places = definition.columns.iter().map(|column| {
            let needs_a_value =
                column.not_null && column.default.is_none() && column.auto_increment.is_none();
            old.columns.iter().position(|old| old.identity == column.identity).or_else(|| {
                (needs_a_value && fills).then(|| {
                    fillers.push(column.ty.implicit_default());
                    old.columns.len() + fillers.len() - 1
                })
            })
        });
        let places: Vec<_> = places.collect();
        // Parents may be refilled after their children.
        let foreign_keys = std::mem::take(&mut self.settings.catalog.tables[table].foreign_keys);
        let outcome = stored_rows(rows).chunks(ROWS_REFILLED_AT_ONCE).into_iter().try_for_each(|rows| {
            let rows = rows.map(|row| row.iter().chain(&fillers).cloned().map(Expr::Const).collect());
            let (target, rows) =
                (Target { table, slot: 0, returning: Vec::new() }, Query::Values(rows.collect()));
            let insert = Insert {
                target,
                rows,
                places: places.clone(),
                on_conflict: OnConflict::Fail,
                arbiters: None,
            };
            let root = Query::Insert(Box::new(insert));
            let plan = Plan { root, slots: vec![Some(table)], writes: true, ..Plan::default() };
            run(&self.settings, &mut self.storage, plan, host).map(drop)
        });
        self.settings.catalog.tables[table].foreign_keys = foreign_keys;
        outcome
    }
}

fn stored_rows(table: &table::Table) -> impl Iterator<Item = &Row> {
    let versions = table.chains_from(0).filter_map(|(_, chain)| chain.newest());
    versions.sorted_by_key(|version| version.position).filter_map(|version| version.row.as_ref())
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
