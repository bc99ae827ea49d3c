//! Serializable snapshot isolation (SSI; Cahill, Röhm and Fekete 2008), as PostgreSQL has it (Ports and
//! Grittner 2012). Transactions read snapshots, and the database watches for the *dangerous structure*
//! that every anomaly between snapshots contains:
//!
//! ```text
//! first ──rw──▶ pivot ──rw──▶ last        `a ──rw──▶ b`: a read something, and did not see b's write to it
//! ```
//!
//! If `last` commits before the other two, the pivot is aborted, or else `first`. In write skew, two
//! doctors each see the other on call and sign off. Each misses the other's write, so `first` is `last`,
//! and the second commit fails. The structure is necessary for an anomaly but not sufficient, so some
//! harmless transactions fail too, here as on the server.
//!
//! A read locks the rows and the index pages that it passes, or the table that it scans, and too many
//! locks become one coarser lock. Left out: the server also sums up old transactions to bound its memory.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::page::PageId;
use super::window::Window;
use super::{RowId, Time};
use crate::fingerprint::Unhashed;
use crate::schema::{IndexId, TableId};
use crate::sql::{Condition, SqlError};

pub type SsiId = u64;

/// What a predicate lock (SIREAD) covers. It makes nobody wait, and only records a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PredicateLock {
    Table(TableId),
    HeapPage(TableId, PageId),
    Row(TableId, PageId, RowId),
    Index(TableId, IndexId),
    IndexPage(TableId, IndexId, PageId),
    /// All of one of the table's `other_indexes`. Where its pages part is not known.
    Gist(TableId, usize),
}

impl PredicateLock {
    /// The locks that cover this one, the finest first.
    fn ancestors(self) -> impl Iterator<Item = Self> {
        let parent = |lock: &Self| match *lock {
            Self::Row(table, page, _) => Some(Self::HeapPage(table, page)),
            Self::HeapPage(table, _) => Some(Self::Table(table)),
            Self::IndexPage(table, index, _) => Some(Self::Index(table, index)),
            Self::Table(_) | Self::Index(..) | Self::Gist(..) => None,
        };
        std::iter::successors(parent(&self), parent)
    }

    fn covers(self, other: Self) -> bool {
        other.ancestors().any(|ancestor| ancestor == self)
    }

    /// How many finer locks a transaction may have within this one before it takes their place: the
    /// defaults of `max_pred_locks_per_page` and `max_pred_locks_per_relation`.
    fn most_children(self) -> usize {
        if matches!(self, Self::HeapPage(..)) { 2 } else { 31 }
    }
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Ssi {
    transactions: Window<Transaction>,
    readers: Unhashed<FxHashMap<PredicateLock, SmallVec<[SsiId; 2]>>>,
    committed: Unhashed<VecDeque<(Time, SsiId)>>,
    /// The heap pages that were full until a row moved away and was purged.
    pruned_pages: BTreeSet<(TableId, PageId)>,
}

#[derive(Clone, Debug, Default, Hash)]
struct Transaction {
    snapshot: Time,
    committed: Option<Time>,
    /// Whether the transaction is past its last check, so that others must fail in its place.
    prepared: bool,
    read_only: bool,
    /// Whether the transaction wrote, even if a savepoint took the write back.
    wrote: bool,
    /// Picked by another transaction to fail at its next chance.
    doomed: bool,
    /// Once it has committed, the first earlier commit of a transaction whose writes it did not see.
    earliest_out_conflict: Option<Time>,
    reads: SmallVec<[PredicateLock; 2]>,
    /// The full heap pages that its updates have moved rows from.
    left_pages: Vec<(TableId, PageId)>,
    /// The transactions that did not see this one's writes, and those whose writes it did not see.
    in_conflicts: SmallVec<[SsiId; 2]>,
    out_conflicts: SmallVec<[SsiId; 2]>,
}

impl Transaction {
    /// The transaction's place in commit order. A prepared one comes after all commits so far, and before all others.
    fn order(&self) -> Time {
        self.committed.unwrap_or(Time::MAX - Time::from(self.prepared))
    }
}

fn failure() -> SqlError {
    SqlError::new(Condition::SerializationFailure, "its reads and writes cross those of other transactions")
}

impl Ssi {
    pub fn begin(&mut self, snapshot: Time, read_only: bool) -> SsiId {
        self.transactions.push(Transaction { snapshot, read_only, ..Transaction::default() })
    }

    pub fn committed_at(&self, time: Time) -> Option<SsiId> {
        let place = self.committed.binary_search_by_key(&time, |&(time, _)| time).ok()?;
        Some(self.committed[place].1)
    }

