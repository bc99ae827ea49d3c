//! The locks that InnoDB takes to add or delete index entries, and to check unique and foreign keys.

use super::Tree;
use crate::model::RowId;
use crate::model::exec::constraints::Lookup;
use crate::model::exec::write::Placed;
use crate::model::exec::{Executor, Step};
use crate::model::index::{Entry, KeyRange, key_of, unique_part};
use crate::model::lock::Mode;
use crate::model::transaction::Write;
use crate::schema::{IndexId, TableId};
use crate::sql::{Row, WaitPolicy};

impl Executor<'_, '_> {
    /// Waits for whoever has locked a secondary entry that a change is about to delete.
    pub fn lock_old_entries(&mut self, table: TableId, row: RowId, old: &Row, new: Option<&Row>) -> Step<()> {
        let definition = &self.catalog.tables[table];
        for index in (0..definition.indexes.len()).filter(|&index| !definition.indexes[index].primary) {
            if let Some(key) =
                key_of(self.catalog, table, index, old)?.filter(|_| !self.keeps_key(table, index, old, new))
            {
                self.wait_for_holders(Tree(table, Some(index)), &Entry { key, row })?;
            }
        }
        Ok(())
    }

    /// A write to an entry needs a lock of its own only if someone else has one there.
    fn wait_for_holders(&mut self, tree: Tree, entry: &Entry) -> Step<()> {
        if self.is_held_against(self.session, tree, entry) {
            self.lock_entry(tree, Some(entry), Mode::EXCLUSIVE, WaitPolicy::Wait)?;
        }
        Ok(())
    }

    pub fn place_clustered(&mut self, table: TableId, row: &Row, overwrites: bool) -> Step<Placed> {
        self.take_intention_lock(table, Mode::EXCLUSIVE);
        let definition = &self.catalog.tables[table];
        let Some(index) = definition.primary_key() else {
            let tree = Tree(table, None);
            self.lock_entry(tree, None, Mode::INSERT_INTENTION, WaitPolicy::Wait)?;
            let entry = Entry { row: self.append(table, row, false)?, ..Entry::default() };
            self.split_gap(tree, &entry, None);
            return Ok(Placed::At(entry.row));
        };
        self.require_parents(table, index, row)?;
        let tree = Tree(table, Some(index));
        let key = key_of(self.catalog, table, index, row)?.unwrap_or_default();
        let next = self.db.table(table).indexes[index].first_from(&key).cloned();
        let Some(duplicate) = next.as_ref().filter(|next| next.key == key) else {
            self.lock_entry(tree, next.as_ref(), Mode::INSERT_INTENTION, WaitPolicy::Wait)?;
            let entry = Entry { key, row: self.append(table, row, true)? };
            self.split_gap(tree, &entry, next.as_ref());
            let id = entry.row;
            self.store_entry(table, index, entry);
            return Ok(Placed::At(id));
        };
        // The lock that finds a duplicate is kept, even though the statement then fails.
        self.transaction().checks_a_key = true;
        let mode = if overwrites { Mode::EXCLUSIVE } else { Mode::SHARED };
        self.lock_entry(tree, Some(duplicate), mode, WaitPolicy::Wait)?;
        if self.live_row(tree, duplicate).is_some() {
            return Ok(Placed::Duplicate(duplicate.row, Some(index)));
        }
        self.wait_for_holders(tree, duplicate)?;
        self.write(table, duplicate.row, None, Write::insertion(row))?;
        Ok(Placed::At(duplicate.row))
    }

    /// Whether a unique secondary index has an entry, deleted or not, with this row's key.
    pub fn has_secondary_duplicate(&self, table: TableId, row: &Row) -> bool {
        let indexes = self.catalog.tables[table].indexes.iter().enumerate();
        indexes.filter(|(_, index)| !index.primary).any(|(id, index)| {
            let Ok(Some(key)) = key_of(self.catalog, table, id, row) else { return false };
            unique_part(index, &key)
                .is_some_and(|key| self.db.table(table).indexes[id].candidates(key).next().is_some())
        })
    }

