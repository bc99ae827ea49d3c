//! Writes one row: its new version, then its index entries one by one, any of which may wait.

use super::{Executor, Step};
use crate::model::index::{Entry, key_of};
use crate::model::transaction::Write;
use crate::model::{Cells, RowChange, RowId, Update};
use crate::plan::{Assignment, Slot};
use crate::schema::{IndexId, TableId};
use crate::sql::{Condition, Row, SqlError, Value};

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

impl Executor<'_, '_> {
    /// The row in `slot` with the assignments made. MySQL lets each see those before it. They
    /// may take values from the rows in `partners`.
    #[inline]
    pub(super) fn assign(
        &mut self,
        table: TableId,
        slot: Slot,
        assignments: &[Assignment],
        partners: impl IntoIterator<Item = Slot>,
    ) -> Step<Cells> {
        let columns = &self.catalog.tables[table].columns;
        let mut cells: Cells =
            self.frame[slot].row.as_ref().expect("the target has a row").iter().cloned().collect();
        let mut original = None;
        let outer = self.trail.replace(Vec::new());
        partners.into_iter().for_each(|partner| self.report_read(partner));
        self.wants_values = true;
        for (place, Assignment { column, value, .. }) in assignments.iter().enumerate() {
            if place > 0 && self.db.is_innodb() {
                let replaced = self.frame[slot].row.replace(cells.iter().cloned().collect());
                original = original.or(replaced);
            }
            cells[*column] = columns[*column].ty.assign(value.eval(self)?, self.catalog.dialect)?;
        }
        self.wants_values = false;
        self.set_from = std::mem::replace(&mut self.trail, outer).unwrap_or_default();
        if self.db.is_innodb() && original.as_deref().or(self.frame[slot].row.as_deref()) != Some(&cells) {
            for (id, column) in columns.iter().enumerate() {
                if let Some(value) =
                    column.on_update.as_ref().filter(|_| assignments.iter().all(|set| set.column != id))
                {
                    cells[id] = column.ty.assign(value.eval(self)?, self.catalog.dialect)?;
                }
            }
        }
        if original.is_some() {
            self.frame[slot].row = original;
        }
        self.complete(table, &mut cells)?;
        Ok(cells)
    }

    /// Settles a change to the row in `slot`. Nothing may stop between this and its being noted.
    #[inline]
    pub(super) fn revision(&mut self, slot: Slot, new: Option<Cells>) -> Revision {
        let (old, id) = (self.frame[slot].row.take().expect("the target has a row"), self.frame[slot].id);
        let Some(mut cells) = new else { return Revision { old, new: None, lost_updates: 0 } };
        let place = self.transaction().changes.len();
        let lost_updates =
            self.host.updating(&Update { slot, id, old: &old, place, from: &self.set_from }, &mut cells);
        Revision { old, new: Some(cells.shareable()), lost_updates }
    }

    /// Carries out a revision, and returns whether any column changed.
    #[inline]
    pub(super) fn revise(&mut self, table: TableId, id: RowId, revision: &Revision) -> Step<bool> {
        let Revision { old, new, lost_updates } = revision;
        let definition = &self.catalog.tables[table];
        let width = definition.columns.len();
        let is_changed = new.as_ref().is_none_or(|new| new[..width] != old[..width]);
        if !is_changed && self.db.is_innodb() && *lost_updates == 0 && new.as_ref() == Some(old) {
            return Ok(false);
        }
        let indexed = &self.db.settings().indexed_columns[table];
        let rekeyed = new.as_ref().is_none_or(|new| indexed.iter().any(|&column| new[column] != old[column]));
        let mut moves = false;
        if rekeyed && self.db.is_innodb() {
            self.lock_old_entries(table, id, old, new.as_ref())?;
            new.iter().for_each(|new| self.db.storage.count_past(definition, new));
            moves = definition
                .primary_key()
                .is_some_and(|primary| !self.keeps_key(table, primary, old, new.as_ref()));
        }
        let row = new.clone().filter(|_| !moves);
        self.once(|this| {
            this.write(
                table,
                id,
                Some(old),
                Write { row, rekeyed, is_unchanged: !is_changed, lost_updates: *lost_updates },
            )
        })?;
        let mut id = id;
        if let (Some(new), true) = (new, rekeyed) {
            let placed = if moves {
                self.place(table, new, false)?
            } else {
                self.add_entries(table, id, Some(old), new, false)?
            };
            id = self.require_placed(table, new, placed)?;
        }
        if definition.has_row_checks() {
            self.once(|this| this.require_relations(table, id, Some(old), new.as_ref()))?;
        }
        Ok(is_changed)
    }

