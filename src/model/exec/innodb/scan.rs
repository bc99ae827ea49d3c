//! A locking read: the walk along an index, and the lock that each entry gets.

use super::Tree;
use crate::model::RowId;
use crate::model::exec::extent::Extent;
use crate::model::exec::query::Visitor;
use crate::model::exec::scan::Filter;
use crate::model::exec::{Current, Executor, Step};
use crate::model::index::{Entry, Key, KeyRange};
use crate::model::lock::{Answer, Mode, Resource};
use crate::model::table::View;
use crate::plan::{Direction, Query, Scan};
use crate::sql::{Row, WaitPolicy};

/// What a locking scan found at one entry.
#[derive(Clone, Debug, Hash)]
pub enum Visit {
    End,
    Skip,
    /// The row, with the locks to give back if the row does not match.
    Found(Row, Vec<Resource>),
}

struct LockingScan<'a> {
    tree: Tree,
    scan: &'a Scan,
    filter: Filter<'a>,
    mode: Mode,
    policy: WaitPolicy,
}

impl Executor<'_, '_> {
    #[inline(never)]
    pub fn scan_locking(
        &mut self,
        scan: &Scan,
        extent: Extent,
        (mode, policy): (Mode, WaitPolicy),
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        if self.is_impossible(scan)? {
            return Ok(true);
        }
        self.take_intention_lock(scan.table, mode);
        let walk = |index| LockingScan { tree: Tree(scan.table, index), scan, filter, mode, policy };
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
            self.pause_point()?;
            let entry =
                self.once(|this| Ok(this.next_locked_entry(walk, range, previous.as_ref(), is_unique)))?;
            self.last_row = entry.as_ref().map(|entry| (table, entry.row));
            match (self.once(|this| this.visit_entry(walk, range, entry.as_ref(), is_unique))?, &entry) {
                (Visit::Found(row, fresh_locks), Some(entry)) => {
                    self.frame[walk.filter.slot] = Current { row: Some(row), id: entry.row };
                    if !self.matches(walk.filter)? {
                        self.once(|this| {
                            if !this.stays_locked(walk, is_unique)? {
                                this.unlock(&fresh_locks, walk.mode);
                            }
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
                && self.locks_gaps()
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
        let (Tree(table, Some(index)), true) = (walk.tree, is_unique) else {
            return self.next_entry(walk.scan, walk.tree.1, range, previous);
        };
        let entries = &self.db.table(table).indexes[index];
        match (previous, entries.only_candidate(&range.start)) {
            (None, Some(row)) if self.db.is_clustered(walk.tree) => {
                Some(Entry { key: range.start.clone(), row })
            }
            _ => entries.next(range, previous).cloned(),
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
            self.pass_the_end(walk, range, entry, is_backward)?;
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

        let may_peek = !locks_gaps && is_clustered && !is_unique && self.is_update_target(walk);
        let first_policy = if may_peek { WaitPolicy::SkipLocked } else { policy };
        let mut answer = self.lock_entry(tree, Some(entry), entry_mode, first_policy)?;
        if answer == Answer::Busy && may_peek && self.committed_row_matches(walk, entry.row)? {
            answer = self.lock_entry(tree, Some(entry), entry_mode, policy)?;
        }
        let mut fresh_locks = Vec::new();
        let keep = |fresh_locks: &mut Vec<_>, answer, resource: &dyn Fn() -> Resource| {
            fresh_locks.extend((answer == Answer::Granted && !locks_gaps).then(resource));
            answer != Answer::Busy
        };
        let is_locked = keep(&mut fresh_locks, answer, &|| self.db.resource(tree, Some(entry)));
        let Some(row) = row.filter(|_| is_locked) else { return Ok(missing) };
        if !is_clustered && (mode.is_exclusive() || !walk.scan.access.covering) {
            if !is_unique && self.fails_in_the_index(walk, entry.row, &row)? {
                self.unlock(&fresh_locks, mode);
                return Ok(Visit::Skip);
            }
            let answer = self.lock_clustered(tree.0, entry.row, mode, policy)?;
            if !keep(&mut fresh_locks, answer, &|| Resource::Row(tree.0, entry.row)) {
                return Ok(Visit::Skip);
            }
        }
        Ok(Visit::Found(row, fresh_locks))
    }

    /// A query that has to fetch rows first tests what it can on the index entry. A write does not.
    fn fails_in_the_index(&mut self, walk: &LockingScan, id: RowId, row: &Row) -> Step<bool> {
        if walk.scan.access.covering || self.is_target(walk) {
            return Ok(false);
        }
        self.frame[walk.filter.slot] = Current { row: Some(row.clone()), id };
        Ok(!self.passes(&walk.scan.access.pushed_down)?)
    }

    /// The first entry past a range guards its last gap. Without gap locks the scan still waits for it,
    /// since it locks an entry before it looks at it, and on its way up gives it back.
    fn pass_the_end(
        &mut self,
        walk: &LockingScan,
        range: &KeyRange,
        entry: Option<&Entry>,
        is_backward: bool,
    ) -> Step<()> {
        let LockingScan { tree, mode, policy, .. } = *walk;
        let (is_clustered, locks_gaps) = (self.db.is_clustered(tree), self.locks_gaps());
        let knows_it_is_past = !is_backward && (range.is_prefix || (is_clustered && locks_gaps));
        let entry_mode = match (locks_gaps, entry) {
            (true, None) if is_backward => return Ok(()),
            (true, _) if knows_it_is_past => mode.gap(),
            (true, _) => mode.next_key(),
            (false, _) if entry.is_none() || knows_it_is_past => return Ok(()),
            (false, _) if is_clustered && self.is_update_target(walk) => return Ok(()),
            (false, _) => mode,
        };
        let mut fresh_locks = Vec::new();
        if self.lock_entry(tree, entry, entry_mode, policy)? == Answer::Granted {
            fresh_locks.push(self.db.resource(tree, entry));
        }
        // A write, or a query that the index covers, locks the row before it tests its bounds.
        let fetches_row = if walk.scan.access.covering { mode.is_exclusive() } else { self.is_target(walk) };
        if !is_clustered
            && !range.is_prefix
            && fetches_row
            && let Some(entry) = entry.filter(|entry| self.live_row(tree, entry).is_some())
            && self.lock_clustered(tree.0, entry.row, mode, policy)? == Answer::Granted
        {
            fresh_locks.push(Resource::Row(tree.0, entry.row));
        }
        if !locks_gaps && !is_backward {
            self.unlock(&fresh_locks, mode);
        }
        Ok(())
    }

    fn is_target(&self, walk: &LockingScan) -> bool {
        matches!(&self.plan.root, Query::Modify(modify) if modify.target.slot == walk.filter.slot)
    }

    /// Whether the current row keeps its lock at every level, though it does not match.
    fn stays_locked(&mut self, walk: &LockingScan, is_unique: bool) -> Step<bool> {
        match &walk.scan.access.before_semijoins {
            _ if is_unique && walk.scan.access.is_constant => Ok(true),
            Some(conditions) => self.passes(conditions),
            None => Ok(false),
        }
    }

    fn is_update_target(&self, walk: &LockingScan) -> bool {
        self.is_target(walk)
            && matches!(&self.plan.root, Query::Modify(modify) if modify.assignments.is_some())
    }

    /// The semi-consistent read: below repeatable read, an `UPDATE` waits for a locked row only if
    /// its last committed version matches.
    fn committed_row_matches(&mut self, walk: &LockingScan, id: RowId) -> Step<bool> {
        let row = self.db.table(walk.tree.0).chain(id).visible_row(View::COMMITTED).cloned();
        self.frame[walk.filter.slot] = Current { row, id };
        Ok(self.frame[walk.filter.slot].row.is_some() && self.passes(walk.filter.conditions)?)
    }

    fn unlock(&mut self, locks: &[Resource], mode: Mode) {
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
}