    /// Adds an entry, unless another row has its unique key.
    pub fn add_secondary_entry(
        &mut self,
        table: TableId,
        index: IndexId,
        entry: Entry,
        row: &Row,
        overwrites: bool,
    ) -> Step<Option<RowId>> {
        self.require_parents(table, index, row)?;
        let tree = Tree(table, Some(index));
        if let Some(key) = unique_part(&self.catalog.tables[table].indexes[index], &entry.key)
            && self.db.table(table).indexes[index].candidates(key).next().is_some()
        {
            let range = KeyRange::prefix(key.into());
            self.transaction().checks_a_key = true;
            let mode = if overwrites { Mode::EXCLUSIVE } else { Mode::SHARED };
            let mut previous = None;
            loop {
                let duplicate = self.db.table(table).indexes[index].next(&range, previous.as_ref()).cloned();
                let needs_record =
                    overwrites || duplicate.as_ref().is_some_and(|duplicate| range.contains(&duplicate.key));
                let mode = if needs_record { mode.next_key() } else { mode.gap() };
                self.lock_entry(tree, duplicate.as_ref(), mode, WaitPolicy::Wait)?;
                let Some(duplicate) = duplicate.filter(|duplicate| range.contains(&duplicate.key)) else {
                    break;
                };
                if duplicate.row != entry.row && self.live_row(tree, &duplicate).is_some() {
                    return Ok(Some(duplicate.row));
                }
                previous = Some(duplicate);
            }
            // Two inserts that have both locked a deleted duplicate keep each other out of its gap.
            self.pause_if(|_| true)?;
        }
        let entries = &self.db.table(table).indexes[index];
        if entries.contains(&entry) {
            self.wait_for_holders(tree, &entry)?;
        } else {
            let next = entries.after(&entry).cloned();
            self.lock_entry(tree, next.as_ref(), Mode::INSERT_INTENTION, WaitPolicy::Wait)?;
            self.split_gap(tree, &entry, next.as_ref());
            self.store_entry(table, index, entry);
        }
        Ok(None)
    }

    /// A new entry cuts a gap in two, and whoever had locked it keeps both halves.
    fn split_gap(&mut self, tree: Tree, entry: &Entry, next: Option<&Entry>) {
        let grants = self.db.locks.grants(&self.db.resource(tree, next));
        for grant in grants.iter().filter(|grant| grant.mode.locks_gap()).copied().collect::<Vec<_>>() {
            let resource = self.db.resource(tree, Some(entry));
            self.db.record_entry_lock(tree, &resource, grant.session, grant.mode.gap());
        }
    }

    fn require_parents(&mut self, table: TableId, index: IndexId, row: &Row) -> Step<()> {
        let keys = self.catalog.tables[table].foreign_keys.iter().enumerate();
        keys.filter(|(_, rule)| rule.child_index == Some(index))
            .try_for_each(|(key, _)| self.require_parent(table, key, row))
    }

    /// A foreign key's own search: locks the first row after `previous`, or the gap if there is none. A cascade
    /// `changes` that row before it looks for the next.
    pub fn lock_related_entry(
        &mut self,
        lookup: &Lookup,
        changes: bool,
        mut previous: Option<Entry>,
    ) -> Step<Option<(Entry, Row)>> {
        let index = lookup.index.expect("InnoDB indexes both ends of a foreign key");
        let descending = &self.catalog.tables[lookup.table].indexes[index].descending;
        let key = lookup.key.iter().zip(descending).map(|(part, &down)| part.clone().turned(down));
        let (tree, range) = (Tree(lookup.table, Some(index)), KeyRange::prefix(key.collect()));
        self.transaction().checks_a_key = true;
        self.take_intention_lock(lookup.table, Mode::SHARED);
        loop {
            let next = self.db.table(lookup.table).indexes[index].next(&range, previous.as_ref()).cloned();
            let Some(entry) = next.clone().filter(|entry| range.contains(&entry.key)) else {
                if self.locks_gaps() {
                    self.lock_entry(tree, next.as_ref(), Mode::SHARED.gap(), WaitPolicy::Wait)?;
                }
                return Ok(None);
            };
            let row = self.live_row(tree, &entry);
            let mode =
                if row.is_none() && self.locks_gaps() { Mode::SHARED.next_key() } else { Mode::SHARED };
            self.lock_entry(tree, Some(&entry), mode, WaitPolicy::Wait)?;
            if let Some(row) = row {
                if changes {
                    self.take_intention_lock(lookup.table, Mode::EXCLUSIVE);
                    self.lock_clustered(lookup.table, entry.row, Mode::EXCLUSIVE, WaitPolicy::Wait)?;
                }
                return Ok(Some((entry, row)));
            }
            previous = Some(entry);
        }
    }
}
