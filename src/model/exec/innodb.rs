//! InnoDB's rules. Writes and locking reads use no snapshot: they walk an index, lock each entry
//! that they pass, and read the newest row. From repeatable read up they lock the gaps too.
//!
//! ```text
//!   entries      ···gap··· 10 ···gap··· 20 ···gap··· (end)
//!   record lock                         ██
//!   gap lock                  ░░░░░░░░░               keeps inserts out
//!   next-key lock             ░░░░░░░░░ ██
//! ```

mod entries;

use super::constraints::Lookup;
use super::query::Visitor;
use super::scan::Extent;
use super::write::Placed;
use super::{Current, Executor, Step, Stop};
use crate::model::index::{Entry, Key, KeyRange, key_of, unique_part};
use crate::model::lock::{Answer, Mode, Resource, Tenure};
use crate::model::session::{LockStructure, Phase};
use crate::model::table::View;
use crate::model::transaction::Write;
use crate::model::{RowId, SessionId};
use crate::plan::{Direction, Query, Scan, Slot};
use crate::schema::{IndexId, TableId};
use crate::sql::expr::Expr;
use crate::sql::{Isolation, LockStrength, Row, WaitPolicy};

/// InnoDB keeps row locks until the transaction ends, whatever its savepoints.
const TO_THE_END: Tenure = Tenure::Transaction { savepoints: 0 };

/// What a locking scan found at one entry.
#[derive(Clone, Debug, Hash)]
pub enum Visit {
    End,
    Skip,
    /// With the locks to give back if the row does not match.
    Found(Row, Vec<Resource>),
}

/// An index of a table. `None` is the hidden one of a table without a key.
#[derive(Clone, Copy)]
struct Tree(TableId, Option<IndexId>);

struct LockingScan<'a> {
    tree: Tree,
    scan: &'a Scan,
    slot: Slot,
    conditions: &'a [Expr],
    mode: Mode,
    policy: WaitPolicy,
}

impl Executor<'_, '_> {
    /// The lock that a scan takes on each row, if it is not a snapshot read.
    #[inline]
    pub(super) fn innodb_read_lock(&self, scan: &Scan) -> Option<(Mode, WaitPolicy)> {
        if let Some((strength, policy)) = scan.lock {
            return Some((
                if strength == LockStrength::Update { Mode::EXCLUSIVE } else { Mode::SHARED },
                policy,
            ));
        }
        let is_delete = matches!(&self.plan.root, Query::Modify(modify) if modify.assignments.is_none());
        let feeds_a_write = is_delete || (self.plan.writes && self.locks_gaps());
        let is_serial = self.isolation() == Isolation::Serializable
            && self.db.sessions[self.session].phase == Phase::Open;
        (feeds_a_write || is_serial).then_some((Mode::SHARED, WaitPolicy::Wait))
    }

    fn locks_gaps(&self) -> bool {
        self.isolation() >= Isolation::RepeatableRead
    }

    pub(super) fn scan_locking(
        &mut self,
        scan: &Scan,
        extent: Extent,
        (mode, policy): (Mode, WaitPolicy),
        slot: Slot,
        conditions: &[Expr],
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let walk =
            |index| LockingScan { tree: Tree(scan.table, index), scan, slot, conditions, mode, policy };
        self.intend(scan.table, mode);
        match extent {
            Extent::Point(index, key) => self.walk(&walk(Some(index)), &KeyRange::prefix(key.into()), visit),
            Extent::Everything => self.walk(&walk(None), &KeyRange::prefix(Key::new()), visit),
            Extent::Ranges(index, ranges) => ranges
                .iter()
                .try_fold(true, |more, range| Ok(more && self.walk(&walk(Some(index)), range, visit)?)),
        }
    }

