//! Constraints other than plain unique keys: those within a row, and those between rows.

use super::write::{Placed, Revision};
use super::{Executor, Step, fail};
use crate::model::index::{Entry, Key, Part, key_of};
use crate::model::session::Phase;
use crate::model::table::View;
use crate::model::{Cells, RowId};
use crate::schema::{Catalog, ColumnId, ForeignKey, IndexId, TableId, Timing};
use crate::sql::{Condition, LockStrength, Row, SqlError, Value};
use sqlparser::ast::ReferentialAction;

/// InnoDB allows 15 levels of cascade, and each nests the journal three deep.
const MAX_CASCADE_DEPTH: u32 = 48;

/// A check that runs after its row is written. Foreign keys are named by their child table.
#[derive(Clone, Debug, Hash)]
pub enum Check {
    HasParent { table: TableId, key: usize, row: RowId },
    ParentChanged { table: TableId, key: usize, old: Row, new: Option<Row> },
    Unique { table: TableId, index: IndexId, row: RowId },
    Exclusion { table: TableId, constraint: usize, row: RowId },
}

/// The rows of a table that have certain values in certain columns.
pub struct Lookup<'a> {
    pub table: TableId,
    pub index: Option<IndexId>,
    pub columns: &'a [ColumnId],
    pub key: Key,
}

pub fn missing_parent(catalog: &Catalog, rule: &ForeignKey, child: &Row) -> SqlError {
    let values = itertools::join(rule.columns.iter().map(|&column| &child[column]), ", ");
    let parent = &catalog.tables[rule.parent].name;
    let message = format!("`{parent}` has no row ({values}) for the foreign key `{}`", rule.name);
    SqlError::new(Condition::ForeignKeyViolation, message)
}

impl Executor<'_, '_> {
    /// Fills in generated columns, and checks what the row alone decides.
    #[inline]
    pub fn complete(&mut self, table: TableId, cells: &mut [Value]) -> Step<()> {
        let table = &self.catalog.tables[table];
        for (id, column) in table.columns.iter().enumerate() {
            if let Some(formula) = &column.generated {
                cells[id] = column.ty.assign(formula.eval_on(&[cells])?, self.catalog.dialect)?;
            }
            if column.not_null && cells[id].is_null() {
                let message = format_args!("`{}.{}` cannot be NULL", table.name, column.name);
                return fail(Condition::NotNullViolation, message);
            }
        }
        for check in &table.checks {
            if matches!(check.condition.eval_on(&[cells])?, Value::Bool(false) | Value::Int(0)) {
                let row = itertools::join(&cells[..table.columns.len()], ", ");
                let message = format!("the row ({row}) fails the check `{}`", check.name);
                return fail(Condition::CheckViolation, message);
            }
        }
        Ok(())
    }

    /// Checks a written row against other rows, or arranges for that to happen later.
    pub fn require_relations(
        &mut self,
        table: TableId,
        row: RowId,
        old: Option<&Row>,
        new: Option<&Row>,
    ) -> Step<()> {
        let definition = &self.catalog.tables[table];
        let is_kept = |columns: &[ColumnId]| {
            old.zip(new).is_some_and(|(old, new)| columns.iter().all(|&column| old[column] == new[column]))
        };
        let mut checks = Vec::new();
        // An update of no indexed column adds no entry to check. A deferrable constraint is checked later
        // only by the writer that came second.
        for (constraint, rule) in definition.exclusions.iter().enumerate() {
            if let Some(new) = new.filter(|_| !is_kept(&self.db.settings.indexed_columns[table]))
                && (rule.timing == Timing::NotDeferrable
                    || self.find_excluded(table, constraint, row, new)?.is_some())
            {
                checks.push((Check::Exclusion { table, constraint, row }, rule.timing));
            }
        }
        for &(child, key) in old.map_or(&[][..], |_| &definition.referenced_by) {
            let rule = &self.catalog.tables[child].foreign_keys[key];
            if let (Some(old), false) = (old, is_kept(&rule.parent_columns)) {
                let action = if new.is_some() { rule.on_update } else { rule.on_delete };
                let timing =
                    if action == ReferentialAction::NoAction { rule.timing } else { Timing::NotDeferrable };
                let check = Check::ParentChanged { table: child, key, old: old.clone(), new: new.cloned() };
                checks.push((check, timing));
            }
        }
        // InnoDB looks for the parent as it adds the index entry. PostgreSQL does so even for an
        // unchanged key if this transaction wrote the row before.
        if new.is_some() && !self.rules().checks_keys_at_once() {
            let replaced = self.db.table(table).chain(row).0.iter().nth_back(1);
            let is_rewritten = replaced.is_some_and(|version| version.writer().is_some());
            let keys = definition.foreign_keys.iter().enumerate();
            let keys = keys.filter(|(_, rule)| is_rewritten || !is_kept(&rule.columns));
            checks.extend(keys.map(|(key, rule)| (Check::HasParent { table, key, row }, rule.timing)));
        }
        let is_due_now = |(check, timing): &(Check, Timing)| {
            self.rules().checks_keys_at_once()
                || (matches!(check, Check::Exclusion { .. }) && *timing == Timing::NotDeferrable)
        };
        let (now, later): (Vec<_>, Vec<_>) = checks.into_iter().partition(is_due_now);
        for (check, _) in now {
            self.once(|this| this.check(&check))?;
        }
        later.into_iter().for_each(|(check, timing)| self.schedule(check, timing));
        Ok(())
    }

