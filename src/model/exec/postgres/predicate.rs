//! Tells SSI what a serializable transaction reads and writes.

use crate::model::exec::extent::Extent;
use crate::model::exec::{Executor, Step};
use crate::model::index::{Entry, KeyRange, key_of};
use crate::model::page::heap_page;
use crate::model::ssi::{PredicateLock, SsiId};
use crate::model::table::{Stamp, View};
use crate::model::{RowId, SessionId};
use crate::schema::{IndexId, TableId};
use crate::sql::{Row, SqlError};

impl Executor<'_, '_> {
    /// Remembers where a serializable scan looked, so that later writes there count against it.
    #[inline]
    pub fn lock_predicate(&mut self, table: TableId, extent: &Extent) {
        if let Some(reader) = self.transaction().serial {
            self.lock_extent(reader, table, extent);
        }
    }

    #[inline(never)]
    fn lock_extent(&mut self, reader: SsiId, table: TableId, extent: &Extent) {
        match extent {
            Extent::Everything => self.db.ssi.read(reader, PredicateLock::Table(table)),
            Extent::Point(index, key) => self.lock_pages(table, *index, &KeyRange::prefix((*key).into())),
            Extent::Ranges(index, ranges) => {
                ranges.iter().for_each(|range| self.lock_pages(table, *index, range))
            }
        }
    }

    #[inline]
    pub fn lock_pages(&mut self, table: TableId, index: IndexId, range: &KeyRange) {
        let Some(reader) = self.transaction().serial else { return };
        for page in self.db.storage.tables[table].indexes[index].leaves.pages_of(range) {
            self.db.ssi.read(reader, PredicateLock::IndexPage(table, index, page));
        }
    }

    #[inline]
    pub fn lock_page_of(&mut self, table: TableId, index: IndexId, entry: &Entry) {
        let Some(reader) = self.transaction().serial else { return };
        let page = self.db.table(table).indexes[index].leaves.page_of(entry);
        self.db.ssi.read(reader, PredicateLock::IndexPage(table, index, page));
    }

    /// Finds the conflicts with the readers of the page that a new entry goes to, and splits it if it is full.
    pub fn check_index_conflicts_in(&mut self, table: TableId, index: IndexId, entry: &Entry) -> Step<()> {
        let Some(writer) = self.transaction().serial else { return Ok(()) };
        let lock = |page| PredicateLock::IndexPage(table, index, page);
        let page = lock(self.db.table(table).indexes[index].leaves.page_of(entry));
        self.db.ssi.write(writer, page, 0)?;
        for new_page in self.db.table_mut(table).indexes[index].edit().make_room(entry) {
            self.db.ssi.split(page, lock(new_page));
        }
        Ok(())
    }

    /// Finds the conflicts with the writers of the versions that `view` passes over, and locks the row.
    #[inline(never)]
    pub fn check_conflicts_out(
        &mut self,
        reader: SsiId,
        table: TableId,
        id: RowId,
        view: View,
        by_index: bool,
    ) -> Result<(), SqlError> {
        if let Err(failure) = self.db.ssi.check_doomed(reader) {
            // The server reads no row a second time, so only a new one can fail the statement.
            return if self.is_replaying() { Ok(()) } else { Err(failure) };
        }
        let db = &mut *self.db;
        let chain = db.storage.tables[table].chain(id);
        for version in &chain.0[chain.committed_by(view.snapshot)..] {
            let writer = match version.stamp {
                Stamp::Active { session, .. } => db.sessions[session as SessionId].transaction.serial,
                Stamp::Committed(time) => db.ssi.committed_at(time),
            };
            if let Some(writer) = writer.filter(|&writer| writer != reader) {
                db.ssi.conflict_out(reader, writer)?;
            }
        }
        if by_index
            && chain.visible(view).is_some_and(|version| version.row.is_some() && version.writer().is_none())
        {
            db.ssi.read(reader, PredicateLock::Row(table, heap_page(&self.catalog.tables[table], id), id));
        }
        Ok(())
    }

    /// Finds the conflicts with the readers of the version that a row's newest has replaced, and of its table.
    #[inline(never)]
    pub fn check_conflicts_in(&mut self, writer: SsiId, table: TableId, id: RowId) -> Result<(), SqlError> {
        let replaced = self.db.table(table).chain(id).0.iter().nth_back(1).map(|version| version.stamp);
        let page = heap_page(&self.catalog.tables[table], id);
        match replaced {
            None => self.db.ssi.write(writer, PredicateLock::Table(table), 0),
            Some(Stamp::Active { .. }) => self.db.ssi.write(writer, PredicateLock::HeapPage(table, page), 0),
            Some(Stamp::Committed(time)) => {
                // The writer's own change now keeps others off the row, unless a savepoint can take that back.
                if self.transaction().savepoints.is_empty() {
                    self.db.ssi.unread(writer, PredicateLock::Row(table, page, id));
                }
                self.db.ssi.write(writer, PredicateLock::Row(table, page, id), time)
            }
        }
    }

    /// An update that changes no key adds no index entry if the new version fits on its row's heap page
    /// (HOT). In a table as the setup leaves it, only the last page has room.
    #[inline(never)]
    pub fn check_move(&mut self, writer: SsiId, table: TableId, id: RowId, row: &Row) -> Step<()> {
        let (definition, stored) = (&self.catalog.tables[table], self.db.table(table));
        let page = heap_page(definition, id);
        if page < heap_page(definition, self.db.settings.loaded_rows[table])
            && stored.chain(id).0.iter().nth_back(1).is_some_and(|old| old.stamp == Stamp::Committed(0))
            && self.db.ssi.moves_from(writer, (table, page))
        {
            for index in 0..definition.indexes.len() {
                if let Some(key) = key_of(self.catalog, table, index, row)? {
                    self.check_index_conflicts_in(table, index, &Entry { key, row: id })?;
                }
            }
        }
        Ok(())
    }
}