    /// Inserts a row. If it is a duplicate, nothing of it stays but the locks. One that will be
    /// `overwritten` takes those exclusively.
    pub(super) fn place(&mut self, table: TableId, row: &Row, overwrites: bool) -> Step<Placed> {
        let placed = self.once(|this| {
            if this.db.is_innodb() {
                return this.place_clustered(table, row, overwrites);
            }
            this.append(table, row, true).map(Placed::At)
        })?;
        let Placed::At(id) = placed else { return Ok(placed) };
        let placed = self.add_entries(table, id, None, row, overwrites)?;
        if let Placed::Duplicate(..) = placed {
            self.once(|this| {
                let kept = this.transaction().changes.len() - 1;
                this.db.undo_to(this.session, kept);
                Ok(())
            })?;
        }
        Ok(placed)
    }

    /// Starts a new chain of versions.
    pub(super) fn append(&mut self, table: TableId, row: &Row, anywhere: bool) -> Step<RowId> {
        super::query::check_size(self.db.table(table).len() + 1)?;
        let id = self.db.table_mut(table).allocate(anywhere);
        self.write(table, id, None, Write { row: Some(row.clone()), rekeyed: true, ..Write::default() })?;
        Ok(id)
    }

    #[inline]
    pub(super) fn write(&mut self, table: TableId, id: RowId, old: Option<&Row>, write: Write) -> Step<()> {
        let replaced = self.db.table(table).chain(id).newest().map(|version| version.stamp);
        let width = self.catalog.tables[table].columns.len();
        self.host.wrote(&RowChange {
            table,
            id,
            old: old.map(|row| &row[..width]),
            new: write.row.as_ref().map(|row| &row[..width]),
            is_stale: write.lost_updates > 0,
        });
        self.db.add_version(self.session, table, id, write);
        match self.transaction().serial {
            Some(writer) => Ok(self.note_write(writer, table, id, replaced)?),
            None => Ok(()),
        }
    }

    fn add_entries(
        &mut self,
        table: TableId,
        id: RowId,
        old: Option<&Row>,
        new: &Row,
        overwrites: bool,
    ) -> Step<Placed> {
        let definition = &self.catalog.tables[table];
        let is_innodb = self.db.is_innodb();
        for index in
            (0..definition.indexes.len()).filter(|&index| !(is_innodb && definition.indexes[index].primary))
        {
            let Some(key) = key_of(definition, index, new, self.catalog.dialect)? else { continue };
            let entry = Entry { key, row: id };
            let is_new = old.is_none_or(|old| !self.keeps_key(table, index, old, Some(new)));
            let duplicate = self.once(|this| match (is_innodb, is_new) {
                (true, true) => this.add_secondary_entry(table, index, entry, new, overwrites),
                (true, false) => Ok(None),
                (false, _) => this.add_btree_entry(table, index, entry, is_new),
            })?;
            if let Some(other) = duplicate {
                return Ok(Placed::Duplicate(other, Some(index)));
            }
        }
        Ok(Placed::At(id))
    }

    pub(super) fn store_entry(&mut self, table: TableId, index: IndexId, entry: Entry) {
        let definition = &self.catalog.tables[table].indexes[index];
        self.db.table_mut(table).indexes[index].edit().insert(definition, entry);
    }

    pub(super) fn keeps_key(&self, table: TableId, index: IndexId, old: &Row, new: Option<&Row>) -> bool {
        let key = |row: &Row| key_of(&self.catalog.tables[table], index, row, self.catalog.dialect);
        new.is_some_and(|new| key(new) == key(old))
    }

    pub(super) fn require_placed(
        &self,
        table: TableId,
        row: &[Value],
        placed: Placed,
    ) -> Result<RowId, SqlError> {
        let table = &self.catalog.tables[table];
        match placed {
            Placed::At(id) => Ok(id),
            Placed::Duplicate(_, None) => Err(SqlError::new(
                Condition::ExclusionViolation,
                format!("the row overlaps another in `{}`", table.name),
            )),
            Placed::Duplicate(_, Some(index)) => {
                let index = &table.indexes[index];
                let key = index.keys.iter().filter_map(|(key, _)| key.eval_on(&[row]).ok());
                let message = format!(
                    "`{}` already has ({}) in its key `{}`",
                    table.name,
                    itertools::join(key, ", "),
                    index.name
                );
                Err(SqlError::new(Condition::UniqueViolation, message))
            }
        }
    }
}