    pub fn schedule(&mut self, check: Check, timing: Timing) {
        let is_open = self.db.sessions[self.session].phase == Phase::Open;
        let is_deferred = self.transaction().defers.unwrap_or(timing == Timing::InitiallyDeferred);
        if is_open && is_deferred && timing != Timing::NotDeferrable {
            self.transaction().deferred.push(check);
        } else {
            self.progress.checks.push_back(check);
        }
    }

    #[inline]
    pub fn run_checks(&mut self) -> Step<()> {
        if self.progress.checks.is_empty() { Ok(()) } else { self.run_due_checks() }
    }

    #[inline(never)]
    fn run_due_checks(&mut self) -> Step<()> {
        while let Some(check) = self.progress.checks.front().cloned() {
            self.unjournaled(|this| {
                this.pause_point()?;
                this.check(&check)
            })?;
            self.progress.checks.pop_front();
        }
        Ok(())
    }

    pub fn check_deferred(&mut self) -> Step<()> {
        let deferred = &mut self.db.sessions[self.session].transaction.deferred;
        if !deferred.is_empty() {
            self.progress.checks.extend(deferred.drain(..));
        }
        self.run_checks()
    }

    fn check(&mut self, check: &Check) -> Step<()> {
        let latest =
            |table, row| self.db.table(table).chain(row).visible_row(View::latest(self.session)).cloned();
        let (table, row, duplicate) = match *check {
            Check::ParentChanged { table, key, ref old, ref new } => {
                return self.follow_parent(table, key, old, new.as_ref());
            }
            Check::HasParent { table, key, row } => {
                return latest(table, row).map_or(Ok(()), |row| self.require_parent(table, key, &row));
            }
            Check::Unique { table, index, row: id } => {
                let Some(row) = latest(table, id) else { return Ok(()) };
                let Some(key) = key_of(self.catalog, table, index, &row)? else {
                    return Ok(());
                };
                let other = self.find_duplicate(table, index, &Entry { key, row: id })?;
                let other = self.await_writer(table, other)?;
                (table, row, other.map(|other| Placed::Duplicate(other, Some(index))))
            }
            Check::Exclusion { table, constraint, row: id } => {
                let Some(row) = latest(table, id) else { return Ok(()) };
                let other = self.find_excluded(table, constraint, id, &row)?;
                let other = self.await_writer(table, other)?;
                (table, row, other.map(|other| Placed::Duplicate(other, None)))
            }
        };
        duplicate.map(|duplicate| self.require_placed(table, &row, duplicate)).transpose()?;
        Ok(())
    }

    pub fn require_parent(&mut self, table: TableId, key: usize, child: &Row) -> Step<()> {
        let rule = &self.catalog.tables[table].foreign_keys[key];
        let Some(lookup) = self.parent_lookup(rule, child, &rule.columns) else { return Ok(()) };
        if self.lock_parent(&lookup, false)? {
            return Ok(());
        }
        Err(missing_parent(self.catalog, rule, child).into())
    }

