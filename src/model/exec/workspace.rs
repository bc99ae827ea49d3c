//! The memory that a statement works in, and the part of it that outlasts a stop.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::SmallVec;

use super::Check;
use super::ids::Reserved;
use super::journal::JournalEntry;
use super::provenance::SubqueryResult;
use crate::model::{RowId, Time, recycle};
use crate::sql::{Condition, Row};

/// What a statement keeps while it is stopped.
#[derive(Clone, Debug, Default, Hash)]
pub struct Progress {
    pub(super) journal: Vec<JournalEntry>,
    /// The results of the subqueries that run only once.
    pub(super) results: Vec<Option<SubqueryResult>>,
    /// The constraint checks that are due at the statement's end.
    pub(super) checks: VecDeque<Check>,
    pub(super) ids: Reserved,
    /// Where the statement's changes begin among the transaction's.
    pub(super) first_change: usize,
    pub(super) started_at: i64,
    pub snapshot: Option<Time>,
    /// Whether the statement pins the snapshot itself, and not through its transaction.
    pub(super) pins_snapshot: bool,
    pub(super) has_stopped: bool,
    /// Whether the statement stopped for a lock, and has finished no work since. The lock may be granted.
    pub(super) waited: bool,
    /// `GET_LOCK`'s own time limit.
    pub own_timeout: Option<Option<Duration>>,
    pub interruption: Option<Condition>,
}

/// The row that a slot holds.
#[derive(Clone, Debug, Default)]
pub struct Current {
    /// `None` reads as all NULLs.
    pub(super) row: Option<Row>,
    pub(super) id: RowId,
}

/// The memory that a statement works in. It is blank between two of them.
#[derive(Clone, Debug, Default)]
pub struct Workspace {
    pub(super) frame: SmallVec<[Current; 2]>,
    pub(super) progress: Progress,
}

impl Progress {
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "moving it out of its box would burden the caller's frame")]
    pub(super) fn resume(&mut self, stopped: Box<Self>) {
        *self = *stopped;
    }

    /// Makes it the default in place, so that its lists keep their memory.
    #[inline]
    pub(super) fn reset(&mut self) {
        let Self {
            journal,
            results,
            checks,
            ids,
            first_change,
            started_at,
            snapshot,
            pins_snapshot,
            has_stopped,
            waited,
            own_timeout,
            interruption,
        } = self;
        (*ids, *first_change, *started_at, *snapshot) = Default::default();
        (*pins_snapshot, *has_stopped, *waited, *own_timeout, *interruption) = Default::default();
        recycle(journal);
        recycle(results);
        if !checks.is_empty() {
            checks.clear();
        }
    }
}
