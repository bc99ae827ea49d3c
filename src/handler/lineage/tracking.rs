//! What each statement watches at run time. A column is *tracked* if some script could lose an update to it.

use std::hash::BuildHasher;
use std::ops::BitOr;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::by_row::Tags;
use crate::model::RowId;
use crate::plan::Slot;
use crate::schema::{ColumnId, TableId};
use crate::sql::expr::{ColumnRef, Expr, QueryId};
use crate::sql::{Dialect, Row, Type, Value};

/// A set of variables or of columns. Members past the 127th share a bit, which is never cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SmallSet(u128);

#[derive(Clone, Debug, Default)]
pub struct Tracking {
    pub reads: Vec<Watch>,
    /// The tracked columns that go straight from a subquery or a join to a `SET`.
    pub inline_reads: Vec<ColumnRef>,
    pub writes: Vec<WriteSite>,
    /// The slots whose new rows the request may go on to overwrite.
    pub insertions: Vec<(Slot, Arc<TrackedTable>)>,
    /// The tables whose deleted rows the request may go on to insert again.
    pub deletions: Vec<(TableId, Arc<TrackedTable>)>,
}

/// A table with tracked columns.
#[derive(Debug)]
pub struct TrackedTable {
    /// The table's number among the tracked tables of all databases.
    pub id: usize,
    pub dialect: Dialect,
    /// The types of the table's own columns.
    pub types: Vec<Type>,
    /// Two versions are of one row if they agree on any of these keys.
    pub keys: Vec<Vec<ColumnId>>,
    /// The columns of all the table's watches.
    pub watched: Vec<ColumnId>,
    /// For each cell after the table's own, the write site and the column whose lineage it holds.
    pub cells: Vec<(usize, ColumnId)>,
}

/// A slot whose rows reach a statement's variables, and may mislead a later write.
#[derive(Clone, Debug)]
pub struct Watch {
    pub slot: Slot,
    pub table: Arc<TrackedTable>,
    /// For each variable that the statement sets, the columns of the slot that it is computed from.
    pub inputs: Vec<Vec<ColumnId>>,
    /// The columns that the script learns something of, from the result or from the `WHERE`.
    pub looked_at: Vec<ColumnId>,
    /// The columns that a rerun needs.
    pub columns: Vec<ColumnId>,
    /// The tracked columns that the read could make a stale write to.
    pub endangers: SmallSet,
    /// The sites and columns that are reset while the value that was read goes elsewhere, as when a
    /// meter is billed. The reset then means "less what was read".
    pub resets: Vec<(usize, ColumnId)>,
    /// Whether the read is in a loop and such a write is after it, so that every turn's read matters.
    pub outlasts_turn: bool,
    /// Whether a message takes the value to such a write.
    pub is_forwarded: bool,
    pub search: Option<Search>,
}

/// A query that is plain enough to tell whether it would find a given row.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// `None` is the statement's own query.
    pub subquery: Option<QueryId>,
    pub is_aggregate: bool,
    /// Whether the query's conditions alone decide that it finds no row.
    pub sees_absence: bool,
    /// Whether a row that the query missed cannot have existed, as no script changes the searched columns.
    pub misses_only_new_rows: bool,
}

/// A place where a statement overwrites rows of a tracked table.
#[derive(Clone, Debug)]
pub struct WriteSite {
    /// The site's number among those of its table.
    pub number: usize,
    pub slot: Slot,
    pub table: Arc<TrackedTable>,
    /// Whether the site is an `INSERT`, which overwrites a row that its request has deleted.
    pub is_insertion: bool,
    pub conditions: Vec<Expr>,
    /// The variables in the conditions.
    pub tested: SmallSet,
    /// The columns that the site sets, except to a time from the clock.
    pub timeless: Vec<ColumnId>,
    /// The columns that judging the write needs, before and after it.
    pub needed: Vec<ColumnId>,
    pub columns: Vec<ColumnWrite>,
}

#[derive(Clone, Debug)]
pub struct ColumnWrite {
    /// The column's number among the tracked columns of all databases.
    pub id: usize,
    pub column: ColumnId,
    /// `None` if the value is not one expression.
    pub value: Option<Expr>,
    /// What fills the columns that the value names: an upsert's proposed row, or MySQL's earlier assignments.
    pub givens: Vec<(ColumnRef, Expr)>,
    /// The variables that the value is computed from.
    pub from: SmallSet,
    pub own_column: OwnColumn,
    /// Whether the `WHERE` looks at the column.
    pub is_tested: bool,
}

/// What a new value makes of the column's present one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnColumn {
    Ignored,
    /// As in `jsonb_set(data, …)` or `coalesce(:n, n)`, which may overwrite the column all the same.
    Named,
    /// As in `n + 1`.
    BuiltOn,
}

impl SmallSet {
    const SHARED: usize = 127;

    pub fn of(members: impl IntoIterator<Item = usize>) -> Self {
        Self(members.into_iter().fold(0, |bits, member| bits | 1 << member.min(Self::SHARED)))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn contains(self, member: usize) -> bool {
        self.0 >> member.min(Self::SHARED) & 1 != 0
    }

    pub fn set(&mut self, member: usize, is_in: bool) {
        if is_in {
            self.0 |= 1 << member.min(Self::SHARED);
        } else if member < Self::SHARED {
            self.0 &= !(1 << member);
        }
    }
}

impl BitOr for SmallSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl TrackedTable {
    pub fn width(&self) -> usize {
        self.types.len()
    }

    /// A key outlasts a row's place in storage, which serves only where there is no key.
    #[inline]
    pub(super) fn is_same_row(&self, (id, a): (RowId, &[Value]), (other, b): (RowId, &[Value])) -> bool {
        let agrees = |&column: &ColumnId| a[column] == b[column] && !a[column].is_null();
        if self.keys.is_empty() { id == other } else { self.keys.iter().any(|key| key.iter().all(agrees)) }
    }

    /// One for each key.
    #[cold]
    pub(super) fn tags(&self, id: RowId, row: &[Value]) -> Tags {
        if self.keys.is_empty() {
            return smallvec::smallvec![FxBuildHasher.hash_one((id, !self.id))];
        }
        let values = |key: &[ColumnId]| key.iter().map(|&column| &row[column]).collect_vec();
        self.keys.iter().map(|key| FxBuildHasher.hash_one((values(key), !self.id))).collect()
    }

    /// Only these columns of a row, so that a search does not tell states apart by the rest.
    pub(super) fn project(&self, (id, row): (RowId, &[Value]), columns: &[ColumnId]) -> (RowId, Row) {
        let kept = |column| if columns.contains(&column) { row[column].clone() } else { Value::Null };
        (if self.keys.is_empty() { id } else { 0 }, (0..self.width()).map(kept).collect())
    }
}
