//! The books that InnoDB keeps on its locks, and what becomes of them when an index entry goes.

use triomphe::Arc;

use super::{TO_THE_END, Tree};
use crate::model::index::{Entry, key_of};
use crate::model::lock::{Mode, Request, Resource};
use crate::model::session::LockStructure;
use crate::model::{Database, RowId, SessionId};
use crate::schema::{IndexId, TableId};
use crate::sql::{Isolation, Row};

impl Database<'_> {
    pub(super) fn is_clustered(&self, Tree(table, index): Tree) -> bool {
        index.is_none_or(|index| self.catalog().tables[table].indexes[index].primary)
    }

    pub(super) fn resource(&self, tree: Tree, entry: Option<&Entry>) -> Resource {
        match (entry, tree.1.filter(|_| !self.is_clustered(tree))) {
            (None, index) => Resource::End(tree.0, index),
            (Some(entry), None) => Resource::Row(tree.0, entry.row),
            (Some(entry), Some(index)) => Resource::Entry(tree.0, index, Arc::new(entry.clone())),
        }
    }

    pub(super) fn record_entry_lock(
        &mut self,
        tree: Tree,
        resource: &Resource,
        session: SessionId,
        mode: Mode,
    ) {
        if self.locks.record(resource, Request { session, mode, duration: TO_THE_END }) {
            self.count_structure(session, tree, mode, self.locks.waiters(resource) > 0);
        }
    }

    /// Locks of one mode on one index share a structure, except where there is a queue, and
    /// none shares that of a lock which is still awaited.
    pub(super) fn count_structure(&mut self, session: SessionId, tree: Tree, mode: Mode, is_apart: bool) {
        let structure = (tree.0, LockStructure::Entries(tree.1.filter(|_| !self.is_clustered(tree)), mode));
        let is_awaited = self.locks.awaited(session).is_some_and(|(resource, awaited)| {
            let (table, index) = match *resource {
                Resource::Row(table, _) => (table, None),
                Resource::Entry(table, index, _) => (table, Some(index)),
                _ => return false,
            };
            structure == (table, LockStructure::Entries(index, *awaited))
        });
        let structures = &mut self.sessions[session].transaction.lock_structures;
        if is_apart
            || structures.iter().filter(|&&other| other == structure).count() <= usize::from(is_awaited)
        {
            structures.push(structure);
        }
    }

    /// The first row from `first` on, in a table without a key.
    pub(in crate::model) fn row_from(&self, table: TableId, first: RowId) -> Option<Entry> {
        self.table(table).chains_from(first).next().map(|(row, _)| Entry { row, ..Entry::default() })
    }

    /// When only part of a transaction is undone, it takes real locks on the entries that it
    /// added there, and so is left with their gaps.
    pub(in crate::model) fn lock_undone_entries(&mut self, session: SessionId, table: TableId, row: RowId) {
        let (catalog, definition) = (self.catalog(), &self.catalog().tables[table]);
        let chain = self.table(table).chain(row);
        let (Some(new), is_new_row) = (chain.newest_row().cloned(), chain.0.len() == 1) else { return };
        if is_new_row && definition.primary_key().is_none() {
            self.record_entry_lock(Tree(table, None), &Resource::Row(table, row), session, Mode::EXCLUSIVE);
        }
        for index in 0..definition.indexes.len() {
            let key = |row: &Row| key_of(catalog, table, index, row).ok().flatten();
            let Some(entry) = key(&new).map(|key| Entry { key, row }) else { continue };
            let mut older =
                self.table(table).chain(row).0.iter().rev().skip(1).flat_map(|version| &version.row);
            if !older.any(|old| key(old).as_ref() == Some(&entry.key))
                && self.table(table).indexes[index].contains(&entry)
            {
                let tree = Tree(table, Some(index));
                self.record_entry_lock(tree, &self.resource(tree, Some(&entry)), session, Mode::EXCLUSIVE);
            }
        }
    }

    /// When an entry is removed, its locks pass to the gap that it leaves.
    pub(in crate::model) fn inherit_gap_locks(
        &mut self,
        table: TableId,
        index: Option<IndexId>,
        entry: &Entry,
    ) {
        let tree = Tree(table, index);
        if !self.rules().locks_entries() && index.is_some() {
            return;
        }
        let requests = self.locks.discard_queue(&self.resource(tree, Some(entry)));
        if requests.is_empty() || !self.rules().locks_entries() {
            return;
        }
        let next = match index {
            Some(index) => self.table(table).indexes[index].after(entry).cloned(),
            None => self.row_from(table, entry.row + 1),
        };
        let heir = self.resource(tree, next.as_ref());
        for Request { session, mode, .. } in requests {
            // Below repeatable read, locks live on only while they may guard a constraint.
            if !mode.is_instant()
                && (self.isolation(session) >= Isolation::RepeatableRead
                    || self.sessions[session].transaction.checks_a_key)
            {
                self.record_entry_lock(tree, &heir, session, mode.gap());
            }
        }
    }
}
