//! Tells SSI what a serializable transaction reads and writes.

use crate::model::exec::Executor;
use crate::model::exec::extent::Extent;
use crate::model::index::{KeyRange, Part, hash_of};
use crate::model::ssi::{PredicateLock, SsiId};
use crate::model::table::{Stamp, View};
use crate::model::{RowId, SessionId};
use crate::schema::{IndexId, TableId};
use crate::sql::SqlError;

/// A serializable read remembers the index page that it passed, and about this many entries fit
/// one. In a larger index the model remembers just the key.
const PAGE_ENTRIES: usize = 400;

impl Executor<'_, '_> {
    /// Remembers where a serializable scan looked, so that later writes there count against it.
    #[inline]
    pub fn lock_predicate(&mut self, table: TableId, extent: &Extent) {
        let Some(reader) = self.transaction().serial else { return };
        let mut lock = |index: IndexId, first: Option<&Part>| {
            let lock = match first.filter(|_| self.db.table(table).indexes[index].len() > PAGE_ENTRIES) {
                Some(first) => PredicateLock::Key(table, index, hash_of(std::slice::from_ref(first))),
                None => PredicateLock::Index(table, index),
            };
            self.db.ssi.read(reader, lock);
        };
        match extent {
            Extent::Everything => self.db.ssi.read(reader, PredicateLock::Table(table)),
            Extent::Point(index, key) => lock(*index, key.first()),
            Extent::Ranges(index, ranges) => ranges.iter().for_each(|KeyRange { start, end, .. }| {
                lock(*index, start.first().filter(|&first| end.first() == Some(first)))
            }),
        }
    }

    /// Finds the conflicts with the writers of the versions that `view` passes over, and locks the row.
    pub fn check_conflicts_out(
        &mut self,
        reader: SsiId,
        table: TableId,
        id: RowId,
        view: View,
        by_index: bool,
    ) -> Result<(), SqlError> {
        let db = &mut *self.db;
        db.ssi.check_doomed(reader)?;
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
            db.ssi.read(reader, PredicateLock::Row(table, id));
        }
        Ok(())
    }

    /// Finds the conflicts with the readers of the version that was `replaced`, and of its table.
    pub fn check_conflicts_in(
        &mut self,
        writer: SsiId,
        table: TableId,
        id: RowId,
        replaced: Option<Stamp>,
    ) -> Result<(), SqlError> {
        if let Some(Stamp::Committed(time)) = replaced {
            self.db.ssi.write(writer, PredicateLock::Row(table, id), time)?;
            // The writer's own change now keeps others off the row, unless a savepoint can take that back.
            if self.transaction().savepoints.is_empty() {
                self.db.ssi.unread(writer, PredicateLock::Row(table, id));
            }
        }
        self.db.ssi.write(writer, PredicateLock::Table(table), 0)
    }
}