    fn walk(&mut self, walk: &LockingScan, range: &KeyRange, visit: Visitor<Self>) -> Step<bool> {
        let Tree(table, index) = walk.tree;
        let is_unique = walk.scan.access.unique && !range.start.is_empty();
        if let (Some(index), Some(Direction::Backward), false, true) =
            (index, walk.scan.access.direction, is_unique, self.locks_gaps())
        {
            self.once(|this| {
                let above = this.db.table(table).indexes[index].first_from(&range.end).cloned();
                this.lock_entry(walk.tree, above.as_ref(), walk.mode.gap(), walk.policy).map(drop)
            })?;
        }
        let mut previous = None;
        loop {
            self.checkpoint()?;
            let entry =
                self.once(|this| Ok(this.next_locked_entry(walk, range, previous.as_ref(), is_unique)))?;
            match (self.once(|this| this.visit_entry(walk, range, entry.as_ref(), is_unique))?, &entry) {
                (Visit::Found(row, fresh_locks), Some(entry)) => {
                    self.frame[walk.slot] = Current { row: Some(row), id: entry.row };
                    if !self.matches(walk.slot, walk.conditions)? {
                        self.once(|this| {
                            this.give_back(&fresh_locks, walk.mode);
                            Ok(())
                        })?;
                    } else if !visit(self)? {
                        return Ok(false);
                    }
                    if is_unique {
                        return Ok(true);
                    }
                }
                (Visit::Skip, _) => {}
                _ => return Ok(true),
            }
            // Nothing can come between a whole primary key and an upper bound that equals it.
            if self.db.is_clustered(walk.tree)
                && walk.scan.access.direction != Some(Direction::Backward)
                && entry.as_ref().is_some_and(|entry| index.is_some() && range.ends_with(&entry.key))
            {
                return Ok(true);
            }
            previous = entry;
        }
    }

    fn next_locked_entry(
        &self,
        walk: &LockingScan,
        range: &KeyRange,
        previous: Option<&Entry>,
        is_unique: bool,
    ) -> Option<Entry> {
        match walk.tree {
            Tree(table, Some(index)) if is_unique => {
                let entries = &self.db.table(table).indexes[index];
                match (previous, entries.candidates(&range.start)) {
                    (None, &[row]) if self.db.is_clustered(walk.tree) => {
                        Some(Entry { key: range.start.clone(), row })
                    }
                    _ => entries.next(range, previous).cloned(),
                }
            }
            Tree(_, index) => self.next_entry(walk.scan, index, range, previous),
        }
    }

    fn visit_entry(
        &mut self,
        walk: &LockingScan,
        range: &KeyRange,
        entry: Option<&Entry>,
        is_unique: bool,
    ) -> Step<Visit> {
        let LockingScan { tree, mode, policy, .. } = *walk;
        let (is_clustered, locks_gaps) = (self.db.is_clustered(tree), self.locks_gaps());
        let is_backward = walk.scan.access.direction == Some(Direction::Backward) && !is_unique;
        if entry.is_some_and(|entry| !self.still_exists(tree, entry)) {
            return Ok(Visit::Skip);
        }
        let Some(entry) = entry.filter(|entry| range.contains(&entry.key)) else {
            // The first entry past the range guards its last gap.
            if locks_gaps && (entry.is_some() || !is_backward) {
                let knows_it_is_past = !is_backward && (range.is_prefix || is_clustered);
                self.lock_entry(
                    tree,
                    entry,
                    if knows_it_is_past { mode.gap() } else { mode.next_key() },
                    policy,
                )?;
                // A write, or a query that the index covers, locks the row before it tests its bounds.
                let access = &walk.scan.access;
                let is_target =
                    matches!(&self.plan.root, Query::Modify(modify) if modify.target.slot == walk.slot);
                let fetches_row = if access.covering { mode.is_exclusive() } else { is_target };
                if !is_clustered
                    && !range.is_prefix
                    && fetches_row
                    && let Some(entry) = entry.filter(|entry| self.live_row(tree, entry).is_some())
                {
                    self.lock_clustered(tree.0, entry.row, mode, policy)?;
                }
            }
            return Ok(Visit::End);
        };
        let missing = if is_unique && is_clustered { Visit::End } else { Visit::Skip };
        let row = self.live_row(tree, entry);
        if row.is_none() && !locks_gaps && self.db.table(tree.0).chain(entry.row).writer().is_none() {
            return Ok(missing);
        }
        let starts_the_range = is_clustered && tree.1.is_some() && !is_backward && entry.key == range.start;
        let needs_no_gap = !locks_gaps || (is_unique && row.is_some()) || starts_the_range;
        let entry_mode = if needs_no_gap { mode } else { mode.next_key() };

        let may_peek = !locks_gaps && is_clustered && !is_unique && self.is_update_target(walk.slot);
        let mut answer = self.lock_entry(
            tree,
            Some(entry),
            entry_mode,
            if may_peek { WaitPolicy::SkipLocked } else { policy },
        )?;
        if answer == Answer::Busy && may_peek && self.committed_row_matches(walk, entry.row)? {
            answer = self.lock_entry(tree, Some(entry), entry_mode, policy)?;
        }
        let mut fresh_locks = Vec::new();
        let mut note = |answer, resource: &dyn Fn() -> Resource| {
            fresh_locks.extend((answer == Answer::Granted && !locks_gaps).then(resource));
            answer != Answer::Busy
        };
        let is_locked = note(answer, &|| self.db.resource(tree, Some(entry)));
        let Some(row) = row.filter(|_| is_locked) else { return Ok(missing) };
        if !is_clustered && (mode.is_exclusive() || !walk.scan.access.covering) {
            let answer = self.lock_clustered(tree.0, entry.row, mode, policy)?;
            if !note(answer, &|| Resource::Row(tree.0, entry.row)) {
                return Ok(Visit::Skip);
            }
        }
        Ok(Visit::Found(row, fresh_locks))
    }

