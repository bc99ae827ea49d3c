//! Multi-version concurrency control (MVCC; Reed 1978, and Berenson et al. 1995 for snapshots).
//! A write adds a version to its row's chain, so a reader never has to wait for a writer.
//!
//! ```text
//! row 7:  (100) at time 0  →  (99) at time 4  →  (98) by session 2  →  deleted by session 2
//!         ╰── committed, oldest first ──────╯    ╰── one open transaction's, in order ───╯
//! ```
//!
//! A snapshot is a time, and sees the last version committed by then, or the reader's own. At time 3
//! row 7 is 100, at time 4 it is 99, and for session 2 it is gone. A commit stamps its versions with
//! the next time, a rollback pops them, and `purge.rs` drops those that no snapshot can see.
//!
//! Left out: transaction ids. The servers stamp a version with its writer's id and keep a list of
//! open transactions in each snapshot. Commit times answer the same question with one number.

use imbl::OrdSet;
use smallvec::SmallVec;

use super::exclusion::ExclusionIndex;
use super::index::Index;
use super::{SessionId, Time};
use crate::fingerprint::{Shared, Unhashed};
use crate::paged::Paged;
use crate::schema;
use crate::sql::Row;

/// A row's place in its table. It is reused once no snapshot can see the row.
pub type RowId = usize;

#[derive(Clone, Debug, Default, Hash)]
pub struct Table {
    chains: Paged<Chain, 8>,
    end: RowId,
    free: Unhashed<OrdSet<RowId>>,
    /// The storage position of the last version written.
    pub last_position: u64,
    pub indexes: Unhashed<Vec<Shared<Index>>>,
    pub exclusions: Unhashed<Vec<ExclusionIndex>>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Chain(pub SmallVec<[Version; 2]>);

#[derive(Clone, Debug, Hash)]
pub struct Version {
    /// `None` marks a deletion.
    pub row: Option<Row>,
    pub stamp: Stamp,
    /// PostgreSQL stores a new version after all others, and a scan meets them in that order.
    pub position: u64,
    /// Whether this version's index entries may differ from those of the version before it.
    pub rekeyed: Unhashed<bool>,
    /// An update that changed nothing, which InnoDB would not have written.
    pub is_no_op: bool,
    /// Whether PostgreSQL's `FOR KEY SHARE` minds the write: it deleted the row or changed a unique key,
    /// or its transaction had locked the row as if it would.
    pub is_key_update: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stamp {
    Committed(Time),
    /// Written as the `step`th change of a transaction that is still open.
    Active {
        session: u32,
        step: u32,
    },
}

/// Which versions a reader sees.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub snapshot: Time,
    pub session: SessionId,
    /// The reader's own changes count up to here, so that a statement does not meet its own.
    pub own_steps: usize,
}

impl View {
    /// The last committed state, whoever looks.
    pub const COMMITTED: Self = Self { snapshot: Time::MAX, session: SessionId::MAX, own_steps: 0 };

    /// The last committed state, and all that `session` has changed.
    pub fn latest(session: SessionId) -> Self {
        Self { snapshot: Time::MAX, session, own_steps: usize::MAX }
    }
}

impl Version {
    /// The session whose open transaction wrote this version.
    pub fn writer(&self) -> Option<SessionId> {
        match self.stamp {
            Stamp::Active { session, .. } => Some(session as SessionId),
            Stamp::Committed(_) => None,
        }
    }

    pub fn committed_by(&self, time: Time) -> bool {
        matches!(self.stamp, Stamp::Committed(at) if at <= time)
    }
}

impl Chain {
    pub fn newest(&self) -> Option<&Version> {
        self.0.last()
    }

    /// The newest row, committed or not.
    pub fn newest_row(&self) -> Option<&Row> {
        self.newest()?.row.as_ref()
    }

    /// The session that is changing this row.
    pub fn writer(&self) -> Option<SessionId> {
        self.newest()?.writer()
    }

    /// How many versions were committed by `time`.
    #[inline]
    pub fn committed_by(&self, time: Time) -> usize {
        match self.newest() {
            Some(newest) if !newest.committed_by(time) => {
                self.0.partition_point(|version| version.committed_by(time))
            }
            _ => self.0.len(),
        }
    }

    #[inline]
    pub fn visible(&self, view: View) -> Option<&Version> {
        let newest = self.newest()?;
        if newest.committed_by(view.snapshot) { Some(newest) } else { self.visible_among_all(view) }
    }

    #[inline(never)]
    fn visible_among_all(&self, view: View) -> Option<&Version> {
        if self.writer() == Some(view.session) {
            let mut own = self.0.iter().rev().map_while(|version| match version.stamp {
                Stamp::Active { step, .. } => Some((version, step as usize)),
                Stamp::Committed(_) => None,
            });
            let counts = |version: &Version| !version.is_no_op || view.snapshot == Time::MAX;
            if let Some((version, _)) = own.find(|&(version, step)| step < view.own_steps && counts(version))
            {
                return Some(version);
            }
        }
        self.0[..self.committed_by(view.snapshot)].last()
    }

    #[inline]
    pub fn visible_row(&self, view: View) -> Option<&Row> {
        self.visible(view)?.row.as_ref()
    }

    pub fn has_key_update_after(&self, time: Time) -> bool {
        self.0[self.committed_by(time)..self.committed_by(Time::MAX)]
            .iter()
            .any(|version| version.is_key_update)
    }

    /// The last committed version and all after it: those that may turn out to be the row.
    pub fn undecided(&self) -> &[Version] {
        &self.0[self.committed_by(Time::MAX).saturating_sub(1)..]
    }
}

impl Table {
    pub fn new(definition: &schema::Table) -> Self {
        Self {
            indexes: Unhashed(vec![Shared::default(); definition.indexes.len()]),
            exclusions: Unhashed(vec![ExclusionIndex::default(); definition.exclusions.len()]),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn chain(&self, id: RowId) -> &Chain {
        static VACANT: Chain = Chain(SmallVec::new_const());
        self.chains.get(id).unwrap_or(&VACANT)
    }

    #[inline(always)]
    pub fn chain_mut(&mut self, id: RowId) -> &mut Chain {
        self.chains.get_mut(id)
    }

    /// The rows from `first` on, in the order of their ids.
    pub fn chains_from(&self, first: RowId) -> impl Iterator<Item = (RowId, &Chain)> {
        (first..self.end).map(|id| (id, self.chain(id))).filter(|(_, chain)| !chain.0.is_empty())
    }

    pub fn len(&self) -> usize {
        self.end - self.free.len()
    }

    /// Makes room for a new row, after all others unless `anywhere`.
    pub fn allocate(&mut self, anywhere: bool) -> RowId {
        if anywhere && let Some(id) = self.free.remove_min() {
            return id;
        }
        self.reserve(self.end);
        self.end - 1
    }

    /// Makes room for a row at this very place.
    pub fn reserve(&mut self, id: RowId) {
        self.free.extend(self.end..id);
        self.free.remove(&id);
        self.end = self.end.max(id + 1);
    }

    /// Takes back the place of a row whose last version is gone.
    pub fn release(&mut self, id: RowId) {
        self.free.insert(id);
        while self.end > 0 && self.free.remove(&(self.end - 1)).is_some() {
            self.end -= 1;
        }
        self.chains.truncate(self.end);
    }
}