    /// Does what the foreign key says when a parent's key goes away.
    fn follow_parent(&mut self, table: TableId, key: usize, old: &Row, new: Option<&Row>) -> Step<()> {
        let rule = &self.catalog.tables[table].foreign_keys[key];
        let action = if new.is_some() { rule.on_update } else { rule.on_delete };
        let Some(parent) = self.parent_lookup(rule, old, &rule.parent_columns) else { return Ok(()) };
        if action == ReferentialAction::NoAction
            && !self.rules().checks_keys_at_once()
            && self.lock_parent(&parent, true)?
        {
            return Ok(());
        }
        let forbids = matches!(action, ReferentialAction::NoAction | ReferentialAction::Restrict);
        let Some(key) = self.search_key(table, &rule.columns, old, &rule.parent_columns) else {
            return Ok(());
        };
        let children = Lookup { table, index: rule.child_index, columns: &rule.columns, key };
        let act_on = |this: &mut Self, id, child: Row| {
            if forbids || this.cursor.depth() > MAX_CASCADE_DEPTH {
                let child = &this.catalog.tables[table].name;
                let message = format!("`{child}` still refers to the row through `{}`", rule.name);
                return fail(Condition::ForeignKeyViolation, message);
            }
            this.once(|this| {
                let new = this.cascaded_row(table, rule, &child, action, new)?;
                this.revise(table, id, &Revision { old: child, new, lost_updates: 0 }).map(drop)
            })
        };
        if !self.rules().locks_entries() {
            let strength = if forbids { LockStrength::KeyShare } else { LockStrength::Update };
            let found = self.once(|this| this.lock_related_rows(&children, strength, true))?;
            return found.into_iter().try_for_each(|(id, child)| act_on(self, id, child));
        }
        let mut previous = None;
        while let Some((entry, child)) =
            self.once(|this| this.lock_related_entry(&children, !forbids, previous))?
        {
            act_on(self, entry.row, child)?;
            previous = Some(entry);
        }
        Ok(())
    }

    /// What a cascade makes of a child row.
    fn cascaded_row(
        &mut self,
        table: TableId,
        rule: &ForeignKey,
        child: &Row,
        action: ReferentialAction,
        parent: Option<&Row>,
    ) -> Step<Option<Row>> {
        let mut cells: Cells = child.iter().cloned().collect();
        for (&column, &parent_column) in rule.columns.iter().zip(&rule.parent_columns) {
            let definition = &self.catalog.tables[table].columns[column];
            let value = match (action, parent, &definition.default) {
                (ReferentialAction::Cascade, None, _) => return Ok(None),
                (ReferentialAction::Cascade, Some(parent), _) => parent[parent_column].clone(),
                (ReferentialAction::SetDefault, _, Some(default)) => default.eval(self)?,
                _ => Value::Null,
            };
            cells[column] = definition.ty.assign(value, self.catalog.dialect)?;
        }
        self.complete(table, &mut cells)?;
        Ok(Some(cells.shareable()))
    }

    /// The parent that has the values of these columns of `row`, unless one is NULL.
    fn parent_lookup<'r>(&self, rule: &'r ForeignKey, row: &Row, columns: &[ColumnId]) -> Option<Lookup<'r>> {
        let key = self.search_key(rule.parent, &rule.parent_columns, row, columns)?;
        Some(Lookup {
            table: rule.parent,
            index: Some(rule.parent_index),
            columns: &rule.parent_columns,
            key,
        })
    }

    /// The key under which `columns` of a table would have the values that `row` has in `given`.
    fn search_key(&self, table: TableId, columns: &[ColumnId], row: &Row, given: &[ColumnId]) -> Option<Key> {
        let part = |(&column, &given): (&ColumnId, &ColumnId)| {
            let key = self.catalog.tables[table].columns[column]
                .ty
                .search_key(&row[given], self.catalog.dialect)?;
            (!key.is_null()).then_some(Part::Is(key))
        };
        columns.iter().zip(given).map(part).collect()
    }

    /// Locks the parent of a foreign key, and says whether there is one.
    fn lock_parent(&mut self, lookup: &Lookup, sees_newer_rows: bool) -> Step<bool> {
        self.once(|this| match this.rules().locks_entries() {
            true => Ok(this.lock_related_entry(lookup, false, None)?.is_some()),
            false => Ok(!this.lock_related_rows(lookup, LockStrength::KeyShare, sees_newer_rows)?.is_empty()),
        })
    }
}