    fn is_update_target(&self, slot: Slot) -> bool {
        matches!(&self.plan.root, Query::Modify(modify) if modify.assignments.is_some() && modify.target.slot == slot)
    }

    /// The semi-consistent read: below repeatable read, an `UPDATE` waits for a locked row only if
    /// its last committed version matches.
    fn committed_row_matches(&mut self, walk: &LockingScan, id: RowId) -> Step<bool> {
        let row = self.db.table(walk.tree.0).chain(id).visible_row(View::COMMITTED).cloned();
        self.frame[walk.slot] = Current { row, id };
        Ok(self.frame[walk.slot].row.is_some() && self.passes(walk.conditions)?)
    }

    fn give_back(&mut self, locks: &[Resource], mode: Mode) {
        for resource in locks {
            self.db.locks.release_one(self.session, resource, |grant| grant.mode == mode);
        }
    }

    /// Whether an entry has survived the wait for its lock.
    fn still_exists(&self, tree: Tree, entry: &Entry) -> bool {
        let table = self.db.table(tree.0);
        match tree.1 {
            Some(index) if self.progress.has_stopped => table.indexes[index].contains(entry),
            _ => !table.chain(entry.row).0.is_empty(),
        }
    }

    /// The newest row behind an entry, unless the entry is marked as deleted.
    fn live_row(&self, tree: Tree, entry: &Entry) -> Option<Row> {
        let chain = self.db.table(tree.0).chain(entry.row);
        let is_pending = chain.writer().is_some_and(|writer| self.is_kept_out(writer, tree, entry));
        let row = if is_pending { chain.visible_row(View::COMMITTED) } else { chain.newest_row() }?;
        (self.db.is_clustered(tree) || self.has_entry(tree.0, tree.1, row, entry)).then(|| row.clone())
    }

    pub(super) fn lock_clustered(
        &mut self,
        table: TableId,
        row: RowId,
        mode: Mode,
        policy: WaitPolicy,
    ) -> Step<Answer> {
        self.lock_entry(Tree(table, None), Some(&Entry { row, ..Entry::default() }), mode, policy)
    }

    /// Locks an entry, or with `None` the gap at the end of the index.
    fn lock_entry(
        &mut self,
        tree: Tree,
        entry: Option<&Entry>,
        mode: Mode,
        policy: WaitPolicy,
    ) -> Step<Answer> {
        let resource = self.db.resource(tree, entry);
        let writer = entry.filter(|_| !mode.is_passing()).and_then(|entry| self.entry_writer(tree, entry));
        if let Some(session) = writer {
            self.db.record_entry_lock(tree, &resource, session, Mode::EXCLUSIVE);
        }
        let has_waiters = self.db.locks.waiters(&resource) > 0;
        let mode = if entry.is_none() && !mode.is_passing() { mode.gap() } else { mode };
        // Whoever has the record already asks only for its gap.
        let missing = mode.beyond(self.db.locks.held_on(&resource, self.session));
        let mode = if missing == mode.gap() { missing } else { mode };
        let answer = self.lock_for(TO_THE_END, &resource, mode, policy);
        let kind = if entry.is_none() && !mode.is_passing() { mode.next_key() } else { mode };
        match answer {
            Ok(Answer::Granted) if !mode.is_passing() => {
                self.db.count_structure(self.session, tree, kind, has_waiters)
            }
            Err(Stop::Waits) => self.db.count_structure(self.session, tree, kind, true),
            _ => {}
        }
        answer
    }