    pub fn check_doomed(&self, id: SsiId) -> Result<(), SqlError> {
        if self.transactions[id].doomed { Err(failure()) } else { Ok(()) }
    }

    /// Takes a predicate lock, or a coarser one in the place of too many.
    pub fn read(&mut self, id: SsiId, target: PredicateLock) {
        let reads = &self.transactions[id].reads;
        if reads.iter().any(|&held| held == target || held.covers(target)) {
            return;
        }
        let within = |lock: PredicateLock| reads.iter().copied().filter(move |&held| lock.covers(held));
        let crowded = target.ancestors().filter(|&lock| within(lock).count() >= lock.most_children());
        let target = crowded.last().unwrap_or(target);
        for finer in within(target).collect::<SmallVec<[_; 2]>>() {
            self.unread(id, finer);
        }
        self.edit(id).reads.push(target);
        self.readers.entry(target).or_default().push(id);
    }

    /// Whoever has read a page has also read the one that splits off from it.
    pub fn split(&mut self, page: PredicateLock, new_page: PredicateLock) {
        for reader in self.readers.get(&page).cloned().unwrap_or_default() {
            self.read(reader, new_page);
        }
    }

    /// Whether an update has to move its row from a page that was full at first.
    pub fn moves_from(&mut self, writer: SsiId, page: (TableId, PageId)) -> bool {
        let is_full = !self.pruned_pages.contains(&page);
        self.edit(writer).left_pages.extend(is_full.then_some(page));
        is_full
    }

    pub fn unread(&mut self, id: SsiId, target: PredicateLock) {
        self.forget_read(id, target);
        self.edit(id).reads.retain(|read| *read != target);
    }

    /// `reader` passed over a version that `writer` made.
    pub fn conflict_out(&mut self, reader_id: SsiId, writer_id: SsiId) -> Result<(), SqlError> {
        let (reader, writer) = (&self.transactions[reader_id], &self.transactions[writer_id]);
        // A read-only transaction can be taken to have run before the writer, unless it has seen a
        // commit that the writer missed.
        let runs_first = reader.read_only
            && writer.committed.is_some()
            && writer.earliest_out_conflict.is_none_or(|commit| reader.snapshot < commit);
        if writer.doomed || runs_first { Ok(()) } else { self.add_conflict(reader_id, writer_id, reader_id) }
    }

    /// `writer` changes `target`, and so all that covers it. Of the readers of `target` itself, only those
    /// whose snapshot is from `since` on saw what it replaces.
    pub fn write(&mut self, writer: SsiId, target: PredicateLock, since: Time) -> Result<(), SqlError> {
        self.check_doomed(writer)?;
        self.edit(writer).wrote = true;
        self.conflict_in(writer, target, since)?;
        target.ancestors().try_for_each(|coarser| self.conflict_in(writer, coarser, 0))
    }

    fn conflict_in(&mut self, writer: SsiId, target: PredicateLock, since: Time) -> Result<(), SqlError> {
        let Some(readers) = self.readers.get(&target) else { return Ok(()) };
        let snapshot = self.transactions[writer].snapshot;
        let is_affected = |id: &SsiId| {
            let reader = &self.transactions[*id];
            *id != writer && !reader.doomed && reader.order() > snapshot && reader.snapshot >= since
        };
        let affected: SmallVec<[SsiId; 4]> = readers.iter().copied().filter(is_affected).collect();
        affected.into_iter().try_for_each(|reader| self.add_conflict(reader, writer, writer))
    }

    fn add_conflict(&mut self, reader_id: SsiId, writer_id: SsiId, actor: SsiId) -> Result<(), SqlError> {
        let (reader, writer) = (&self.transactions[reader_id], &self.transactions[writer_id]);
        if reader.out_conflicts.contains(&writer_id) {
            return Ok(());
        }
        // A reader that writes nothing is harmed only if `last` committed before it began.
        let harms = |first: &Transaction, last: &Transaction| {
            last.order() <= first.order() && (!first.read_only || last.order() <= first.snapshot)
        };
        let writer_is_pivot = writer.earliest_out_conflict.is_some()
            || self
                .all(&writer.out_conflicts)
                .any(|last| last.prepared && last.order() <= writer.order() && harms(reader, last));
        let reader_is_pivot = writer.prepared
            && !reader.read_only
            && self.all(&reader.in_conflicts).any(|first| !first.doomed && harms(first, writer));
        if writer_is_pivot || reader_is_pivot {
            if actor == writer_id || writer.prepared {
                return Err(failure());
            }
            self.edit(writer_id).doomed = true;
        }
        self.edit(reader_id).out_conflicts.push(writer_id);
        self.edit(writer_id).in_conflicts.push(reader_id);
        Ok(())
    }

