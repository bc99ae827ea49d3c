//! Writes one row: its new version, then its index entries one by one, any of which may wait.

use super::postgres::is_arbiter;
use super::{Executor, Step, fail};
use crate::model::index::{Entry, key_of};
use crate::model::lock::Resource;
use crate::model::transaction::Write;
use crate::model::{Cells, RowChange, RowId, Update};
use crate::plan::{Assignment, Insert, OnConflict, Slot};
use crate::schema::{ColumnId, IndexId, Table, TableId};
use crate::sql::expr::Expr;
use crate::sql::{Condition, Row, Value};

/// A change to an existing row that is decided, and whose lock is held.
#[derive(Clone, Debug, Hash)]
pub struct Revision {
    pub old: Row,
    /// `None` deletes it.
    pub new: Option<Row>,
    pub lost_updates: i64,
}

/// What became of a new row.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Placed {
    At(RowId),
    /// This row is in the way, on this unique index if not by an exclusion constraint.
    Duplicate(RowId, Option<IndexId>),
}

/// What a statement did with one row.
#[derive(Clone, Debug, Default, Hash)]
pub struct Written {
    /// The row that `RETURNING` reads, if it was written.
    pub row: Option<(RowId, Row)>,
    /// What it adds to the statement's count.
    pub count: u64,
}

/// Whether a statement will change the duplicate that it finds, and so locks it exclusively.
fn overwrites(insert: Option<&Insert>) -> bool {
    insert.is_some_and(|insert| matches!(insert.on_conflict, OnConflict::Update { .. } | OnConflict::Replace))
}

impl Executor<'_, '_> {
    /// The row in `slot` with the assignments made. MySQL lets each see those before it. They
    /// may take values from the rows in `partners`.
    #[inline]
    pub fn assign(
        &mut self,
        table: TableId,
        slot: Slot,
        assignments: &[Assignment],
        partners: impl IntoIterator<Item = Slot>,
    ) -> Step<Cells> {
        let mut cells: Cells =
            self.frame[slot].row.as_ref().expect("the target has a row").iter().cloned().collect();
        // With no other slot, there is no other row to take a value from.
        let outer = (self.frame.len() > 1).then(|| self.provenance.replace(Vec::new()));
        partners.into_iter().for_each(|partner| self.report_read(partner));
        self.wants_values = true;
        if self.rules().assigns_in_order() {
            self.assign_in_order(table, slot, assignments, &mut cells)?;
        } else {
            for Assignment { column, value, .. } in assignments {
                cells[*column] = self.stored_value(table, *column, value)?;
            }
        }
        self.wants_values = false;
        if let Some(outer) = outer {
            self.set_from = std::mem::replace(&mut self.provenance, outer);
        }
        self.complete(table, &mut cells)?;
        Ok(cells)
    }

    /// If the assignments change anything, the `ON UPDATE` columns follow.
    #[inline(never)]
    fn assign_in_order(
        &mut self,
        table: TableId,
        slot: Slot,
        assignments: &[Assignment],
        cells: &mut Cells,
    ) -> Step<()> {
        let original = self.frame[slot].row.clone();
        for (place, Assignment { column, value, .. }) in assignments.iter().enumerate() {
            if place > 0 {
                self.frame[slot].row = Some(cells.iter().cloned().collect());
            }
            cells[*column] = self.stored_value(table, *column, value)?;
        }
        if original.as_deref() != Some(cells) {
            for (id, column) in self.catalog.tables[table].columns.iter().enumerate() {
                if let Some(value) =
                    column.on_update.as_ref().filter(|_| assignments.iter().all(|set| set.column != id))
                {
                    cells[id] = self.stored_value(table, id, value)?;
                }
            }
        }
        self.frame[slot].row = original;
        Ok(())
    }

    #[inline(always)]
    fn stored_value(&mut self, table: TableId, column: ColumnId, value: &Expr) -> Step<Value> {
        Ok(self.catalog.tables[table].columns[column].ty.assign(value.eval(self)?, self.catalog.dialect)?)
    }

    /// Settles a change to the row in `slot`. Nothing may stop between this and its being journaled.
    #[inline(always)]
    pub fn revision(&mut self, slot: Slot, new: Option<Cells>) -> Revision {
        let (old, id) = (self.frame[slot].row.take().expect("the target has a row"), self.frame[slot].id);
        let Some(mut cells) = new else { return Revision { old, new: None, lost_updates: 0 } };
        let place = self.transaction().changes.len();
        let from = self.set_from.as_deref().unwrap_or_default();
        let lost_updates = self.host.updating(&Update { slot, id, old: &old, place, from }, &mut cells);
        Revision { old, new: Some(cells.shareable()), lost_updates }
    }