    /// The open transaction that made or deleted an entry, and so has it locked.
    fn entry_writer(&self, tree: Tree, entry: &Entry) -> Option<SessionId> {
        let chain = self.db.table(tree.0).chain(entry.row);
        let writer = chain.writer()?;
        let has_entry = |row: Option<&Row>| row.is_some_and(|row| self.has_entry(tree.0, tree.1, row, entry));
        let had_entry = || has_entry(chain.visible_row(View::COMMITTED));
        let is_touched = self.db.is_clustered(tree)
            || chain.undecided().iter().any(|version| has_entry(version.row.as_ref()) != had_entry());
        (is_touched && !self.is_kept_out(writer, tree, entry)).then_some(writer)
    }

    /// A row changes before its secondary entries do. While someone else has a lock on one of
    /// those, the row's writer cannot have reached it.
    fn is_kept_out(&self, writer: SessionId, tree: Tree, entry: &Entry) -> bool {
        !self.db.is_clustered(tree) && self.is_held_against(writer, tree, entry)
    }

    fn is_held_against(&self, writer: SessionId, tree: Tree, entry: &Entry) -> bool {
        let grants = self.db.locks.grants(&self.db.resource(tree, Some(entry)));
        grants.iter().any(|grant| grant.session != writer && grant.mode.locks_row())
    }

    /// Before it locks rows, a transaction notes that on their table.
    fn intend(&mut self, table: TableId, mode: Mode) {
        let structures = &mut self.transaction().lock_structures;
        let intention = |exclusive| (table, LockStructure::Intention { exclusive });
        if !structures.contains(&intention(true)) && !structures.contains(&intention(mode.is_exclusive())) {
            structures.push(intention(mode.is_exclusive()));
        }
    }

    /// Waits for whoever has locked a secondary entry that a change is about to delete.
    pub(super) fn lock_old_entries(
        &mut self,
        table: TableId,
        row: RowId,
        old: &Row,
        new: Option<&Row>,
    ) -> Step<()> {
        let definition = &self.catalog.tables[table];
        for index in (0..definition.indexes.len()).filter(|&index| !definition.indexes[index].primary) {
            if let Some(key) = key_of(definition, index, old, self.catalog.dialect)?
                .filter(|_| !self.keeps_key(table, index, old, new))
            {
                self.outwait_holders(Tree(table, Some(index)), &Entry { key, row })?;
            }
        }
        Ok(())
    }

    /// A write to an entry needs a lock of its own only if someone else has one there.
    fn outwait_holders(&mut self, tree: Tree, entry: &Entry) -> Step<()> {
        if self.is_held_against(self.session, tree, entry) {
            self.lock_entry(tree, Some(entry), Mode::EXCLUSIVE, WaitPolicy::Wait)?;
        }
        Ok(())
    }

    pub(super) fn place_clustered(&mut self, table: TableId, row: &Row, overwrites: bool) -> Step<Placed> {
        self.intend(table, Mode::EXCLUSIVE);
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
        let key = key_of(definition, index, row, self.catalog.dialect)?.unwrap_or_default();
        let next = self.db.table(table).indexes[index].first_from(&key).cloned();
        let Some(twin) = next.as_ref().filter(|next| next.key == key) else {
            self.lock_entry(tree, next.as_ref(), Mode::INSERT_INTENTION, WaitPolicy::Wait)?;
            let entry = Entry { key, row: self.append(table, row, true)? };
            self.split_gap(tree, &entry, next.as_ref());
            let id = entry.row;
            self.store_entry(table, index, entry);
            return Ok(Placed::At(id));
        };
        // The lock that finds a duplicate is kept, even though the statement then fails.
        self.transaction().checks_a_key = true;
        self.lock_entry(
            tree,
            Some(twin),
            if overwrites { Mode::EXCLUSIVE } else { Mode::SHARED },
            WaitPolicy::Wait,
        )?;
        if self.live_row(tree, twin).is_some() {
            return Ok(Placed::Duplicate(twin.row, Some(index)));
        }
        self.outwait_holders(tree, twin)?;
        self.write(
            table,
            twin.row,
            None,
            Write { row: Some(row.clone()), rekeyed: true, ..Write::default() },
        )?;
        Ok(Placed::At(twin.row))
    }

