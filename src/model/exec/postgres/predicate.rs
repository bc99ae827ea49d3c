//! Tells SSI what a serializable transaction reads and writes.

use itertools::Itertools;
use smallvec::SmallVec;

use crate::model::exec::extent::Extent;
use crate::model::exec::query::Visitor;
use crate::model::exec::scan::Filter;
use crate::model::exec::{Executor, Step};
use crate::model::index::{Entry, KeyRange, key_of};
use crate::model::page::LeafFormat;
use crate::model::ssi::{PredicateLock, SsiId};
use crate::model::table::{Stamp, View};
use crate::model::{RowId, SessionId};
use crate::plan::GistSearch;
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

    /// A sequential scan, which meets all the conflicts on a page before it yields the first row.
    pub fn scan_pages(
        &mut self,
        reader: SsiId,
        table: TableId,
        ids: &[RowId],
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let (view, heap) = (self.view(), self.db.settings.heaps[table]);
        self.db.ssi.read(reader, PredicateLock::Table(table));
        for page in ids.chunk_by(|&one, &other| heap.page_of(one) == heap.page_of(other)) {
            page.iter().try_for_each(|&id| self.check_conflicts_out(reader, table, id, view, false))?;
            for &id in page {
                if let Some(row) = self.db.table(table).chain(id).visible_row(view).cloned()
                    && !self.offer(id, row, filter, visit)?
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Locks a GiST index, and reads only the rows that it has an entry for, visible or newer.
    pub fn search_gist(
        &mut self,
        reader: SsiId,
        table: TableId,
        search: &GistSearch,
        ids: &[RowId],
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let (view, index) = (self.view(), &self.catalog.tables[table].other_indexes[search.index]);
        self.db.ssi.read(reader, PredicateLock::Gist(table, search.index));
        for &id in ids {
            let chain = self.db.table(table).chain(id);
            let versions = &chain.0[chain.committed_by(view.snapshot).saturating_sub(1)..];
            let rows: SmallVec<[Row; 2]> =
                versions.iter().filter_map(|version| version.row.clone()).collect();
            let is_found = rows.into_iter().filter(|row| index.holds(row)).any(|row| {
                self.frame[filter.slot].row = Some(row);
                self.passes(&search.conditions).unwrap_or(true)
            });
            if is_found && !self.offer_stored(table, id, view, true, filter, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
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
        let settings = self.db.settings();
        for new_page in self.db.table_mut(table).indexes[index]
            .edit()
            .make_room(entry, LeafFormat::new(settings, table, index))
        {
            self.db.ssi.split(page, lock(new_page));
        }
        Ok(())
    }

    /// Finds the conflicts with the readers of each GiST index that a new version goes into.
    pub fn check_gist_conflicts_in(&mut self, writer: SsiId, table: TableId, row: &Row) -> Step<()> {
        let mut indexes = self.catalog.tables[table]
            .other_indexes
            .iter()
            .positions(|index| index.is_gist && index.holds(row));
        Ok(indexes.try_for_each(|index| self.db.ssi.write(writer, PredicateLock::Gist(table, index), 0))?)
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
            db.ssi.read(reader, PredicateLock::Row(table, db.settings.heaps[table].page_of(id), id));
        }
        Ok(())
    }

    /// Finds the conflicts with the readers of the version that a row's newest has replaced, and of its table.
    #[inline(never)]
    pub fn check_conflicts_in(&mut self, writer: SsiId, table: TableId, id: RowId) -> Result<(), SqlError> {
        let replaced = self.db.table(table).chain(id).0.iter().nth_back(1).map(|version| version.stamp);
        let page = self.db.settings.heaps[table].page_of(id);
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
    /// (HOT). Without a `fillfactor`, the setup leaves room only on the last page.
    #[inline(never)]
    pub fn check_move(&mut self, writer: SsiId, table: TableId, id: RowId, row: &Row) -> Step<()> {
        let (definition, stored) = (&self.catalog.tables[table], self.db.table(table));
        let heap = self.db.settings.heaps[table];
        if heap.page_of(id) < heap.full_pages
            && stored.chain(id).0.iter().nth_back(1).is_some_and(|old| old.stamp == Stamp::Committed(0))
            && self.db.ssi.moves_from(writer, (table, heap.page_of(id)))
        {
            for index in 0..definition.indexes.len() {
                if let Some(key) = key_of(self.catalog, table, index, row)? {
                    self.check_index_conflicts_in(table, index, &Entry { key, row: id })?;
                }
            }
            self.check_gist_conflicts_in(writer, table, row)?;
        }
        Ok(())
    }
}