    /// Carries out a revision, and returns whether any column changed.
    #[inline]
    pub fn revise(&mut self, table: TableId, id: RowId, revision: &Revision) -> Step<bool> {
        let Revision { old, new, lost_updates } = revision;
        let definition = &self.catalog.tables[table];
        let width = definition.columns.len();
        let is_changed = new.as_ref().is_none_or(|new| new[..width] != old[..width]);
        if !is_changed
            && self.rules().skips_no_op_updates()
            && *lost_updates == 0
            && new.as_ref() == Some(old)
        {
            return Ok(false);
        }
        let indexed = &self.db.settings().indexed_columns[table];
        let rekeyed = new.as_ref().is_none_or(|new| indexed.iter().any(|&column| new[column] != old[column]));
        let moves = rekeyed && self.rules().clusters_rows() && self.leave_entries(table, id, revision)?;
        let row = new.clone().filter(|_| !moves);
        let is_key_update = !self.rules().locks_entries() && self.is_key_update(table, id, old, new.as_ref());
        let write =
            Write { row, rekeyed, is_unchanged: !is_changed, is_key_update, lost_updates: *lost_updates };
        let add_version = |this: &mut Self| {
            this.write(table, id, Some(old), write)?;
            match (this.transaction().serial, new) {
                (Some(writer), Some(new)) if !rekeyed => this.check_move(writer, table, id, new),
                _ => Ok(()),
            }
        };
        // The version needs a journal entry only if something can stop after it.
        if rekeyed || definition.has_row_checks() {
            self.once(add_version)?;
            self.follow_revision(table, id, revision, rekeyed, moves)?;
        } else {
            add_version(self)?;
        }
        Ok(is_changed)
    }

    /// Locks the entries that InnoDB is about to delete, and says whether the row moves to another primary key.
    #[inline(never)]
    fn leave_entries(
        &mut self,
        table: TableId,
        id: RowId,
        Revision { old, new, .. }: &Revision,
    ) -> Step<bool> {
        let definition = &self.catalog.tables[table];
        // The row is locked before its secondary entries, and a search by one of them goes the other way.
        self.pause_if(|_| definition.indexes.iter().any(|index| !index.primary))?;
        self.lock_old_entries(table, id, old, new.as_ref())?;
        new.iter().for_each(|new| self.db.storage.count_past(definition, new));
        Ok(definition.primary_key().is_some_and(|primary| !self.keeps_key(table, primary, old, new.as_ref())))
    }

    /// Gives a new version its entries, and checks it against other rows.
    #[inline(never)]
    fn follow_revision(
        &mut self,
        table: TableId,
        mut id: RowId,
        revision: &Revision,
        rekeyed: bool,
        moves: bool,
    ) -> Step<()> {
        let Revision { old, new, .. } = revision;
        if let (Some(new), true) = (new, rekeyed) {
            let placed = if moves {
                self.place(table, new, None)?
            } else {
                self.add_entries(table, id, Some(old), new, None)?
            };
            id = self.require_placed(table, new, placed)?;
            self.pause_before_exclusion(table)?;
        }
        if self.catalog.tables[table].has_row_checks() {
            self.once(|this| this.require_relations(table, id, Some(old), new.as_ref()))?;
        }
        Ok(())
    }

    /// A row is in an exclusion constraint's index before it is checked, so two can wait for each other.
    pub fn pause_before_exclusion(&mut self, table: TableId) -> Step<()> {
        self.pause_if(|this| !this.catalog.tables[table].exclusions.is_empty())
    }

    /// Inserts a row. If it is a duplicate, nothing of it stays but the locks.
    pub fn place(&mut self, table: TableId, row: &Row, insert: Option<&Insert>) -> Step<Placed> {
        let placed = self.once(|this| {
            if this.rules().clusters_rows() {
                return this.place_clustered(table, row, overwrites(insert));
            }
            this.append(table, row, true).map(Placed::At)
        })?;
        let Placed::At(id) = placed else { return Ok(placed) };
        // InnoDB leaves a gap lock where it takes a row back, and which gap depends on the rows added by then.
        self.pause_if(|this| this.rules().locks_entries() && this.has_secondary_duplicate(table, row))?;
        let placed = self.add_entries(table, id, None, row, insert)?;
        if let Placed::Duplicate(..) = placed {
            self.once(|this| {
                let kept = this.transaction().changes.len() - 1;
                this.db.undo_to(this.session, kept);
                this.db.locks.release_one(this.session, &Resource::Transaction(this.session), |_| true);
                Ok(())
            })?;
        }
        Ok(placed)
    }