    /// Adds an entry, unless another row has its unique key.
    pub(super) fn add_secondary_entry(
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
            && !self.db.table(table).indexes[index].candidates(key).is_empty()
        {
            let range = KeyRange::prefix(key.into());
            self.transaction().checks_a_key = true;
            let mode = if overwrites { Mode::EXCLUSIVE } else { Mode::SHARED };
            let mut previous = None;
            loop {
                let twin = self.db.table(table).indexes[index].next(&range, previous.as_ref()).cloned();
                let needs_record = overwrites || twin.as_ref().is_some_and(|twin| range.contains(&twin.key));
                let mode = if needs_record { mode.next_key() } else { mode.gap() };
                self.lock_entry(tree, twin.as_ref(), mode, WaitPolicy::Wait)?;
                let Some(twin) = twin.filter(|twin| range.contains(&twin.key)) else { break };
                if twin.row != entry.row && self.live_row(tree, &twin).is_some() {
                    return Ok(Some(twin.row));
                }
                previous = Some(twin);
            }
        }
        let entries = &self.db.table(table).indexes[index];
        if entries.contains(&entry) {
            self.outwait_holders(tree, &entry)?;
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
            self.db.record_entry_lock(
                tree,
                &self.db.resource(tree, Some(entry)),
                grant.session,
                grant.mode.gap(),
            );
        }
    }

    fn require_parents(&mut self, table: TableId, index: IndexId, row: &Row) -> Step<()> {
        let keys = self.catalog.tables[table].foreign_keys.iter().enumerate();
        keys.filter(|(_, rule)| rule.child_index == Some(index))
            .try_for_each(|(key, _)| self.require_parent(table, key, row))
    }

    /// A foreign key's own search, which locks the gap if it finds nothing. It stops at the first
    /// row unless it `changes` them all.
    pub(super) fn lock_related_entries(&mut self, lookup: &Lookup, changes: bool) -> Step<Vec<(RowId, Row)>> {
        let index = lookup.index.expect("InnoDB indexes both ends of a foreign key");
        let descending = &self.catalog.tables[lookup.table].indexes[index].descending;
        let key = lookup.key.iter().zip(descending).map(|(part, &down)| part.clone().turned(down));
        let (tree, range) = (Tree(lookup.table, Some(index)), KeyRange::prefix(key.collect()));
        self.transaction().checks_a_key = true;
        self.intend(lookup.table, Mode::SHARED);
        let (mut found, mut previous) = (Vec::new(), None);
        loop {
            let next = self.db.table(lookup.table).indexes[index].next(&range, previous.as_ref()).cloned();
            let Some(entry) = next.clone().filter(|entry| range.contains(&entry.key)) else {
                if self.locks_gaps() {
                    self.lock_entry(tree, next.as_ref(), Mode::SHARED.gap(), WaitPolicy::Wait)?;
                }
                return Ok(found);
            };
            let row = self.live_row(tree, &entry);
            let mode =
                if row.is_none() && self.locks_gaps() { Mode::SHARED.next_key() } else { Mode::SHARED };
            self.lock_entry(tree, Some(&entry), mode, WaitPolicy::Wait)?;
            if let Some(row) = row {
                found.push((entry.row, row));
                if !changes {
                    return Ok(found);
                }
                self.intend(lookup.table, Mode::EXCLUSIVE);
                self.lock_clustered(lookup.table, entry.row, Mode::EXCLUSIVE, WaitPolicy::Wait)?;
            }
            previous = Some(entry);
        }
    }
}