    /// The last check before a commit, which dooms each pivot that this transaction is `last` to.
    pub fn prepare(&mut self, id: SsiId) -> Result<(), SqlError> {
        self.check_doomed(id)?;
        if self.transactions[id].prepared {
            return Ok(());
        }
        for pivot_id in self.transactions[id].in_conflicts.clone() {
            let Some(pivot) = self.transactions.get(pivot_id) else { continue };
            let is_open = |transaction: &Transaction| transaction.committed.is_none() && !transaction.doomed;
            let has_first = pivot.in_conflicts.contains(&id)
                || self.all(&pivot.in_conflicts).any(|first| is_open(first) && !first.read_only);
            if is_open(pivot) && has_first {
                if pivot.prepared {
                    return Err(failure());
                }
                self.edit(pivot_id).doomed = true;
            }
        }
        self.edit(id).prepared = true;
        Ok(())
    }

    pub fn commit(&mut self, id: SsiId, time: Time) {
        let wrote = self.transactions[id].wrote;
        let commits = self.all(&self.transactions[id].out_conflicts).filter_map(|other| other.committed);
        let earliest = commits.min().filter(|_| wrote);
        let transaction = self.edit(id);
        (transaction.committed, transaction.read_only, transaction.earliest_out_conflict) =
            (Some(time), !wrote, earliest);
        self.committed.push_back((time, id));
    }

    pub fn forget(&mut self, id: SsiId) {
        for target in self.transactions.remove(id).into_iter().flat_map(|transaction| transaction.reads) {
            self.forget_read(id, target);
        }
    }

    /// Forgets the transactions that overlap no open one.
    #[inline]
    pub fn forget_committed_by(&mut self, horizon: Time) {
        while let Some((_, id)) = self.committed.pop_front_if(|(time, _)| *time <= horizon) {
            self.forget_committed(id);
        }
    }

    #[inline(never)]
    fn forget_committed(&mut self, id: SsiId) {
        let left_pages = std::mem::take(&mut self.edit(id).left_pages);
        self.pruned_pages.extend(left_pages);
        self.forget(id);
    }

    fn forget_read(&mut self, id: SsiId, target: PredicateLock) {
        let Some(readers) = self.readers.get_mut(&target) else { return };
        if let Some(place) = readers.iter().position(|&reader| reader == id) {
            readers.remove(place);
        }
        if readers.is_empty() {
            self.readers.remove(&target);
        }
    }

    fn all<'a>(&'a self, ids: &'a [SsiId]) -> impl Iterator<Item = &'a Transaction> {
        ids.iter().filter_map(|&id| self.transactions.get(id))
    }

    fn edit(&mut self, id: SsiId) -> &mut Transaction {
        self.transactions.get_mut(id).expect("the transaction is remembered")
    }

    /// The times whose order still matters.
    pub fn significant_times(&self) -> impl Iterator<Item = Time> {
        let commits = self.committed.iter().flat_map(|&(time, _)| [time - 1, time]);
        commits.chain(self.transactions.values().map(|transaction| transaction.snapshot))
    }

    /// Numbers the transactions afresh: the `open` ones in the order given, then the committed.
    pub fn canonicalize<'a>(
        &mut self,
        open: impl Iterator<Item = &'a mut SsiId>,
        rank: impl Fn(Time) -> Time,
    ) {
        let mut order = Vec::new();
        for id in open {
            order.push(std::mem::replace(id, order.len() as SsiId));
        }
        order.extend(self.committed.iter().map(|&(_, id)| id));
        let renumbered = |ids: &[SsiId]| {
            let kept = (0..).zip(&order).filter(|(_, old)| ids.contains(old));
            kept.map(|(new, _)| new).collect()
        };
        let Self { transactions: mut old, pruned_pages, .. } = std::mem::take(self);
        self.pruned_pages = pruned_pages;
        for (id, old_id) in (0..).zip(&order) {
            let mut transaction = old.remove(*old_id).expect("the transaction is remembered");
            transaction.snapshot = rank(transaction.snapshot);
            transaction.committed = transaction.committed.map(&rank);
            transaction.earliest_out_conflict = transaction.earliest_out_conflict.map(&rank);
            transaction.out_conflicts = renumbered(&transaction.out_conflicts);
            transaction.in_conflicts = renumbered(&transaction.in_conflicts);
            transaction.reads.sort_unstable();
            transaction.reads.iter().for_each(|&target| self.readers.entry(target).or_default().push(id));
            self.committed.extend(transaction.committed.map(|time| (time, id)));
            self.transactions.push(transaction);
        }
    }
}
