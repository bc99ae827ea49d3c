//! InnoDB's next-key locking (after Mohan's ARIES/KVL, 1990; "InnoDB Locking" in MySQL's manual). Writes
//! and locking reads use no snapshot: they walk an index, lock each entry that they pass, and read the
//! newest row. A row that does not exist yet cannot be locked, so from repeatable read up they keep
//! phantoms out by locking the gap before each entry too.
//!
//! ```text
//!   entries      ···gap··· 10 ···gap··· 20 ···gap··· (end)
//!   record lock                         ██            WHERE id = 20 FOR UPDATE
//!   gap lock                  ░░░░░░░░░               WHERE id = 15 FOR UPDATE
//!   next-key lock             ░░░░░░░░░ ██            WHERE id > 10 AND id <= 20 FOR UPDATE
//! ```
//!
//! Gap locks never wait for each other, but an insert waits for them all. So two sessions that both look
//! for 15, find nothing and insert it are in a deadlock.
//!
//! Left out: pages, and so the locks on the end of each page and those that a split moves.

mod entries;
mod impossible;
mod scan;
mod writes;

pub use scan::Visit;

use super::{Executor, Step, Stop};
use crate::model::index::Entry;
use crate::model::lock::{Answer, LockDuration, Mode};
use crate::model::session::{LockStructure, Phase};
use crate::model::table::View;
use crate::model::{RowId, SessionId};
use crate::plan::{Query, Scan};
use crate::schema::{IndexId, TableId};
use crate::sql::{Isolation, LockStrength, Row, WaitPolicy};

/// InnoDB keeps row locks until the transaction ends, whatever its savepoints.
const TO_THE_END: LockDuration = LockDuration::Transaction { savepoints: 0 };

/// An index of a table. `None` is the hidden one of a table without a key.
#[derive(Clone, Copy)]
struct Tree(TableId, Option<IndexId>);

impl Executor<'_, '_> {
    /// The lock that a scan takes on each row, if it is not a snapshot read.
    #[inline]
    pub fn innodb_read_lock(&self, scan: &Scan) -> Option<(Mode, WaitPolicy)> {
        if let Some((strength, policy)) = scan.lock {
            let mode = if strength == LockStrength::Update { Mode::EXCLUSIVE } else { Mode::SHARED };
            return Some((mode, policy));
        }
        // Below repeatable read, only an `INSERT` or a one-table `UPDATE` reads others from a snapshot.
        let always_locks = matches!(&self.plan.root, Query::Modify(modify) if modify.assignments.is_none() || modify.selection.sources.len() > 1);
        let feeds_a_write = always_locks || (self.plan.writes && self.locks_gaps());
        (feeds_a_write || self.reads_lock()).then_some((Mode::SHARED, WaitPolicy::Wait))
    }

    /// Whether even a plain query takes share locks.
    pub fn reads_lock(&self) -> bool {
        !self.rules().uses_ssi()
            && self.isolation() == Isolation::Serializable
            && self.db.sessions[self.session].phase == Phase::Open
    }

    pub fn locks_gaps(&self) -> bool {
        self.isolation() >= Isolation::RepeatableRead
    }

    /// The newest row behind an entry, unless the entry is marked as deleted.
    fn live_row(&self, tree: Tree, entry: &Entry) -> Option<Row> {
        let chain = self.db.table(tree.0).chain(entry.row);
        let is_pending = chain.writer().is_some_and(|writer| self.is_kept_out(writer, tree, entry));
        let row = if is_pending { chain.visible_row(View::COMMITTED) } else { chain.newest_row() }?;
        (self.db.is_clustered(tree) || self.has_entry(tree.0, tree.1, row, entry)).then(|| row.clone())
    }

    pub fn lock_clustered(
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
        let writer = entry.filter(|_| !mode.is_instant()).and_then(|entry| self.entry_writer(tree, entry));
        if let Some(session) = writer {
            self.db.record_entry_lock(tree, &resource, session, Mode::EXCLUSIVE);
        }
        let has_waiters = self.db.locks.waiters(&resource) > 0;
        let mode = if entry.is_none() && !mode.is_instant() { mode.gap() } else { mode };
        // Whoever has the record already asks only for its gap.
        let missing = mode.beyond(self.db.locks.held_on(&resource, self.session));
        let mode = if missing == mode.gap() { missing } else { mode };
        let answer = self.lock_for(TO_THE_END, &resource, mode, policy);
        let kind = if entry.is_none() && !mode.is_instant() { mode.next_key() } else { mode };
        match answer {
            Ok(Answer::Granted) if !mode.is_instant() => {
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

    /// Before it locks rows, a transaction takes an intention lock (IS or IX) on their table.
    fn take_intention_lock(&mut self, table: TableId, mode: Mode) {
        let structures = &mut self.transaction().lock_structures;
        let intention = |exclusive| (table, LockStructure::Intention { exclusive });
        if !structures.contains(&intention(true)) && !structures.contains(&intention(mode.is_exclusive())) {
            structures.push(intention(mode.is_exclusive()));
        }
    }
}