    /// Starts a new chain of versions.
    pub fn append(&mut self, table: TableId, row: &Row, anywhere: bool) -> Step<RowId> {
        super::query::check_size(self.db.table(table).len() + 1)?;
        let id = self.db.table_mut(table).allocate(anywhere);
        self.write(table, id, None, Write::insertion(row))?;
        Ok(id)
    }

    #[inline]
    pub fn write(&mut self, table: TableId, id: RowId, old: Option<&Row>, write: Write) -> Step<()> {
        let width = self.catalog.tables[table].columns.len();
        if let (Some(old), None) = (old, &write.row) {
            self.host.deleted(table, old);
        }
        self.host.wrote(&RowChange {
            table,
            id,
            old: old.map(|row| &row[..width]),
            new: write.row.as_ref().map(|row| &row[..width]),
            is_stale: write.lost_updates > 0,
        });
        self.db.add_version(self.session, table, id, write);
        match self.transaction().serial {
            Some(writer) => Ok(self.check_conflicts_in(writer, table, id)?),
            None => Ok(()),
        }
    }

    fn add_entries(
        &mut self,
        table: TableId,
        id: RowId,
        old: Option<&Row>,
        new: &Row,
        insert: Option<&Insert>,
    ) -> Step<Placed> {
        let definition = &self.catalog.tables[table];
        let (is_clustered, mut placed) = (self.rules().clusters_rows(), Placed::At(id));
        for index in (0..definition.indexes.len())
            .filter(|&index| !(is_clustered && definition.indexes[index].primary))
        {
            let Some(key) = key_of(self.catalog, table, index, new)? else { continue };
            let entry = Entry { key, row: id };
            let is_new = old.is_none_or(|old| !self.keeps_key(table, index, old, Some(new)));
            let is_arbiter = !is_clustered && insert.is_some_and(|insert| is_arbiter(insert, index));
            let duplicate = self.once(|this| match (is_clustered, is_new) {
                (true, true) => this.add_secondary_entry(table, index, entry, new, overwrites(insert)),
                (true, false) => Ok(None),
                (false, _) => this.add_btree_entry(table, index, entry, is_new, is_arbiter),
            })?;
            if let Some(other) = duplicate {
                placed = Placed::Duplicate(other, Some(index));
                // PostgreSQL takes a speculative row back only after the other indexes have had their say.
                if !is_arbiter {
                    break;
                }
            }
        }
        if let (Some(writer), Placed::At(_), [_, ..]) =
            (self.transaction().serial, placed, &definition.other_indexes[..])
        {
            self.once(|this| this.check_gist_conflicts_in(writer, table, new))?;
        }
        Ok(placed)
    }

    pub fn store_entry(&mut self, table: TableId, index: IndexId, entry: Entry) {
        let definition = &self.catalog.tables[table].indexes[index];
        self.db.table_mut(table).indexes[index].edit().insert(definition, entry);
    }

    pub fn keeps_key(&self, table: TableId, index: IndexId, old: &Row, new: Option<&Row>) -> bool {
        let key = |row: &Row| key_of(self.catalog, table, index, row);
        new.is_some_and(|new| key(new) == key(old))
    }

    pub fn require_placed(&self, table: TableId, row: &[Value], placed: Placed) -> Step<RowId> {
        let Table { name, indexes, .. } = &self.catalog.tables[table];
        match placed {
            Placed::At(id) => Ok(id),
            Placed::Duplicate(_, None) => {
                fail(Condition::ExclusionViolation, format!("the row overlaps another in `{name}`"))
            }
            Placed::Duplicate(_, Some(index)) => {
                let key = indexes[index].keys.iter().filter_map(|(key, _)| key.eval_on(&[row]).ok());
                let (key, index) = (itertools::join(key, ", "), &indexes[index].name);
                fail(Condition::UniqueViolation, format!("`{name}` already has ({key}) in its key `{index}`"))
            }
        }
    }
}
